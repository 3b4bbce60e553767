// Attention, a band of queries at a time, so that the scores never leave the cache.
#include "codegen/cpu/kernels.h"
#include "codegen/cpu/register_tile.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kBandTiles = 4;
constexpr int kQueries = 0;
constexpr int kKeys = 1;
constexpr int kValues = 2;
constexpr int kBias = 3;

Expr zero() {
  return literal(DType::kF32, 0);
}

class AttentionBuilder {
 public:
  AttentionBuilder(KernelBuilder& kernel, Ports& ports, const Node& node, const Target& target)
      : kernel_(kernel),
        ports_(ports),
        node_(node),
        queries_(node.result().dim(-2)),
        keys_(node.operands[kKeys].dim(-2)),
        depth_(node.operands[kKeys].dim(-1)),
        width_(node.result().dim(-1)),
        score_tile_(choose_tile(target, keys_)),
        value_tile_(choose_tile(target, width_)),
        band_rows_(kBandTiles * score_tile_.rows),
        key_panels_(ceildiv(keys_, score_tile_.columns)),
        value_panels_(ceildiv(width_, value_tile_.columns)),
        // Padded, so that rows fall into different sets of the cache.
        score_stride_(key_panels_ * score_tile_.columns + 16) {}

  void build() {
    allocate();
    const Shape head_shape = trimmed(node_.result().shape(), 0, 2);
    const Index bands = ceildiv(queries_, band_rows_);
    kernel_.loop("task", product(head_shape) * bands, LoopKind::kParallel, [&](Index task) {
      const Index head = kernel_.let("head", floordiv(task, bands), product(head_shape));
      const Index band = kernel_.let("band", mod(task, bands), bands);
      head_ = delinearize(head, head_shape);
      first_query_ = band * band_rows_;
      rows_ = part_size(queries_, band_rows_, band);
      // A thread's tasks are consecutive, so most find their head packed already.
      kernel_.when(!equal(load(packed_head_), head), [&] {
        kernel_.store(packed_head_, 0, head);
        pack_head();
      });
      score_band();
      kernel_.loop("row", rows_, [&](Index row) { exponentiate(row); });
      mix_values();
    });
  }

 private:
  Expr in(int operand, Index row, Index column) {
    return ports_.in(operand, broadcast_indices(concatenated(head_, {row, column}),
                                                node_.operands[operand].shape()));
  }

  void allocate() {
    const auto scratch = [&](const char* name, Index size) {
      return kernel_.allocate(name, DType::kF32, Scope::kScratch, size);
    };
    key_block_ = scratch("key_panels", key_panels_ * depth_ * score_tile_.columns);
    value_block_ = scratch("value_panels", value_panels_ * keys_ * value_tile_.columns);
    query_block_ = scratch("band_queries", depth_ * band_rows_);
    scores_ = scratch("scores", score_stride_ * band_rows_);
    mixed_ = scratch("mixed", value_panels_ * value_tile_.columns * band_rows_);
    totals_ = scratch("totals", band_rows_);
    packed_head_ = kernel_.allocate("packed_head", DType::kI64, Scope::kRegister);
    kernel_.store(packed_head_, 0, Index(-1));
  }

  /// Lays out a matrix as panels of a tile's width, with zeros past its last column.
  void pack(const Buffer* block, Index rows, Index columns, int64_t width, const Element& element) {
    kernel_.loop("panel", ceildiv(columns, width), [&](Index panel) {
      kernel_.loop("row", rows, [&](Index row) {
        kernel_.loop("lane", width, LoopKind::kVector, [&](Index lane) {
          const Index column = panel * width + lane;
          kernel_.store(block, (panel * rows + row) * width + lane,
                        if_then_else(less(column, columns), element(row, column), zero()));
        });
      });
    });
  }

  void pack_head() {
    pack(key_block_, depth_, keys_, score_tile_.columns,
         [&](Index d, Index key) { return in(kKeys, key, d); });
    pack(value_block_, keys_, width_, value_tile_.columns,
         [&](Index key, Index e) { return in(kValues, key, e); });
  }

  /// target = a b for the band's rows, with b in panels.
  void multiply(TileShape tile, const Buffer* a, Index a_stride, const Buffer* b, Index panels,
                Index depth, const Buffer* target, Index target_stride) {
    tile.rows = score_tile_.rows;
    kernel_.loop("panel", panels, [&](Index panel) {
      kernel_.loop("tile", ceildiv(rows_, tile.rows), [&](Index number) {
        const Index first = number * tile.rows;
        TileProduct product{min(tile.rows, rows_ - first), depth};
        product.a = [&](Index row, Index k) { return load(a, (first + row) * a_stride + k); };
        product.b = [&](Index k, Index column) {
          return load(b, (panel * depth + k) * tile.columns + column);
        };
        product.store = [&](Index row, Index column, Expr value) {
          kernel_.store(target, (first + row) * target_stride + panel * tile.columns + column,
                        value);
        };
        multiply_tile(kernel_, tile, tile_heights(tile, queries_), product);
      });
    });
  }

  void score_band() {
    const Expr scale = cast(DType::kF32, node_.attribute<Expr>("scale"));
    kernel_.loop("row", rows_, [&](Index row) {
      kernel_.loop("d", depth_, LoopKind::kVector, [&](Index d) {
        kernel_.store(query_block_, row * depth_ + d, in(kQueries, first_query_ + row, d) * scale);
      });
    });
    multiply(score_tile_, query_block_, depth_, key_block_, key_panels_, depth_, scores_,
             score_stride_);
  }

  /// Turns a row of scores into weights that are yet to be divided by their total.
  void exponentiate(Index row) {
    const auto for_each_key = [&](const std::function<void(Index key, Index address)>& body) {
      kernel_.loop("key", keys_, LoopKind::kVector,
                   [&](Index key) { body(key, row * score_stride_ + key); });
    };
    const Buffer* peak = kernel_.allocate("peak", DType::kF32, Scope::kRegister);
    const Buffer* total = kernel_.allocate("total", DType::kF32, Scope::kRegister);
    kernel_.store(peak, 0, constant_expr(DType::kF32, identity_of(Fn::kMax, DType::kF32)));
    kernel_.store(total, 0, zero());
    for_each_key([&](Index key, Index address) {
      if (node_.operands.size() > kBias)
        kernel_.accumulate(scores_, address, Fn::kAdd, in(kBias, first_query_ + row, key));
      kernel_.accumulate(peak, 0, Fn::kMax, load(scores_, address));
    });
    for_each_key([&](Index, Index address) {
      kernel_.store(scores_, address, call(Fn::kExp, {load(scores_, address) - load(peak)}));
      kernel_.accumulate(total, 0, Fn::kAdd, load(scores_, address));
    });
    kernel_.store(totals_, row, load(total));
  }

  void mix_values() {
    const Index stride = value_panels_ * value_tile_.columns;
    multiply(value_tile_, scores_, score_stride_, value_block_, value_panels_, keys_, mixed_,
             stride);
    kernel_.loop("row", rows_, [&](Index row) {
      const Expr total = load(totals_, row);
      const Expr is_nan_row = boolean(node_.integer("zero_nan_rows") != 0) && !equal(total, total);
      kernel_.loop("e", width_, LoopKind::kVector, [&](Index e) {
        const Expr value = load(mixed_, row * stride + e) * (literal(DType::kF32, 1) / total);
        ports_.out(concatenated(head_, {first_query_ + row, e}),
                   if_then_else(is_nan_row || equal(total, zero()), zero(), value));
      });
    });
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const Node& node_;
  Index queries_;
  Index keys_;
  Index depth_;
  Index width_;
  TileShape score_tile_;
  TileShape value_tile_;
  int64_t band_rows_;
  Index key_panels_;
  Index value_panels_;
  Index score_stride_;

  const Buffer* key_block_ = nullptr;
  const Buffer* value_block_ = nullptr;
  const Buffer* query_block_ = nullptr;
  const Buffer* scores_ = nullptr;
  const Buffer* mixed_ = nullptr;
  const Buffer* totals_ = nullptr;
  const Buffer* packed_head_ = nullptr;

  // The task in hand.
  Indices head_;
  Index first_query_;
  Index rows_;
};

}  // namespace

std::vector<KernelPlan> plan_attention(const Node& node, const Target& target) {
  if (compute_type(node.result().dtype()) != DType::kF32) return {};
  KernelPlan plan;
  for (const int operand : {kQueries, kKeys, kValues, kBias})
    plan.inputs[operand].takes_expression = operand != kBias;
  plan.build = [&node, target](KernelBuilder& kernel, Ports& ports) {
    AttentionBuilder(kernel, ports, node, target).build();
  };
  return {plan};
}

}  // namespace tecc::cpu
