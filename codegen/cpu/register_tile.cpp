#include "codegen/cpu/register_tile.h"

namespace tecc::cpu {
namespace {

void multiply_rows(KernelBuilder& kernel, TileShape tile, const TileProduct& product) {
  const Buffer* sums =
      kernel.allocate("sums", DType::kF32, Scope::kRegister, tile.rows * tile.columns);
  const auto for_each_sum = [&](const std::function<void(Index, Index, Index)>& body) {
    kernel.loop("row", tile.rows, LoopKind::kUnrolled, [&](Index row) {
      kernel.loop("column", tile.columns, LoopKind::kVector,
                  [&](Index column) { body(row, column, row * tile.columns + column); });
    });
  };
  for_each_sum([&](Index row, Index column, Index sum) {
    kernel.store(sums, sum, product.start ? product.start(row, column) : literal(DType::kF32, 0));
  });
  kernel.loop("k", product.depth, [&](Index k) {
    if (product.each_step) product.each_step(k);
    for_each_sum([&](Index row, Index column, Index sum) {
      kernel.accumulate(sums, sum, Fn::kAdd, product.a(row, k) * product.b(k, column));
    });
  });
  for_each_sum(
      [&](Index row, Index column, Index sum) { product.store(row, column, load(sums, sum)); });
}

}  // namespace

TileShape choose_tile(const Target& target, Index columns) {
  // Each step loads a row of b and broadcasts one element of a at a time.
  const int64_t most_vectors = target.vector_registers / 8;
  const int64_t needed = ceildiv(typical_value(columns), target.lanes).value();
  int64_t vectors = most_vectors;
  const auto waste = [&](int64_t width) { return floor_modulo(-needed, width); };
  for (int64_t width = most_vectors; columns.constant() && width >= 1; --width) {
    const bool saves_much = (waste(vectors) - waste(width)) * 5 > needed;
    if (saves_much) vectors = width;
  }
  // Eight independent sums keep two multiply-add units busy.
  return {vectors == 1 ? 8 : 6, vectors * target.lanes};
}

void multiply_tile(KernelBuilder& kernel, TileShape tile, const std::vector<int64_t>& row_counts,
                   const TileProduct& product) {
  const auto multiply = [&] { multiply_rows(kernel, {row_counts[0], tile.columns}, product); };
  if (row_counts.size() == 1) return multiply();
  kernel.when(equal(product.rows, Index(row_counts[0])), multiply, [&] {
    multiply_tile(kernel, tile, {row_counts.begin() + 1, row_counts.end()}, product);
  });
}

std::vector<int64_t> tile_heights(TileShape tile, Index rows) {
  std::vector<int64_t> heights;
  const auto last = mod(rows, tile.rows).constant();
  for (int64_t height = tile.rows; height >= 1; --height) {
    const bool occurs = height == tile.rows || !last || height == *last;
    if (occurs && height <= rows.upper_bound()) heights.push_back(height);
  }
  return heights;
}

Index part_size(Index total, Index length, Index number) {
  return is_multiple(total, length) ? length : min(length, total - number * length);
}

}  // namespace tecc::cpu
