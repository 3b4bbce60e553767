#include "codegen/cuda/cuda_writer.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "codegen/cuda/intrinsics.h"
#include "codegen/cuda/passes/bind_threads.h"
#include "codegen/cuda/passes/shared_memory.h"
#include "codegen/emit/kernel_writer.h"

namespace tecc::cuda {
namespace {

// With this much shared memory or so long an array of registers, a multiprocessor holds few blocks.
// ptxas is then told not to spill registers to make room for more of them.
constexpr int64_t kLargeSharedBytes = 32 << 10;
constexpr int64_t kManyRegisters = 16;
// In the machine code of cp.async, the offset from the global address has 12 bits with its sign.
constexpr int64_t kCopyReachBytes = 2048;

Index terms_that(Index sum, const std::function<bool(Index)>& is_wanted) {
  std::vector<Term> terms = sum.polynomial().terms;
  std::erase_if(terms, [&](const Term& term) { return !is_wanted(sum_of({term})); });
  return sum_of(terms);
}

/// Shifts the offsets of a thread's copies so that most are in the range of a copy's immediate.
Index within_reach(Index offsets, DType type) {
  const int64_t reach = kCopyReachBytes / byte_size(type);
  const Index from_zero = offsets - offsets.lower_bound();
  return from_zero.upper_bound() < reach ? from_zero : from_zero - reach;
}

/// A main loop or its prologue.
bool is_part_of_pipeline(const Stmt& loop) {
  return std::ranges::any_of(loop.body, [](const Stmt& statement) {
    return statement.kind == StmtKind::kEvaluate &&
           is_call(statement.value, tecc::intrinsics::cp_async_commit);
  });
}

bool only_computes(const Stmt& loop) {
  return std::ranges::all_of(written_buffers(loop.body), [](const Buffer* buffer) {
    return buffer->scope == Scope::kRegister;
  });
}

bool holds_many_registers(const Block& body) {
  return std::ranges::any_of(written_buffers(body), [](const Buffer* buffer) {
    return buffer->scope == Scope::kRegister && buffer->size.upper_bound() > kManyRegisters;
  });
}

class CudaWriter : public KernelWriter {
 public:
  CudaWriter(Code& code, FaultTable& faults) : KernelWriter(code, faults, true) {
    // C++'s own words, among those that make natural names.
    for (const char* word : {"class", "this", "template", "operator", "delete", "private", "public",
                             "using", "shared_memory"}) {
      new_name(word);
    }
  }

  LaunchGeometry write(Kernel kernel, const EarlyStart* early) {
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
    bool has_wgmma = false;
    for_each_expr(kernel.body,
                  [&](Expr part) { has_wgmma |= is_call(part, tecc::intrinsics::wgmma_wait); });
    if (has_wgmma) code().line("#ifdef __CUDA_ARCH_FEAT_SM90_ALL");
    code().line(
        "extern \"C\" __global__ void __launch_bounds__(", product(bound.block),
        shared_.bytes >= kLargeSharedBytes || holds_many_registers(kernel.body) ? ", 1)" : ")");
    const auto qualifier = [&](const Buffer* buffer) {
      return early != nullptr && early->dependent.contains(buffer) ? "TECC_DEPENDENT"
                                                                   : "__restrict__";
    };
    std::vector<std::string> parameters = declare_parameters(kernel, qualifier);
    for (const Index symbol : kernel.running_symbols) {
      std::ranges::replace(parameters, "int64_t " + name_of(symbol),
                           cat("const int64_t* ", name_of(symbol), "address"));
    }
    code().list(kernel.name + "(", parameters, ") {");
    if (early != nullptr) kernel.body = start_early(std::move(kernel.body), *early);
    code().paste(code().capture([&] {
      read_running_symbols(kernel.running_symbols, bound.grid, early != nullptr);
      write_body(kernel);
    }));
    code().line("}");
    if (has_wgmma) code().line("#endif");
    return {bound.grid, bound.block, shared_.bytes, has_wgmma};
  }

 private:
  /// The host then launches enough blocks for many tokens to come, and the spare ones leave. The
  /// next kernel relies on this one to have waited for those before it.
  void read_running_symbols(const Indices& symbols, const Indices& grid, bool launches_early) {
    for (const Index symbol : symbols) {
      code().line("const int64_t ", name_of(symbol), " = *", name_of(symbol), "address;");
    }
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      if (!mentions_any(grid[axis], symbols)) continue;
      const Expr is_spare = less_equal(grid[axis], intrinsics::block_index(axis)({}));
      code().block(cat("if (", expr(is_spare), ")"), [&] {
        if (launches_early) code().line(expr(intrinsics::wait_for_earlier_kernels({})), ";");
        code().line("return;");
      });
    }
  }

  void write_statement(const Stmt& statement) override {
    if (statement.kind == StmtKind::kBarrier) return code().line("__syncthreads();");
    if (statement.kind == StmtKind::kAllocate && statement.buffer->scope == Scope::kShared) {
      const std::string type = c_type(statement.buffer->type) + "*";
      return code().line(type, " const ", name_of(statement.buffer), " = (", type,
                         ")(shared_memory + ", shared_.offsets[statement.buffer], ");");
    }
    if (statement.kind == StmtKind::kLoop && statement.loop == LoopKind::kUnrolled) {
      code().line("#pragma unroll");
      unrolled_.push_back(statement.index);
    }
    if (statement.kind == StmtKind::kLoop && statement.loop == LoopKind::kSerial) {
      return write_serial_loop(statement);
    }
    if (statement.kind == StmtKind::kLet && !changing_.empty())
      changing_.push_back(statement.index);
    KernelWriter::write_statement(statement);
  }

  /// Left to itself, ptxas unrolls short main loops and all that they hold, which saves next to
  /// nothing and doubles its time. Two trips of multiply-adds let one's loads hide behind the
  /// other.
  void write_serial_loop(const Stmt& loop) {
    const bool is_pipeline = is_part_of_pipeline(loop);
    if (is_pipeline) code().line("#pragma unroll 1");
    if (is_in_pipeline_ && only_computes(loop)) code().line("#pragma unroll 2");
    const bool was_in_pipeline = std::exchange(is_in_pipeline_, is_in_pipeline_ || is_pipeline);
    const Indices outer = std::exchange(changing_, {loop.index});
    KernelWriter::write_statement(loop);
    changing_ = outer;
    is_in_pipeline_ = was_in_pipeline;
  }

  /// Unrolled whatever its count, as a vector that a variable indexes would lie in local memory.
  std::string begin_lane_loop(Expr per_lane) override {
    const Index lane = per_lane->indices[0];
    const Index count = per_lane->indices[1];
    code().line("#pragma unroll");
    if (count.constant()) return KernelWriter::begin_lane_loop(per_lane);
    return cat(loop_header(lane, "0", index(lane.extent())), " if (", name_of(lane), " < ",
               index(count), ")");
  }

  /// In a loop, an address is a pointer that is worked out before it, advanced by what changes from
  /// trip to trip, plus a constant that an instruction takes as an immediate.
  std::string address_operand(const Buffer* buffer, Index address) override {
    const Index change =
        terms_that(address, [&](Index term) { return mentions_any(term, changing_); });
    if (buffer->scope == Scope::kRegister || change == 0) {
      return KernelWriter::address_operand(buffer, address);
    }
    Index immediate =
        terms_that(address, [&](Index term) { return is_constant_when_unrolled(term); });
    if (buffer->scope == Scope::kGlobal) immediate = within_reach(immediate, buffer->type);
    const std::string start = KernelWriter::address_operand(buffer, address - change - immediate);
    return cat(buffer->scope == Scope::kShared ? "advance_shared(" : "advance_global(", start, ", ",
               index(change), ")", immediate == 0 ? "" : cat(" + (", index(immediate), ")"));
  }

  bool is_constant_when_unrolled(Index term) const {
    return std::ranges::all_of(term.polynomial().leaves, [&](const Atom* leaf) {
      return std::ranges::count(unrolled_, index_of(leaf)) != 0;
    });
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
  bool is_in_pipeline_ = false;
  Indices unrolled_;  // the variables of unrolled loops
  Indices changing_;  // the innermost serial loop's variable, and those defined inside it
};

}  // namespace

LaunchGeometry write_cuda_kernel(Code& code, const Kernel& kernel, const EarlyStart* early,
                                 FaultTable& faults) {
  return CudaWriter(code, faults).write(kernel, early);
}

}  // namespace tecc::cuda
