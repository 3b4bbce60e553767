#include "codegen/cpu/c_writer.h"

#include "codegen/kernel_writer.h"
#include "ir/ops/ops.h"

namespace tecc {
namespace {

constexpr int64_t kCacheLine = 64;

/// A rough count of cycles, which decides whether threads are worth waking. Each loop counts as
/// long as it is in the first iteration of those around it, where tiles are whole.
Index work_of(const Block& block, Substitution at_first) {
  Index work = 0;
  for (const Stmt& statement : block) {
    if (statement.kind == StmtKind::kLoop) {
      at_first[statement.index] = 0;
      work =
          work + substitute(statement.index.extent(), at_first) * work_of(statement.body, at_first);
    } else if (statement.kind == StmtKind::kLet) {
      const Index value = as_index(statement.value).value_or(statement.index.extent());
      at_first[statement.index] = substitute(value, at_first);
    } else if (statement.kind == StmtKind::kIf) {
      const Expr condition = substitute(statement.value, at_first);
      work = work +
             work_of(condition == boolean(false) ? statement.otherwise : statement.body, at_first);
    } else if (statement.value.exists()) {
      work = work + ceildiv(cost_of(statement.value), 3);
    }
  }
  return work;
}

class CWriter : public KernelWriter {
 public:
  using KernelWriter::KernelWriter;

  KernelCall write(const Kernel& kernel) {
    const std::vector<std::string> declarations = declare_parameters(kernel, "restrict");
    const std::string body = code().capture([&] { write_body(kernel); });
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
      scratch_bytes_ =
          scratch_bytes_ + ceildiv(buffer->size * byte_size(buffer->type), kCacheLine) * kCacheLine;
    } else {
      KernelWriter::write_statement(statement);
    }
  }

  std::optional<Index> tasks_;
  Index scratch_bytes_;
};

}  // namespace

KernelCall write_c_kernel(Code& code, const Kernel& kernel, FaultTable& faults) {
  return CWriter(code, faults).write(kernel);
}

}  // namespace tecc
