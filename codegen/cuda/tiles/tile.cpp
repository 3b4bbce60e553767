#include "codegen/cuda/tiles/tile.h"

#include <algorithm>

#include "codegen/cuda/accesses.h"
#include "passes/loop/widen.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kMostUnrolledCopies = 16;
constexpr int64_t kMostUnrolledLoads = 8;

/// The chunk that `element` runs through with `lane`: whether it exists, and its address.
std::optional<Element> as_chunk(const Element& element, Index lane, DType type) {
  const Expr stored = without_cast(element.value);
  if (stored->kind != ExprKind::kLoad || stored.type() != type) return std::nullopt;
  const Index first = stored->indices[0] - lane;
  const Expr exists = Widener(lane, lane.extent()).make_uniform(element.exists);
  if (mentions(first, lane) || !is_multiple(first, lane.extent()) || mentions(exists, lane)) {
    return std::nullopt;
  }
  return Element{exists, address_of(stored->buffer, first)};
}

/// Reorders the rows so that a thread's lie one period of the swizzle apart, and not a whole pass.
/// Their addresses in a packed operand then differ by little enough for an immediate.
Index copied_row(Index row, int64_t rows, int64_t per_pass) {
  if (per_pass == 0 || per_pass % kChunksPerLine != 0 || rows % per_pass != 0) return row;
  const Shape order{rows / per_pass, per_pass / kChunksPerLine, kChunksPerLine};
  const Indices at = delinearize(row, order);
  return linearize({at[1], at[0], at[2]}, {order[1], order[0], order[2]});
}

bool try_copying(KernelBuilder& kernel, const ThreadBlock& threads, const Tile& tile,
                 const TileSource& source) {
  const int64_t chunk = chunk_of(tile.type());
  const int64_t per_row = tile.length / chunk;
  bool can_copy = true;
  Block copies = kernel.collect([&] {
    threads.share(kernel, tile.rows * per_row, kMostUnrolledCopies, [&](Index item) {
      const Index row = copied_row(floordiv(item, per_row), tile.rows, threads.size() / per_row);
      const Index k = mod(item, per_row) * chunk;
      const Index lane = Index::variable("lane", chunk);
      const auto from = as_chunk(source(row, k + lane), lane, tile.type());
      can_copy = from.has_value();
      if (!from) return;
      kernel.call(intrinsics::cp_async,
                  {address_of(tile.buffer, tile.address(row, k)), from->value, from->exists});
    });
  });
  if (!can_copy) return false;
  for (Stmt& copy : copies) kernel.add(std::move(copy));
  return true;
}

void fill_through_registers(KernelBuilder& kernel, const ThreadBlock& threads, const Tile& tile,
                            const TileSource& source) {
  const Index any_row = Index::variable("row", tile.rows);
  const Index any_k = Index::variable("k", tile.length);
  const Accesses loads = loads_in(source(any_row, any_k).value);
  // Where memory runs along the rows, neighbouring threads gather one chunk of each row.
  const bool is_transposed = !loads.empty() && runs_along(loads[0], any_row, any_k);
  const int64_t width = is_transposed || suit_vectors(loads, any_k) ? kLanes : 1;
  const int64_t per_row = tile.length / width;
  const int64_t side_by_side = is_transposed ? chunk_of(tile.type()) / width : per_row;
  threads.share(kernel, tile.rows * per_row, kMostUnrolledLoads, [&](Index item) {
    const Indices at = delinearize(item, {per_row / side_by_side, tile.rows, side_by_side});
    const Index row = at[1];
    const Index run = at[0] * side_by_side + at[2];
    kernel.loop("lane", width, LoopKind::kVector, [&](Index lane) {
      const Index k = run * width + lane;
      const auto [exists, value] = source(row, k);
      kernel.store(tile.buffer, tile.address(row, k),
                   if_then_else(exists, value, literal(value.type(), 0)));
    });
  });
}

}  // namespace

Index count_within(KernelBuilder& kernel, const Span& span) {
  if (is_multiple(span.limit, span.length)) return span.length;
  const Index count = min(span.limit - span.first, span.length);
  return count.constant() ? count : kernel.let("within", count, span.length + 1);
}

void ThreadBlock::share(KernelBuilder& kernel, int64_t count, int64_t most_unrolled,
                        const std::function<void(Index)>& body) const {
  const int64_t passes = ceildiv(count, size()).value();
  const LoopKind kind = passes <= most_unrolled ? LoopKind::kUnrolled : LoopKind::kSerial;
  kernel.loop("pass", passes, kind, [&](Index pass) {
    const Index item = pass * size() + thread;
    kernel.when(less(item, Index(count)), [&] { body(item); });
  });
}

Tile Tile::allocate(KernelBuilder& kernel, std::string name, DType type, int64_t rows,
                    int64_t length) {
  length = round_up(length, line_of(type)).value();
  return {kernel.allocate(std::move(name), type, Scope::kShared, rows * length), rows, length};
}

Index Tile::address(Index row, Index k) const {
  const int64_t chunk = chunk_of(type());
  const int64_t line = line_of(type());
  const Index swizzled =
      bitwise_xor(mod(floordiv(k, chunk), kChunksPerLine), mod(row, kChunksPerLine));
  return (floordiv(k, line) * rows + row) * line + swizzled * chunk + mod(k, chunk);
}

bool lies_in_chunks(DType type, Index length, const std::function<Element(Index)>& element) {
  const int64_t chunk = chunk_of(type);
  const Index lane = Index::variable("lane", chunk);
  const Index number = Index::variable("chunk", ceildiv(length, chunk));
  return as_chunk(element(number * chunk + lane), lane, type).has_value();
}

void fill_tile(KernelBuilder& kernel, const ThreadBlock& threads, const Tile& tile,
               const TileSource& source) {
  if (!try_copying(kernel, threads, tile, source))
    fill_through_registers(kernel, threads, tile, source);
}

}  // namespace tecc::cuda
