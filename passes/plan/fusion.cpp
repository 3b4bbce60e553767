#include "passes/plan/fusion.h"

#include <algorithm>

#include "passes/graph/copy_results.h"
#include "passes/plan/group_joining.h"

namespace tecc {
namespace {

// Costs, as `cost_of` counts them, up to which a node is computed where it is read:
constexpr int64_t kCostWhenReadOften = 2;
constexpr int64_t kCostInPrologue = 16;
constexpr int64_t kCostWhenReadOnce = 200;
// Inlined nodes are expanded recursively, and again for each node that is inlined after them.
constexpr size_t kMostInlinedNodes = 48;
// For all that is inlined into one node, which keeps the groups of a wide concat apart.
constexpr size_t kMostInlinedInputs = 64;

using Origins = std::set<std::string>;

Origins united(Origins a, const Origins& b) {
  a.insert(b.begin(), b.end());
  return a;
}

std::string name_of(const Node& node) {
  return node.origins.empty() ? "a copy" : cat("'", node.origins.front(), "'");
}

/// What a node amounts to once its inlined operands are expanded.
struct Expansion {
  Values inputs;
  Origins origins;
  int64_t cost = 0;
  size_t nodes = 0;
  bool has_loops = false;
};

/// A node that reads a value, directly or through views.
struct Reader {
  const Node* node;  // null for a region's result
  Value operand;
  bool repeats;
};

class Fuser {
 public:
  Fuser(const Graph& graph, const Choices& choices, const FusionOptions& options)
      : choices_(choices), options_(options), users_(find_users(graph.main)) {
    find_input_checks(graph);
    fuse_region(graph.main);
  }

  FusedGraph take() { return std::move(fused_); }

 private:
  void find_input_checks(const Graph& graph) {
    Indices late_symbols;
    for (const auto& node : graph.main.nodes) {
      for (const Index symbol : symbols_bound_by(*node)) late_symbols.push_back(symbol);
      const auto is_late = [&](Index index) { return mentions_any(index, late_symbols); };
      if (node->is("require") && std::ranges::none_of(indices_in(*node), is_late)) {
        fused_.input_checks.insert(node.get());
      }
    }
  }

  void fuse_region(const Region& region) {
    for (const auto& node : region.nodes) region_of_[node.get()] = &region;
    first_open_group_ = fused_.groups.size();
    for (const auto& node : region.nodes) {
      if (is_data(*node) || fused_.input_checks.contains(node.get())) continue;
      if (runs_on_host(*node)) {
        for (const Region& inner : node->regions) fuse_region(inner);
        first_open_group_ = fused_.groups.size();  // later nodes must not run before this one
      } else if (is_always_inlined(*node)) {
        fused_.inlined.insert(node.get());
      } else {
        place(*node);
      }
    }
  }

  Expansion expand(const Node& node) const {
    Expansion expansion;
    Expander expander(fused_, [&](Value value, const Place& place) {
      auto number = std::ranges::find(expansion.inputs, value) - expansion.inputs.begin();
      if (number == std::ssize(expansion.inputs)) expansion.inputs.push_back(value);
      return operand_expr(static_cast<int>(number), value.dtype(), {place.address});
    });
    if (choices_.contains(&node)) {
      for (const Value operand : node.operands) {
        expander.read(operand, make_variables(operand.shape()));
      }
    } else {
      const Expr element = expander.compute(node, make_variables(node.result().shape()));
      expansion.cost = cost_of(element);
      expansion.has_loops = contains(element, ExprKind::kReduce);
    }
    expansion.nodes = expander.expanded().size();
    expansion.origins.insert(node.origins.begin(), node.origins.end());
    for (const Node* inner : expander.expanded()) {
      if (is_always_inlined(*inner)) continue;
      expansion.origins.insert(inner->origins.begin(), inner->origins.end());
    }
    return expansion;
  }

  std::optional<size_t> latest_group(const Values& values) const {
    std::optional<size_t> latest;
    for (const Value value : values) {
      const auto found = group_numbers_.find(value.producer());
      if (found != group_numbers_.end()) latest = std::max(latest.value_or(0), found->second);
    }
    return latest;
  }

  std::optional<std::string> join_group(size_t number, const Node& node,
                                        const Expansion& expansion) {
    Group& group = fused_.groups[number];
    if (choices_.contains(&node)) return "it has an implementation of its own";
    if (number < first_open_group_) return "the host function has a step between them";
    if (auto objection = options_.objection_to(united(group.origins, expansion.origins))) {
      return objection;
    }
    return try_join(group, node, fused_);
  }

  void place(const Node& node) {
    const Expansion expansion = expand(node);
    if (traits_of(node).widens) {
      Expansion of_operands = expansion;
      of_operands.cost -= cost_of(pointwise_body(node));
      if (!try_inline(node, of_operands)) return;
    }
    const auto latest = latest_group(expansion.inputs);
    const auto not_joined = latest ? join_group(*latest, node, expansion) : std::nullopt;
    if (latest && !not_joined) return record(*latest, node, expansion);
    const auto not_inlined = try_inline(node, expansion);
    if (!not_inlined) return;
    not_inlined_[&node] = *not_inlined;
    Group& group = fused_.groups.emplace_back(start_group(node));
    if (latest) group.reasons[*latest] = cat(name_of(node), " cannot join it: ", *not_joined);
    if (const auto choice = choices_.find(&node); choice != choices_.end()) {
      group.implementation = choice->second.implementation;
      group.plan = choice->second.plan;
    }
    record(fused_.groups.size() - 1, node, expansion);
  }

  void record(size_t number, const Node& node, const Expansion& expansion) {
    Group& group = fused_.groups[number];
    group_numbers_[&node] = number;
    fused_.group_of[&node] = &group;
    group.origins = united(group.origins, expansion.origins);
    for (const Value input : expansion.inputs) {
      if (group.member_for(input) == nullptr && std::ranges::count(group.inputs, input) == 0) {
        group.inputs.push_back(input);
        explain_boundary(group, node, input);
      }
    }
  }

  void explain_boundary(Group& group, const Node& reader, Value input) {
    const Node* producer = input.producer();
    const auto earlier = group_numbers_.find(producer);
    if (earlier == group_numbers_.end()) return;
    std::string& reason = group.reasons[earlier->second];
    if (reason.empty()) reason = name_of(reader) + " cannot join it: it needs a later kernel too";
    if (not_inlined_.contains(producer) && !choices_.contains(producer)) {
      reason += cat("; ", name_of(*producer), " is not computed here: ", not_inlined_[producer]);
    }
  }

  void find_readers(Value value, bool repeats, std::vector<Reader>& readers) {
    for (const Node* user : users_[value]) {
      if (user != nullptr && user->is("view")) {
        find_readers(user->result(), repeats || view_of(*user).repeats_elements(), readers);
      } else {
        readers.push_back({user, value, repeats});
      }
    }
  }

  static bool reads_each_element_once(const Node& node, Value operand) {
    if (traits_of(node).reads_elements_once) return true;
    if (traits_of(node).is_pointwise) return operand.shape() == node.result().shape();
    const Expr element = node.op->compute(node, make_variables(node.result().shape()));
    int reads = 0;
    visit(element, [&](Expr part) {
      if (part->kind == ExprKind::kOperand && node.operands[part->number] == operand) ++reads;
    });
    const auto size = [](Value value) { return typical_value(product(value.shape())); };
    return reads == 1 && !contains(element, ExprKind::kReduce) &&
           size(node.result()) < 2 * size(operand);
  }

  /// The most that a node may cost to be inlined into `reader`; negative if none can be.
  int64_t affordable_cost(const Node& node, const Reader& reader) const {
    const auto region = region_of_.find(reader.node);
    if (region == region_of_.end() || region->second != region_of_.at(&node) ||
        runs_on_host(*reader.node)) {
      return -1;
    }
    const auto choice = choices_.find(reader.node);
    if (choice == choices_.end()) {
      const bool once = !reader.repeats && reads_each_element_once(*reader.node, reader.operand);
      return once ? kCostWhenReadOnce : kCostWhenReadOften;
    }
    const auto& ports = choice->second.plan.inputs;
    for (int port = 0; port < std::ssize(reader.node->operands); ++port) {
      const bool takes_it = ports.contains(port) && ports.at(port).takes_expression;
      if (reader.node->operands[port] == reader.operand && !takes_it) return -1;
    }
    return reader.repeats ? kCostWhenReadOften : kCostInPrologue;
  }

  /// Gives the reason if the node cannot be computed wherever it is read.
  std::optional<std::string> try_inline(const Node& node, const Expansion& expansion) {
    if (choices_.contains(&node)) return "it has an implementation of its own";
    if (expansion.has_loops) return "it has loops of its own";
    if (expansion.nodes >= kMostInlinedNodes) return "the expression is large already";
    std::vector<Reader> readers;
    find_readers(node.result(), false, readers);
    if (readers.size() > 1 && expansion.cost > kCostWhenReadOften) {
      return "each of its readers would repeat the work";
    }
    for (const Reader& reader : readers) {
      const int64_t affordable = affordable_cost(node, reader);
      if (affordable < 0) return "a reader needs it in memory";
      if (expansion.cost > affordable) return "a reader would repeat too much work";
      if (inlined_inputs_[reader.node] + expansion.inputs.size() > kMostInlinedInputs) {
        return "the expression is large already";
      }
      Origins together = united(inlined_origins_[reader.node], expansion.origins);
      together.insert(reader.node->origins.begin(), reader.node->origins.end());
      if (auto objection = options_.objection_to(together)) return objection;
    }
    for (const Reader& reader : readers) {
      inlined_origins_[reader.node].insert(expansion.origins.begin(), expansion.origins.end());
      inlined_inputs_[reader.node] += expansion.inputs.size();
    }
    fused_.inlined.insert(&node);
    return std::nullopt;
  }

  const Choices& choices_;
  const FusionOptions& options_;
  Users users_;
  FusedGraph fused_;
  std::map<const Node*, const Region*> region_of_;
  std::map<const Node*, size_t> group_numbers_;
  std::map<const Node*, Origins> inlined_origins_;
  std::map<const Node*, size_t> inlined_inputs_;
  std::map<const Node*, std::string> not_inlined_;  // the reasons
  size_t first_open_group_ = 0;
};

}  // namespace

FusedGraph fuse(const Graph& graph, const Choices& choices, const FusionOptions& options) {
  return Fuser(graph, choices, options).take();
}

}  // namespace tecc
