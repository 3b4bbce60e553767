#include "ir/loop/kernel.h"

#include <algorithm>
#include <array>
#include <span>

#include "tecc/error.h"

namespace tecc {
namespace {

using BufferMap = std::map<const Buffer*, const Buffer*>;

Expr rename_buffers(Expr expr, const BufferMap& buffers) {
  if (buffers.empty()) return expr;
  return rewrite(expr, [&](Expr part) {
    if (!buffers.contains(part->buffer)) return part;
    ExprNode node = *part.get();
    node.buffer = buffers.at(node.buffer);
    return make_expr(std::move(node));
  });
}

Block substitute_block(const Block& block, Substitution substitution, BufferMap buffers) {
  Block result;
  for (const Stmt& old : block) {
    Stmt copy{.kind = old.kind,
              .loop = old.loop,
              .combiner = old.combiner,
              .buffer = old.buffer,
              .is_fused = old.is_fused,
              .stages = old.stages};
    if (old.value.exists()) {
      copy.value = rename_buffers(substitute(old.value, substitution), buffers);
    }
    if (old.kind == StmtKind::kLoop || old.kind == StmtKind::kLet) {
      substitution[old.index] =
          Index::variable(old.index.name(), substitute(old.index.extent(), substitution));
    }
    if (old.kind == StmtKind::kAllocate) {
      const Buffer& buffer = *old.buffer;
      const Index size = substitute(buffer.size, substitution);
      if (buffer.scope == Scope::kRegister || size != buffer.size) {
        buffers[old.buffer] = make_buffer(buffer.name, buffer.type, buffer.scope, size);
      }
    }
    if (buffers.contains(old.buffer)) copy.buffer = buffers[old.buffer];
    copy.index = substitute(old.index, substitution);
    copy.count = substitute(old.count, substitution);
    if (old.kind == StmtKind::kIf && copy.value->kind == ExprKind::kConstant) {
      const Block& taken = copy.value == boolean(true) ? old.body : old.otherwise;
      for (Stmt& inner : substitute_block(taken, substitution, buffers)) {
        result.push_back(std::move(inner));
      }
      continue;
    }
    if (!old.body.empty()) copy.body = substitute_block(old.body, substitution, buffers);
    if (!old.otherwise.empty()) {
      copy.otherwise = substitute_block(old.otherwise, substitution, buffers);
    }
    result.push_back(std::move(copy));
  }
  return result;
}

constexpr std::array kScopeNames{"global", "shared", "scratch", "register"};

}  // namespace

std::string to_string(Scope scope) {
  return kScopeNames.at(static_cast<size_t>(scope));
}

std::optional<Scope> scope_named(std::string_view name) {
  const auto* found = std::ranges::find(kScopeNames, name);
  if (found == kScopeNames.end()) return std::nullopt;
  return static_cast<Scope>(found - kScopeNames.begin());
}

std::string to_string(LoopKind kind) {
  constexpr std::array kNames{"for",         "unrolled",    "vector",     "parallel",
                              "launches",    "blockIdx.x",  "blockIdx.y", "blockIdx.z",
                              "threadIdx.x", "threadIdx.y", "threadIdx.z"};
  return kNames.at(static_cast<size_t>(kind));
}

Block KernelBuilder::collect(const Body& body) {
  open_blocks_.emplace_back();
  if (body) body();
  Block block = std::move(open_blocks_.back());
  open_blocks_.pop_back();
  return block;
}

void KernelBuilder::loop(Index variable, LoopKind kind, const Body& body) {
  if (variable == 0) return body();
  if (variable.extent() == 0) return;
  add({.kind = StmtKind::kLoop, .loop = kind, .index = variable, .body = collect(body)});
}

void KernelBuilder::loop(const std::string& name, Index extent, LoopKind kind,
                         const std::function<void(Index)>& body) {
  const bool is_trivial = extent == 1 && kind < LoopKind::kBlockX;
  const Index variable = is_trivial ? 0 : Index::variable(name, extent);
  loop(variable, kind, [&] { body(variable); });
}

void KernelBuilder::loop(const std::string& name, Index extent,
                         const std::function<void(Index)>& body) {
  loop(name, extent, LoopKind::kSerial, body);
}

void KernelBuilder::pipelined_loop(const std::string& name, Index extent, int stages,
                                   const std::function<void(Index)>& produce,
                                   const std::function<void(Index)>& consume) {
  TECC_ASSERT(stages > 1);
  const Index trip = Index::variable(name, extent);
  const auto body = [&] {
    produce(trip);
    barrier();
    consume(trip);
  };
  add({.kind = StmtKind::kLoop, .index = trip, .body = collect(body), .stages = stages});
}

void KernelBuilder::loops(const Indices& variables, const Body& body) {
  if (variables.empty()) return body();
  loop(variables[0], LoopKind::kSerial,
       [&] { loops({variables.begin() + 1, variables.end()}, body); });
}

void KernelBuilder::when(Expr condition, const Body& body, const Body& otherwise) {
  if (condition == boolean(true)) return body();
  if (condition == boolean(false)) return otherwise ? otherwise() : void();
  add({.kind = StmtKind::kIf,
       .value = condition,
       .body = collect(body),
       .otherwise = collect(otherwise)});
}

Index KernelBuilder::let(const std::string& name, Expr value, Index extent) {
  const Index variable = Index::variable(name, extent);
  add({.kind = StmtKind::kLet, .index = variable, .value = cast(DType::kI64, value)});
  return variable;
}

const Buffer* KernelBuilder::allocate(std::string name, DType type, Scope scope, Index size) {
  const Buffer* buffer = make_buffer(std::move(name), type, scope, size);
  if (scope == Scope::kGlobal) {
    workspace_.push_back(buffer);
  } else {
    add({.kind = StmtKind::kAllocate, .buffer = buffer});
  }
  return buffer;
}

void KernelBuilder::store(const Buffer* buffer, Index index, Expr value) {
  add({.kind = StmtKind::kStore,
       .buffer = buffer,
       .index = index,
       .value = cast(buffer->type, value)});
}

void KernelBuilder::accumulate(const Buffer* buffer, Index index, Fn combiner, Expr value) {
  add({.kind = StmtKind::kAccumulate,
       .combiner = combiner,
       .buffer = buffer,
       .index = index,
       .value = cast(buffer->type, value)});
}

void KernelBuilder::multiply_add(const Buffer* buffer, Index index, Expr a, Expr b) {
  const Expr product = a * b;
  accumulate(buffer, index, Fn::kAdd, product);
  // It may have been simplified, and integers have nothing to round.
  open_blocks_.back().back().is_fused = is_float(buffer->type) && product.type() == buffer->type &&
                                        is_call(product, Fn::kMul) &&
                                        product->operands == Exprs{a, b};
}

void KernelBuilder::call(const Intrinsic& intrinsic, Exprs arguments) {
  add({.kind = StmtKind::kEvaluate, .value = intrinsic(std::move(arguments))});
}

void KernelBuilder::barrier() {
  add({.kind = StmtKind::kBarrier});
}

void KernelBuilder::all_reduce(const Buffer* buffer, Index index, Fn combiner, LoopKind axis) {
  TECC_ASSERT(buffer->scope == Scope::kRegister && axis >= LoopKind::kThreadX);
  add({.kind = StmtKind::kAllReduce,
       .loop = axis,
       .combiner = combiner,
       .buffer = buffer,
       .index = index});
}

void KernelBuilder::next_launch() {
  TECC_ASSERT(open_blocks_.size() == 1);
  if (!open_blocks_[0].empty()) launches_.push_back(std::move(open_blocks_[0]));
  open_blocks_[0].clear();
}

void KernelBuilder::launches_when(Expr condition, const Body& body) {
  if (condition == boolean(false)) return;
  next_launch();
  const size_t first = launches_.size();
  body();
  next_launch();
  if (condition == boolean(true)) return;
  for (Block& launch : std::span(launches_).subspan(first)) {
    const Expr both = condition && take_condition(launch);
    launch = {{.kind = StmtKind::kIf, .value = both, .body = std::move(launch)}};
  }
}

std::vector<Block> KernelBuilder::finish() {
  next_launch();
  return std::move(launches_);
}

Expr take_condition(Block& launch) {
  const bool is_guarded = launch.size() == 1 && launch[0].kind == StmtKind::kIf &&
                          launch[0].otherwise.empty() &&
                          !contains(launch[0].value, ExprKind::kLoad);
  if (!is_guarded) return boolean(true);
  Stmt guard = std::move(launch[0]);
  launch = std::move(guard.body);
  return guard.value;
}

Expr accumulated(const Stmt& accumulation, Expr total, Expr term) {
  if (!accumulation.is_fused || !is_call(term, Fn::kMul)) {
    return call(accumulation.combiner, {total, term});
  }
  return intrinsics::fma({term->operands[0], term->operands[1], total});
}

Stmt as_store(const Stmt& accumulation) {
  const Expr total = load(accumulation.buffer, accumulation.index);
  return {.kind = StmtKind::kStore,
          .buffer = accumulation.buffer,
          .index = accumulation.index,
          .value = accumulated(accumulation, total, accumulation.value)};
}

const Stmt* launch_loop_of(const Block& body) {
  return body.size() == 1 && body[0].loop == LoopKind::kLaunches ? body.data() : nullptr;
}

void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& visitor) {
  for (const Stmt& statement : block) {
    visitor(statement);
    for_each_stmt(statement.body, visitor);
    for_each_stmt(statement.otherwise, visitor);
  }
}

void for_each_expr(const Block& block, const std::function<void(Expr)>& visitor) {
  for_each_stmt(block, [&](const Stmt& statement) {
    if (statement.value.exists()) visit(statement.value, visitor);
  });
}

Indices indices_in(const Block& block) {
  Indices indices;
  for_each_stmt(block, [&](const Stmt& statement) {
    indices.insert(indices.end(), {statement.index, statement.count});
    if (statement.kind == StmtKind::kLoop) indices.push_back(statement.index.extent());
    if (statement.kind == StmtKind::kAllocate) indices.push_back(statement.buffer->size);
    if (!statement.value.exists()) return;
    const Indices inner = indices_in(statement.value);
    indices.insert(indices.end(), inner.begin(), inner.end());
  });
  return indices;
}

std::vector<const Buffer*> written_buffers(const Block& block) {
  std::vector<const Buffer*> buffers;
  const auto note = [&](const Buffer* buffer) {
    if (std::ranges::count(buffers, buffer) == 0) buffers.push_back(buffer);
  };
  for_each_stmt(block, [&](const Stmt& statement) {
    if (statement.buffer != nullptr && statement.kind != StmtKind::kAllocate)
      note(statement.buffer);
    if (statement.kind != StmtKind::kEvaluate) return;
    const Exprs& arguments = statement.value->operands;
    const Signature& signature = statement.value->intrinsic->signature();
    for (size_t k = 0; k < arguments.size(); ++k) {
      if (signature.parameters[k].is_written()) note(arguments[k]->buffer);
    }
  });
  return buffers;
}

Block substitute(const Block& block, const Substitution& substitution) {
  return substitute_block(block, substitution, {});
}

}  // namespace tecc
