// Attention of a few queries, as in decoding. Its time is that of reading the keys and values, so
// they are used where they lie and fetched ahead. A head's keys are cut into parts, which threads
// can share out, and a second launch joins the parts.
#include "codegen/cpu/intrinsics.h"
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/tiles/attention_band.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

using enum AttentionBand::Operand;

// For more, packing the keys and values pays.
constexpr int64_t kMostQueries = 8;
// The parts follow from the sizes alone, so results do not depend on the number of threads.
constexpr int64_t kWantedTasks = 24;
constexpr int64_t kLeastPartKeys = 64;
// A block's values are fetched while it is scored, and the next one's keys while it is mixed.
constexpr int64_t kBlockKeys = 64;
// All rows take a group of keys before any takes the next, which keeps memory evenly busy.
constexpr int64_t kGroupKeys = 4;  // as `sum_four_vectors` takes
constexpr int64_t kMostUnrolledVectors = 16;

Expr zero() {
  return literal(DType::kF32, 0);
}

Expr address_of_load(Expr element) {
  return address_of(element->buffer, element->indices[0]);
}

class DecodeAttentionBuilder {
 public:
  DecodeAttentionBuilder(KernelBuilder& kernel, Ports& ports, const Node& node, int64_t lanes)
      : kernel_(kernel),
        node_(node),
        lanes_(lanes),
        heads_(product(trimmed(node.result().shape(), 0, 2))),
        rows_(node.result().dim(-2)),
        keys_(node.operands[kKeys].dim(-2)),
        head_size_(node.operands[kKeys].dim(-1)),
        width_(node.result().dim(-1)),
        parts_(max(min(floordiv(keys_, kLeastPartKeys), ceildiv(kWantedTasks, max(heads_, 1))), 1)),
        band_(kernel, ports, node, lanes, {kMostQueries, kBlockKeys, width_}) {}

  void build() {
    const Expr is_split = less(Index(1), parts_);
    // Heads are split only while they are fewer than the wanted tasks.
    const Index slots = min(heads_ * parts_, 2 * kWantedTasks) * min(rows_, kMostQueries);
    part_sums_ = kernel_.allocate("part_sums", DType::kF32, Scope::kGlobal, slots * width_);
    part_peaks_ = kernel_.allocate("part_peaks", DType::kF32, Scope::kGlobal, slots);
    part_totals_ = kernel_.allocate("part_totals", DType::kF32, Scope::kGlobal, slots);
    kernel_.loop("task", heads_ * parts_, LoopKind::kParallel, [&](Index task) {
      const Index head = kernel_.let("head", floordiv(task, parts_), heads_);
      const Index part = kernel_.let("part", mod(task, parts_), parts_);
      band_.place(head, 0, rows_);
      attend(part);
      kernel_.when(is_split, [&] { keep(head, part); }, [&] { band_.write(); });
    });
    kernel_.launches_when(is_split, [&] {
      kernel_.loop("head", heads_, LoopKind::kParallel, [&](Index head) {
        band_.place(head, 0, rows_);
        kernel_.loop("row", rows_, [&](Index row) { join(head, row); });
      });
    });
  }

 private:
  void attend(Index part) {
    const auto start_of = [&](Index number) { return floordiv(number * keys_, parts_); };
    const Index first = parts_ == 1 ? 0 : kernel_.let("first", start_of(part), keys_ + 1);
    const Index length =
        parts_ == 1 ? keys_ : kernel_.let("length", start_of(part + 1) - first, keys_ + 1);
    const bool has_bias = node_.operands.size() > kBias;
    const Index seen = has_bias ? band_.count_seen_keys(first, length) : length;
    band_.scale_queries();
    band_.clear();
    kernel_.loop("block", ceildiv(seen, kBlockKeys), [&](Index block) {
      const Index first_key = first + block * kBlockKeys;
      const Index count = part_size(seen, kBlockKeys, block);
      for_each_group(count, [&](Index start, int64_t size) { score(first_key, start, size); });
      band_.weigh(first_key, count);
      band_.for_each_element(width_, [&](Index row, Index e) {
        band_.set_mixed(row, e, band_.mixed(row, e) * band_.decay(row));
      });
      for_each_group(count, [&](Index start, int64_t size) { mix(first_key, start, size); });
    });
  }

  void prefetch(AttentionBand::Operand operand, Index key) {
    const Index size = node_.operands[operand].dim(-1);
    const auto stored = [&](Index column) { return without_cast(band_.in(operand, key, column)); };
    if (stored(0)->kind != ExprKind::kLoad) return;
    const int64_t line = cache_line_of(stored(0).type());
    const Index lines = ceildiv(size, line);
    kernel_.loop("line", lines, unrolled_if_few(lines), [&](Index number) {
      kernel_.call(intrinsics::prefetch_near, {address_of_load(stored(number * line))});
    });
  }

  static LoopKind unrolled_if_few(Index count) {
    const bool are_few = count.constant() && count.value() <= kMostUnrolledVectors;
    return are_few ? LoopKind::kUnrolled : LoopKind::kSerial;
  }

  /// Vector by vector. For a head of a usual size they are spelled out, so sums stay in registers.
  void for_each_in_head(Index count, const std::function<void(Index column, Index lane)>& body) {
    const Index vectors = ceildiv(count, lanes_);
    kernel_.loop("vector", vectors, unrolled_if_few(vectors), [&](Index vector) {
      kernel_.loop("lane", part_size(count, lanes_, vector), LoopKind::kVector,
                   [&](Index lane) { body(vector * lanes_ + lane, lane); });
    });
  }

  /// Whole groups of a block's keys, and then the rest one by one.
  void for_each_group(Index count, const std::function<void(Index start, int64_t size)>& body) {
    const Index groups = floordiv(count, kGroupKeys);
    kernel_.loop("group", groups, [&](Index group) { body(group * kGroupKeys, kGroupKeys); });
    kernel_.loop("key", mod(count, kGroupKeys),
                 [&](Index key) { body(groups * kGroupKeys + key, 1); });
  }

  void score(Index first_key, Index start, int64_t count) {
    for (int64_t k = 0; k < count; ++k) prefetch(kValues, first_key + start + k);
    kernel_.loop("row", rows_, [&](Index row) {
      const Buffer* sums = kernel_.allocate("sums", DType::kF32, Scope::kRegister, count * lanes_);
      for_each_in_head(count * lanes_,
                       [&](Index place, Index) { kernel_.store(sums, place, zero()); });
      for_each_in_head(head_size_, [&](Index d, Index lane) {
        for (int64_t k = 0; k < count; ++k) {
          kernel_.multiply_add(sums, k * lanes_ + lane, band_.query(row, d),
                               band_.in(kKeys, first_key + start + k, d));
        }
      });
      if (count == kGroupKeys) {
        return kernel_.call(intrinsics::sum_four_vectors,
                            {address_of_load(band_.score(row, start)), address_of(sums, 0)});
      }
      const auto sum = [&](Index lane) { return load(sums, lane); };
      band_.set_score(row, start, band_.combined(Fn::kAdd, lanes_, sum));
    });
  }

  void mix(Index first_key, Index start, int64_t count) {
    for (int64_t k = 0; k < count; ++k) prefetch(kKeys, first_key + kBlockKeys + start + k);
    kernel_.loop("row", rows_, [&](Index row) {
      const Buffer* weights = kernel_.allocate("weights", DType::kF32, Scope::kRegister, count);
      for (int64_t k = 0; k < count; ++k) kernel_.store(weights, k, band_.score(row, start + k));
      const Buffer* sums = kernel_.allocate("sums", DType::kF32, Scope::kRegister, lanes_);
      for_each_in_head(width_, [&](Index e, Index lane) {
        kernel_.store(sums, lane, band_.mixed(row, e));
        for (int64_t k = 0; k < count; ++k) {
          kernel_.multiply_add(sums, lane, load(weights, k),
                               band_.in(kValues, first_key + start + k, e));
        }
        band_.set_mixed(row, e, load(sums, lane));
      });
    });
  }

  Index slot_of(Index head, Index part, Index row) const {
    return (head * parts_ + part) * rows_ + row;
  }

  void keep(Index head, Index part) {
    band_.for_each_element(width_, [&](Index row, Index e) {
      kernel_.store(part_sums_, slot_of(head, part, row) * width_ + e, band_.mixed(row, e));
    });
    kernel_.loop("row", rows_, [&](Index row) {
      kernel_.store(part_peaks_, slot_of(head, part, row), band_.peak(row));
      kernel_.store(part_totals_, slot_of(head, part, row), band_.total(row));
    });
  }

  void join(Index head, Index row) {
    const auto of_part = [&](const Buffer* buffer, Index part) {
      return load(buffer, slot_of(head, part, row));
    };
    const Buffer* weights = kernel_.allocate("weights", DType::kF32, Scope::kScratch, parts_);
    const Expr peak =
        band_.combined(Fn::kMax, parts_, [&](Index part) { return of_part(part_peaks_, part); });
    const Expr total = band_.combined(Fn::kAdd, parts_, [&](Index part) {
      const Expr below_peak = of_part(part_peaks_, part) - AttentionBand::shift_for(peak);
      kernel_.store(weights, part, intrinsics::exp_for_sum({below_peak}));
      return load(weights, part) * of_part(part_totals_, part);
    });
    const Buffer* sums = kernel_.allocate("sums", DType::kF32, Scope::kScratch, width_);
    for_each_in_head(width_, [&](Index e, Index) { kernel_.store(sums, e, zero()); });
    kernel_.loop("part", parts_, [&](Index part) {
      for_each_in_head(width_, [&](Index e, Index) {
        kernel_.multiply_add(sums, e, load(weights, part),
                             load(part_sums_, slot_of(head, part, row) * width_ + e));
      });
    });
    band_.write_row(row, [&](Index e) { return load(sums, e); }, total);
  }

  KernelBuilder& kernel_;
  const Node& node_;
  int64_t lanes_;
  Index heads_;
  Index rows_;
  Index keys_;
  Index head_size_;
  Index width_;
  Index parts_;
  AttentionBand band_;
  // For each head, part and row.
  const Buffer* part_sums_ = nullptr;
  const Buffer* part_peaks_ = nullptr;
  const Buffer* part_totals_ = nullptr;
};

}  // namespace

Variant decode_attention(const Node& node, const Target& target) {
  return {less_equal(node.result().dim(-2), Index(kMostQueries)),
          [&node, lanes = target.lanes](KernelBuilder& kernel, Ports& ports) {
            DecodeAttentionBuilder(kernel, ports, node, lanes).build();
          }};
}

}  // namespace tecc::cpu
