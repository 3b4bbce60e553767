#include "codegen/cuda/cuda_writer.h"

#include "codegen/cuda/bind_threads.h"
#include "codegen/cuda/shared_memory.h"
#include "codegen/emit/kernel_writer.h"

namespace tecc::cuda {
namespace {

// With this much, shared memory limits the blocks on a multiprocessor. ptxas is then told not to
// spill registers to make room for more of them.
constexpr int64_t kLargeSharedBytes = 32 << 10;

class CudaWriter : public KernelWriter {
 public:
  CudaWriter(Code& code, FaultTable& faults) : KernelWriter(code, faults, true) {
    // C++'s own words, among those that make natural names.
    for (const char* word : {"class", "this", "template", "operator", "delete", "private", "public",
                             "using", "shared_memory"}) {
      new_name(word);
    }
  }

  LaunchGeometry write(Kernel kernel) {
    if (const Stmt* loop = launch_loop_of(kernel.body)) {
      const Index counter = Index::symbol(loop->index.name(), 0, loop->index.upper_bound());
      kernel.parameters.symbols.push_back(counter);
      kernel.body = substitute(loop->body, {{loop->index, counter}});
    }
    BoundKernel bound = bind_threads(kernel.body);
    kernel.body = std::move(bound.body);
    shared_ = lay_out_shared_memory(kernel.body);

    code().comment(cat(kernel.comment, "\nGrid: ", c_string(cat(bound.grid)), "\nBlock: ",
                       bound.block, ", with ", shared_.bytes, " bytes of shared memory"));
    code().line("extern \"C\" __global__ void __launch_bounds__(", product(bound.block),
                shared_.bytes >= kLargeSharedBytes ? ", 1)" : ")");
    code().list(kernel.name + "(", declare_parameters(kernel, "__restrict__"), ") {");
    code().paste(code().capture([&] { write_body(kernel); }));
    code().line("}");
    return {bound.grid, bound.block, shared_.bytes};
  }

 private:
  void write_statement(const Stmt& statement) override {
    if (statement.kind == StmtKind::kBarrier) return code().line("__syncthreads();");
    if (statement.kind == StmtKind::kAllocate && statement.buffer->scope == Scope::kShared) {
      const std::string type = c_type(statement.buffer->type) + "*";
      return code().line(type, " const ", name_of(statement.buffer), " = (", type,
                         ")(shared_memory + ", shared_.offsets[statement.buffer], ");");
    }
    if (statement.kind == StmtKind::kLoop && statement.loop == LoopKind::kUnrolled) {
      code().line("#pragma unroll");
    }
    KernelWriter::write_statement(statement);
  }

  /// Every buffer but a register starts at a multiple of 16 bytes.
  std::string vector_access(const std::string& verb, const Buffer* buffer, Index address,
                            Index count, int lanes) override {
    const bool is_aligned =
        count == lanes && buffer->scope != Scope::kRegister && is_multiple(address, lanes);
    const char* store = buffer->scope == Scope::kShared ? "store_shared" : "store_global";
    const std::string whole = verb == "load" ? "load_aligned" : store;
    return KernelWriter::vector_access(is_aligned ? whole : verb, buffer, address, count, lanes);
  }

  SharedLayout shared_;
};

}  // namespace

LaunchGeometry write_cuda_kernel(Code& code, const Kernel& kernel, FaultTable& faults) {
  return CudaWriter(code, faults).write(kernel);
}

}  // namespace tecc::cuda
