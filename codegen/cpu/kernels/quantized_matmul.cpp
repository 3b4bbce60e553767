// Floats times a quantised weight, whose codes are unpacked in registers.
//
// K is walked in groups that share a scale. A first launch notes each group's sum of a, which takes
// care of the zero point, and rounds the group to 8 bits if the model allows. Each word of codes is
// unpacked once for all rows of a tile, so one row is bound by memory. Many rows of floats share a
// slab of the panel that is widened in L1, and run as a plain GEMM.
#include <algorithm>
#include <numeric>

#include "codegen/common/matrix_forms.h"
#include "codegen/cpu/intrinsics.h"
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/tiles/dot_instructions.h"
#include "ir/eval/weights.h"
#include "ir/ops/literals.h"
#include "ir/ops/quantized.h"

namespace tecc::cpu {
namespace {

constexpr int kCodes = 1;
constexpr int kScales = 2;
constexpr int kZeroPoints = 3;

// So many products of a 4-bit code and a signed byte fit in two sums of 16 bits.
constexpr int64_t kLongestGroup = 32;
constexpr int64_t kShortestGroup = 16;
constexpr int64_t kMostBlockRows = 128;
constexpr int64_t kLeastRowsForSlabs = 16;
constexpr int64_t kSlabTileRows = 6;
constexpr int64_t kMostBlockColumns = 64;
constexpr int64_t kWantedTasks = 32;

Expr f32(double number) {
  return literal(DType::kF32, number);
}

struct Layout {
  const WeightFormat* format;
  /// Null where a stays in floats.
  const DotInstruction* instruction;
  Index batch;
  Index m;
  int64_t n;
  int64_t all_columns;  // of all matrices that there are to choose from
  int64_t k;
  int64_t block;  // along K, with one scale
  int64_t group;
  TileShape tile;
  int64_t slab_groups;

  int64_t word_codes() const { return 32 / format->bits; }
  int64_t byte_codes() const { return 8 / format->bits; }
  int64_t group_words() const { return group / word_codes(); }
  int64_t groups() const { return ceildiv(k, group).value(); }
  int64_t block_columns() const {
    return n / kMostBlockColumns >= kWantedTasks ? kMostBlockColumns : tile.columns;
  }
  int64_t panels() const { return ceildiv(all_columns, tile.columns).value(); }

  /// Where in its word a code lies. A dot instruction takes one from each byte at once.
  Index slot_of(Index code) const {
    return instruction == nullptr ? code : mod(code, 4) * byte_codes() + floordiv(code, 4);
  }
};

Packing pack_codes(const Layout& layout, DType type) {
  const int64_t width = layout.tile.columns;
  const int64_t per_word = layout.word_codes();
  const int bits = layout.format->bits;
  const Indices axes =
      make_variables({layout.panels(), layout.groups() * layout.group_words(), width});
  const Index column = axes[0] * width + axes[2];
  Expr word = i32(0);
  for (int64_t code = 0; code < per_word; ++code) {
    const Index k = axes[1] * per_word + code;
    Expr own = cast(DType::kI32, operand_expr(0, type, {k, column}));
    if (is_signed_integer(type)) own = bitwise_and(own, i32((1 << bits) - 1));
    own = if_then_else(less(k, Index(layout.k)), own, i32(0));
    word = word + shift_left(own, i32(layout.slot_of(code).value() * bits));
  }
  const auto indices_of = [=](const Indices& at) {
    return Indices{floordiv(at[1], width), floordiv(at[0], per_word), mod(at[1], width),
                   layout.slot_of(mod(at[0], per_word))};
  };
  return {DType::kI32, axes, if_then_else(less(column, Index(layout.all_columns)), word, i32(0)),
          indices_of, bits};
}

/// Scales or zero points, in the type that they have.
Packing pack_by_block(const Layout& layout, Value given) {
  const int64_t width = layout.tile.columns;
  const Indices axes = make_variables({layout.panels(), ceildiv(layout.k, layout.block), width});
  const Index column = axes[0] * width + axes[2];
  const DType type = compute_type(given.dtype());
  const Expr element = operand_expr(0, type, broadcast_indices({axes[1], column}, given.shape()));
  const auto indices_of = [=](const Indices& at) {
    return Indices{floordiv(at[1], width), at[0], mod(at[1], width)};
  };
  return {given.dtype(), axes,
          if_then_else(less(column, Index(layout.all_columns)), element, literal(type, 0)),
          indices_of};
}

class QuantizedMatmulBuilder {
 public:
  QuantizedMatmulBuilder(KernelBuilder& kernel, Ports& ports, const Node& node,
                         const Layout& layout)
      : kernel_(kernel),
        ports_(ports),
        node_(node),
        layout_(layout),
        row_shape_(trimmed(node.result().shape(), 0, 1)),
        zero_point_(common_number(node.operands[kZeroPoints])),
        blocks_(RowBlocks::even(layout.m, kMostBlockRows, layout.tile.rows)) {}

  void build() {
    prepare_a();
    c_block_ = kernel_.allocate("c_block", DType::kF32, Scope::kScratch,
                                blocks_.block * layout_.block_columns());
    const Shape tasks{layout_.batch, blocks_.count(), ceildiv(layout_.n, layout_.block_columns())};
    kernel_.loop("task", product(tasks), LoopKind::kParallel, [&](Index task) {
      const Indices place = delinearize(task, tasks);
      rows_ = blocks_.open(kernel_, place[1]);
      rows_.first = place[0] * layout_.m + rows_.first;
      const Index matrix = chosen_matrix(kernel_, ports_, node_, place[0]);
      const Index column_block =
          tasks[2] == 1 ? 0 : kernel_.let("column_block", place[2], tasks[2]);
      const Index columns = part_size(layout_.n, layout_.block_columns(), column_block);
      const int64_t width = layout_.tile.columns;
      kernel_.loop("panel", ceildiv(columns, width), [&](Index panel) {
        panel_ =
            matrix * (layout_.n / width) + column_block * (layout_.block_columns() / width) + panel;
        first_column_ = panel * width;
        const auto in_registers = [&] {
          for_each_tile(kernel_, blocks_, rows_.rows, layout_.tile.rows,
                        [&](const TilePlace& tile) { multiply_tile(tile); });
        };
        kernel_.when(boolean(rounds()) || less(layout_.m, Index(kLeastRowsForSlabs)), in_registers,
                     [&] { multiply_slabs(); });
      });
      kernel_.loop("row", rows_.rows, [&](Index row) {
        kernel_.loop("column", columns, LoopKind::kVector, [&](Index column) {
          ports_.out(in_row(rows_.first + row, column_block * layout_.block_columns() + column),
                     load(c_block_, row * layout_.block_columns() + column));
        });
      });
    });
  }

 private:
  bool rounds() const { return layout_.instruction != nullptr; }

  Indices in_row(Index row, Index place) const {
    return concatenated(delinearize(row, row_shape_), {place});
  }

  void prepare_a() {
    const Index rows = layout_.batch * layout_.m;
    const Index groups = rows * layout_.groups();
    a_ = kernel_.allocate("a", rounds() ? DType::kI8 : DType::kF32, Scope::kGlobal,
                          groups * layout_.group);
    if (rounds()) a_scales_ = kernel_.allocate("a_scales", DType::kF32, Scope::kGlobal, groups);
    if (zero_point_ != 0) a_sums_ = kernel_.allocate("a_sums", DType::kF32, Scope::kGlobal, groups);
    kernel_.loop("row", rows, LoopKind::kParallel, [&](Index row) {
      kernel_.loop("group", layout_.groups(), [&](Index group) { prepare_group(row, group); });
    });
    kernel_.next_launch();
  }

  void prepare_group(Index row, Index group) {
    const Index number = row * layout_.groups() + group;
    const auto for_each_element = [&](const std::function<void(Index, Expr)>& body) {
      kernel_.loop("k", layout_.group, LoopKind::kVector, [&](Index own) {
        const Index k = group * layout_.group + own;
        body(number * layout_.group + own,
             if_then_else(less(k, Index(layout_.k)), ports_.in(0, in_row(row, k)), f32(0)));
      });
    };
    const auto scalar = [&](const char* name, Expr value) {
      const Buffer* buffer = kernel_.allocate(name, DType::kF32, Scope::kRegister);
      kernel_.store(buffer, 0, value);
      return buffer;
    };

    Expr scale = f32(1);
    Expr reciprocal = f32(1);
    if (rounds()) {
      const Buffer* peak = scalar("peak", f32(0));
      for_each_element([&](Index, Expr x) { kernel_.accumulate(peak, 0, Fn::kMax, abs(x)); });
      scale = load(peak) * f32(1.0 / INT8_MAX);
      reciprocal = load(scalar("reciprocal", f32(INT8_MAX) / max(load(peak), f32(1e-30))));
      kernel_.store(a_scales_, number, scale);
    }
    const Buffer* total = scalar("total", f32(0));
    for_each_element([&](Index place, Expr x) {
      const Expr kept = rounds() ? round(x * reciprocal) : x;
      kernel_.store(a_, place, kept);
      if (a_sums_ != nullptr) kernel_.accumulate(total, 0, Fn::kAdd, kept);
    });
    if (a_sums_ != nullptr) {
      kernel_.store(a_sums_, number, load(total) * scale * f32(-zero_point_.value_or(1)));
    }
  }

  void for_each_accumulator(const TilePlace& tile, const std::function<void(Index, Index)>& body) {
    kernel_.loop("row", tile.height, LoopKind::kUnrolled, [&](Index row) {
      kernel_.loop("column", layout_.tile.columns, LoopKind::kVector,
                   [&](Index column) { body(row, column); });
    });
  }

  Index group_number(const TilePlace& tile, Index row, Index group) const {
    return (rows_.first + tile.first_row + row) * layout_.groups() + group;
  }

  Expr word_of_codes(Index group, Index word, Index column) const {
    return ports_.in(kCodes, {panel_, group * layout_.group_words() + word, column});
  }

  Expr number_in(Expr word, int64_t slot) const {
    const WeightFormat& format = *layout_.format;
    const Expr lowest = shift_right(word, i32(slot * format.bits));
    if (!format.levels.empty()) return intrinsics::look_up({lowest, address_of(levels())});
    if (!format.is_signed)
      return cast(DType::kF32, bitwise_and(lowest, i32((1 << format.bits) - 1)));
    const Expr highest = shift_left(word, i32(32 - (slot + 1) * format.bits));
    return cast(DType::kF32, shift_right(highest, i32(32 - format.bits)));
  }

  const Buffer* levels() const {
    const std::span<const float> levels = layout_.format->levels;
    const Tensor table =
        Tensor::of(DType::kF32, {std::ssize(levels)}, {levels.begin(), levels.end()});
    return ports_.packed_constant(
        kCodes, {.dtype = DType::kF32, .axes = make_variables({table.size()}), .contents = table});
  }

  /// Each gives a group's sum for a row and a column of the tile.
  Element multiply_floats(const TilePlace& tile, Index group) {
    // A short tile keeps several sets of sums, to hide the latency of adding.
    const int64_t sets = std::min(layout_.tile.rows / tile.height, layout_.word_codes());
    const Shape shape{sets, tile.height, layout_.tile.columns};
    const Buffer* sums = kernel_.allocate("sums", DType::kF32, Scope::kRegister, product(shape));
    for_each_accumulator(tile, [&](Index row, Index column) {
      for (int64_t set = 0; set < sets; ++set) {
        kernel_.store(sums, linearize({set, row, column}, shape), f32(0));
      }
    });
    kernel_.loop("word", layout_.group_words(), [&](Index word) {
      for (int64_t slot = 0; slot < layout_.word_codes(); ++slot) {
        for_each_accumulator(tile, [&](Index row, Index column) {
          const Index first = group_number(tile, row, group) * layout_.group;
          kernel_.multiply_add(sums, linearize({slot % sets, row, column}, shape),
                               load(a_, first + word * layout_.word_codes() + slot),
                               number_in(word_of_codes(group, word, column), slot));
        });
      }
    });
    return [=](Index row, Index column) {
      Expr total = load(sums, linearize({0, row, column}, shape));
      for (int64_t set = 1; set < sets; ++set) {
        total = total + load(sums, linearize({set, row, column}, shape));
      }
      return total;
    };
  }

  Element multiply_bytes(const TilePlace& tile, Index group) {
    const DotInstruction& instruction = *layout_.instruction;
    const int64_t width = layout_.tile.columns;
    const Buffer* sums =
        kernel_.allocate("sums", DType::kI32, Scope::kRegister, tile.height * width);
    for_each_accumulator(
        tile, [&](Index row, Index column) { kernel_.store(sums, row * width + column, i32(0)); });
    const int bits = layout_.format->bits;
    const int64_t parts = layout_.byte_codes();
    const Expr mask =
        cast(DType::kI32, integer_literal(DType::kU32, ((1 << bits) - 1) * 0x01010101L));
    for (int64_t step = 0; step < parts * layout_.group_words(); ++step) {
      for_each_accumulator(tile, [&](Index row, Index column) {
        const Expr word = word_of_codes(group, step / parts, column);
        const Expr codes = bitwise_and(shift_right(word, i32(step % parts * bits)), mask);
        const Index first = group_number(tile, row, group) * layout_.group + step * 4;
        const Expr a = intrinsics::load_word({address_of(a_, first)});
        const Index own = row * width + column;
        kernel_.store(sums, own, (*instruction.intrinsic)({load(sums, own), codes, a}));
      });
    }
    return [=, &instruction](Index row, Index column) {
      const Expr sum = load(sums, row * width + column);
      return cast(DType::kF32, instruction.is_exact() ? sum : intrinsics::sum_pairs({i32(0), sum}));
    };
  }

  Index in_c_block(Index row, Index column) const {
    return row * layout_.block_columns() + first_column_ + column;
  }

  Indices block_of(Index group, Index column) const {
    return {panel_, floordiv(group * layout_.group, layout_.block), column};
  }

  void widen_group(const Buffer* slab, Index first_row, Index group) {
    const int64_t width = layout_.tile.columns;
    prefetch(group);
    kernel_.loop("word", layout_.group_words(), [&](Index word) {
      kernel_.loop("column", width, LoopKind::kVector, [&](Index column) {
        const Indices block = block_of(group, column);
        const Expr zero_point =
            zero_point_ ? f32(*zero_point_) : cast(DType::kF32, ports_.in(kZeroPoints, block));
        const Expr scale = cast(DType::kF32, ports_.in(kScales, block));
        for (int64_t slot = 0; slot < layout_.word_codes(); ++slot) {
          const Index row = first_row + word * layout_.word_codes() + slot;
          kernel_.store(slab, row * width + column,
                        (number_in(word_of_codes(group, word, column), slot) - zero_point) * scale);
        }
      });
    });
  }

  void multiply_slabs() {
    const int64_t width = layout_.tile.columns;
    const int64_t depth = layout_.slab_groups * layout_.group;
    const Buffer* slab = kernel_.allocate("slab", DType::kF32, Scope::kScratch, depth * width);
    kernel_.loop("row", rows_.rows, [&](Index row) {
      kernel_.loop("column", width, LoopKind::kVector,
                   [&](Index column) { kernel_.store(c_block_, in_c_block(row, column), f32(0)); });
    });
    kernel_.loop("slab", ceildiv(layout_.groups(), layout_.slab_groups), [&](Index number) {
      const Index groups = part_size(layout_.groups(), layout_.slab_groups, number);
      kernel_.loop("group", groups, [&](Index group) {
        widen_group(slab, group * layout_.group, number * layout_.slab_groups + group);
      });
      PanelGemm gemm{.blocks = blocks_, .rows = rows_.rows, .k = groups * layout_.group};
      gemm.a = [&](Index row, Index k) {
        return load(a_,
                    (rows_.first + row) * layout_.groups() * layout_.group + number * depth + k);
      };
      gemm.b = [&](Index k, Index column) { return load(slab, k * width + column); };
      gemm.start = [&](Index row, Index column) { return load(c_block_, in_c_block(row, column)); };
      gemm.store = [&](Index row, Index column, Expr value) {
        kernel_.store(c_block_, in_c_block(row, column), value);
      };
      multiply_panel(kernel_, {kSlabTileRows, width}, gemm);
    });
  }

  void multiply_tile(const TilePlace& tile) {
    // The registers hold a group's sums, and the totals are touched only once for each group.
    const auto in_block = [&](Index row, Index column) {
      return in_c_block(tile.first_row + row, column);
    };
    for_each_accumulator(tile, [&](Index row, Index column) {
      kernel_.store(c_block_, in_block(row, column), f32(0));
    });
    kernel_.loop("group", layout_.groups(), [&](Index group) {
      prefetch(group);
      const Element sum = rounds() ? multiply_bytes(tile, group) : multiply_floats(tile, group);
      for_each_accumulator(tile, [&](Index row, Index column) {
        const Index number = group_number(tile, row, group);
        const Indices block = block_of(group, column);
        Expr total = sum(row, column);
        if (a_sums_ != nullptr) {
          const Expr factor =
              zero_point_ ? f32(1) : cast(DType::kF32, ports_.in(kZeroPoints, block));
          const Expr offset = load(a_sums_, number) * factor;
          total =
              rounds() ? intrinsics::fma({total, load(a_scales_, number), offset}) : total + offset;
        } else if (rounds()) {
          total = total * load(a_scales_, number);
        }
        kernel_.multiply_add(c_block_, in_block(row, column), total,
                             cast(DType::kF32, ports_.in(kScales, block)));
      });
    });
  }

  /// Panels follow one another in memory.
  void prefetch(Index group) {
    const int64_t width = layout_.tile.columns;
    prefetch_next_page(kernel_, word_of_codes(group, 0, 0), layout_.group_words() * width);
    prefetch_next_page(kernel_, ports_.in(kScales, block_of(group, 0)), width);
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const Node& node_;
  const Layout& layout_;
  Shape row_shape_;
  std::optional<double> zero_point_;  // if all are the same
  RowBlocks blocks_;
  const Buffer* a_ = nullptr;
  const Buffer* a_scales_ = nullptr;
  const Buffer* a_sums_ = nullptr;  // times minus the zero point, if all are the same, or else -1
  const Buffer* c_block_ = nullptr;
  // The panel in hand.
  RowBlocks::Block rows_;
  Index panel_;
  Index first_column_;  // in the block
};

/// Codes below 8 bits suit any instruction. Whole bytes need one that is exact and takes no sign.
const DotInstruction* choose_instruction(const WeightFormat& format, const Target& target) {
  TECC_ASSERT(!format.is_signed && format.levels.empty() && format.bits <= 8);
  const std::vector<const DotInstruction*> rows = dot_instructions(target, DType::kI32);
  if (format.bits < 8) return rows.front();
  return rows.back()->a == DType::kU8 ? rows.back() : dot_instructions({}, DType::kI32).back();
}

}  // namespace

std::vector<KernelPlan> plan_quantized_matmul(const Node& node, const Target& target) {
  const Value codes = node.operands[kCodes];
  if (compute_type(node.result().dtype()) != DType::kF32 || product(codes.shape()) == 0 ||
      product(node.result().shape()) == 0 ||
      !std::ranges::all_of(std::span(node.operands).subspan(kCodes, 3), is_weight)) {
    return {};
  }
  Layout layout{.format = &WeightFormat::of(node),
                .batch = quantized_batch(node),
                .m = quantized_rows(node),
                .n = node.result().dim(-1).value(),
                .all_columns = codes.dim(1).value(),
                .k = codes.dim(0).value(),
                .block = node.integer("block"),
                .tile = {4, target.vector_registers / 8 * target.lanes}};
  // Each matrix that can be chosen starts a panel.
  if (has_choices(node)) layout.tile.columns = std::gcd(layout.tile.columns, layout.n);
  if (layout.tile.columns < target.lanes) return {};
  const bool has_long_groups = layout.block == layout.k || layout.block % kLongestGroup == 0;
  layout.group = has_long_groups ? kLongestGroup : kShortestGroup;
  if (!has_long_groups && layout.block % kShortestGroup != 0) return {};
  const int64_t group_bytes = layout.group * layout.tile.columns * byte_size(DType::kF32);
  layout.slab_groups = std::clamp<int64_t>(target.l1_bytes / 2 / group_bytes, 1, layout.groups());
  if (node.attributes.contains(kRoundsActivations)) {
    layout.instruction = choose_instruction(*layout.format, target);
  }

  KernelPlan plan;
  plan.inputs[0].takes_expression = true;
  plan.inputs[kCodes].packing = pack_codes(layout, codes.dtype());
  plan.inputs[kScales].packing = pack_by_block(layout, node.operands[kScales]);
  plan.inputs[kZeroPoints].packing = pack_by_block(layout, node.operands[kZeroPoints]);
  plan.build = [&node, layout](KernelBuilder& kernel, Ports& ports) {
    QuantizedMatmulBuilder(kernel, ports, node, layout).build();
  };
  return {plan};
}

}  // namespace tecc::cpu
