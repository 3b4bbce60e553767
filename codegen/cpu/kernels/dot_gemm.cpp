// Matmuls and convolutions of 8-bit integers or bf16, on dot instructions.
//
// A panel holds all of K, so a tile's sums are complete when they leave the registers. Zero points
// are applied afterwards: the sum of (a - a0) (b - b0) is that of a b, less a0 times the column's
// sum, less b0 times the row's sum of a - a0.
#include <algorithm>

#include "codegen/common/bytes.h"
#include "codegen/cpu/intrinsics.h"
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/tiles/gemm.h"
#include "codegen/cpu/tiles/padded_input.h"
#include "codegen/cpu/tiles/word_panels.h"
#include "ir/eval/weights.h"
#include "ir/ops/literals.h"
#include "ir/ops/quantized.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kWantedTasks = 16;
constexpr int64_t kMostBlockColumns = 128;
constexpr int64_t kMostBlockRows = 128;
constexpr int kAZero = 2;
constexpr int kBZero = 3;

/// A matmul or a convolution as one kind of thing.
class Form {
 public:
  explicit Form(const Node& node) : node_(&node) {
    if (node.attributes.contains("groups")) {
      conv_.emplace(node);
    } else {
      matmul_.emplace(node);
    }
  }

  const Node& node() const { return *node_; }
  bool is_conv() const { return conv_.has_value(); }
  GemmSizes sizes() const { return conv_ ? conv_->sizes() : matmul_->sizes(); }
  Index run() const { return conv_ ? run_in_window(*conv_) : sizes().k; }

  Indices a_indices(Index batch, Index row) const {
    return conv_ ? Indices(node_->result().rank(), 0) : matmul_->a_indices(batch, row, 0);
  }
  Indices b_indices(Index batch, Index k, Index column) const {
    return conv_ ? conv_->weight_indices(batch, k, column) : matmul_->b_indices(batch, k, column);
  }
  Indices result_indices(Index batch, Index row, Index column) const {
    return conv_ ? conv_->result_indices(batch, row, column)
                 : matmul_->result_indices(batch, row, column);
  }

  /// Loads of a, in whose runs whole words can be read. It is copied first if it is not stored so.
  BatchElement connect_a(KernelBuilder& kernel, Ports& ports, const CopyFormat& format) const {
    const ConvInput input = [&ports, type = format.type](const Indices& at) {
      return in_type(type, ports.in(0, at));
    };
    BatchElement given = conv_ ? windows_of(*conv_, input) : rows_of(input);
    const Indices at = make_variables({sizes().batch, sizes().m, run()});
    const bool has_words =
        is_multiple(run(), format.slack) && is_contiguous_load(given(at[0], at[1], at[2]), at[2]);
    if (has_words && !(conv_ && reads_padding(*conv_))) return given;
    if (!conv_) return copy_rows(kernel, given, format);
    const ConvGeometry& geometry = conv_->geometry();
    return windows_of(*conv_, copy_with_padding(kernel, input, node_->operands[0].shape(),
                                                geometry.pads_before, geometry.pads_after, format));
  }

 private:
  BatchElement rows_of(const ConvInput& input) const {
    return [=, this](Index batch, Index row, Index k) {
      return input(matmul_->a_indices(batch, row, k));
    };
  }

  BatchElement copy_rows(KernelBuilder& kernel, const BatchElement& a,
                         const CopyFormat& format) const {
    const auto [batches, rows, n, depth] = sizes();
    const Index stride = ceildiv(depth, format.slack) * format.slack;
    const Buffer* copy =
        kernel.allocate("rows", format.type, Scope::kGlobal, batches * rows * stride);
    kernel.loop(
        "task", batches * rows, LoopKind::kParallel, [&, rows = rows, depth = depth](Index task) {
          kernel.loop("k", depth, LoopKind::kVector, [&](Index k) {
            kernel.store(copy, task * stride + k, a(floordiv(task, rows), mod(task, rows), k));
          });
        });
    kernel.next_launch();
    return [=, rows = rows](Index batch, Index row, Index k) {
      return load(copy, (batch * rows + row) * stride + k);
    };
  }

  const Node* node_;
  std::optional<ConvForm> conv_;
  std::optional<MatmulForm> matmul_;
};

struct Blocking {
  std::vector<const DotInstruction*> instructions;
  WordLayout layout;
  TileShape tile;
  RowBlocks rows;
  bool streams_b;
};

class DotGemmBuilder {
 public:
  DotGemmBuilder(KernelBuilder& kernel, Ports& ports, const Form& form, const Blocking& blocking)
      : kernel_(kernel),
        ports_(ports),
        form_(form),
        blocking_(blocking),
        layout_(blocking.layout),
        types_(*blocking.instructions.back()) {}

  void build() {
    connect_operands();
    c_block_ = kernel_.allocate("c_block", types_.accumulators, Scope::kScratch,
                                blocking_.rows.block * layout_.block_columns());
    if (uses_tiles()) {
      a_block_ =
          kernel_.allocate("a_block", types_.a, Scope::kScratch, blocking_.rows.block * a_stride());
      kernel_.call(intrinsics::configure_tiles);
    }
    if (is_integer() && as_number(b_zero(0, 0)) != 0) {
      row_sums_ = kernel_.allocate("row_sums", DType::kI32, Scope::kScratch, blocking_.rows.block);
    }
    std::optional<PreparedOnce> once;
    if (a_block_ != nullptr || row_sums_ != nullptr) once.emplace(kernel_);
    const Shape tasks{layout_.sizes.batch, blocking_.rows.count(), layout_.column_blocks()};
    kernel_.loop("task", product(tasks), LoopKind::kParallel, [&](Index task) {
      const Indices place = delinearize(task, tasks);
      batch_ = place[0];
      rows_ = blocking_.rows.open(kernel_, place[1]);
      column_block_ = tasks[2] == 1 ? 0 : kernel_.let("column_block", place[2], tasks[2]);
      columns_ = part_size(layout_.sizes.n, layout_.block_columns(), column_block_);
      if (once) (*once)(batch_* tasks[1] + place[1], [&] { prepare_rows(); });
      kernel_.loop("panel", ceildiv(columns_, layout_.panel_columns), [&](Index panel) {
        if (uses_tiles()) return multiply_on_amx(panel);
        for_each_tile(kernel_, blocking_.rows, rows_.rows, blocking_.tile.rows,
                      [&](const TilePlace& tile) { multiply_tile(panel, tile); });
      });
      if (b_.outliers.entries != nullptr) add_outliers();
      finish_block();
    });
    if (uses_tiles()) kernel_.call(intrinsics::release_tiles);
  }

 private:
  bool is_integer() const { return types_.accumulators == DType::kI32; }

  bool uses_tiles() const { return types_.family == DotInstruction::Family::kTiles; }
  Index a_stride() const { return conflict_free_stride(layout_.words()) * layout_.word_elements; }

  /// As an i32, for elements of the instruction's type.
  Expr zero_point(int operand, DType type, const Indices& at) const {
    const Value given = form_.node().operands[operand];
    const std::optional<double> common = common_number(given);
    const Expr code = common ? literal(given.dtype(), *common)
                             : ports_.in(operand, broadcast_indices(at, given.shape()));
    return cast(DType::kI32, code) + i32(shift_between(given.dtype(), type));
  }

  Expr a_zero(Index batch, Index row) const {
    return zero_point(kAZero, types_.a, form_.a_indices(batch, row));
  }

  Expr b_zero(Index batch, Index column) const {
    return zero_point(kBZero, types_.b, form_.b_indices(batch, 0, column));
  }

  void connect_operands() {
    const Value b = form_.node().operands[1];
    PanelSource source{.operand = b, .instructions = blocking_.instructions};
    source.element = [&](Index batch, Index k, Index column) {
      const Indices at = form_.b_indices(batch, k, column);
      const Expr element = operand_expr(0, compute_type(b.dtype()), at);
      return is_integer() ? in_type(types_.b, element) : element;
    };
    CopyFormat format{.type = types_.a, .slack = uses_tiles() ? 1 : layout_.word_elements};
    if (is_integer()) {
      format.padding = a_zero(0, 0);
      source.sum_factor = static_cast<int32_t>(as_number(format.padding).value_or(1));
      is_a_zero_in_sums_ = as_number(format.padding).has_value();
    }
    a_ = form_.connect_a(kernel_, ports_, format);
    b_ = pack_words(kernel_, ports_, layout_, source);
  }

  /// `row` counts in the block.
  Expr a_address(Index row, Index run, Index position) const {
    if (a_block_ != nullptr) return address_of(a_block_, row * a_stride() + position);
    const Expr first = a_(batch_, rows_.first + row, run * layout_.run);
    return address_of(first->buffer, first->indices[0] + position);
  }

  Expr a_element(Index row, Index run, Index position) const {
    const Expr address = a_address(row, run, position);
    return cast(DType::kI32, load(address->buffer, address->indices[0]));
  }

  Index in_block(Index row, Index column) const { return row * layout_.block_columns() + column; }

  void prepare_rows() {
    if (a_block_ != nullptr) gather_rows();
    if (row_sums_ != nullptr) sum_rows();
  }

  /// A tile's rows lie at even distances, and have all of K in one run.
  void gather_rows() {
    const Index depth = layout_.sizes.k;
    const Index run = form_.run();
    kernel_.loop("row", rows_.rows, [&](Index row) {
      kernel_.loop("run", run == depth ? 1 : floordiv(depth, run), [&](Index number) {
        const Expr first = a_(batch_, rows_.first + row, number * run);
        kernel_.call(intrinsics::copy_bytes,
                     {a_address(row, 0, number * run), address_of(first->buffer, first->indices[0]),
                      run * byte_size(types_.a)});
      });
      kernel_.loop("padding", layout_.words() * layout_.word_elements - depth,
                   [&](Index k) { kernel_.store(a_block_, row * a_stride() + depth + k, i32(0)); });
    });
  }

  Expr b_word(Index panel, Index word, Index column) const {
    const Indices at{batch_, column_block_ * layout_.block_panels + panel, word, column};
    return load(b_.words, linearize(at, layout_.shape()));
  }

  /// The last tile's spare rows hold anything, and are not read again. The tiles share the fetching
  /// of the next panel.
  void multiply_on_amx(Index panel) {
    const Index tiles = ceildiv(rows_.rows, kAmxTile);
    const Index steps = floordiv(layout_.words(), types_.step_words);
    const Index lines =
        blocking_.streams_b
            ? ceildiv(types_.step_words * kAmxTile / kCacheLineFloats, max(tiles, 1))
            : 0;
    const Index first = b_word(panel, 0, 0)->indices[0];
    kernel_.loop("tile", tiles, [&](Index tile) {
      const Index ahead =
          first + layout_.words() * kAmxTile + tile * steps * lines * kCacheLineFloats;
      kernel_.call(*types_.intrinsic,
                   {address_of(c_block_, in_block(tile * kAmxTile, panel * kAmxTile)),
                    Index(layout_.block_columns() * byte_size(types_.accumulators)),
                    a_address(tile * kAmxTile, 0, 0), a_stride() * byte_size(types_.a),
                    address_of(b_.words, first), steps, address_of(b_.words, ahead), lines});
    });
  }

  void sum_rows() {
    const Intrinsic& sum_bytes =
        types_.a == DType::kU8 ? intrinsics::sum_unsigned_bytes : intrinsics::sum_signed_bytes;
    kernel_.loop("row", rows_.rows, [&](Index row) {
      const Buffer* total = kernel_.allocate("total", DType::kI32, Scope::kRegister);
      kernel_.store(total, 0,
                    -a_zero(batch_, rows_.first + row) * cast(DType::kI32, layout_.sizes.k));
      kernel_.loop("run", layout_.runs(), [&](Index run) {
        kernel_.accumulate(total, 0, Fn::kAdd, sum_bytes({a_address(row, run, 0), layout_.run}));
      });
      kernel_.store(row_sums_, row, load(total));
    });
  }

  void multiply_tile(Index panel, const TilePlace& tile) {
    const DotInstruction& instruction = *b_.instruction;
    const int64_t width = layout_.panel_columns;
    const Buffer* c =
        kernel_.allocate("c", instruction.accumulators, Scope::kRegister, tile.height * width);
    const auto for_each_accumulator = [&](const std::function<void(Index, Index, Index)>& body) {
      kernel_.loop("row", tile.height, LoopKind::kUnrolled, [&](Index row) {
        kernel_.loop("column", width, LoopKind::kVector, [&](Index column) {
          body(tile.first_row + row, column, row * width + column);
        });
      });
    };

    for_each_accumulator([&](Index, Index, Index own) { kernel_.store(c, own, i32(0)); });
    const Index run_steps = floordiv(layout_.run_words(), instruction.step_words);
    const auto add_step = [&](Index run, Index step, bool is_half_word) {
      if (blocking_.streams_b) {
        prefetch_next_panel(kernel_, tile, b_word(panel, 0, 0), width * instruction.step_words,
                            layout_.runs() * run_steps, run * run_steps + step);
      }
      const Index first = step * instruction.step_words;
      for_each_accumulator([&](Index row, Index column, Index own) {
        const auto a = [&](int64_t word) {
          const Expr whole =
              intrinsics::load_word({a_address(row, run, (first + word) * layout_.word_elements)});
          return is_half_word ? bitwise_and(whole, i32(UINT16_MAX)) : whole;
        };
        const auto b = [&](int64_t word) {
          return b_word(panel, run * layout_.run_words() + first + word, column);
        };
        kernel_.store(c, own, instruction.step(load(c, own), a, b));
      });
    };
    // What follows an odd run of floats is multiplied by zero, and might be an infinity.
    const bool ends_in_half_word = !is_integer() && !is_multiple(layout_.run, 2);
    const Index whole_steps = run_steps - (ends_in_half_word ? 1 : 0);
    kernel_.loop("run", layout_.runs(), [&](Index run) {
      kernel_.loop("step", whole_steps, [&](Index step) { add_step(run, step, false); });
      if (ends_in_half_word) add_step(run, whole_steps, true);
    });
    for_each_accumulator([&](Index row, Index column, Index own) {
      kernel_.store(c_block_, in_block(row, panel * width + column), load(c, own));
    });
  }

  void add_outliers() {
    const auto [starts, entries, bound] = b_.outliers;
    const Index block = batch_ * layout_.column_blocks() + column_block_;
    const Index first = kernel_.let("first_outlier", load(starts, block), INT32_MAX);
    const Index count =
        kernel_.let("outliers", load(starts, block + 1) - load(starts, block), bound);
    const Index padded_run = layout_.run_words() * layout_.word_elements;
    const auto add = [&, entries = entries](Index row, Index outlier) {
      const Index entry = (first + outlier) * 2;
      const Index k = kernel_.let("k", load(entries, entry), layout_.runs() * padded_run);
      const Expr place = load(entries, entry + 1);
      const Index column =
          kernel_.let("column", shift_right(place, i32(8)), layout_.block_columns());
      const Expr a = a_element(row, floordiv(k, padded_run), mod(k, padded_run));
      kernel_.accumulate(c_block_, in_block(row, column), Fn::kAdd,
                         a * cast(DType::kI32, cast(DType::kI8, place)));
    };
    kernel_.when(less(Index(0), count), [&] {
      kernel_.loop("row", rows_.rows, [&](Index row) {
        kernel_.loop("outlier", count, [&](Index outlier) { add(row, outlier); });
      });
    });
  }

  void finish_block() {
    kernel_.loop("row", rows_.rows, [&](Index own_row) {
      kernel_.loop("column", columns_, LoopKind::kVector, [&](Index own_column) {
        const Index row = rows_.first + own_row;
        const Index column = column_block_ * layout_.block_columns() + own_column;
        Expr total = load(c_block_, in_block(own_row, own_column));
        if (b_.column_sums != nullptr) {
          const Index first = batch_ * layout_.panels() * layout_.panel_columns;
          const Expr factor = is_a_zero_in_sums_ ? i32(1) : a_zero(batch_, row);
          total = total - load(b_.column_sums, first + column) * factor;
        }
        if (row_sums_ != nullptr) total = total - b_zero(batch_, column) * load(row_sums_, own_row);
        ports_.out(form_.result_indices(batch_, row, column), total);
      });
    });
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const Form& form_;
  const Blocking& blocking_;
  const WordLayout& layout_;
  const DotInstruction& types_;  // which all the candidates share
  BatchElement a_;
  WordPanels b_{};
  bool is_a_zero_in_sums_ = false;
  const Buffer* c_block_ = nullptr;
  const Buffer* a_block_ = nullptr;
  const Buffer* row_sums_ = nullptr;
  // The task in hand.
  Index batch_;
  RowBlocks::Block rows_;
  Index column_block_;
  Index columns_;
};

Blocking choose_blocking(const Form& form, std::vector<const DotInstruction*> instructions,
                         TileShape tile, const Target& target, int64_t row_factor) {
  const GemmSizes sizes = form.sizes();
  const DotInstruction& exact = *instructions.back();
  const int64_t row_bytes = std::max<int64_t>(typical_value(sizes.k), 1) * byte_size(exact.a);
  const bool is_b_small = typical_value(sizes.n) * row_bytes <= target.l2_bytes / 2;
  // A b that stays in L2 lets a block's sums stay in L1. Any other is fetched for each block.
  const int64_t fitting_rows = is_b_small ? 8 * tile.rows : target.l2_bytes / 2 / row_bytes;
  const int64_t most_rows = std::clamp(fitting_rows, tile.rows, kMostBlockRows) * row_factor / 2;
  const RowBlocks rows = RowBlocks::even(sizes.m, most_rows, tile.rows);

  const int64_t panels = ceildiv(typical_value(sizes.n), tile.columns).value();
  const int64_t row_blocks = typical_value(sizes.batch * rows.count());
  const int64_t most_panels = std::min(kMostBlockColumns / (is_b_small ? 1 : 2) / tile.columns,
                                       row_blocks * panels / kWantedTasks);
  const int64_t blocks = ceildiv(panels, std::max<int64_t>(most_panels, 1)).value();
  const bool uses_tiles = exact.family == DotInstruction::Family::kTiles;
  const WordLayout layout{
      sizes,        uses_tiles ? sizes.k : form.run(), exact.word_elements(), exact.step_words,
      tile.columns, ceildiv(panels, blocks).value()};
  return {std::move(instructions), layout, tile, rows, !is_b_small || row_blocks < kWantedTasks};
}

bool suits_bf16(const Form& form, const Target& target) {
  const DType type = form.node().result().dtype();
  const Value b = form.node().operands[1];
  const bool may_round =
      type == DType::kBF16 || (type == DType::kF32 && target.precision == Precision::kBf16);
  const bool would_widen = is_weight(b) && !exact_float_type(b);
  const bool has_narrow_groups = form.is_conv() && always_at_most(form.sizes().n, target.lanes / 2);
  return may_round && !would_widen && !has_narrow_groups;
}

}  // namespace

std::vector<KernelPlan> plan_dot_gemm(const Node& node, const Target& target, const Target& best) {
  const Form form(node);
  const GemmSizes sizes = form.sizes();
  if (sizes.k == 0 || product(node.result().shape()) == 0) return {};
  const bool is_integer = is_integer_contraction(node);
  if (!is_integer && !suits_bf16(form, target)) return {};
  const bool fills_tiles =
      typical_value(sizes.n) >= kAmxTile / 2 && typical_value(sizes.k) >= kAmxTile / 2;
  auto instructions = dot_instructions(target, compute_type(node.result().dtype()), fills_tiles);
  if (instructions.empty()) return {};
  const bool uses_tiles = instructions.back()->family == DotInstruction::Family::kTiles;
  const bool has_known_parity = form.run().constant() || is_multiple(form.run(), 2);
  if (!is_integer && !uses_tiles && !has_known_parity) return {};

  TileShape tile = choose_dot_tile(target, *instructions.back(), sizes.n);
  if (is_integer && is_weight(node.operands[1]) && !uses_tiles) {
    const auto at_best = dot_instructions(best, DType::kI32, fills_tiles);
    tile.columns = choose_dot_tile(best, *at_best.back(), sizes.n).columns;
    // An inexact instruction needs the largest weights taken out of the panels.
    if (at_best.front()->is_exact()) instructions = {instructions.back()};
  }

  std::vector<KernelPlan> plans;
  for (const int64_t row_factor : {2, 1, 4}) {
    const Blocking blocking = choose_blocking(form, instructions, tile, target, row_factor);
    const Index rows = blocking.rows.block;
    KernelPlan plan{cat("block ", rows.constant() ? to_string(rows) : cat(row_factor, "/2"), "x",
                        blocking.layout.block_columns())};
    if (std::ranges::count(plans, plan.config, &KernelPlan::config) != 0) continue;
    plan.inputs[0].is_rounded = plan.inputs[1].is_rounded = !is_integer;
    if (form.is_conv()) plan.result_order = channels_last(node.result().rank());
    plan.build = [form, blocking](KernelBuilder& kernel, Ports& ports) {
      DotGemmBuilder(kernel, ports, form, blocking).build();
    };
    plans.push_back(std::move(plan));
  }
  return plans;
}

}  // namespace tecc::cpu
