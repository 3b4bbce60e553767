#include "passes/state/keep_state.h"

#include <algorithm>
#include <set>

#include "ir/graph/tensor_ops.h"
#include "ir/ops/ops.h"
#include "ir/ops/state.h"
#include "passes/state/graph_editor.h"

namespace tecc {
namespace {

/// What one path through the branches makes of a state.
struct Update {
  enum class Kind : uint8_t { kStays, kGrows, kIsReplaced };

  Kind kind;
  const Region* region;
  size_t result;

  Value value() const { return region->results[result]; }
  int axis() const { return static_cast<int>(value().producer()->integer("axis")); }
};

using enum Update::Kind;

bool requires_equal(const Region& region, Index a, Index b) {
  return std::ranges::any_of(region.nodes, [&](const auto& node) {
    return node->is("require") && node->template attribute<Expr>("condition") == equal(a, b);
  });
}

Values rows_of(const Node& node) {
  return node.is("concat") ? trimmed(node.operands, 1) : Values{node.operands[1]};
}

Index count_rows(const Node& node) {
  Index count = 0;
  for (const Value rows : rows_of(node))
    count = count + rows.dim(static_cast<int>(node.integer("axis")));
  return count;
}

class StateKeeper : public GraphEditor {
 public:
  StateKeeper(const Graph& graph, const std::vector<StatePair>& pairs)
      : GraphEditor(graph), graph_(graph), pairs_(pairs) {
    for (size_t k = 0; k < graph.inputs.size(); ++k) {
      all_sizes_ = concatenated(all_sizes_, graph.inputs[k].shape);
      if (!is_state(k)) given_sizes_ = concatenated(given_sizes_, graph.inputs[k].shape);
    }
    for (const StatePair& pair : pairs) {
      std::vector<Update>& updates = updates_.emplace_back();
      find_updates(graph.main, pair.output, parameter(pair.input), updates);
      states_.push_back(describe(pair, updates));
    }
    refuse_unknown_length();
  }

  Graph rebuild() {
    Graph result{.states = states_};
    for (size_t k = 0; k < graph_.inputs.size(); ++k) {
      if (is_state(k)) continue;
      result.inputs.push_back(graph_.inputs[k]);
      rewriting().new_values[parameter(k)] =
          builder().add_parameter(parameter(k).type(), parameter(k).name());
    }
    for (size_t state = 0; state < pairs_.size(); ++state) add_buffer(state);
    for (size_t k = 0; k < graph_.outputs.size(); ++k) {
      if (std::ranges::count(pairs_, k, &StatePair::output) == 0)
        result.outputs.push_back(graph_.outputs[k]);
    }
    result.main = rebuild_main(graph_.main);
    std::erase(result.main.results, Value());
    return result;
  }

 private:
  Value parameter(size_t input) const { return Value(*graph_.main.parameters[input]); }
  bool is_state(size_t input) const {
    return std::ranges::count(pairs_, input, &StatePair::input) != 0;
  }

  /// Callers size their masks by the state's length, which is that of a cache that grows.
  void refuse_unknown_length() const {
    const auto grows = [](const StateSpec& state) { return state.growing_axis.has_value(); };
    if (std::ranges::any_of(states_, grows)) return;
    for (const auto& node : graph_.main.nodes) {
      if (!node->is("append")) continue;
      const Value past = node->operands[0];
      const auto is_past = [&](const StatePair& pair) {
        return parameter(pair.input) == strip_views(past);
      };
      if (std::ranges::none_of(pairs_, is_past) ||
          past.dim(static_cast<int>(node->integer("axis"))).constant())
        continue;
      refuse(
          "no cache grows in place, so a state would not know its length: leave --state out, or "
          "export ",
          "the model with no 'sliding_window_cache'");
    }
  }

  bool is_known_before_run(Index size) const {
    return std::ranges::all_of(size.polynomial().leaves, [&](const Atom* leaf) {
      return std::ranges::count(all_sizes_, index_of(leaf)) != 0;
    });
  }

  /// Whether it is `past`, with sizes that are the same or that a check has made so.
  bool is_respelled(const Region& region, Value value, Value past) const {
    if (value == past) return true;
    const auto are_equal = [&](Index own, Index other) {
      return own == other || requires_equal(region, own, other) ||
             requires_equal(graph_.main, own, other);
    };
    return is_produced_by(value, "view") && value.producer()->operands[0] == past &&
           std::ranges::equal(past.shape(), value.shape(), are_equal) &&
           view_of(*value.producer()) == View::strided(value.shape(), dense_strides(past.shape()));
  }

  /// The node must belong to this path alone, as two appends would write the same rows.
  bool extends(const Region& region, Value value, Value past) const {
    const Node* node = value.producer();
    if (!is_produced_by(value, "concat") && !is_produced_by(value, "append")) return false;
    const int axis = static_cast<int>(node->integer("axis"));
    return is_in(region, node) && is_respelled(region, node->operands[0], past) &&
           is_symbol(past.dim(axis)) && node->operands[0].dim(axis) == past.dim(axis) &&
           count_rows(*node) != 0 && is_known_before_run(count_rows(*node));
  }

  void find_updates(const Region& region, size_t result, Value past, std::vector<Update>& updates) {
    const Value value = region.results[result];
    dropped_[&region].insert(result);
    if (const auto place = place_in_branches(region, value)) {
      for (const Region& branch : value.producer()->regions)
        find_updates(branch, *place, past, updates);
      return;
    }
    const bool is_placeholder = &region != &graph_.main && product(value.shape()) == 0;
    const bool stays = is_placeholder || is_respelled(region, value, past);
    updates.push_back({stays                          ? kStays
                       : extends(region, value, past) ? kGrows
                                                      : kIsReplaced,
                       &region, result});
  }

  /// The size that the caller's inputs give to an axis of a fresh state, or 0.
  Index fresh_size(Index declared, int axis, const std::vector<Update>& updates) const {
    const auto is_given = [&](Index size) {
      return size.constant() || std::ranges::count(given_sizes_, size) != 0;
    };
    if (is_given(declared)) return declared;
    for (const Update& update : updates) {
      if (update.kind != kStays && is_given(update.value().dim(axis)))
        return update.value().dim(axis);
    }
    const auto namesake = std::ranges::find_if(given_sizes_, [&](Index size) {
      return is_symbol(size) && size.name() == declared.name();
    });
    return namesake == given_sizes_.end() ? 0 : *namesake;
  }

  StateSpec describe(const StatePair& pair, std::vector<Update>& updates) const {
    StateSpec state{graph_.inputs[pair.input], graph_.outputs[pair.output].name};
    const Shape& shape = state.tensor.shape;
    for (Update& update : updates) {
      state.may_stay |= update.kind == kStays;
      if (update.kind != kGrows) continue;
      if (state.growing_axis.value_or(update.axis()) != update.axis()) {
        update.kind = kIsReplaced;
        continue;
      }
      state.growing_axis = update.axis();
      state.room = max(state.room, shape[update.axis()] + count_rows(*update.value().producer()));
    }
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      state.fresh.push_back(axis == state.growing_axis ? 0
                                                       : fresh_size(shape[axis], axis, updates));
      if (!state.batch_axis && is_symbol(state.fresh.back())) state.batch_axis = axis;
    }
    const bool is_cache = state.growing_axis.value_or(0) > 0 || state.may_stay;
    if (!state.batch_axis && is_cache && !shape.empty()) state.batch_axis = 0;
    return state;
  }

  void add_buffer(size_t state) {
    const Value past = parameter(pairs_[state].input);
    const std::optional<int> axis = states_[state].growing_axis;
    TensorType type = past.type();
    if (axis) type.shape[*axis] = state_capacity();
    const Value buffer = buffers_.emplace_back(builder().add_parameter(type, past.name()));
    builder().set_origin({}, past.name());
    rewriting().new_values[past] =
        axis ? slice(builder(), buffer, *axis, 0, past.dim(*axis)) : buffer;
    for (const Update& update : updates_[state]) {
      if (update.kind == kGrows) appends_[update.value().producer()] = state;
    }
  }

  std::optional<Values> edit(const Node& node) override {
    if (!appends_.contains(&node)) return std::nullopt;
    const size_t state = appends_[&node];
    const int axis = static_cast<int>(node.integer("axis"));
    const Index first = node.operands[0].dim(axis);
    const Index size = node.result().dim(axis);
    require(builder(), equal(size, first + count_rows(node)),
            "the total length, as of an attention mask, must be that of the state and the new "
            "positions");
    Shape shape = node.result().shape();
    shape[axis] = state_capacity();
    Values operands{require_shape(builder(), buffers_[state], shape),
                    concat(builder(), rewriting()[rows_of(node)], axis)};
    Attributes attributes{{"axis", Index(axis)}, {"first", first}};
    if (node.is("append")) {
      operands.push_back(rewriting()[node.operands[2]]);
      attributes["message"] = node.attributes.at("message");
    }
    const Value whole = in_place_[&node] =
        builder().append("append_in_place", operands, attributes)[0];
    return Values{slice(builder(), whole, axis, 0, size)};
  }

  /// A copy of its own lets the value have the state's type in memory.
  void commit(size_t state, const Update& update) {
    const Value value = update.value();
    builder().set_origin({}, states_[state].output);
    const Attributes identity{{"dtype", to_string(value.dtype())},
                              {"body", operand_expr(0, compute_type(value.dtype()))}};
    const Value next = update.kind == kGrows
                           ? in_place_.at(value.producer())
                           : builder().append("map", {rewriting()[value]}, identity)[0];
    Shape shape = value.shape();
    if (update.kind == kGrows) {
      shape[update.axis()] =
          value.producer()->operands[0].dim(update.axis()) + count_rows(*value.producer());
    }
    builder().append("commit_state", {next},
                     {{"state", Index(static_cast<int64_t>(state))}, {"shape", shape}});
  }

  Values finish(const Region& region) override {
    for (size_t state = 0; state < updates_.size(); ++state) {
      for (const Update& update : updates_[state]) {
        if (update.region == &region && update.kind != kStays) commit(state, update);
      }
    }
    Values results = rewriting()[region.results];
    for (const size_t result : dropped_[&region]) results[result] = Value();
    return results;
  }

  const Graph& graph_;
  const std::vector<StatePair>& pairs_;
  Indices all_sizes_;
  Indices given_sizes_;  // of the inputs that stay in the signature
  std::vector<StateSpec> states_;
  std::vector<std::vector<Update>> updates_;  // by state
  std::map<const Region*, std::set<size_t>> dropped_;
  Values buffers_;
  std::map<const Node*, size_t> appends_;  // with their states
  std::map<const Node*, Value> in_place_;
};

}  // namespace

Graph as_one_step(Graph graph, const std::vector<StatePair>& pairs) {
  const auto move_to_end = [&](auto& items, size_t StatePair::* number) {
    std::remove_reference_t<decltype(items)> others;
    for (size_t k = 0; k < items.size(); ++k) {
      if (std::ranges::count(pairs, k, number) == 0) others.push_back(items[k]);
    }
    for (const StatePair& pair : pairs) others.push_back(items[pair.*number]);
    items = std::move(others);
  };
  move_to_end(graph.inputs, &StatePair::input);
  move_to_end(graph.main.parameters, &StatePair::input);
  move_to_end(graph.outputs, &StatePair::output);
  move_to_end(graph.main.results, &StatePair::output);
  graph.outputs.resize(graph.outputs.size() - pairs.size());
  graph.main.results.resize(graph.outputs.size());
  return graph;
}

Graph keep_state(const Graph& graph, const std::vector<StatePair>& pairs) {
  return remove_dead_nodes(StateKeeper(graph, pairs).rebuild());
}

}  // namespace tecc
