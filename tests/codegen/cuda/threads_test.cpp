// The passes between bound loops and one thread's statements.
#include <gmock/gmock.h>

#include "codegen/cuda/passes/bind_threads.h"
#include "codegen/cuda/passes/shared_memory.h"
#include "tecc/error.h"

namespace tecc::cuda {
namespace {

using testing::HasSubstr;
using testing::Not;

class Threads : public testing::Test {
 protected:
  void write(const Buffer* buffer, Index index) {
    kernel_.store(buffer, index, literal(DType::kF32, 1));
  }
  BoundKernel bind() { return bind_threads(kernel_.finish().at(0)); }
  std::string text() { return print_block(bind().body); }

  KernelBuilder kernel_;
  const Buffer* out_ = make_buffer("out", DType::kF32, Scope::kGlobal, 1024);
};

TEST_F(Threads, AKernelWithoutBoundLoopsIsOneThread) {
  write(out_, 0);
  const BoundKernel bound = bind();
  EXPECT_EQ(cat(bound.grid, bound.block), "[1, 1, 1][1, 1, 1]");
}

TEST_F(Threads, ANarrowLoopGuardsItsStatementsButNotItsBarrier) {
  kernel_.loop("wide", 64, LoopKind::kThreadX, [&](Index i) { write(out_, i); });
  kernel_.loop("narrow", 8, LoopKind::kThreadX, [&](Index i) {
    write(out_, i + 64);
    kernel_.barrier();
  });
  const Block body = bind().body;
  EXPECT_EQ(body.back().kind, StmtKind::kBarrier);
  const Stmt& guarded = body.at(body.size() - 2);
  EXPECT_EQ(guarded.kind, StmtKind::kIf);
  EXPECT_EQ(guarded.body.at(0).buffer, out_);
}

TEST_F(Threads, AllThreadsJoinALoopInsideANarrowerOneOnTheSameAxis) {
  kernel_.loop("narrow", 8, LoopKind::kThreadX, [&](Index) {
    kernel_.loop("wide", 64, LoopKind::kThreadX, [&](Index i) { write(out_, i); });
  });
  EXPECT_THAT(text(), Not(HasSubstr("if")));
}

TEST_F(Threads, OneThreadWritesOutsideTheLoops) {
  write(out_, 1000);
  kernel_.loop("i", 300, LoopKind::kParallel, [&](Index i) { write(out_, i); });
  const Block body = bind().body;
  const Stmt& guarded = body.at(2);  // after the block's and the thread's index
  EXPECT_EQ(guarded.body.at(0).index, Index(1000));
  EXPECT_EQ(substitute(guarded.value, {{body[0].index, 0}, {body[1].index, 0}}), boolean(true));
  EXPECT_EQ(substitute(guarded.value, {{body[0].index, 1}, {body[1].index, 0}}), boolean(false));
  EXPECT_EQ(substitute(guarded.value, {{body[0].index, 0}, {body[1].index, 1}}), boolean(false));
}

TEST_F(Threads, AnAxisTooLongForYFoldsIntoX) {
  kernel_.loop("z", 65535, LoopKind::kBlockZ, [&](Index) {
    kernel_.loop("y", 65536, LoopKind::kBlockY, [&](Index) {
      kernel_.loop("x", 3, LoopKind::kBlockX, [&](Index x) { write(out_, x); });
    });
  });
  EXPECT_EQ(cat(bind().grid), "[196608, 1, 65535]");
}

TEST_F(Threads, AnAllReduceWithinAWarpNeedsNoBarrier) {
  kernel_.loop("row", 4, LoopKind::kThreadY, [&](Index) {
    kernel_.loop("member", 16, LoopKind::kThreadX, [&](Index) {
      const Buffer* total = kernel_.allocate("total", DType::kF32, Scope::kRegister);
      kernel_.all_reduce(total, 0, Fn::kAdd, LoopKind::kThreadX);
    });
  });
  EXPECT_THAT(text(), AllOf(HasSubstr("shuffle_xor"), Not(HasSubstr("barrier"))));
}

TEST_F(Threads, ABarrierThatThreadsWouldPassUnequallyOftenIsRefused) {
  kernel_.loop("thread", 32, LoopKind::kThreadX, [&](Index thread) {
    kernel_.loop("k", thread + 1, [&](Index) { kernel_.barrier(); });
  });
  EXPECT_THROW(bind(), UserError);
}

TEST_F(Threads, TooManyThreadsAreRefused) {
  kernel_.loop("y", 64, LoopKind::kThreadY, [&](Index) {
    kernel_.loop("x", 32, LoopKind::kThreadX, [&](Index x) { write(out_, x); });
  });
  EXPECT_THROW(bind(), UserError);
}

TEST_F(Threads, SharedMemoryIsReusedOnlyAcrossABarrier) {
  for (const bool has_barrier : {false, true}) {
    write(kernel_.allocate("first", DType::kF32, Scope::kShared, 64), 0);
    if (has_barrier) kernel_.barrier();
    write(kernel_.allocate("second", DType::kF32, Scope::kShared, 64), 0);
    EXPECT_EQ(lay_out_shared_memory(kernel_.finish().at(0)).bytes, has_barrier ? 256 : 512);
  }
}

}  // namespace
}  // namespace tecc::cuda
