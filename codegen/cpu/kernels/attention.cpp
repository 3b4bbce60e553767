// Attention as two GEMMs over packed keys and values, with a band of queries as a task.
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/tiles/attention_band.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

using enum AttentionBand::Operand;

constexpr int64_t kBandTiles = 8;
constexpr int64_t kMostBlockKeys = 384;

class AttentionBuilder {
 public:
  AttentionBuilder(KernelBuilder& kernel, Ports& ports, const Node& node, const Target& target)
      : kernel_(kernel),
        node_(node),
        keys_(node.operands[kKeys].dim(-2)),
        head_size_(node.operands[kKeys].dim(-1)),
        width_(node.result().dim(-1)),
        score_tile_(choose_tile(target, keys_)),
        value_tile_(choose_tile(target, width_)),
        bands_{node.result().dim(-2), kBandTiles * score_tile_.rows},
        block_panels_(kMostBlockKeys / score_tile_.columns),
        block_keys_(block_panels_ * score_tile_.columns),
        value_panels_(ceildiv(width_, value_tile_.columns)),
        packed_keys_(allocate_panels("key_panels", head_size_, keys_, score_tile_)),
        packed_values_(allocate_panels("value_panels", keys_, width_, value_tile_)),
        band_(kernel, ports, node, target.lanes,
              {bands_.block, block_keys_, value_panels_ * value_tile_.columns}) {}

  void build() {
    const PreparedOnce once(kernel_);
    const Index heads = product(trimmed(node_.result().shape(), 0, 2));
    const Index bands = bands_.count();
    kernel_.loop("task", heads * bands, LoopKind::kParallel, [&](Index task) {
      const Index head = kernel_.let("head", floordiv(task, bands), heads);
      const Index band = kernel_.let("band", mod(task, bands), bands);
      rows_ = bands_.size(band);
      band_.place(head, band * bands_.block, rows_);
      band_.scale_queries();
      band_.clear();
      once(head, [&] { pack_head(); });
      const Index seen = may_skip_keys() ? band_.count_seen_keys(0, keys_) : keys_;
      kernel_.loop("block", ceildiv(seen, block_keys_), [&](Index block) {
        const Index count = part_size(seen, block_keys_, block);
        score(block, count);
        band_.weigh(block * block_keys_, count);
        mix(block, count);
      });
      band_.write();
    });
  }

 private:
  bool may_skip_keys() const {
    const bool is_by_query = node_.operands.size() > kBias && node_.operands[kBias].dim(-2) != 1;
    return is_by_query && !always_at_most(bands_.total, bands_.block.lower_bound());
  }

  const Buffer* allocate_panels(const char* name, Index rows, Index columns, TileShape tile) {
    const Index size = ceildiv(columns, tile.columns) * rows * tile.columns;
    return kernel_.allocate(name, DType::kF32, Scope::kScratch, size);
  }

  /// Lays out a matrix as panels of a tile's width, with zeros past its last column.
  void pack(const Buffer* block, Index rows, Index columns, int64_t width, const Element& element) {
    kernel_.loop("panel", ceildiv(columns, width), [&](Index panel) {
      fill_panel(kernel_, block, panel * rows * width, rows, part_size(columns, width, panel),
                 width,
                 [&](Index row, Index column) { return element(row, panel * width + column); });
    });
  }

  void pack_head() {
    pack(packed_keys_, head_size_, keys_, score_tile_.columns,
         [&](Index d, Index key) { return band_.in(kKeys, key, d); });
    pack(packed_values_, keys_, width_, value_tile_.columns,
         [&](Index key, Index e) { return band_.in(kValues, key, e); });
  }

  void score(Index block, Index key_count) {
    const int64_t width = score_tile_.columns;
    kernel_.loop("panel", ceildiv(key_count, width), [&](Index panel) {
      PanelGemm gemm{bands_, rows_, head_size_};
      gemm.a = [&](Index row, Index d) { return band_.query(row, d); };
      gemm.b = [&](Index d, Index column) {
        return load(packed_keys_,
                    ((block * block_panels_ + panel) * head_size_ + d) * width + column);
      };
      gemm.store = [&](Index row, Index column, Expr value) {
        band_.set_score(row, panel * width + column, value);
      };
      multiply_panel(kernel_, score_tile_, gemm);
    });
  }

  void mix(Index block, Index key_count) {
    const int64_t width = value_tile_.columns;
    kernel_.loop("panel", value_panels_, [&](Index panel) {
      PanelGemm gemm{bands_, rows_, key_count};
      gemm.a = [&](Index row, Index key) { return band_.score(row, key); };
      gemm.b = [&](Index key, Index column) {
        return load(packed_values_, (panel * keys_ + block * block_keys_ + key) * width + column);
      };
      gemm.start = [&](Index row, Index column) {
        return band_.mixed(row, panel * width + column) * band_.decay(row);
      };
      gemm.store = [&](Index row, Index column, Expr value) {
        band_.set_mixed(row, panel * width + column, value);
      };
      multiply_panel(kernel_, value_tile_, gemm);
    });
  }

  KernelBuilder& kernel_;
  const Node& node_;
  Index keys_;
  Index head_size_;
  Index width_;
  TileShape score_tile_;
  TileShape value_tile_;
  RowBlocks bands_;
  int64_t block_panels_;
  int64_t block_keys_;
  Index value_panels_;
  const Buffer* packed_keys_;
  const Buffer* packed_values_;
  AttentionBand band_;
  Index rows_;  // of the band in hand
};

}  // namespace

std::vector<KernelPlan> plan_attention(const Node& node, const Target& target) {
  if (compute_type(node.result().dtype()) != DType::kF32) return {};
  KernelPlan plan;
  for (const int operand : {kQueries, kKeys, kValues}) plan.inputs[operand].takes_expression = true;
  const KernelBuild packed = [&node, target](KernelBuilder& kernel, Ports& ports) {
    AttentionBuilder(kernel, ports, node, target).build();
  };
  plan.build = dispatch({decode_attention(node, target), {boolean(true), packed}});
  return {plan};
}

}  // namespace tecc::cpu
