#include "codegen/cpu/tiles/word_panels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

#include "ir/eval/weights.h"
#include "ir/ops/literals.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kWordBytes = 4;
// Weights of one sign that add up to no more than this, times any bytes, fit in 16 bits.
constexpr int kLargestPairSum = INT16_MAX / UINT8_MAX;
// An outlier takes about as long as this many cycles for a word of a column.
constexpr double kOutlierCycles = 20;
// More, where its run must be found first.
constexpr double kOutlierCyclesInRuns = 36;
constexpr int64_t kLeastOutlierBound = 256;

Expr part_of_word(const WordLayout& layout, const BatchElement& element, const Indices& at,
                  Index part) {
  const Index position = mod(at[2], layout.run_words()) * layout.word_elements + part;
  const Index k = floordiv(at[2], layout.run_words()) * layout.run + position;
  const Index column = at[1] * layout.panel_columns + at[3];
  const Expr value = element(at[0], k, column);
  return if_then_else(less(position, layout.run) && less(column, layout.sizes.n), value,
                      literal(value.type(), 0));
}

const Buffer* add_constant(Ports& ports, const Tensor& words) {
  return ports.packed_constant(
      1, {.dtype = DType::kI32, .axes = make_variables({words.size()}), .contents = words});
}

const Buffer* add_constant(Ports& ports, const std::vector<int32_t>& numbers) {
  Tensor tensor(DType::kI32, {std::ssize(numbers)});
  std::memcpy(tensor.mutable_data(), numbers.data(), tensor.bytes());
  return add_constant(ports, tensor);
}

/// Panels of signed bytes in memory.
class BytePanels {
 public:
  BytePanels(const WordLayout& layout, Tensor& bytes)
      : layout_(layout),
        bytes_(reinterpret_cast<int8_t*>(bytes.mutable_data())),
        panels_((layout.sizes.batch * layout.panels()).value()),
        words_(layout.words().value()),
        width_(layout.panel_columns) {}

  std::vector<int32_t> column_sums(int32_t factor) const {
    std::vector<int32_t> sums(panels_ * width_);
    for (int64_t panel = 0; panel < panels_; ++panel) {
      for (int64_t word = 0; word < words_; ++word) {
        for (int64_t column = 0; column < width_; ++column) {
          const int8_t* parts = word_at(panel, word, column);
          const int64_t sum = parts[0] + parts[1] + parts[2] + parts[3];
          int32_t& total = sums[panel * width_ + column];
          total = static_cast<int32_t>(total + sum * factor);  // wraps around, as a kernel does
        }
      }
    }
    return sums;
  }

  /// Estimated from some of the panels.
  double cycles_with(const DotInstruction& instruction) const {
    if (instruction.is_exact()) return instruction.cycles;
    constexpr int64_t kSampledWords = 1 << 14;
    const int64_t stride = std::max<int64_t>(panels_ * words_ * width_ / kSampledWords, 1);
    double words = 0;
    double outliers = 0;
    for (int64_t panel = 0; panel < panels_; panel += stride) {
      words += static_cast<double>(words_ * width_);
      for_each_outlier(panel, instruction.step_words, [&](int64_t, int64_t) { ++outliers; });
    }
    const double each = layout_.runs() == 1 ? kOutlierCycles : kOutlierCyclesInRuns;
    return instruction.cycles + each * outliers / words;
  }

  Outliers take_outliers(Ports& ports, int64_t step_words) {
    std::vector<int32_t> starts;
    std::vector<int32_t> entries;
    int64_t most = 0;
    for (int64_t panel = 0; panel < panels_; ++panel) {
      const int64_t in_block = panel % layout_.panels().value() % layout_.block_panels;
      if (in_block == 0) starts.push_back(static_cast<int32_t>(entries.size() / 2));
      for_each_outlier(panel, step_words, [&](int64_t k, int64_t column) {
        int8_t& weight = word_at(panel, k / kWordBytes, column)[k % kWordBytes];
        const auto place = static_cast<int32_t>(in_block * width_ + column);
        entries.insert(entries.end(), {static_cast<int32_t>(k), place << 8 | (weight & 0xff)});
        weight = 0;
      });
      most = std::max(most, std::ssize(entries) / 2 - starts.back());
    }
    if (entries.empty()) return {};
    starts.push_back(static_cast<int32_t>(entries.size() / 2));
    // A round bound lets layers of one shape share a kernel.
    const auto bound = std::bit_ceil(static_cast<uint64_t>(std::max(most + 1, kLeastOutlierBound)));
    return {add_constant(ports, starts), add_constant(ports, entries), static_cast<int64_t>(bound)};
  }

 private:
  int8_t* word_at(int64_t panel, int64_t word, int64_t column) const {
    return bytes_ + ((panel * words_ + word) * width_ + column) * kWordBytes;
  }

  /// Gives the places of the largest weights of each sum of 16 bits, until the rest fit in it.
  template <typename Take>
  void for_each_outlier(int64_t panel, int64_t step_words, Take take) const {
    for (int64_t first = 0; first < words_; first += step_words) {
      for (int64_t pair = 0; pair < 2 * width_; ++pair) {
        const auto k_of = [&](int64_t term) {
          return (first + term / 2) * kWordBytes + pair % 2 * 2 + term % 2;
        };
        std::array<int, 8> room{};
        const std::span terms(room.data(), 2 * step_words);
        int positive = 0;
        int negative = 0;
        for (int64_t term = 0; term < std::ssize(terms); ++term) {
          terms[term] = word_at(panel, first + term / 2, pair / 2)[k_of(term) % kWordBytes];
          positive += std::max(terms[term], 0);
          negative += std::min(terms[term], 0);
        }
        while (positive > kLargestPairSum || negative < -kLargestPairSum) {
          const auto largest = positive > kLargestPairSum ? std::ranges::max_element(terms)
                                                          : std::ranges::min_element(terms);
          (*largest > 0 ? positive : negative) -= *largest;
          *largest = 0;
          take(k_of(largest - terms.begin()), pair / 2);
        }
      }
    }
  }

  const WordLayout& layout_;
  int8_t* bytes_;
  int64_t panels_;  // of all batches
  int64_t words_;
  int64_t width_;
};

WordPanels pack_weight(Ports& ports, const WordLayout& layout, const PanelSource& source) {
  // Runs and their words are axes of their own, which spares the evaluator a division.
  const Indices axes =
      make_variables({layout.sizes.batch, layout.panels(), layout.runs(), layout.run_words(),
                      layout.panel_columns, layout.word_elements});
  const Indices at{axes[0], axes[1], axes[2] * layout.run_words() + axes[3], axes[4]};
  WordPanels panels{source.instructions.back()};
  Tensor parts =
      evaluate_weights(panels.instruction->b, axes,
                       part_of_word(layout, source.element, at, axes[5]), {source.operand});
  if (parts.dtype() == DType::kI8) {
    BytePanels bytes(layout, parts);
    if (source.sum_factor != 0) {
      panels.column_sums = add_constant(ports, bytes.column_sums(source.sum_factor));
    }
    panels.instruction = std::ranges::min(source.instructions, {}, [&](const DotInstruction* row) {
      return is_multiple(layout.run_words(), row->step_words) ? bytes.cycles_with(*row) : INFINITY;
    });
    if (!panels.instruction->is_exact()) {
      panels.outliers = bytes.take_outliers(ports, panels.instruction->step_words);
    }
  }
  panels.words = add_constant(ports, parts.as_words());
  return panels;
}

WordPanels pack_in_launch(KernelBuilder& kernel, Ports& ports, const WordLayout& layout,
                          const PanelSource& source) {
  const Shape shape = layout.shape();
  const Shape tasks = trimmed(shape, 0, 2);
  WordPanels panels{source.instructions.back(),
                    kernel.allocate("panels", DType::kI32, Scope::kGlobal, product(shape))};
  if (source.sum_factor != 0) {
    panels.column_sums = kernel.allocate("column_sums", DType::kI32, Scope::kGlobal,
                                         product(tasks) * layout.panel_columns);
  }
  const BatchElement element = [&](Index batch, Index k, Index column) {
    return replace_operands(source.element(batch, k, column),
                            [&](int, const Indices& at) { return ports.in(1, at); });
  };
  const DType type = panels.instruction->b;
  const int64_t bits = 8 * byte_size(type);
  const auto pack_word = [&](Index task, Index word, Index column) {
    const Indices at = concatenated(delinearize(task, tasks), {word, column});
    Expr packed = i32(0);
    Expr sum = i32(0);
    for (int64_t part = 0; part < layout.word_elements; ++part) {
      const Expr value = cast(type, part_of_word(layout, element, at, part));
      const Expr number = cast(DType::kI32, is_float(type) ? bitcast(DType::kU16, value) : value);
      packed = bitwise_or(packed,
                          shift_left(bitwise_and(number, i32((1 << bits) - 1)), i32(part * bits)));
      sum = sum + number;
    }
    kernel.store(panels.words, linearize(at, shape), packed);
    if (panels.column_sums == nullptr) return;
    kernel.accumulate(panels.column_sums, task * layout.panel_columns + column, Fn::kAdd,
                      sum * i32(source.sum_factor));
  };
  kernel.loop("task", product(tasks), LoopKind::kParallel, [&](Index task) {
    if (panels.column_sums != nullptr) {
      kernel.loop("column", layout.panel_columns, LoopKind::kVector, [&](Index column) {
        kernel.store(panels.column_sums, task * layout.panel_columns + column, i32(0));
      });
    }
    kernel.loop("word", layout.words(), [&](Index word) {
      kernel.loop("column", layout.panel_columns, LoopKind::kVector,
                  [&](Index column) { pack_word(task, word, column); });
    });
  });
  kernel.next_launch();
  return panels;
}

}  // namespace

WordPanels pack_words(KernelBuilder& kernel, Ports& ports, const WordLayout& layout,
                      const PanelSource& source) {
  return is_weight(source.operand) && layout.sizes.batch.constant()
             ? pack_weight(ports, layout, source)
             : pack_in_launch(kernel, ports, layout, source);
}

}  // namespace tecc::cpu
