// If, Loop and Scan.
#include <algorithm>

#include "frontend/ops/common.h"
#include "frontend/ops/control/loops.h"
#include "ir/eval/weights.h"

namespace tecc {
namespace {

// How many nodes a loop may unroll to, in order to fold or to keep a sequence's length known.
constexpr int64_t kMostUnrolledNodes = 20'000;

Data import_if(const OnnxOp& op) {
  const Surroundings& place = op.surroundings();
  const auto branch = [&](bool which) {
    return place.import_subgraph(op.graph(which ? "then_branch" : "else_branch"), {}, {});
  };
  return build_if(op, truth_of(op, op.input(0), "condition"), branch,
                  [&](const RankCondition& condition) { return place.decide(condition); });
}

/// All but the sizes.
std::string types_of(const Data& data) {
  std::string text;
  for (const Datum& datum : data) {
    text += cat(static_cast<int>(datum.kind), ":", datum.items.size());
    const Value sample = datum.items.empty() || datum.value ? datum.value : datum.items[0];
    text += sample ? cat(sample.dtype(), ":", sample.rank(), " ") : " ";
  }
  return text;
}

bool is_known(const Datum& datum) {
  const auto known = [](Value value) {
    return is_weight(value) || is_produced_by(value, "symbolic");
  };
  return (!datum.value || known(datum.value)) && std::ranges::all_of(datum.items, known);
}

/// Unrolls the loop if it then folds away or can index lists, and else leaves it to the run.
Data repeat(const OnnxOp& op, Index limit, Value starts, const Data& initial,
            const LoopBody& body) {
  const OnnxGraph& graph = op.graph("body");
  Data used;
  for (int input = 0; input < op.input_count(); ++input) used.push_back(op.datum(input));
  for (const std::string& name : graph.captures) used.push_back(op.surroundings().lookup(name));
  const bool has_list = std::ranges::count(used, Datum::Kind::kList, &Datum::kind) != 0;
  LoopForms& forms = op.surroundings().loop_forms(graph, types_of(used));
  if (forms.may_unroll && (has_list || std::ranges::all_of(used, is_known))) {
    const int64_t most_trips = kMostUnrolledNodes / (std::ssize(graph.nodes) + 10);
    bool was_tried = false;
    const auto noting_body = [&](Index number, const Data& carried) {
      was_tried = true;
      return body(number, carried);
    };
    if (auto results = unroll_loop(op, limit, starts, initial, noting_body, most_trips)) {
      return *std::move(results);
    }
    forms.may_unroll = !was_tried;
  }
  return build_loop(op, limit, starts, initial, body, &forms);
}

/// A body's outputs from `first` on: the carried values, and then the slices.
Trip as_trip(const Data& outputs, int first, size_t carried) {
  if (outputs.size() < first + carried) refuse("the body has too few outputs");
  Trip trip{{outputs.begin() + first, outputs.begin() + first + static_cast<int>(carried)}};
  for (size_t k = first + carried; k < outputs.size(); ++k) {
    if (outputs[k].coding != Coding::kNone) {
      refuse("slices of ", outputs[k].type(), " are not supported");
    }
    trip.slices.push_back(outputs[k].as_tensor());
  }
  return trip;
}

Data import_loop(const OnnxOp& op) {
  const Value yes = scalar(op, boolean(true));
  Data initial;
  for (int input = 2; input < op.input_count(); ++input) initial.push_back(op.datum(input));
  const auto body = [&](Index number, const Data& carried) {
    const Data arguments =
        concatenated({Datum::tensor(scalar(op, number)), Datum::tensor(yes)}, carried);
    const Data outputs = op.surroundings().import_subgraph(op.graph("body"), arguments, number);
    Trip trip = as_trip(outputs, 1, carried.size());
    trip.goes_on = outputs[0].as_tensor();
    return trip;
  };
  const Index limit = op.has_input(0) ? integer_of(op, op.input(0), "trip_count") : kUnbounded;
  return repeat(op, limit, op.has_input(1) ? op.input(1) : yes, initial, body);
}

/// An entry of a list that may be absent, and is then all zeros.
int64_t entry(const OnnxOp& op, const std::string& name, size_t place) {
  const Integers list = op.integers(name);
  return list.empty() ? 0 : list.at(place);
}

/// `operands` are the states and then the tensors to scan.
Data scan(const OnnxOp& op, const Values& operands) {
  const int64_t scanned_count = positive(op, "num_scan_inputs");
  if (scanned_count > std::ssize(operands)) refuse("there are fewer inputs than 'num_scan_inputs'");
  const size_t state_count = operands.size() - scanned_count;
  Data states;
  Values scanned;
  for (const Value x : operands) {
    if (states.size() < state_count) {
      states.push_back(Datum::tensor(x));
      continue;
    }
    const size_t k = scanned.size();
    const Value steps =
        move_axis(op, x, checked_axis(entry(op, "scan_input_axes", k), x.rank()), 0);
    const bool backwards =
        entry(op, op.opset() < 9 ? "directions" : "scan_input_directions", k) != 0;
    scanned.push_back(backwards ? flip(op, steps, 0) : steps);
    require(op, equal(steps.dim(0), scanned[0].dim(0)), "the inputs of a Scan differ in length");
  }
  Data results = repeat(op, scanned[0].dim(0), {}, states, [&](Index number, Data arguments) {
    for (const Value x : scanned) arguments.push_back(Datum::tensor(pick(op, x, 0, number)));
    return as_trip(op.surroundings().import_subgraph(op.graph("body"), arguments, number), 0,
                   state_count);
  });
  for (size_t k = 0; state_count + k < results.size(); ++k) {
    Value& y = results[state_count + k].value;
    if (entry(op, "scan_output_directions", k) != 0) y = flip(op, y, 0);
    y = move_axis(op, y, 0, checked_axis(entry(op, "scan_output_axes", k), y.rank()));
  }
  return results;
}

/// In opset 8 every tensor has a batch axis in front, and each sample is scanned alone.
Data scan_batch(const OnnxOp& op) {
  if (op.has_input(0)) refuse("the input 'sequence_lens' is not supported");
  const Index batch = op.input(1).dim(0);
  return build_loop(op, batch, {}, {}, [&](Index sample, const Data&) {
    Values operands;
    for (int input = 1; input < op.input_count(); ++input) {
      const Value x = op.input(input);
      operands.push_back(pick(op, require_shape(op, x, replaced(x.shape(), 0, batch)), 0, sample));
    }
    return as_trip(scan(op, operands), 0, 0);
  });
}

Data import_scan(const OnnxOp& op) {
  for (int input = 0; input < op.input_count(); ++input) {
    if (op.datum(input).coding != Coding::kNone) {
      refuse("a Scan of ", op.datum(input).type(), " is not supported");
    }
  }
  return op.opset() < 9 ? scan_batch(op) : scan(op, op.inputs());
}

}  // namespace

Importers control_importers() {
  return {{"If", import_if}, {"Loop", import_loop}, {"Scan", import_scan}};
}

}  // namespace tecc
