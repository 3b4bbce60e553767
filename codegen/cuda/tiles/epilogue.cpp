#include "codegen/cuda/tiles/epilogue.h"

#include <algorithm>

#include "codegen/cuda/accesses.h"
#include "codegen/cuda/intrinsics.h"

namespace tecc::cuda {
namespace {

// Padding that spreads a warp's accumulators over all banks: pairs along a row, or singles along a
// column.
constexpr int64_t kRowPadding = 8;
constexpr int64_t kColumnPadding = 4;
// An epilogue may be long, so it is unrolled only a little.
constexpr int64_t kMostUnrolledPasses = 4;

void stage_by_rows(KernelBuilder& kernel, const Accumulators& c, const Buffer* staged,
                   int64_t pitch) {
  unrolled(kernel, "i", c.own_rows(), [&](Index i) {
    unrolled(kernel, "pair", c.own_columns() / 2, [&](Index pair) {
      kernel.call(intrinsics::store_pair,
                  {address_of(staged, c.row(i) * pitch + c.column(2 * pair)),
                   address_of(c.buffer, c.index(i, 2 * pair))});
    });
  });
}

void stage_by_columns(KernelBuilder& kernel, const Accumulators& c, const Buffer* staged,
                      int64_t pitch) {
  c.for_each(kernel, [&](Index i, Index j) {
    kernel.store(staged, c.column(j) * pitch + c.row(i), load(c.buffer, c.index(i, j)));
  });
}

}  // namespace

int64_t epilogue_bytes(int64_t rows, int64_t columns) {
  return byte_size(DType::kF32) * (rows + kColumnPadding) * (columns + kRowPadding);
}

void write_results(KernelBuilder& kernel, const ThreadBlock& threads, const Accumulators& c,
                   const Span& rows, const Span& columns,
                   const std::function<void(Index, Index, Expr)>& out) {
  const Index any_row = Index::variable("row", rows.limit);
  const Index any_column = Index::variable("column", columns.limit);
  const Accesses accesses =
      accesses_in(kernel.collect([&] { out(any_row, any_column, load(c.buffer)); }));
  const bool by_columns = !accesses.empty() && runs_along(accesses[0], any_row, any_column);
  const Span& outer = by_columns ? columns : rows;
  const Span& inner = by_columns ? rows : columns;
  const bool has_vectors =
      is_multiple(inner.limit, kLanes) && suit_vectors(accesses, by_columns ? any_row : any_column);
  const int64_t width = has_vectors ? kLanes : 1;

  const int64_t pitch = inner.length + (by_columns ? kColumnPadding : kRowPadding);
  const Buffer* staged = kernel.allocate("staged", c.type, Scope::kShared, outer.length * pitch);
  (by_columns ? stage_by_columns : stage_by_rows)(kernel, c, staged, pitch);
  kernel.barrier();

  const int64_t per_line = inner.length / width;
  const Index all_runs = floordiv(inner.limit, width);
  threads.share(kernel, outer.length * per_line, kMostUnrolledPasses, [&](Index item) {
    const Index own_line = floordiv(item, per_line);
    const Index own_run = mod(item, per_line);
    const Index line_position = outer.first + own_line;
    const Index run_position = floordiv(inner.first, width) + own_run;
    kernel.when(less(line_position, outer.limit) && less(run_position, all_runs), [&] {
      const Index line = kernel.let(by_columns ? "column" : "row", line_position, outer.limit);
      const Index run = kernel.let("run", run_position, all_runs);
      kernel.loop("lane", width, LoopKind::kVector, [&](Index lane) {
        const Expr value = load(staged, own_line * pitch + own_run * width + lane);
        const Index along = run * width + lane;
        out(by_columns ? along : line, by_columns ? line : along, value);
      });
    });
  });
}

}  // namespace tecc::cuda
