// Products and convolutions with their neighbours, activations with their biases, and the ops that
// ONNX Runtime had before ONNX did. They are taken apart again, and tecc fuses them its own way.
#include "frontend/ops/contrib/contrib.h"
#include "frontend/ops/math/activations.h"
#include "frontend/ops/math/linear.h"
#include "frontend/ops/shape/slices.h"

namespace tecc {
namespace {

Importer biased_activation(std::string name, Expr (*function)(Expr)) {
  return {std::move(name), [=](const OnnxOp& op) {
            Values terms{op.input(0)};
            if (op.has_input(1)) terms.push_back(op.input(1));
            return map(op, terms[0].dtype(), terms, [&](const Exprs& in) {
              return function(in.size() == 1 ? in[0] : in[0] + in[1]);
            });
          }};
}

Value import_quick_gelu(const OnnxOp& op) {
  return unary(op, op.input(0), [&](Expr x) { return swish(x, op.number("alpha", 1.702)); });
}

Value import_bias_add(const OnnxOp& op) {
  return standard_op(op, "Sum", 13, {op.input(0), op.input(1), op.input(2)});
}

Value import_gated_add(const OnnxOp& op) {
  return map(op, Fn::kAdd, {op.input(0), map(op, Fn::kMul, {op.input(1), op.input(2)})});
}

Value import_bias_split_gelu(const OnnxOp& op) {
  const Value x = add_bias(op, op.input_of_rank(0, 3), op.input(1));
  return map(op, x.dtype(), split(op, x, 2, Indices(2, floordiv(x.dim(2), 2))),
             [](const Exprs& in) { return in[0] * gelu(in[1]); });
}

/// The standard op that the attribute `activation` names, with the given attributes.
Value activate(const OnnxOp& op, Value x, const OnnxAttributes& attributes) {
  const std::string name = op.choice(
      "activation", {"", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Selu",
                     "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  // Until opset 11, the bounds of Clip were attributes.
  return name.empty() ? x : standard_op(op, name, name == "Clip" ? 6 : 22, {x}, attributes);
}

/// Adds the input Z, and then applies the activation.
Value finish_conv(const OnnxOp& op, Value y) {
  const std::vector<double> parameters = op.numbers("activation_params");
  const bool clips = op.has("activation") && op.text("activation") == "Clip";
  OnnxAttributes attributes;
  if (!parameters.empty()) attributes[clips ? "min" : "alpha"] = parameters[0];
  if (parameters.size() > 1) attributes[clips ? "max" : "beta"] = parameters[1];
  if (op.has_input(3)) y = add_bias(op, y, require_shape(op, op.input(3), y.shape()));
  return activate(op, y, attributes);
}

Value conv(const OnnxOp& op, Value x, Value weights) {
  return standard_op(op, "Conv", 22, {x, weights, op.optional_input(2)});
}

Value import_fused_conv(const OnnxOp& op) {
  return finish_conv(op, conv(op, op.input(0), op.input(1)));
}

Value import_nhwc_fused_conv(const OnnxOp& op) {
  return finish_conv(op, channels_last(op, conv(op, channels_first(op, op.input(0)), op.input(1))));
}

/// Unlike NhwcFusedConv's, its weights have their channels last too.
Value import_nhwc_conv(const OnnxOp& op) {
  return channels_last(op,
                       conv(op, channels_first(op, op.input(0)), channels_first(op, op.input(1))));
}

Value import_nhwc_max_pool(const OnnxOp& op) {
  return channels_last(op, standard_op(op, "MaxPool", 22, {channels_first(op, op.input(0))}));
}

Value import_fused_gemm(const OnnxOp& op) {
  OnnxAttributes attributes;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (op.has("activation_" + name)) attributes[name] = op.number("activation_" + name);
  }
  const Values operands{op.input(0), op.input(1), op.optional_input(2)};
  return activate(op, standard_op(op, "Gemm", 13, operands), attributes);
}

Value import_fused_matmul(const OnnxOp& op) {
  const auto factor = [&](int input, const std::string& letter) {
    Value x = op.input(input);
    const bool moves_batch = op.flag("transBatch" + letter);
    const bool transposes = op.flag("trans" + letter);
    if (x.rank() < 2) return x;
    if (moves_batch) x = move_axis(op, x, 0, x.rank() - 2);
    return transposes ? swap_last_axes(op, x) : x;
  };
  return scaled(op, multiply_matrices(op, factor(0, "A"), factor(1, "B")), op.number("alpha", 1));
}

Value import_gemm_fast_gelu(const OnnxOp& op) {
  const Value product = multiply_matrices(op, op.input(0), op.input(1));
  return unary(op, add_bias(op, product, op.optional_input(2)), gelu_by_tanh);
}

/// By differences, since the expansion into a product cancels for close points.
Value import_cdist(const OnnxOp& op) {
  const Value a = op.input_of_rank(0, 2);
  const Value b = require_shape(op, op.input(1), {op.input(1).dim(0), a.dim(1)});
  const Value squares = map(op, a.dtype(), {unsqueeze(op, a, 1), b},
                            [](const Exprs& in) { return (in[0] - in[1]) * (in[0] - in[1]); });
  const Value totals = pick(op, reduce(op, Fn::kAdd, squares, {2}), 2, 0);
  const bool is_squared = op.choice("metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  return map(op, a.dtype(), {totals},
             [&](const Exprs& in) { return is_squared ? in[0] : sqrt(in[0]); });
}

Value import_range(const OnnxOp& op) {
  const Value step = op.has_input(2) ? op.input(2) : scalar(op, literal(op.input(0).dtype(), 1));
  return standard_op(op, "Range", 11, {op.input(0), op.input(1), step});
}

/// An op that is the standard one of `type` in `opset`.
Importer same_as(std::string name, const std::string& type, int opset, int most_inputs) {
  const auto import = [=](const OnnxOp& op) {
    Data inputs;
    for (int input = 0; input < most_inputs; ++input) inputs.push_back(op.datum(input));
    return op.as(type, opset, inputs);
  };
  return {.op = std::move(name), .import = import, .takes_codes = true};
}

}  // namespace

Importers contrib_fused_importers() {
  return in_microsoft_domain({
      biased_activation("BiasGelu", gelu),
      biased_activation("FastGelu", gelu_by_tanh),
      biased_activation("Gelu", gelu),
      same_as("DequantizeLinear", "DequantizeLinear", 21, 3),
      same_as("ExpandDims", "Unsqueeze", 21, 2),
      same_as("GatherND", "GatherND", 11, 2),
      same_as("GridSample", "GridSample", 16, 2),
      same_as("QuantizeLinear", "QuantizeLinear", 21, 3),
      same_as("Trilu", "Trilu", 14, 2),
      {"BiasAdd", import_bias_add},
      {"BiasSplitGelu", import_bias_split_gelu},
      {"CDist", import_cdist},
      {"FusedConv", import_fused_conv},
      {"FusedGemm", import_fused_gemm},
      {"FusedMatMul", import_fused_matmul},
      {"GatedAdd", import_gated_add},
      {"GemmFastGelu", import_gemm_fast_gelu},
      {"NhwcConv", import_nhwc_conv},
      {"NhwcFusedConv", import_nhwc_fused_conv},
      {"NhwcMaxPool", import_nhwc_max_pool},
      {"QuickGelu", import_quick_gelu},
      {"Range", import_range},
      {"TransposeMatMul", import_fused_matmul},
  });
}

}  // namespace tecc
