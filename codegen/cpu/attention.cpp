// Attention, a band of queries at a time, so that the scores never leave the cache.
#include "codegen/cpu/kernels.h"
#include "codegen/cpu/register_tile.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kBandTiles = 4;
// For this few queries, as in decoding, packing the keys and values would not pay.
constexpr int64_t kMostUnpackedQueries = 2;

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
        keys_(node.operands[kKeys].dim(-2)),
        depth_(node.operands[kKeys].dim(-1)),
        width_(node.result().dim(-1)),
        score_tile_(choose_tile(target, keys_)),
        value_tile_(choose_tile(target, width_)),
        bands_{node.result().dim(-2), kBandTiles * score_tile_.rows},
        key_panels_(ceildiv(keys_, score_tile_.columns)),
        value_panels_(ceildiv(width_, value_tile_.columns)),
        score_stride_(conflict_free_stride(key_panels_ * score_tile_.columns)),
        mixed_stride_(value_panels_ * value_tile_.columns) {}

  void build() {
    allocate();
    const PreparedOnce once(kernel_);
    const Shape head_shape = trimmed(node_.result().shape(), 0, 2);
    const Index bands = bands_.count();
    const Expr packs = less(Index(kMostUnpackedQueries), bands_.total);
    kernel_.loop("task", product(head_shape) * bands, LoopKind::kParallel, [&](Index task) {
      const Index head = kernel_.let("head", floordiv(task, bands), product(head_shape));
      const Index band = kernel_.let("band", mod(task, bands), bands);
      head_ = delinearize(head, head_shape);
      first_query_ = band * bands_.block;
      rows_ = bands_.size(band);
      scale_queries();
      const auto score_packed = [&] {
        once(head, [&] { pack_head(); });
        multiply(score_tile_, query_block_, depth_, key_block_, key_panels_, depth_, scores_,
                 score_stride_);
      };
      const auto mix_packed = [&] {
        multiply(value_tile_, scores_, score_stride_, value_block_, value_panels_, keys_, mixed_,
                 mixed_stride_);
      };
      kernel_.when(packs, score_packed, [&] { score_in_place(); });
      exponentiate();
      kernel_.when(packs, mix_packed, [&] { mix_in_place(); });
      store_band();
    });
  }

 private:
  Expr in(int operand, Index row, Index column) {
    return ports_.in(operand, broadcast_indices(concatenated(head_, {row, column}),
                                                node_.operands[operand].shape()));
  }

  /// Over each row of the band, and within it over a vector loop.
  void for_each_element(Index columns, const std::function<void(Index row, Index column)>& body) {
    kernel_.loop("row", rows_, [&](Index row) {
      kernel_.loop("column", columns, LoopKind::kVector, [&](Index column) { body(row, column); });
    });
  }

  void allocate() {
    const auto scratch = [&](const char* name, Index size) {
      return kernel_.allocate(name, DType::kF32, Scope::kScratch, size);
    };
    key_block_ = scratch("key_panels", key_panels_ * depth_ * score_tile_.columns);
    value_block_ = scratch("value_panels", keys_ * mixed_stride_);
    query_block_ = scratch("band_queries", depth_ * bands_.block);
    scores_ = scratch("scores", score_stride_ * bands_.block);
    mixed_ = scratch("mixed", mixed_stride_ * bands_.block);
    peaks_ = scratch("peaks", bands_.block);
    totals_ = scratch("totals", bands_.block);
  }

  void scale_queries() {
    const Expr scale = cast(DType::kF32, node_.attribute<Expr>("scale"));
    for_each_element(depth_, [&](Index row, Index d) {
      kernel_.store(query_block_, row * depth_ + d, in(kQueries, first_query_ + row, d) * scale);
    });
  }

  /// Lays out a matrix as panels of a tile's width, with zeros past its last column.
  void pack(const Buffer* block, Index rows, Index columns, int64_t width, const Element& element) {
    kernel_.loop("panel", ceildiv(columns, width), [&](Index panel) {
      const auto copy = [&](bool is_whole) {
        kernel_.loop("row", rows, [&](Index row) {
          kernel_.loop("lane", width, LoopKind::kVector, [&](Index lane) {
            const Index column = panel * width + lane;
            const Expr is_inside = is_whole ? boolean(true) : less(column, columns);
            kernel_.store(block, (panel * rows + row) * width + lane,
                          if_then_else(is_inside, element(row, column), zero()));
          });
        });
      };
      kernel_.when(
          less_equal((panel + 1) * width, columns), [&] { copy(true); }, [&] { copy(false); });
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
    kernel_.loop("panel", panels, [&](Index panel) {
      PanelProduct product{bands_, rows_, depth};
      product.a = [&](Index row, Index k) { return load(a, row * a_stride + k); };
      product.b = [&](Index k, Index column) {
        return load(b, (panel * depth + k) * tile.columns + column);
      };
      product.store = [&](Index row, Index column, Expr value) {
        kernel_.store(target, row * target_stride + panel * tile.columns + column, value);
      };
      multiply_panel(kernel_, tile, product);
    });
  }

  /// target[address] = `term` combined over a vector loop.
  void reduce_into(const Buffer* target, Index address, Fn combiner, Index extent,
                   const std::function<Expr(Index)>& term) {
    const Buffer* total = kernel_.allocate("total", DType::kF32, Scope::kRegister);
    kernel_.store(total, 0, constant_expr(DType::kF32, identity_of(combiner, DType::kF32)));
    kernel_.loop("x", extent, LoopKind::kVector,
                 [&](Index x) { kernel_.accumulate(total, 0, combiner, term(x)); });
    kernel_.store(target, address, load(total));
  }

  void score_in_place() {
    kernel_.loop("row", rows_, [&](Index row) {
      kernel_.loop("key", keys_, [&](Index key) {
        reduce_into(scores_, row * score_stride_ + key, Fn::kAdd, depth_, [&](Index d) {
          return load(query_block_, row * depth_ + d) * in(kKeys, key, d);
        });
      });
    });
  }

  void mix_in_place() {
    for_each_element(width_, [&](Index row, Index e) {
      kernel_.store(mixed_, row * mixed_stride_ + e, zero());
    });
    kernel_.loop("key", keys_, [&](Index key) {
      for_each_element(width_, [&](Index row, Index e) {
        kernel_.accumulate(mixed_, row * mixed_stride_ + e, Fn::kAdd,
                           load(scores_, row * score_stride_ + key) * in(kValues, key, e));
      });
    });
  }

  /// Turns scores into weights that are yet to be divided by their total. The two sweeps are
  /// loops of their own, so that no row waits for its peak.
  void exponentiate() {
    kernel_.loop("row", rows_, [&](Index row) {
      reduce_into(peaks_, row, Fn::kMax, keys_, [&](Index key) {
        const Index address = row * score_stride_ + key;
        if (node_.operands.size() > kBias) {
          kernel_.accumulate(scores_, address, Fn::kAdd, in(kBias, first_query_ + row, key));
        }
        return load(scores_, address);
      });
    });
    kernel_.loop("row", rows_, [&](Index row) {
      reduce_into(totals_, row, Fn::kAdd, keys_, [&](Index key) {
        const Index address = row * score_stride_ + key;
        kernel_.store(scores_, address, exp_for_sum(load(scores_, address) - load(peaks_, row)));
        return load(scores_, address);
      });
    });
  }

  void store_band() {
    for_each_element(width_, [&](Index row, Index e) {
      const Expr total = load(totals_, row);
      const Expr is_nan_row = boolean(node_.integer("zero_nan_rows") != 0) && !equal(total, total);
      const Expr value = load(mixed_, row * mixed_stride_ + e) * (literal(DType::kF32, 1) / total);
      ports_.out(concatenated(head_, {first_query_ + row, e}),
                 if_then_else(is_nan_row || equal(total, zero()), zero(), value));
    });
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const Node& node_;
  Index keys_;
  Index depth_;
  Index width_;
  TileShape score_tile_;
  TileShape value_tile_;
  RowBlocks bands_;
  Index key_panels_;
  Index value_panels_;
  Index score_stride_;
  Index mixed_stride_;

  const Buffer* key_block_ = nullptr;
  const Buffer* value_block_ = nullptr;
  const Buffer* query_block_ = nullptr;
  const Buffer* scores_ = nullptr;
  const Buffer* mixed_ = nullptr;
  const Buffer* peaks_ = nullptr;
  const Buffer* totals_ = nullptr;

  // The task in hand.
  Indices head_;
  Index first_query_;
  Index rows_;
};

}  // namespace

std::vector<KernelPlan> plan_attention(const Node& node, const Target& target) {
  if (compute_type(node.result().dtype()) != DType::kF32) return {};
  KernelPlan plan;
  for (const int operand : {kQueries, kKeys, kValues}) plan.inputs[operand].takes_expression = true;
  plan.build = [&node, target](KernelBuilder& kernel, Ports& ports) {
    AttentionBuilder(kernel, ports, node, target).build();
  };
  return {plan};
}

}  // namespace tecc::cpu
