#include "ir/eval/weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "ir/eval/batch_evaluator.h"
#include "ir/eval/evaluator.h"

namespace tecc {
namespace {

class WeightExpander {
 public:
  Expr expand(Expr element, const Values& weights) {
    return replace_operands(element, [&](int operand, const Indices& at) {
      return read(weights[operand], at, linearize(at, weights[operand].shape()));
    });
  }

  std::vector<Tensor> take_sources() { return std::move(sources_); }

 private:
  Expr read(Value weight, const Indices& at, Index address) {
    const Node& node = *weight.producer();
    if (is_lazy(node)) return expand(node.op->compute(node, at), node.operands);
    if (!is_data(node)) {
      const Value source = node.operands[0];
      const View& view = view_of(node);
      return read(source, view.source_indices(at, source.shape()), view.address(at));
    }
    const Tensor& data = tensor_of(node);
    if (data.size() == 1) return constant_expr(compute_type(data.dtype()), data.at(0));
    const auto [entry, is_new] = numbers_.emplace(weight, std::ssize(sources_));
    if (is_new) sources_.push_back(data.reshaped({data.size()}));
    return operand_expr(entry->second, compute_type(data.dtype()), {address});
  }

  std::map<Value, int> numbers_;
  std::vector<Tensor> sources_;
};

bool has_static_addressing(const Node& view) {
  return std::ranges::all_of(indices_in(view),
                             [](Index index) { return index.constant().has_value(); });
}

int64_t stored_elements(Value weight) {
  return product(strip_views(weight).shape()).value();
}

bool fits_bf16(uint32_t bits) {
  return (bits & UINT16_MAX) == 0;
}

/// A finite fp16 has 11 significant bits, none of them below 2^-24.
bool fits_f16(uint32_t bits) {
  const float steps = std::abs(std::bit_cast<float>(bits)) * 0x1p24F;
  return (bits & 0x1fff) == 0 && steps < 0x1p40F &&
         static_cast<float>(static_cast<int64_t>(steps)) == steps;
}

}  // namespace

bool is_weight(Value value) {
  while (is_produced_by(value, "view") && has_static_addressing(*value.producer())) {
    value = value.producer()->operands[0];
  }
  return is_data(value) || (value.producer() != nullptr && is_lazy(*value.producer()));
}

int stored_bits(Value weight) {
  const Node& node = *strip_views(weight).producer();
  if (is_data(node)) return 8 * byte_size(weight.dtype());
  if (node.is("unpack")) return static_cast<int>(node.integer("bits"));
  return stored_bits(std::ranges::max(node.operands, {}, stored_elements));
}

std::optional<DType> exact_float_type(Value weight) {
  if (!is_weight(weight) || !is_float(weight.dtype())) return std::nullopt;
  const Value source = strip_views(weight);
  if (is_data(source)) return weight.dtype();
  const bool is_widened =
      weight.dtype() == DType::kF32 && pointwise_body(source) == operand_expr(0, DType::kF32);
  return is_widened ? exact_float_type(source.producer()->operands[0]) : std::nullopt;
}

bool is_exact_in(DType half, Value weight) {
  const Value source = strip_views(weight);
  if (!is_data(source) || source.dtype() != DType::kF32) return false;
  const Tensor& data = tensor_of(*source.producer());
  const auto fits = half == DType::kF16 ? fits_f16 : fits_bf16;
  for (int64_t address = 0; address < data.size(); ++address) {
    uint32_t bits = 0;
    std::memcpy(&bits, data.data() + address * sizeof bits, sizeof bits);
    if (!fits(bits)) return false;
  }
  return true;
}

WeightExpr expand_weights(Expr element, const Values& weights) {
  WeightExpander expander;
  const Expr expanded = expander.expand(element, weights);
  return {expanded, expander.take_sources()};
}

Tensor evaluate_weights(DType dtype, const Indices& axes, Expr element, const Values& weights) {
  const WeightExpr expanded = expand_weights(element, weights);
  return evaluate_elements(dtype, axes, expanded.element, expanded.sources);
}

Tensor weight_data(Value weight) {
  if (is_constant(weight)) return constant_data(weight);
  const Indices axes = make_variables(weight.shape());
  const Expr element = operand_expr(0, compute_type(weight.dtype()), axes);
  return evaluate_weights(weight.dtype(), axes, element, {weight});
}

std::optional<double> common_number(Value weight) {
  if (!is_weight(weight) || stored_elements(weight) == 0) return std::nullopt;
  const Tensor data = weight_data(strip_views(weight));
  const double first = data.number_at(0);
  for (int64_t address = 1; address < data.size(); ++address) {
    if (data.number_at(address) != first) return std::nullopt;
  }
  return first;
}

}  // namespace tecc
