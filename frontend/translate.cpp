#include "frontend/translate.h"

#include <algorithm>
#include <climits>
#include <unordered_map>

#include "frontend/fold_budget.h"
#include "frontend/importers.h"
#include "frontend/ops/control/loops.h"
#include "frontend/ops/control/rank_branches.h"
#include "frontend/proto/revisions.h"
#include "frontend/proto/schema.h"
#include "frontend/shape_limits.h"
#include "ir/ops/ops.h"
#include "tecc/tensor_ops.h"

namespace tecc {
namespace {

// Limits on what nested functions and unrolled loops may expand to.
constexpr int kMostNesting = 100;
constexpr int64_t kMostNodes = 2'000'000;
constexpr size_t kMostNamesListed = 10;

constexpr std::string_view kBlockedLayoutAdvice =
    "\nONNX Runtime laid the weights of the nchwc ops out for one processor, and the file does not "
    "say which. Compile the original model, or one saved with ORT_ENABLE_EXTENDED.";

const OnnxFunction* local_function(const OnnxModel& model, const OnnxNode& node) {
  // A plugin's importer takes the place of a model's own definition of the op.
  if (find_importer(node.domain, node.op) != nullptr) return nullptr;
  const auto found = model.functions.find({node.domain, node.op, node.overload});
  return found == model.functions.end() ? nullptr : &found->second;
}

/// A function need not repeat the opsets of its model.
int opset_of(const OnnxModel& model, const Opsets& own, const std::string& domain) {
  for (const Opsets* opsets : {&own, &model.opsets}) {
    if (opsets->contains(domain)) return opsets->at(domain);
  }
  if (domain.empty()) refuse("the model names no opset for ONNX's default domain");
  return 1;
}

/// Refuses a node that its schema does not describe.
void check_signature(const Schema& schema, const OnnxNode& node, const OnnxAttributes& attributes) {
  if (node.inputs.size() > schema.most_inputs || node.outputs.size() > schema.most_outputs) {
    refuse("version ", schema.since_version, " of the op has at most ", schema.most_inputs,
           " inputs and ", schema.most_outputs, " outputs");
  }
  for (const auto& [name, value] : attributes) {
    if (!schema.attributes.contains(name) && !name.starts_with("__")) {
      refuse("version ", schema.since_version, " of the op has no attribute '", name, "'");
    }
  }
}

void refuse_labels(const Data& data) {
  if (std::ranges::any_of(data, &Datum::has_labels)) {
    refuse("maps and strings can only be outputs of the model");
  }
}

/// Whether the node's output has the labels of its first input: converters look a class's name up
/// in a tensor of strings, and reshape the result.
bool passes_labels_on(const OnnxNode& node, const Data& inputs) {
  static const std::set<std::pair<std::string, std::string>> movers{
      {"ai.onnx.ml", "ArrayFeatureExtractor"},
      {"", "Flatten"},
      {"", "Gather"},
      {"", "Reshape"},
      {"", "Squeeze"},
      {"", "Unsqueeze"}};
  if (inputs.empty() || !inputs[0].has_labels()) return false;
  return node.op == "Identity" ||
         (inputs[0].is_strings() && movers.contains({node.domain, node.op}));
}

std::string shortened(const std::string& text) {
  constexpr size_t kLongest = 1000;
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

[[noreturn]] void refuse_size() {
  refuse("the model expands to more than ", kMostNodes, " nodes");
}

[[noreturn]] void refuse_depth() {
  refuse("functions and subgraphs are recursive, or nest more than ", kMostNesting, " deep");
}

/// Counts a graph's nodes with the model's functions expanded, which is far quicker than expanding.
class NodeCounter {
 public:
  explicit NodeCounter(const OnnxModel& model) : model_(model) {}

  int64_t count(const OnnxGraph& graph, int depth = 0) {
    if (const auto known = counts_.find(&graph); known != counts_.end()) return known->second;
    if (depth > kMostNesting) refuse_depth();
    int64_t total = std::ssize(graph.nodes);
    for (const OnnxNode& node : graph.nodes) {
      for (const OnnxGraph* subgraph : subgraphs_of(node)) total += count(*subgraph, depth + 1);
      if (const OnnxFunction* function = local_function(model_, node)) {
        total += count(function->body, depth + 1);
      }
    }
    return counts_[&graph] = std::min(total, kMostNodes + 1);
  }

 private:
  const OnnxModel& model_;
  std::map<const OnnxGraph*, int64_t> counts_;
};

struct Translation {
  Builder& builder;
  const OnnxModel& model;
  const ShapesWhenRead& shapes_when_read;
  Index run_seed = Index::symbol("seed");
  int64_t random_streams = 0;
  int64_t nodes_imported = 0;
  FoldBudget fold_budget;
  std::map<std::pair<const OnnxGraph*, std::string>, LoopForms> loop_forms;
};

/// The names of one graph or one call of a function.
class NameScope final : public GraphScope {
 public:
  /// What a function's body has from its call.
  struct Call {
    const Opsets* opsets;
    OnnxAttributes attributes;
    std::string origin;
    bool nodes_are_visible = true;  ///< false in the functions that define standard ops
  };

  NameScope(Translation& translation, const Call& call) : translation_(translation), call_(call) {}

  const Datum& lookup(const std::string& name) const override {
    for (const NameScope* scope = this; scope != nullptr; scope = scope->parent_) {
      const auto found = scope->values_.find(name);
      if (found != scope->values_.end()) return found->second;
    }
    refuse("no node, input or initializer defines the value '", name, "'");
  }

  Data import_subgraph(const OnnxGraph& graph, const Data& arguments,
                       std::optional<Index> trip) const override {
    if (arguments.size() != graph.inputs.size()) {
      refuse("a subgraph takes ", graph.inputs.size(), " inputs, and gets ", arguments.size());
    }
    NameScope inner = nested(call_);
    inner.parent_ = this;
    if (trip) inner.trips_.push_back(*trip);
    inner.define_inputs(graph, arguments);
    for (const std::string& name : graph.captures) {
      const Datum& outer = lookup(name);
      const auto shape = translation_.shapes_when_read.find(outer.value);
      if (shape == translation_.shapes_when_read.end() || !outer.is_tensor()) continue;
      inner.define(
          name, Datum::tensor(require_shape(builder(), outer.value, shape->second), outer.coding));
    }
    import_in_rank_branches(builder(), inner, graph, *answers_, false);
    restore_origin();
    const Data outputs = inner.outputs_of(graph);
    refuse_labels(outputs);
    return outputs;
  }

  Data import_main(const Data& inputs) {
    const OnnxGraph& graph = translation_.model.graph;
    define_inputs(graph, inputs);
    import_in_rank_branches(builder(), *this, graph, {}, true);
    return outputs_of(graph);
  }

  Indices trips() const override { return trips_; }

  Indices random_stream() const override {
    return {translation_.run_seed, translation_.random_streams++};
  }

  bool decide(const RankCondition& condition) const override { return answers_->to(condition); }

  LoopForms& loop_forms(const OnnxGraph& body, const std::string& types) const override {
    return translation_.loop_forms[{&body, types}];
  }

  std::unique_ptr<GraphScope> inner_scope() const override {
    auto inner = std::make_unique<NameScope>(nested(call_));
    inner->parent_ = this;
    inner->depth_ = depth_;
    return inner;
  }

  void define(const std::string& name, Datum datum) override { values_[name] = std::move(datum); }

  void import_node(const OnnxNode& node, RankAnswers& answers) override {
    current_ = &node;
    answers_ = &answers;
    Data inputs;
    const auto fail = [&](std::string_view reason) {
      if (!call_.nodes_are_visible) refuse(reason);
      const std::string given = inputs.empty() ? "" : cat(" of ", shortened(join(inputs)));
      throw NodeError(cat("the node '", origin(), "' (", node.op, given, "): ", reason));
    };
    try {
      if (++translation_.nodes_imported > kMostNodes) refuse_size();
      for (const std::string& name : node.inputs) inputs.push_back(lookup(name));
      const bool keeps_labels = passes_labels_on(node, inputs);
      refuse_labels(keeps_labels ? trimmed(inputs, 1) : inputs);
      restore_origin();
      Data outputs = outputs_of(node, inputs);
      if (keeps_labels) outputs.at(0).labels = inputs[0].labels;
      define_outputs(node, std::move(outputs));
    } catch (const NodeError&) {
      throw;
    } catch (const UserError& error) {
      fail(error.what());
    } catch (const std::out_of_range&) {
      fail("an input has too few axes, or a list has too few entries");
    }
  }

 private:
  void define_inputs(const OnnxGraph& graph, const Data& arguments) {
    for (size_t k = 0; k < graph.inputs.size(); ++k) {
      values_[graph.inputs[k].name] = k < arguments.size() ? arguments[k] : Datum();
    }
    for (const auto& [name, tensor] : graph.initializers) {
      builder().set_origin({}, name);
      values_[name] = constant_datum(builder(), tensor);
      translation_.fold_budget.credit(values_[name].value);
    }
  }

  Data outputs_of(const OnnxGraph& graph) const {
    Data outputs;
    for (const Declaration& output : graph.outputs) outputs.push_back(lookup(output.name));
    return outputs;
  }

  Builder& builder() const { return translation_.builder; }

  NameScope nested(const Call& call) const {
    if (depth_ == kMostNesting) refuse_depth();
    NameScope inner(translation_, call);
    inner.depth_ = depth_ + 1;
    inner.trips_ = trips_;
    return inner;
  }

  std::string origin() const {
    if (!call_.nodes_are_visible) return call_.origin;
    return call_.origin.empty() ? current_->name : cat(call_.origin, "/", current_->name);
  }

  void restore_origin() const { builder().set_origin({origin()}, current_->outputs.at(0)); }

  /// An error names the innermost node that the user can see.
  struct NodeError : UserError {
    using UserError::UserError;
  };

  void define_outputs(const OnnxNode& node, Data outputs) {
    for (size_t k = 0; k < node.outputs.size(); ++k) {
      if (node.outputs[k].empty()) continue;
      if (k >= outputs.size()) refuse("output ", k, " is not supported");
      if (outputs[k].is_tensor()) {
        check_shape(outputs[k].value.shape());
        if (node.op == "Constant") translation_.fold_budget.credit(outputs[k].value);
        translation_.fold_budget.charge(outputs[k].value);
      }
      values_[node.outputs[k]] = std::move(outputs[k]);
    }
  }

  OnnxAttributes resolved_attributes(const OnnxNode& node) const {
    OnnxAttributes attributes;
    for (const auto& [name, value] : node.attributes) {
      const auto* reference = std::get_if<AttributeReference>(&value);
      if (reference == nullptr) {
        attributes.emplace(name, value);
      } else if (call_.attributes.contains(reference->name)) {
        attributes.emplace(name, call_.attributes.at(reference->name));
      }
    }
    return attributes;
  }

  Data outputs_of(const OnnxNode& node, const Data& inputs) const {
    OnnxAttributes attributes = resolved_attributes(node);
    if (const OnnxFunction* function = local_function(translation_.model, node)) {
      return call(*function, std::move(attributes), inputs, true);
    }
    const int opset = opset_of(translation_.model, *call_.opsets, node.domain);
    if (!is_supported(node.domain, node.op, opset)) refuse("the op ", node.op, " is not supported");
    const Schema* schema = find_schema(node.domain, node.op, opset);
    // Exporters have written some ops into opsets from before ONNX had them.
    if (schema == nullptr) schema = find_schema(node.domain, node.op, INT_MAX);
    if (schema != nullptr) check_signature(*schema, node, attributes);

    const Importer* importer = find_importer(node.domain, node.op);
    if (importer == nullptr) return expand(*schema, node, attributes, inputs, opset);
    return run_importer(*importer, builder(), {node, attributes, inputs, schema, opset, *this});
  }

  Data expand(const Schema& schema, const OnnxNode& node, const OnnxAttributes& attributes,
              const Data& inputs, int opset) const {
    bind_types(schema, inputs);
    OnnxFunction function = body_of(schema, node, attributes, inputs, opset);
    function.defaults = schema.defaults;
    // The body may leave out the outputs that the node does not want.
    for (Declaration& output : function.body.outputs) {
      if (function.body.captures.contains(output.name)) output.name.clear();
    }
    return call(function, attributes, inputs, false);
  }

  Data call(const OnnxFunction& function, OnnxAttributes attributes, const Data& inputs,
            bool is_visible) const {
    if (inputs.size() > function.body.inputs.size()) refuse("the function has fewer inputs");
    attributes.insert(function.defaults.begin(), function.defaults.end());
    const Call call{&function.opsets, std::move(attributes), origin(), is_visible};
    NameScope inner = nested(call);
    inner.define_inputs(function.body, inputs);
    // A rank may stay open beyond the function, so the calling node is what branches on it.
    for (const OnnxNode& node : function.body.nodes) inner.import_node(node, *answers_);
    return inner.outputs_of(function.body);
  }

  Translation& translation_;
  const Call& call_;
  const NameScope* parent_ = nullptr;
  const OnnxNode* current_ = nullptr;
  RankAnswers* answers_ = nullptr;  // of the current node
  int depth_ = 0;
  Indices trips_;
  std::unordered_map<std::string, Datum> values_{{"", Datum()}};
};

}  // namespace

void refuse_unsupported_ops(const OnnxModel& model) {
  std::map<std::string, std::vector<std::string>> nodes_by_op;
  std::set<const OnnxFunction*> called;
  std::vector<std::pair<const OnnxGraph*, const Opsets*>> pending{{&model.graph, &model.opsets}};
  while (!pending.empty()) {
    const auto [graph, opsets] = pending.back();
    pending.pop_back();
    for (const OnnxNode& node : graph->nodes) {
      for (const OnnxGraph* subgraph : subgraphs_of(node)) pending.emplace_back(subgraph, opsets);
      if (const OnnxFunction* function = local_function(model, node)) {
        if (called.insert(function).second) {
          pending.emplace_back(&function->body, &function->opsets);
        }
        continue;
      }
      const int opset = opset_of(model, *opsets, node.domain);
      if (is_supported(node.domain, node.op, opset)) continue;
      std::string op = node.domain.empty() ? node.op : cat(node.domain, ".", node.op);
      if (is_too_new(node.domain, node.op, opset)) {
        op += cat(" of opset ", opset, " (tecc knows up to ", *newest_opset(node.domain), ")");
      }
      nodes_by_op[op].push_back(cat("'", node.name, "'"));
    }
  }
  if (nodes_by_op.empty()) return;
  std::string message = "the model has unsupported ops:";
  for (auto& [op, names] : nodes_by_op) {
    const size_t count = names.size();
    names.resize(std::min(count, kMostNamesListed));
    message += cat("\n  ", op, " at ", join(names));
    if (count > names.size()) message += cat(" and ", count - names.size(), " more nodes");
  }
  if (message.find("\n  com.microsoft.nchwc.") != std::string::npos) {
    message += kBlockedLayoutAdvice;
  }
  refuse(message);
}

Data translate(Builder& builder, const OnnxModel& model, const Data& inputs,
               const ShapesWhenRead& shapes_when_read) {
  if (NodeCounter(model).count(model.graph) > kMostNodes) refuse_size();
  Translation translation{builder, model, shapes_when_read};
  const NameScope::Call main{&model.opsets};
  builder.add("bind_symbol", {}, {{"binds", Indices{translation.run_seed}}});
  return NameScope(translation, main).import_main(inputs);
}

}  // namespace tecc
