#include "codegen/cpu/c_writer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "codegen/cpu/intrinsics.h"
#include "codegen/emit/kernel_writer.h"
#include "ir/ops/ops.h"

namespace tecc {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kLeastTileVectors = 5;
constexpr int64_t kMostTileVectors = 30;
// A load, with its place and its guard from tables.
constexpr int64_t kMostUnrolledLaneCost = 5;
constexpr int kLeastMathsCost = 12;
constexpr int64_t kCyclesPerTileStep = 6;

/// The buffers that `block` uses but does not allocate, in order of first use.
std::vector<const Buffer*> outer_buffers(const Block& block) {
  std::vector<const Buffer*> buffers;
  std::set<const Buffer*> seen{nullptr};
  const auto note = [&](const Buffer* buffer) {
    if (seen.insert(buffer).second) buffers.push_back(buffer);
  };
  for_each_stmt(block, [&](const Stmt& statement) {
    if (statement.kind == StmtKind::kAllocate) seen.insert(statement.buffer);
    note(statement.buffer);
  });
  for_each_expr(block, [&](Expr part) { note(part->buffer); });
  return buffers;
}

/// Whether it calls a function that is a polynomial with many constants.
bool has_maths_function(Expr value) {
  return contains(value, [](Expr part) {
    return is_call(part, intrinsics::exp_for_sum) ||
           (part->kind == ExprKind::kCall && info_of(part->function).cost >= kLeastMathsCost);
  });
}

Index work_of(Expr value) {
  const auto size = [&](size_t argument) {
    return as_index(value->operands[argument]).value_or(1);
  };
  if (is_call(value, intrinsics::transpose_words)) return size(4) * size(5);
  if (is_call(value, intrinsics::multiply_doubles)) return size(3) * kCyclesPerTileStep;
  return ceildiv(cost_of(value), 3);
}

/// A rough count of cycles, which decides whether threads are worth waking. Each loop counts as
/// long as it is in the first iteration of those around it, where tiles are whole.
Index work_of(const Block& block, Substitution at_first) {
  Index work = 0;
  for (const Stmt& statement : block) {
    if (statement.kind == StmtKind::kLoop && statement.index.extent() == 2) {
      // Two passes may differ wholly, as those over taller and shorter tiles do.
      for (const int pass : {1, 0}) {
        at_first[statement.index] = pass;
        work = work + work_of(statement.body, at_first);
      }
    } else if (statement.kind == StmtKind::kLoop) {
      at_first[statement.index] = 0;
      work =
          work + substitute(statement.index.extent(), at_first) * work_of(statement.body, at_first);
    } else if (statement.kind == StmtKind::kLet) {
      const Index value = as_index(statement.value).value_or(statement.index.extent());
      at_first[statement.index] = substitute(value, at_first);
    } else if (statement.kind == StmtKind::kIf) {
      // What only the first iteration skips, such as a window's row in the padding, still counts.
      const bool takes_other =
          substitute(statement.value, at_first) == boolean(false) && !statement.otherwise.empty();
      work = work + work_of(takes_other ? statement.otherwise : statement.body, at_first);
    } else if (statement.value.exists()) {
      work = work + substitute(work_of(statement.value), at_first);
    }
  }
  return work;
}

class CWriter : public KernelWriter {
 public:
  using KernelWriter::KernelWriter;

  KernelCall write(const Kernel& kernel) {
    name_ = kernel.name;
    const std::vector<std::string> declarations =
        declare_parameters(kernel, [](const Buffer*) { return "restrict"; });
    for (size_t k = 0; k < kernel.parameters.buffers.size(); ++k) {
      pointers_[kernel.parameters.buffers[k]] = declarations[k];
    }
    const std::string body = function_body([&] { write_body(kernel); });
    for (const std::string& function : functions_) code().paste(function);
    code().comment(cat(kernel.comment, "\nTasks: ", c_string(to_string(tasks_.value_or(1)))));
    code().list(cat("static void ", kernel.name, "_body("),
                concatenated({"const tecc_share* share"}, declarations), ") {");
    code().paste(body);
    code().line("}\n");

    std::vector<std::string> arguments{"share"};
    for (const std::string& declaration : declarations) {
      const bool is_pointer = declaration.find('*') != std::string::npos;
      arguments.push_back(
          cat("arguments[", arguments.size() - 1, is_pointer ? "].pointer" : "].size"));
    }
    code().block(
        cat("void ", kernel.name, "(const tecc_share* share, const tecc_argument* arguments)"),
        [&] { code().list(kernel.name + "_body(", arguments, ");"); });
    return {{tasks_.value_or(1), scratch_bytes_, work_of(kernel.body, {})}};
  }

 private:
  std::string function_body(const std::function<void()>& write_statements) {
    return code().capture([&] {
      code().line("keep_stack_aligned();");
      write_statements();
    });
  }

  /// Unrolled, a gather builds its vector in a register rather than through memory.
  std::string begin_lane_loop(Expr per_lane) override {
    if (cost_of(per_lane->operands[0]) <= kMostUnrolledLaneCost &&
        per_lane->indices[1].constant()) {
      code().line("#pragma GCC unroll ", per_lane->lanes);
    }
    return KernelWriter::begin_lane_loop(per_lane);
  }

  void write_statement(const Stmt& statement) override {
    if (statement.kind == StmtKind::kLoop && statement.loop == LoopKind::kParallel) {
      if (tasks_ || has_variables(statement.index.extent())) {
        refuse("a kernel has at most one parallel loop, whose extent no other loop changes");
      }
      tasks_ = statement.index.extent();
      code().block(loop_header(statement.index, "share->begin", "share->end"),
                   [&] { write_loop_body(statement); });
    } else if (statement.kind == StmtKind::kAllocate &&
               statement.buffer->scope == Scope::kScratch) {
      const Buffer* buffer = statement.buffer;
      TECC_ASSERT(!has_variables(buffer->size));
      const std::string type = c_type(buffer->type) + "*";
      code().line(type, " restrict const ", name_of(buffer), " = (", type,
                  ")((char*)share->scratch + ", index(scratch_bytes_), ");");
      pointers_[buffer] = cat(type, " restrict ", name_of(buffer));
      scratch_bytes_ =
          scratch_bytes_ + ceildiv(buffer->size * byte_size(buffer->type), kCacheLine) * kCacheLine;
    } else if (is_loop_over_tiles(statement) && can_stand_apart(statement)) {
      write_as_function(statement, "_tiles");
      has_calls_ = true;
    } else if (has_calls_ && !is_apart_ && is_costly_loop(statement) &&
               can_stand_apart(statement)) {
      // Calls keep no vector registers, so beside them each constant would be loaded for each use.
      write_as_function(statement, "_maths");
    } else {
      if (allocates_tile(statement)) code().line("free_vector_registers();");
      KernelWriter::write_statement(statement);
    }
  }

  /// Whether these are accumulators that take up much of the register file.
  bool allocates_tile(const Stmt& statement) {
    if (statement.kind != StmtKind::kAllocate) return false;
    const auto vectors = vector_registers().find(statement.buffer);
    if (vectors == vector_registers().end()) return false;
    const int64_t count = statement.buffer->size.value() / vectors->second;
    return kLeastTileVectors <= count && count <= kMostTileVectors;
  }

  bool is_loop_over_tiles(const Stmt& loop) {
    const auto is_tile = [&](const Stmt& statement) { return allocates_tile(statement); };
    return loop.kind == StmtKind::kLoop && std::ranges::any_of(loop.body, is_tile);
  }

  bool is_costly_loop(const Stmt& loop) {
    if (loop.kind != StmtKind::kLoop) return false;
    bool is_costly = false;
    bool has_tile = false;
    for_each_stmt(loop.body, [&](const Stmt& inner) {
      has_tile |= allocates_tile(inner);
      is_costly |=
          inner.value.exists() && inner.value->lanes > 1 && has_maths_function(inner.value);
    });
    return is_costly && !has_tile;
  }

  bool can_stand_apart(const Stmt& loop) {
    bool needs_share = false;
    for_each_stmt(loop.body, [&](const Stmt& inner) {
      needs_share |= inner.kind == StmtKind::kLoop && inner.loop == LoopKind::kParallel;
      needs_share |= inner.kind == StmtKind::kAllocate && inner.buffer->scope == Scope::kScratch;
    });
    for_each_expr(loop.body,
                  [&](Expr part) { needs_share |= is_call(part, intrinsics::scratch_is_stale); });
    const auto is_pointer = [&](const Buffer* buffer) { return pointers_.contains(buffer); };
    return !needs_share && std::ranges::all_of(outer_buffers(loop.body), is_pointer);
  }

  /// In a large function, the C compiler may take such a loop for cold and spill its accumulators.
  void write_as_function(const Stmt& loop, const char* suffix) {
    std::vector<std::string> declarations;
    std::vector<std::string> arguments;
    for (const Buffer* buffer : outer_buffers(loop.body)) {
      declarations.push_back(pointers_.at(buffer));
      arguments.push_back(name_of(buffer));
    }
    for (const std::string& name : defined_names(indices_in(Block{loop}))) {
      declarations.push_back("int64_t " + name);
      arguments.push_back(name);
    }
    if (parameters_of(loop.body).raises_faults) {
      declarations.emplace_back("int32_t* fault");
      arguments.emplace_back("fault");
    }
    const std::string function = new_name(name_ + suffix);
    const bool was_apart = std::exchange(is_apart_, true);
    functions_.push_back(code().capture_outermost([&] {
      code().list(cat("TECC_APART void ", function, "("), declarations, ") {");
      code().paste(function_body([&] { KernelWriter::write_statement(loop); }));
      code().line("}\n");
    }));
    is_apart_ = was_apart;
    code().list(function + "(", arguments, ");");
  }

  std::string name_;
  std::map<const Buffer*, std::string> pointers_;  // as a parameter declares them
  std::vector<std::string> functions_;
  bool has_calls_ = false;
  bool is_apart_ = false;  // whether such a function is being written

  std::optional<Index> tasks_;
  Index scratch_bytes_;
};

}  // namespace

KernelCall write_c_kernel(Code& code, const Kernel& kernel, FaultTable& faults) {
  return CWriter(code, faults).write(kernel);
}

}  // namespace tecc
