// RNN, GRU and LSTM: one matmul projects all the inputs, and a recurrent node runs the steps.
#include "frontend/ops/nn/recurrent.h"

#include <algorithm>
#include <cctype>

#include "frontend/ops/common.h"
#include "frontend/ops/math/activations.h"
#include "ir/ops/recurrent.h"

namespace tecc {
namespace {

using Activation = std::function<Expr(Expr)>;

/// Hands out the entries of a list in order, and defaults after its end.
class Parameters {
 public:
  explicit Parameters(std::vector<double> numbers) : numbers_(std::move(numbers)) {}
  double next(double fallback) { return used_ < numbers_.size() ? numbers_[used_++] : fallback; }

 private:
  std::vector<double> numbers_;
  size_t used_ = 0;
};

Activation activation_named(std::string name, Parameters& alphas, Parameters& betas) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "relu") return relu;
  if (name == "sigmoid") return sigmoid;
  if (name == "softsign") return softsign;
  if (name == "softplus") return softplus;
  if (name == "tanh") return [](Expr x) { return tanh(x); };
  if (name == "elu") return [a = alphas.next(1)](Expr x) { return elu(x, a); };
  if (name == "leakyrelu") return [a = alphas.next(0.01)](Expr x) { return leaky_relu(x, a); };
  if (name == "thresholdedrelu") {
    return [a = alphas.next(1)](Expr x) { return thresholded_relu(x, a); };
  }
  if (name == "affine") {
    return [a = alphas.next(1), b = betas.next(0)](Expr x) { return x * a + b; };
  }
  if (name == "scaledtanh") {
    return [a = alphas.next(1), b = betas.next(1)](Expr x) { return tanh(x * b) * a; };
  }
  if (name == "hardsigmoid") {
    return [a = alphas.next(0.2), b = betas.next(0.5)](Expr x) { return hard_sigmoid(x, a, b); };
  }
  refuse("'", name, "' is no activation of a recurrent layer");
}

/// One direction's step for one hidden unit.
struct Unit {
  const OnnxOp& op;
  std::vector<Activation> activations;
  StepOperands in;
  Exprs parameters;  ///< an LSTM's peepholes, or the bias that a GRU's reset gate scales
  Expr is_active;    ///< whether the sample's sequence includes this time

  Expr gate(int number) const { return in.products[number] + in.inputs[number]; }

  Expr activate(int number, Expr x) const {
    return activations[number](op.has("clip") ? clamp(x, -op.number("clip"), op.number("clip"))
                                              : x);
  }

  Expr next_state(int number, Expr value) const {
    return select(is_active, value, in.others[number]);
  }

  StepResults results(Expr hidden, const Exprs& other_states = {}, Expr gated = {}) const {
    const Expr state = next_state(0, hidden);
    return {select(is_active, state, like(state, 0)), concatenated({state}, other_states), gated};
  }
};

StepResults rnn_step(const Unit& unit) {
  return unit.results(unit.activate(0, unit.gate(0)));
}

StepResults gru_step(const Unit& unit) {
  enum Gate : uint8_t { kUpdate, kReset, kCandidate };
  const Expr old = unit.in.others[0];
  const Expr update = unit.activate(0, unit.gate(kUpdate));
  const Expr reset = unit.activate(0, unit.gate(kReset));
  const bool is_linear_first = unit.op.flag("linear_before_reset");
  Expr recalled = unit.in.products[kCandidate];
  if (!unit.parameters.empty()) recalled = recalled + unit.parameters[0];
  if (is_linear_first) recalled = reset * recalled;
  const Expr candidate = unit.activate(1, unit.in.inputs[kCandidate] + recalled);
  return unit.results((1 - update) * candidate + update * old, {},
                      is_linear_first ? Expr() : reset * old);
}

StepResults lstm_step(const Unit& unit) {
  enum Gate : uint8_t { kInput, kOutput, kForget, kCell };
  const auto gate = [&](Gate number, Expr cell) {
    const Expr x = unit.gate(number);
    return unit.activate(0, unit.parameters.empty() ? x : x + unit.parameters[number] * cell);
  };
  const Expr old = unit.in.others[1];
  const Expr input = gate(kInput, old);
  const Expr forget = unit.op.flag("input_forget") ? 1 - input : gate(kForget, old);
  const Expr cell = unit.next_state(1, forget * old + input * unit.activate(1, unit.gate(kCell)));
  return unit.results(gate(kOutput, cell) * unit.activations[2](cell), {cell});
}

struct Cell {
  int gates;
  int states;
  std::vector<std::string> default_activations;
  StepResults (*step)(const Unit&);
};

class Layer {
 public:
  Layer(const OnnxOp& op, const Cell& cell, const RecurrentOperands& operands)
      : op_(op),
        cell_(cell),
        operands_(operands),
        mode_(op.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(mode_ == "bidirectional" ? 2 : 1),
        hidden_(op.has("hidden_size") ? positive(op, "hidden_size") : operands.recurrence.dim(2)),
        x_(widened(op, time_first(operands.x))) {}

  Values import() const {
    const Recurrence layer = recurrence();
    Values outputs = operands_.round_state
                         ? add_as_loops(op_, layer, operands_.round_state)
                         : op_.builder().add("recurrent", layer.operands(), layer.attributes());
    for (Value& output : outputs) {
      if (op_.flag("layout")) output = move_axis(op_, output, output.rank() - 2, 0);
      output = convert(op_, output, op_.input(0).dtype());
    }
    return outputs;
  }

 private:
  Value time_first(Value x) const { return op_.flag("layout") ? move_axis(op_, x, 1, 0) : x; }

  /// A tensor that has `shape` for each direction, in the compute type.
  Value by_direction(Value x, const Shape& shape) const {
    return widened(op_, require_shape(op_, x, inserted(shape, 0, directions_)));
  }

  Value gate(Value gates, int number, int count = 1) const {
    return slice(op_, gates, gates.rank() - 1, hidden_ * number, hidden_ * count);
  }

  Value biases() const { return by_direction(op_.input(3), {hidden_ * cell_.gates * 2}); }

  std::vector<Activation> activations(int direction) const {
    std::vector<std::string> names = op_.texts("activations");
    if (names.empty()) names = concatenated(cell_.default_activations, cell_.default_activations);
    Parameters alphas(op_.numbers("activation_alpha"));
    Parameters betas(op_.numbers("activation_beta"));
    const size_t count = cell_.default_activations.size();
    std::vector<Activation> all;
    for (size_t k = 0; k < count * (direction + 1); ++k) {
      all.push_back(activation_named(names.at(k), alphas, betas));
    }
    return trimmed(all, static_cast<int>(count) * direction);
  }

  /// All that the gates get from the input and the biases, at every step.
  Value project(int direction) const {
    const Value all =
        by_direction(operands_.weights, {hidden_ * cell_.gates, operands_.weights.dim(2)});
    const Value projected = matmul(op_, x_, swap_last_axes(op_, pick(op_, all, 0, direction)));
    if (!op_.has_input(3)) return projected;
    const Value both = pick(op_, biases(), 0, direction);
    Value recurrent = gate(both, cell_.gates, cell_.gates);
    if (op_.flag("linear_before_reset"))
      recurrent = pad(op_, gate(recurrent, 0, 2), {0}, {hidden_});
    return add_bias(op_, projected, add_bias(op_, gate(both, 0, cell_.gates), recurrent));
  }

  /// See Unit::parameters.
  Values unit_parameters() const {
    Values vectors;
    if (op_.has_input(7)) {
      const Value peepholes = by_direction(op_.input(7), {hidden_ * 3});
      vectors = {gate(peepholes, 0), gate(peepholes, 1), gate(peepholes, 2)};
    } else if (op_.has_input(3) && op_.flag("linear_before_reset")) {
      vectors = {gate(biases(), cell_.gates * 2 - 1)};
    }
    for (Value& vector : vectors) vector = unsqueeze(op_, vector, 1);
    return vectors;
  }

  Recurrence recurrence() const {
    const Index batch = x_.dim(1);
    Recurrence layer{
        .weights = by_direction(operands_.recurrence, {hidden_ * cell_.gates, hidden_}),
        .extras = unit_parameters(),
        .gates = cell_.gates};
    for (int input = 5; input < 5 + cell_.states; ++input) {
      layer.states.push_back(
          op_.has_input(input)
              ? by_direction(time_first(op_.input_of_rank(input, 3)), {batch, hidden_})
              : zeros(op_, x_.dtype(), {directions_, batch, hidden_}));
    }
    const bool has_lengths = op_.has_input(4);
    if (has_lengths) {
      layer.extras.push_back(along_axis(op_, require_shape(op_, op_.input(4), {batch}), 1, 3));
    }
    const StepOperands in = StepOperands::of(cell_.gates, concatenated(layer.states, layer.extras));
    const Exprs parameters = trimmed(in.others, cell_.states, has_lengths ? 1 : 0);
    const Expr is_active =
        has_lengths ? less(in.time, cast(DType::kI64, in.others.back())) : boolean(true);
    for (int direction = 0; direction < directions_; ++direction) {
      layer.inputs.push_back(project(direction));
      layer.backwards.emplace_back(mode_ == "reverse" || direction == 1 ? 1 : 0);
      layer.steps.push_back(cell_.step({op_, activations(direction), in, parameters, is_active}));
    }
    return layer;
  }

  const OnnxOp& op_;
  const Cell& cell_;
  const RecurrentOperands& operands_;
  std::string mode_;
  int directions_;
  Index hidden_;
  Value x_;
};

Importer layer_importer(std::string name, const Cell& cell) {
  return {std::move(name), [=](const OnnxOp& op) {
            return Layer(op, cell, {op.input_of_rank(0, 3), op.input(1), op.input(2)}).import();
          }};
}

Cell lstm_cell() {
  return {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step};
}

}  // namespace

Values lstm(const OnnxOp& op, const RecurrentOperands& operands) {
  return Layer(op, lstm_cell(), operands).import();
}

Importers recurrent_importers() {
  return {layer_importer("GRU", {3, 1, {"Sigmoid", "Tanh"}, gru_step}),
          layer_importer("LSTM", lstm_cell()), layer_importer("RNN", {1, 1, {"Tanh"}, rnn_step})};
}

}  // namespace tecc
