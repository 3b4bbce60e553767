#include "ir/ops/recurrent.h"

#include <algorithm>

#include "ir/eval/evaluator.h"
#include "ir/graph/tensor_ops.h"
#include "ir/ops/ops.h"

namespace tecc {
namespace {

using Types = std::vector<TensorType>;
using Tensors = std::vector<Tensor>;

Value part_at(Builder& builder, Value x, Index position) {
  const Value part = slice(builder, x, 0, x.dim(0) == 1 ? 0 : position, 1);
  return reshape(builder, part, trimmed(x.shape(), 1));
}

/// Turns the expressions of one step into maps.
class StepMaps {
 public:
  StepMaps(Builder& builder, const StepOperands& placeholders, Index time)
      : builder_(builder), time_placeholder_(placeholders.time), time_(time) {}

  void bind(Expr placeholder, Value value) { known_[placeholder.get()] = value; }

  /// It reads the maps before it where it can, so that all of them fuse.
  Value add(Expr element) {
    Values operands;
    const Expr body = replace(element, [&](Expr part) {
      if (part == time_placeholder_) return Expr(time_);
      const auto found = known_.find(part.get());
      if (found == known_.end()) return Expr();
      const auto number = std::ranges::find(operands, found->second) - operands.begin();
      if (number == std::ssize(operands)) operands.push_back(found->second);
      return operand_expr(static_cast<int>(number), part.type());
    });
    const Value result = map(builder_, body.type(), operands, [&](const Exprs&) { return body; });
    return known_[element.get()] = result;
  }

 private:
  Builder& builder_;
  Expr time_placeholder_;
  Index time_;
  std::map<const ExprNode*, Value> known_;
};

struct Direction {
  Builder& builder;
  const Recurrence& layer;
  int number;
  const std::function<Value(Value)>& before_product;

  Value gate(Value all, int first, int count = 1) const {
    return slice(builder, all, 1, layer.hidden() * first, layer.hidden() * count);
  }

  /// The next states, and then the output.
  Values step(Index time, const Values& states, Value weights, const Values& extras) const {
    const Values others = concatenated(states, extras);
    const StepOperands in = StepOperands::of(layer.gates, others);
    const StepResults& out = layer.steps[number];
    StepMaps maps(builder, in, time);
    for (size_t k = 0; k < others.size(); ++k) maps.bind(in.others[k], others[k]);

    const int plain_gates = layer.gates - (layer.is_gated() ? 1 : 0);
    const Value recalled = before_product ? before_product(states[0]) : states[0];
    const Value products = matmul(builder, recalled, gate(weights, 0, plain_gates));
    const Value input = part_at(builder, layer.inputs[number], time);
    for (int k = 0; k < layer.gates; ++k) {
      maps.bind(in.inputs[k], gate(input, k));
      if (k < plain_gates) maps.bind(in.products[k], gate(products, k));
    }
    if (layer.is_gated()) {
      maps.bind(in.products.back(),
                matmul(builder, maps.add(out.gated), gate(weights, plain_gates)));
    }
    Values results(states.size());
    for (size_t k = states.size(); k-- > 0;) results[k] = maps.add(out.states[k]);
    return concatenated(results, {maps.add(out.output)});
  }

  /// The last states, and then the outputs by time.
  Values run() const {
    const auto own_parts = [&](const Values& all) {
      Values parts;
      for (const Value value : all) parts.push_back(part_at(builder, value, number));
      return parts;
    };
    const Value weights = swap_last_axes(builder, part_at(builder, layer.weights, number));
    const Values initial = own_parts(layer.states);
    const Values extras = own_parts(layer.extras);
    const Index trip = Index::symbol("trip");
    const Index last = layer.length() - 1;
    const bool is_backwards = layer.backwards[number] != 0;

    builder.begin_region();
    Values carried;
    for (const Value state : initial)
      carried.push_back(builder.add_parameter(state.type(), "state"));
    Region body =
        builder.end_region(step(is_backwards ? last - trip : trip, carried, weights, extras));
    const Attributes attributes{{"counter", trip},
                                {"limit", layer.length()},
                                {"conditional", Index(0)},
                                {"shapes", initial[0].shape()},
                                {"binds", Indices{trip}}};
    Values results = builder.add("loop", initial, attributes, {std::move(body)});
    if (is_backwards) results.back() = slice(builder, results.back(), 0, last, last + 1, -1);
    return results;
  }
};

Types infer_recurrent(const Node& node) {
  const Recurrence layer = Recurrence::of(node.operands, node.attributes);
  const auto expect = [](Value value, const TensorType& type) {
    if (value.type() != type) refuse("recurrent got ", value.type(), " where it needs ", type);
  };
  const DType dtype = compute_type(layer.weights.dtype());
  const Index width = layer.hidden() * layer.gates;
  const Shape shape{layer.directions(), layer.batch(), layer.hidden()};
  expect(layer.weights, {dtype, {layer.directions(), width, layer.hidden()}});
  for (const Value input : layer.inputs) {
    expect(input, {dtype, {layer.length(), layer.batch(), width}});
  }
  for (const Value state : layer.states) expect(state, {dtype, shape});
  for (const Value extra : layer.extras) {
    if (common_shape({shape, extra.shape()}) != shape) refuse(extra.type(), " widens ", shape);
  }
  const Exprs known =
      StepOperands::of(layer.gates, concatenated(layer.states, layer.extras)).flat();
  const auto is_unknown = [&](Expr part) {
    return part->kind == ExprKind::kOperand && std::ranges::count(known, part) == 0;
  };
  for (const Expr element : node.attribute<Exprs>("step")) {
    if (element.type() != dtype || contains(element, is_unknown)) {
      refuse(element, " is no part of a step of ", dtype);
    }
  }
  return concatenated(Types{{dtype, concatenated({layer.length()}, shape)}},
                      Types(layer.states.size(), {dtype, shape}));
}

void evaluate_recurrent(const Node& node, const Tensors& operands, Tensors& results) {
  Builder builder;
  Values parameters;
  for (const Tensor& operand : operands) {
    parameters.push_back(builder.add_parameter(operand.type(), "operand"));
  }
  const Values values = add_as_loops(builder, Recurrence::of(parameters, node.attributes));
  results = evaluate({.main = builder.end_region(values)}, operands);
}

}  // namespace

StepOperands StepOperands::of(int gates, const Values& states_and_extras) {
  const DType type = states_and_extras.at(0).dtype();
  int count = 0;
  StepOperands operands;
  for (Exprs* by_gate : {&operands.inputs, &operands.products}) {
    for (int gate = 0; gate < gates; ++gate) by_gate->push_back(operand_expr(count++, type));
  }
  operands.time = operand_expr(count++, DType::kI64);
  for (const Value value : states_and_extras) {
    operands.others.push_back(operand_expr(count++, compute_type(value.dtype())));
  }
  return operands;
}

Exprs StepOperands::flat() const {
  return concatenated(concatenated(inputs, products), concatenated({time}, others));
}

Recurrence Recurrence::of(const Values& operands, const Attributes& attributes) {
  constexpr int64_t kMostGates = 16;
  const Node node{find_op("recurrent"), operands, attributes};
  const auto& backwards = node.attribute<Indices>("backwards");
  const auto& elements = node.attribute<Exprs>("step");
  const int64_t directions = std::ssize(backwards);
  const int64_t gates = node.integer("gates");
  const int64_t states = node.integer("states");
  const int64_t each = std::ssize(elements) / std::max<int64_t>(directions, 1);
  const auto has_three_axes = [](Value operand) { return operand.rank() == 3; };
  if (directions < 1 || gates < 1 || gates > kMostGates || states < 1 ||
      states >= std::ssize(operands) - directions || each * directions != std::ssize(elements) ||
      each <= states || each > states + std::min<int64_t>(gates, 2) ||
      !std::ranges::all_of(operands, has_three_axes)) {
    refuse("the operands and attributes of recurrent do not fit together");
  }
  const auto weights = operands.begin() + directions;
  Recurrence layer{{operands.begin(), weights},
                   *weights,
                   {weights + 1, weights + 1 + states},
                   {weights + 1 + states, operands.end()},
                   static_cast<int>(gates),
                   backwards};
  for (auto first = elements.begin(); first != elements.end(); first += each) {
    const auto rest = first + 1 + states;
    layer.steps.push_back({*first, {first + 1, rest}, rest == first + each ? Expr() : *rest});
  }
  return layer;
}

Values Recurrence::operands() const {
  return concatenated(concatenated(inputs, {weights}), concatenated(states, extras));
}

Attributes Recurrence::attributes() const {
  Exprs elements;
  for (const StepResults& step : steps) {
    elements = concatenated(concatenated(elements, {step.output}), step.states);
    if (step.gated.exists()) elements.push_back(step.gated);
  }
  return {{"backwards", backwards},
          {"gates", Index(gates)},
          {"states", Index(std::ssize(states))},
          {"step", elements}};
}

Values add_as_loops(Builder& builder, const Recurrence& recurrence,
                    const std::function<Value(Value)>& before_product) {
  const Shape one_state{1, recurrence.batch(), recurrence.hidden()};
  Values outputs;
  std::vector<Values> states(recurrence.states.size());
  for (int number = 0; number < recurrence.directions(); ++number) {
    const Values results = Direction{builder, recurrence, number, before_product}.run();
    outputs.push_back(
        reshape(builder, results.back(), concatenated({recurrence.length()}, one_state)));
    for (size_t k = 0; k < states.size(); ++k) {
      states[k].push_back(reshape(builder, results[k], one_state));
    }
  }
  Values results{concat(builder, outputs, 1)};
  for (const Values& parts : states) results.push_back(concat(builder, parts, 0));
  return results;
}

OpDef recurrent_op() {
  return {"recurrent", infer_recurrent, nullptr, evaluate_recurrent};
}

}  // namespace tecc
