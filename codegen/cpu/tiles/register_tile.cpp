#include "codegen/cpu/tiles/register_tile.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "codegen/cpu/intrinsics.h"

namespace tecc::cpu {
namespace {

// The first few tiles of a panel each fetch a share of the next, to keep memory evenly busy.
constexpr int64_t kMostPrefetchShares = 4;
constexpr int64_t kLeastManyRows = 48;
constexpr int64_t kPageBytes = 4096;

/// Whether a symbolic number of rows is a multiple of so many that a few slow ones do not count.
bool are_always_many(Index rows) {
  int64_t factor = 0;
  for (const Term& term : rows.polynomial().terms) factor = std::gcd(factor, term.coefficient);
  return !rows.constant() && factor >= kLeastManyRows;
}

/// A block's rows are shared out evenly, since a tile of one or two rows runs at half speed.
class TileWalker {
 public:
  TileWalker(KernelBuilder& kernel, const RowBlocks& blocks, Index rows, int64_t tallest,
             const std::function<void(const TilePlace&)>& body)
      : kernel_(kernel),
        blocks_(blocks),
        rows_(rows),
        tallest_(tallest),
        body_(body),
        tiles_(ceildiv(rows, tallest)) {}

  /// The tiles that have a row more than the others come first.
  void build() {
    if (are_always_many(blocks_.total)) return build_with_single_rows();
    const Index shorter = floordiv(rows_, tiles_);
    const Index taller_tiles = mod(rows_, tiles_);
    const std::set<int64_t> heights = possible_heights();
    kernel_.loop("is_shorter", taller_tiles == 0 ? 1 : 2, [&](Index pass) {
      const Index is_shorter = taller_tiles == 0 ? 1 : pass;
      first_tile_ = is_shorter * taller_tiles;
      tile_count_ = taller_tiles + is_shorter * (tiles_ - 2 * taller_tiles);
      kernel_.when(less(Index(0), tile_count_),
                   [&] { dispatch(shorter + 1 - is_shorter, {heights.begin(), heights.end()}); });
    });
  }

 private:
  /// Two heights take a fraction of the time to compile that all of them do.
  void build_with_single_rows() {
    const Index whole = floordiv(rows_, tallest_);
    kernel_.loop("tile", whole,
                 [&](Index tile) { body_({tallest_, tile * tallest_, tile, whole}); });
    kernel_.loop("row", mod(rows_, tallest_),
                 [&](Index row) { body_({1, whole * tallest_ + row, whole, tiles_}); });
  }

  std::set<int64_t> possible_heights() const {
    std::set<int64_t> heights;
    if (!blocks_.total.constant()) {
      const int64_t tallest = std::min(tallest_, std::max<int64_t>(blocks_.total.upper_bound(), 1));
      for (int64_t height = 1; height <= tallest; ++height) heights.insert(height);
      return heights;
    }
    for (const Index rows : {blocks_.size(0), blocks_.size(blocks_.count() - 1)}) {
      const Index tiles = ceildiv(rows, tallest_);
      heights.insert({floordiv(rows, tiles).value(), ceildiv(rows, tiles).value()});
    }
    return heights;
  }

  /// Each height has a loop of its own, since registers cannot be indexed.
  void dispatch(Index height, std::vector<int64_t> heights) {
    const int64_t tallest = heights.back();
    heights.pop_back();
    if (heights.empty()) return multiply_tiles(tallest);
    kernel_.when(
        equal(height, Index(tallest)), [&] { multiply_tiles(tallest); },
        [&] { dispatch(height, heights); });
  }

  void multiply_tiles(int64_t height) {
    kernel_.loop("tile", tile_count_, [&](Index tile) {
      const Index number = first_tile_ + tile;
      body_({height, number * height + first_tile_, number, tiles_});
    });
  }

  KernelBuilder& kernel_;
  const RowBlocks& blocks_;
  Index rows_;
  int64_t tallest_;
  const std::function<void(const TilePlace&)>& body_;
  Index tiles_;
  // The tiles of one height.
  Index first_tile_;
  Index tile_count_;
};

class TileMultiplier {
 public:
  TileMultiplier(KernelBuilder& kernel, TileShape tile, const PanelGemm& gemm,
                 const TilePlace& place)
      : kernel_(kernel), tile_(tile), gemm_(gemm), place_(place) {}

  void build() { multiply(place_.height); }

 private:
  bool is_short() const { return 2 * place_.height <= tile_.rows; }

  /// A short tile has too few accumulators to hide the latency of adding, so it keeps two sets.
  int64_t accumulator_sets() const {
    const Index steps = gemm_.run == 0 ? gemm_.k : gemm_.run;
    return is_short() && is_multiple(steps, 2) ? 2 : 1;
  }

  void for_each_step(int64_t sets, const std::function<void(Index k, Index set)>& body) {
    const Index run_length = gemm_.run == 0 ? gemm_.k : gemm_.run;
    const Index part = floordiv(run_length, sets);
    kernel_.loop("run", gemm_.run == 0 ? 1 : floordiv(gemm_.k, run_length), [&](Index run) {
      kernel_.loop("k", part, [&](Index k) {
        kernel_.loop("set", sets, LoopKind::kUnrolled, [&](Index set) {
          body(run * run_length + (gemm_.reads_one_stream ? k * sets + set : set * part + k), set);
        });
      });
    });
  }

  void prefetch(const Element& b, Index k) {
    const Expr panel = without_cast((gemm_.narrow_b ? gemm_.narrow_b : gemm_.b)(0, 0));
    if (!gemm_.prefetches || panel->kind != ExprKind::kLoad) return;
    const bool reads_panel = without_cast(b(0, 0)) == panel;
    if (is_short() && gemm_.reads_one_stream && reads_panel) {
      return prefetch_next_page(kernel_, b(k, 0), tile_.columns);
    }
    // A short tile waits for memory anyway, and two streams of floats run best when left alone.
    if (is_short() && !is_call(b(k, 0), Fn::kCast)) return;
    prefetch_next_panel(kernel_, place_, panel, tile_.columns, gemm_.k, k);
  }

  void multiply(int64_t height) {
    const int64_t sets = accumulator_sets();
    const int64_t set_size = height * tile_.columns;
    const Element& b = gemm_.narrow_b && height <= kMostNarrowRows ? gemm_.narrow_b : gemm_.b;

    if (gemm_.prepare) gemm_.prepare(place_);
    const Buffer* accumulators =
        kernel_.allocate("c", DType::kF32, Scope::kRegister, sets * set_size);
    const auto for_each_accumulator = [&](const std::function<void(Index, Index, Index)>& body) {
      kernel_.loop("row", height, LoopKind::kUnrolled, [&](Index row) {
        kernel_.loop("column", tile_.columns, LoopKind::kVector, [&](Index column) {
          body(place_.first_row + row, column, row * tile_.columns + column);
        });
      });
    };
    for_each_accumulator([&](Index row, Index column, Index own) {
      for (int64_t set = 0; set < sets; ++set) {
        const bool has_start = set == 0 && gemm_.start;
        kernel_.store(accumulators, set * set_size + own,
                      has_start ? gemm_.start(row, column) : literal(DType::kF32, 0));
      }
    });
    for_each_step(sets, [&](Index k, Index set) {
      prefetch(b, k);
      for_each_accumulator([&](Index row, Index column, Index own) {
        kernel_.multiply_add(accumulators, set * set_size + own, gemm_.a(row, k), b(k, column));
      });
    });
    for_each_accumulator([&](Index row, Index column, Index own) {
      Expr total = load(accumulators, own);
      for (int64_t set = 1; set < sets; ++set)
        total = total + load(accumulators, set * set_size + own);
      gemm_.store(row, column, total);
    });
  }

  KernelBuilder& kernel_;
  TileShape tile_;
  const PanelGemm& gemm_;
  const TilePlace& place_;
};

}  // namespace

int64_t cache_line_of(DType type) {
  return kCacheLineFloats * byte_size(DType::kF32) / byte_size(type);
}

TileShape choose_tile(const Target& target, Index columns) {
  // Each step loads a row of b and broadcasts one element of a at a time.
  const std::vector<int64_t> widths_by_speed = target.vector_registers >= 32
                                                   ? std::vector<int64_t>{4, 3, 2, 1}
                                                   : std::vector<int64_t>{2, 3, 1};
  const int64_t needed = ceildiv(typical_value(columns), target.lanes).value();
  const auto waste = [&](int64_t width) { return floor_modulo(-needed, width); };
  int64_t vectors = widths_by_speed[0];
  for (const int64_t width : widths_by_speed) {
    const int64_t slowdown_parts = width >= 3 ? 12 : 4;
    const bool saves_more = (waste(vectors) - waste(width)) * slowdown_parts > needed;
    if (columns.constant() && saves_more) vectors = width;
  }
  // Eight independent accumulators keep two multiply-add units busy.
  // The C compiler spills accumulators unless a register is left over.
  const int64_t rows_that_fit = (target.vector_registers - vectors - 2) / vectors;
  return {std::min<int64_t>(vectors == 1 ? 8 : 6, rows_that_fit), vectors * target.lanes};
}

RowBlocks RowBlocks::even(Index total, int64_t most, int64_t unit) {
  return {total, max(ceildiv(total, max(ceildiv(total, most), 1) * unit), 1) * unit};
}

Index RowBlocks::size(Index number) const {
  return part_size(total, block, number);
}

RowBlocks::Block RowBlocks::open(KernelBuilder& kernel, Index number) const {
  if (count() == 1) return {0, total};
  if (!block.constant()) {
    const Index first = kernel.let("first_row", number * block, total);
    return {first, kernel.let("rows", min(block, total - first), block + 1)};
  }
  const Index variable = kernel.let("block", number, count());
  return {variable * block, size(variable)};
}

void for_each_tile(KernelBuilder& kernel, const RowBlocks& blocks, Index rows, int64_t tallest,
                   const std::function<void(const TilePlace&)>& body) {
  TileWalker(kernel, blocks, rows, tallest, body).build();
}

void prefetch_next_panel(KernelBuilder& kernel, const TilePlace& place, Expr panel, int64_t width,
                         Index steps, Index step) {
  const int64_t line = cache_line_of(panel.type());
  const Index shares = min(place.count, kMostPrefetchShares);
  const Index pace = ceildiv(std::min(width, line), shares);
  const int64_t lines = ceildiv(width, line).value();
  const Index next_panel = panel->indices[0] + steps * width;
  const Index progress = min(place.number, shares - 1) * steps + step;
  for (int64_t number = 0; number < lines; ++number) {
    kernel.call(intrinsics::prefetch,
                {address_of(panel->buffer, next_panel + (progress * lines + number) * pace)});
  }
}

void prefetch_next_page(KernelBuilder& kernel, Expr first, int64_t count) {
  const Expr stored = without_cast(first);
  if (stored->kind != ExprKind::kLoad) return;
  const DType type = stored->buffer->type;
  const Index ahead = stored->indices[0] + kPageBytes / byte_size(type);
  for (int64_t element = 0; element < count; element += cache_line_of(type)) {
    kernel.call(intrinsics::prefetch_near, {address_of(stored->buffer, ahead + element)});
  }
}

void fill_panel(KernelBuilder& kernel, const Buffer* buffer, Index start, Index rows, Index columns,
                int64_t width, const Element& element) {
  const auto copy = [&](Index count, const Element& source) {
    kernel.loop("row", rows, [&](Index row) {
      kernel.loop("column", count, LoopKind::kVector, [&](Index column) {
        kernel.store(buffer, start + row * width + column, source(row, column));
      });
    });
  };
  const auto copy_part = [&] {
    copy(width, [](Index, Index) { return literal(DType::kF32, 0); });
    copy(columns, element);
  };
  kernel.when(less(columns, Index(width)), copy_part, [&] { copy(width, element); });
}

void multiply_panel(KernelBuilder& kernel, TileShape tile, const PanelGemm& gemm) {
  for_each_tile(kernel, gemm.blocks, gemm.rows, tile.rows,
                [&](const TilePlace& place) { TileMultiplier(kernel, tile, gemm, place).build(); });
}

Index part_size(Index total, Index length, Index number) {
  return is_multiple(total, length) ? length : min(length, total - number * length);
}

int64_t largest_divisor(int64_t total, int64_t most) {
  int64_t divisor = std::clamp<int64_t>(most, 1, std::max<int64_t>(total, 1));
  while (total % divisor != 0) --divisor;
  return divisor;
}

Index conflict_free_stride(Index floats) {
  return (floordiv(floats + kCacheLineFloats - 1, 2 * kCacheLineFloats) * 2 + 1) * kCacheLineFloats;
}

PreparedOnce::PreparedOnce(KernelBuilder& kernel)
    : kernel_(&kernel), last_key_(kernel.allocate("prepared", DType::kI64, Scope::kScratch)) {
  kernel.when(intrinsics::scratch_is_stale(), [&] { kernel.store(last_key_, 0, Index(-1)); });
}

void PreparedOnce::operator()(Index key, const KernelBuilder::Body& prepare) const {
  kernel_->when(!equal(load(last_key_), key), [&] {
    kernel_->store(last_key_, 0, key);
    prepare();
  });
}

}  // namespace tecc::cpu
