// The loop IR: what a kernel does, as statements over flat buffers.
#pragma once

#include "ir/loop/intrinsic.h"

namespace tecc {

enum class LoopKind : uint8_t {
  kSerial,
  kUnrolled,
  kVector,    // iterations are independent, apart from accumulations
  kParallel,  // independent iterations; on cpu one per kernel, which each thread runs a share of
  kLaunches,  // cuda: around all of a kernel, which is launched once for each iteration
  kBlockX,
  kBlockY,
  kBlockZ,
  kThreadX,
  kThreadY,
  kThreadZ,
};

std::string to_string(LoopKind kind);
std::string to_string(Scope scope);
std::optional<Scope> scope_named(std::string_view name);

enum class StmtKind : uint8_t {
  kLoop,         // `body` for each value of the variable `index`
  kIf,           // `body` if `value`, else `otherwise`
  kLet,          // the variable `index` is `value` for the rest of the block
  kAllocate,     // `buffer` exists for the rest of the block
  kStore,        // buffer[index] = value; of a vector, the first `count` lanes
  kAccumulate,   // buffer[index] = combiner(buffer[index], value), in any order
  kEvaluate,     // `value`, an intrinsic, for its effect
  kBarrier,      // cuda: for all threads of the block
  kAllReduce,    // cuda: combines the register buffer[index] over the thread axis `loop`
  kLibraryCall,  // first in a launch, which is its fallback; see library_call.h
};

struct Stmt {
  StmtKind kind;
  LoopKind loop = LoopKind::kSerial;
  Fn combiner = Fn::kAdd;
  const Buffer* buffer = nullptr;
  Index index;
  Index count = 1;
  Expr value;
  std::vector<Stmt> body;
  std::vector<Stmt> otherwise;
  /// Of an accumulation whose value is a product: whether the product is added unrounded.
  bool is_fused = false;
  /// Of a serial loop: above 1, it is to be pipelined. See `KernelBuilder::pipelined_loop`.
  int stages = 1;
};

using Block = std::vector<Stmt>;

/// Builds the statements of one launch, or of several that run one after another.
class KernelBuilder {
 public:
  using Body = std::function<void()>;

  KernelBuilder() : open_blocks_(1) {}

  void loop(Index variable, LoopKind kind, const Body& body);
  /// A loop of extent 1 that is not bound to a block or thread just runs `body` with 0.
  void loop(const std::string& name, Index extent, LoopKind kind,
            const std::function<void(Index)>& body);
  void loop(const std::string& name, Index extent, const std::function<void(Index)>& body);
  /// cuda: in each trip, `produce` fills shared buffers from global memory, and `consume` reads
  /// them. The pass `pipeline` gives those buffers `stages` copies, and produces that far ahead.
  void pipelined_loop(const std::string& name, Index extent, int stages,
                      const std::function<void(Index)>& produce,
                      const std::function<void(Index)>& consume);
  /// Nested serial loops, outermost first. Entries that are the constant 0 are skipped.
  void loops(const Indices& variables, const Body& body);
  void when(Expr condition, const Body& body, const Body& otherwise = nullptr);
  /// A variable for an integer that is known to be below `extent`.
  Index let(const std::string& name, Expr value, Index extent);
  /// A global buffer is workspace, and lasts across this builder's launches.
  const Buffer* allocate(std::string name, DType type, Scope scope, Index size = 1);
  /// Casts `value` to the buffer's type.
  void store(const Buffer* buffer, Index index, Expr value);
  void accumulate(const Buffer* buffer, Index index, Fn combiner, Expr value);
  /// Accumulates `a * b` with a fused multiply-add. Nothing else is ever fused, so that each op of
  /// a model rounds as it says, and equal products stay equal wherever they are computed.
  void multiply_add(const Buffer* buffer, Index index, Expr a, Expr b);
  void call(const Intrinsic& intrinsic, Exprs arguments = {});
  void barrier();
  /// Combines a register over the threads that differ only along `axis`, and gives each of them the
  /// result. Threads that a guard or a narrower loop keeps away from here do not count.
  void all_reduce(const Buffer* buffer, Index index, Fn combiner, LoopKind axis);
  void add(Stmt statement) { open_blocks_.back().push_back(std::move(statement)); }

  /// Later statements go into another launch. Only outside all loops.
  void next_launch();
  /// Whether a launch could still be put before what comes next.
  bool is_between_launches() const { return open_blocks_.size() == 1 && open_blocks_[0].empty(); }
  /// The launches of `body` are made only in runs whose symbols meet `condition`.
  void launches_when(Expr condition, const Body& body);
  std::vector<Block> finish();
  const std::vector<const Buffer*>& workspace() const { return workspace_; }
  /// Gives the statements that `body` makes, instead of adding them.
  Block collect(const Body& body);

 private:
  std::vector<Block> open_blocks_;
  std::vector<Block> launches_;
  std::vector<const Buffer*> workspace_;
};

/// Takes off a condition on symbols alone that stands around all of a launch, and gives it.
Expr take_condition(Block& launch);

/// What `accumulation` makes of `total`, if its value is `term`.
Expr accumulated(const Stmt& accumulation, Expr total, Expr term);
/// The plain store that an accumulation amounts to.
Stmt as_store(const Stmt& accumulation);
/// The loop of kind kLaunches that `body` consists of, or null.
const Stmt* launch_loop_of(const Block& body);
/// Visits each statement before those inside it.
void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& visitor);
/// Visits the nodes of each statement's expression.
void for_each_expr(const Block& block, const std::function<void(Expr)>& visitor);
/// Every index in `block`, with the extents of its variables.
Indices indices_in(const Block& block);
/// The buffers that `block` stores to, or lets an intrinsic write, in order of first use.
std::vector<const Buffer*> written_buffers(const Block& block);

/// Replaces symbols and variables. The block's own variables and registers are renewed, so
/// several copies may stand side by side.
Block substitute(const Block& block, const Substitution& substitution);

std::string print_block(const Block& block);

/// Blocks that differ only in their buffers, and in symbols of equal bounds, have the same text.
struct BlockIdentity {
  std::string text;
  Indices symbols;  // in order of first use
};

BlockIdentity identify(const Block& block);

}  // namespace tecc
