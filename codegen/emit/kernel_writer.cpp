#include "codegen/emit/kernel_writer.h"

#include <algorithm>

namespace tecc {

std::vector<std::string> KernelWriter::declare_parameters(
    const Kernel& kernel, const std::function<std::string(const Buffer*)>& qualifier) {
  const std::vector<const Buffer*> written = written_buffers(kernel.body);
  const KernelParameters& parameters = kernel.parameters;
  std::vector<std::string> declarations;
  for (const Buffer* buffer : parameters.buffers) {
    declarations.push_back(cat(std::ranges::count(written, buffer) != 0 ? "" : "const ",
                               c_type(buffer->type), "* ", qualifier(buffer), " ",
                               name_of(buffer)));
  }
  for (const Index symbol : parameters.symbols) {
    declarations.push_back("int64_t " + name_of(symbol));
  }
  if (parameters.raises_faults) declarations.emplace_back("int32_t* fault");
  return declarations;
}

void KernelWriter::write_body(const Kernel& kernel) {
  find_vector_registers(kernel.body);
  const Indices uses = indices_in(kernel.body);
  for (const Index symbol : kernel.parameters.symbols) define(symbol, uses);
  write_block(kernel.body);
}

/// A register that is only ever used in whole vectors is declared as vectors, which the C
/// compiler keeps out of memory.
void KernelWriter::find_vector_registers(const Block& body) {
  std::set<const Buffer*> used_in_part;
  const auto note = [&](const Buffer* buffer, Index address, Index count, int lanes) {
    if (buffer == nullptr || buffer->scope != Scope::kRegister) return;
    vector_registers()[buffer] = lanes;
    if (lanes == 1 || count != lanes || !is_multiple(address, lanes) ||
        !is_multiple(buffer->size, lanes)) {
      used_in_part.insert(buffer);
    }
  };
  for_each_stmt(body, [&](const Stmt& statement) {
    if (statement.value.exists()) {
      note(statement.buffer, statement.index, statement.count, statement.value->lanes);
    }
  });
  for_each_expr(body, [&](Expr part) {
    if (part->buffer != nullptr) {
      note(part->buffer, part->indices[0], part->indices.back(), part->lanes);
    }
  });
  for (const Buffer* buffer : used_in_part) vector_registers().erase(buffer);
}

void KernelWriter::write_block(const Block& block) {
  scope([&] {
    for (const Stmt& statement : block) {
      write_statement(statement);
      if (statement.kind == StmtKind::kLet) define(statement.index, indices_in(block));
    }
  });
}

void KernelWriter::write_loop_body(const Stmt& loop) {
  scope([&] {
    define(loop.index, indices_in(loop.body));
    write_block(loop.body);
  });
}

void KernelWriter::write_register(const Buffer* buffer) {
  const auto vectors = vector_registers().find(buffer);
  const int lanes = vectors == vector_registers().end() ? 1 : vectors->second;
  const int64_t count = buffer->size.value() / lanes;
  code().line(c_type(buffer->type, lanes), " ", name_of(buffer),
              count == 1 ? "" : cat("[", count, "]"), ";");
}

void KernelWriter::write_store(const Stmt& store) {
  const std::string value = expr(store.value);
  const int lanes = store.value->lanes;
  if (lanes == 1 || vector_registers().contains(store.buffer)) {
    return code().line(element(store.buffer, store.index), " = ", value, ";");
  }
  std::vector<std::string> arguments{pointer_to(store.buffer, store.index), value};
  if (store.count != lanes) arguments.push_back(index(store.count));
  code().list(vector_access("store", store.buffer, store.index, store.count, lanes) + "(",
              arguments, ");");
}

void KernelWriter::write_if(const Stmt& statement) {
  const std::string head = cat("if (", expr(statement.value), ")");
  code().block(
      head, [&] { write_block(statement.body); }, statement.otherwise.empty() ? "}" : "} else {");
  if (statement.otherwise.empty()) return;
  code().paste(code().capture([&] { write_block(statement.otherwise); }));
  code().line("}");
}

void KernelWriter::write_statement(const Stmt& statement) {
  switch (statement.kind) {
    case StmtKind::kLoop:
      if (statement.loop > LoopKind::kUnrolled) {
        refuse("this target has no ", to_string(statement.loop), " loops");
      }
      return code().block(loop_header(statement.index, "0", index(statement.index.extent())),
                          [&] { write_loop_body(statement); });
    case StmtKind::kIf: return write_if(statement);
    case StmtKind::kLet:
      return code().line("const ", index_type(statement.index), " ", name_of(statement.index),
                         " = ", expr(statement.value), ";");
    case StmtKind::kAllocate:
      if (statement.buffer->scope != Scope::kRegister) {
        refuse("this target has no memory for ", statement.buffer->name);
      }
      return write_register(statement.buffer);
    case StmtKind::kStore: return write_store(statement);
    case StmtKind::kAccumulate: return write_store(as_store(statement));
    case StmtKind::kEvaluate: return code().line(expr(statement.value), ";");
    case StmtKind::kLibraryCall: internal_error("a library call is the host's to make");
    case StmtKind::kAllReduce:
    case StmtKind::kBarrier: refuse("this target has no barriers");
  }
}

}  // namespace tecc
