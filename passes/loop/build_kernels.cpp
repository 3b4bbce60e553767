#include "passes/loop/build_kernels.h"

#include <algorithm>
#include <unordered_map>

#include "ir/eval/weights.h"
#include "ir/loop/library_call.h"
#include "ir/ops/ops.h"
#include "ir/ops/quantized.h"
#include "ir/ops/state.h"
#include "ir/support/names.h"
#include "ir/text/printer.h"
#include "passes/graph/copy_results.h"
#include "passes/loop/hoist_arguments.h"
#include "passes/plan/assign_layouts.h"
#include "passes/plan/group_joining.h"
#include "passes/plan/packed_tables.h"

namespace tecc {
namespace {

/// Reads through views and lazy nodes, since a copy of a large weight would double the memory.
Weight packed_weight(Value constant, const Packing& packing) {
  if (packing.contents) return {{*packing.contents}};
  auto [element, sources] = expand_weights(packing.element, {constant});
  return {std::move(sources), packing.axes, element};
}

/// The buffers of values and of packed weights.
class Storage {
 public:
  Storage(const Graph& graph, const FusedGraph& fused, Program& program)
      : program_(program),
        types_(fused.storage_types),
        stored_(values_seen_by_host(graph)),
        tables_(find_packed_tables(graph, fused)) {
    for (const Group& group : fused.groups) {
      stored_.insert(group.inputs.begin(), group.inputs.end());
    }
  }

  bool is_stored(Value value) const { return stored_.contains(value); }

  const Buffer* buffer_of(Value value) {
    const Buffer*& buffer = program_.buffers[value];
    if (buffer != nullptr) return buffer;
    if (is_in_place(value)) return buffer = buffer_of(strip_views(value.producer()->operands[0]));
    const DType type = types_.contains(value) ? types_.at(value) : value.dtype();
    buffer = make_buffer(value.name(), type, Scope::kGlobal, product(value.shape()));
    if (is_data(value)) {
      program_.weights.emplace_back(buffer, Weight{{tensor_of(*value.producer())}});
    }
    return buffer;
  }

  const Buffer* packed(Value constant, const Packing& packing) {
    ExprPrinter printer(Naming::kAnonymous);
    const std::string axes = printer.print(packing.axes);
    const std::string contents = packing.contents ? std::to_string(number_of(*packing.contents))
                                                  : printer.print(packing.element);
    const Buffer*& buffer = packed_[{constant, cat(packing.dtype, axes, contents)}];
    if (buffer != nullptr) return buffer;
    buffer = make_buffer(strip_views(constant).name() + "_packed", packing.dtype, Scope::kGlobal,
                         product(extents_of(packing.axes)));
    program_.weights.emplace_back(buffer, packed_weight(constant, packing));
    return buffer;
  }

  bool is_packed_table(Value value) const { return tables_.contains(value); }

  /// The element in the packed copy of a table, if `value` has one.
  Expr packed_element(Value value, const Place& place) {
    const auto found = tables_.find(value);
    if (found == tables_.end()) return {};
    const PackedTable& table = found->second;
    return table.read(packed(table.operand, *table.packing), place);
  }

  const Buffer* converted(const Buffer* buffer, DType type) {
    for (const auto& [value, stored] : program_.buffers) {
      if (stored != buffer || !is_data(value)) continue;
      const Indices axes = make_variables(value.shape());
      return packed(value, {type, axes, operand_expr(0, compute_type(value.dtype()), axes)});
    }
    return nullptr;
  }

 private:
  /// The same for equal bytes, so that a weight which several nodes share is stored once.
  size_t number_of(const Tensor& contents) {
    const std::string_view bytes(contents.data(), contents.bytes());
    return contents_.try_emplace(bytes, contents_.size(), contents).first->second.first;
  }

  Program& program_;
  std::map<std::string_view, std::pair<size_t, Tensor>> contents_;
  const std::map<Value, DType>& types_;
  std::set<Value> stored_;
  std::map<Value, PackedTable> tables_;
  std::map<std::pair<Value, std::string>, const Buffer*> packed_;
};

/// Works out what a group's members compute, and serves as its root's ports.
class GroupBuilder : public Ports {
 public:
  GroupBuilder(const Group& group, const FusedGraph& fused, Storage& storage)
      : group_(group),
        fused_(fused),
        storage_(storage),
        expander_(
            fused, [this](Value value, const Place& place) { return read_stored(value, place); },
            [&storage](Value value) { return storage.is_packed_table(value); }) {}

  std::vector<Block> build(const SweepLowering& lower_sweeps) {
    for (const Member& member : group_.members) add_member(member);
    if (group_.implementation != nullptr) {
      group_.plan.build(kernel_, *this);
    } else if (!sweeps_.row_outputs.empty() || !sweeps_.element_outputs.empty()) {
      sweeps_.inner = group_.reduced;
      std::ranges::copy_if(
          group_.variables, std::back_inserter(sweeps_.outer),
          [&](Index variable) { return variable != 0 && !mentions_any(variable, group_.reduced); });
      lower_sweeps(kernel_, simplify_domain(sweeps_));
    }
    return kernel_.finish();
  }

  const std::vector<const Node*>& inlined_nodes() const { return expander_.expanded(); }

  std::map<const Buffer*, Index> partial_reads() const {
    if (group_.implementation == nullptr) return count_partial_reads(sweeps_);
    const Node& root = group_.root();
    std::map<const Buffer*, Index> counts;
    if (!has_choices(root)) return counts;
    for (const auto& [operand, buffer] : packed_operands_) {
      counts[buffer] = floordiv(buffer->size, count_choices(root)) * root.operands[kChoices].dim(0);
    }
    return counts;
  }

  std::vector<std::string> onnx_nodes() const {
    std::vector<const Node*> nodes = expander_.expanded();
    for (const Member& member : group_.members) nodes.push_back(member.node);
    std::vector<std::string> names;
    for (const Node* node : nodes) {
      for (const std::string& origin : node->origins) {
        const bool counts = group_.origins.contains(origin) || !node->is("symbolic");
        if (counts && std::ranges::count(names, origin) == 0) names.push_back(origin);
      }
    }
    return names;
  }

  Expr in(int operand, const Indices& indices) override {
    const Value value = group_.root().operands.at(operand);
    const auto port = group_.plan.inputs.find(operand);
    const auto packing = port == group_.plan.inputs.end() ? std::nullopt : port->second.packing;
    if (!packing) return expander_.read(value, indices);
    const Buffer*& buffer = packed_operands_[operand];
    if (buffer == nullptr) buffer = storage_.packed(value, *packing);
    return cast(compute_type(buffer->type),
                load(buffer, linearize(indices, extents_of(packing->axes))));
  }

  void out(const Indices& indices, Expr value) override {
    TECC_ASSERT(indices.size() == group_.variables.size());
    Substitution position;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      position[group_.variables[axis]] = indices[axis];
    }
    for (const Output& output : sweeps_.row_outputs) {
      const Expr element = replace_operands(substitute(output.value, position),
                                            [&](int, const Indices&) { return value; });
      kernel_.store(output.buffer, substitute(output.address, position), element);
    }
  }

  const Buffer* result_buffer(int result) override {
    TECC_ASSERT(!group_.plan.takes_epilogue && group_.plan.result_order.empty());
    return storage_.buffer_of(group_.root().result(result));
  }

  const Buffer* packed_constant(int operand, const Packing& packing) override {
    return storage_.packed(group_.root().operands.at(operand), packing);
  }

  const Buffer* converted_constant(const Buffer* buffer, DType type) override {
    return storage_.converted(buffer, type);
  }

 private:
  Expr read_stored(Value value, const Place& place) {
    if (const auto found = in_hand_.find(value); found != in_hand_.end()) return found->second;
    if (const Expr packed = storage_.packed_element(value, place); packed.exists()) return packed;
    return load(storage_.buffer_of(value), storage_address(fused_, value, place));
  }

  Expr element_of(const Member& member) {
    const Node& node = *member.node;
    const DType type = compute_type(node.result().dtype());
    if (group_.implementation != nullptr && &node == &group_.root()) return operand_expr(0, type);
    if (!is_row_reduction(node)) return expander_.compute(node, member.position);
    const auto& combiner = node.attribute<std::string>("combiner");
    const Buffer* total =
        make_buffer(combiner == "add" ? "sum" : combiner + "_so_far", type, Scope::kRegister, 1);
    sweeps_.reductions.push_back({total, function_named(combiner).value_or(Fn::kAdd),
                                  expander_.read(node.operands[0], member.operand_position)});
    return load(total);
  }

  void add_member(const Member& member) {
    const Value value = member.node->result();
    const Expr element = element_of(member);
    in_hand_[value] = element;
    if (!storage_.is_stored(value)) return;
    const Place place{member.position, linearize(member.position, value.shape())};
    const bool varies_in_row = std::ranges::any_of(
        member.position, [&](Index index) { return mentions_any(index, group_.reduced); });
    (varies_in_row ? sweeps_.element_outputs : sweeps_.row_outputs)
        .push_back({storage_.buffer_of(value), storage_address(fused_, value, place), element});
  }

  const Group& group_;
  const FusedGraph& fused_;
  Storage& storage_;
  Expander expander_;
  KernelBuilder kernel_;
  std::map<Value, Expr> in_hand_;
  std::map<int, const Buffer*> packed_operands_;
  Sweeps sweeps_;  // an epilogue's outputs are its row outputs, and read the root as operand 0
};

/// A word for what a node does: its op, or the most telling function of a map.
std::string word_for(const Node& node) {
  if (node.is("reduce")) {
    const auto& combiner = node.attribute<std::string>("combiner");
    return combiner == "add" ? "sum" : "reduce_" + combiner;
  }
  const Expr body = pointwise_body(node);
  if (!body.exists()) return node.op->name;
  if (body->kind == ExprKind::kCall && body->function == Fn::kMax &&
      as_number(body->operands[1]) == 0 && body->operands[0]->kind == ExprKind::kOperand) {
    return "relu";
  }
  const FunctionInfo* costliest = nullptr;
  visit(body, [&](Expr part) {
    if (part->kind != ExprKind::kCall) return;
    const FunctionInfo& info = info_of(part->function);
    if (costliest == nullptr || info.cost >= costliest->cost) costliest = &info;
  });
  return std::string(costliest == nullptr ? "copy" : costliest->name);
}

/// A pointwise kernel's root is just its last node, so those that are inlined are named too.
std::string name_for(const Group& group, std::vector<const Node*> inlined) {
  constexpr size_t kMostWords = 4;
  std::vector<std::string> words;
  std::erase_if(inlined, [&](const Node* node) {
    return group.implementation != nullptr || !group.reduced.empty() ||
           !traits_of(*node).is_pointwise;
  });
  std::vector<const Node*> nodes(inlined.rbegin(), inlined.rend());
  for (const Member& member : group.members) nodes.push_back(member.node);
  for (const Node* node : nodes) {
    const std::string word = word_for(*node);
    if (words.size() < kMostWords && std::ranges::count(words, word) == 0) words.push_back(word);
  }
  return join(words, "_");
}

std::string implementation_of(const Group& group) {
  if (group.implementation != nullptr) return group.implementation->name;
  return group.reduced.empty() ? "pointwise" : "rows";
}

std::string comment_for(const Group& group, const std::vector<std::string>& nodes) {
  std::vector<std::string> names;
  for (const std::string& node : nodes) names.push_back(c_string(node));
  std::vector<TensorType> types;
  for (const Value operand : group.root().operands) types.push_back(operand.type());
  const std::string shapes =
      c_string(cat(join(types), " -> ", group.members.back().node->result().type()));
  return cat("Implementation: ", c_string(implementation_of(group)), " ", group.plan.config,
             "\nONNX nodes of its first launch: ", join(names), "\nShapes: ", shapes);
}

Index flops_of(const Group& group) {
  const Node& root = group.root();
  if (is_contraction(root)) return traits_of(root).multiply_adds(root) * 2;
  return product(extents_of(group.variables));
}

/// The launches that do the root's arithmetic, one in each variant. Those before it prepare
/// operands, and only a library's call leaves its epilogue to a later one.
std::set<const Block*> main_launches(const std::vector<Block>& launches) {
  const auto condition_of = [](const Block& launch) {
    return launch.size() == 1 && launch[0].kind == StmtKind::kIf ? launch[0].value : Expr();
  };
  std::set<const Block*> mains;
  for (auto launch = launches.begin(); launch != launches.end(); ++launch) {
    if (library_call_of(*launch)) return {&*launch};
    const bool ends_variant =
        launch + 1 == launches.end() || condition_of(launch[0]) != condition_of(launch[1]);
    if (ends_variant) mains.insert(&*launch);
  }
  return mains;
}

class ProgramBuilder {
 public:
  ProgramBuilder(const Graph& graph, const FusedGraph& fused, const SweepLowering& lower_sweeps)
      : fused_(fused),
        lower_sweeps_(lower_sweeps),
        storage_(graph, fused, program_),
        running_(running_symbols(graph)) {
    program_.graph = &graph;
    program_.steps = build_region(graph.main);
  }

  Program take() { return std::move(program_); }

 private:
  Steps build_region(const Region& region) {
    for (const auto& parameter : region.parameters) storage_.buffer_of(Value(*parameter));
    for (const Value result : region.results) storage_.buffer_of(result);
    Steps steps;
    for (const auto& node : region.nodes) {
      const auto group = fused_.group_of.find(node.get());
      if (fused_.input_checks.contains(node.get())) {
        program_.input_checks.push_back(node.get());
      } else if (runs_on_host(*node)) {
        steps.push_back(build_host_step(*node));
      } else if (group != fused_.group_of.end() && &group->second->root() == node.get()) {
        build_launches(*group->second, steps);
      }
    }
    return steps;
  }

  Step build_host_step(const Node& node) {
    Step step{.node = &node};
    for (const Value operand : node.operands) storage_.buffer_of(operand);
    for (const ValueInfo& result : node.results) storage_.buffer_of(Value(result));
    for (const Region& region : node.regions) step.regions.push_back(build_region(region));
    return step;
  }

  void build_launches(const Group& group, Steps& steps) {
    GroupBuilder builder(group, fused_, storage_);
    std::vector<Block> launches = builder.build(lower_sweeps_);
    const std::set<const Block*> mains = main_launches(launches);
    const std::vector<std::string> nodes = builder.onnx_nodes();
    const auto partial_reads = builder.partial_reads();
    for (Block& body : launches) {
      const Index flops = mains.contains(&body) ? flops_of(group) : 0;
      // What the host works out from a running symbol would be an argument that each token changes.
      const auto is_running = [&](Index symbol) { return mentions_any(symbol, running_); };
      const bool may_hoist = running_.empty() || std::ranges::none_of(indices_in(body), is_running);
      const BufferOffsets offsets = may_hoist ? hoist_offsets(body) : BufferOffsets();
      const Substitution formulas = may_hoist ? hoist_long_sizes(body) : Substitution();
      const auto [text, symbols] = identify(body);
      const Expr condition = take_condition(body);
      const KernelParameters parameters = parameters_of(body);
      Indices running;
      std::string key = text;
      for (const Index symbol : parameters.symbols) {
        if (is_running(symbol)) running.push_back(symbol);
        key += is_running(symbol) ? 'r' : 's';
      }
      const auto [known, is_new] = kernel_numbers_.emplace(key, program_.kernels.size());
      if (is_new) {
        const std::string name = cat(
            to_identifier(name_for(group, builder.inlined_nodes()), "kernel"), "_", known->second);
        program_.kernels.push_back(
            {name, comment_for(group, nodes), parameters, std::move(body), condition, running});
        kernel_symbols_.push_back(symbols);
      }
      Substitution own_symbols;
      for (size_t k = 0; k < symbols.size(); ++k) {
        own_symbols[kernel_symbols_[known->second][k]] = substitute(symbols[k], formulas);
      }
      steps.push_back({Launch{known->second, parameters.buffers, implementation_of(group), nodes,
                              flops, &group.root(), own_symbols, offsets, partial_reads}});
    }
  }

  const FusedGraph& fused_;
  const SweepLowering& lower_sweeps_;
  Program program_;
  Storage storage_;
  Indices running_;
  std::unordered_map<std::string, size_t> kernel_numbers_;
  std::vector<Indices> kernel_symbols_;
};

}  // namespace

Program build_kernels(const Graph& graph, const FusedGraph& fused,
                      const SweepLowering& lower_sweeps) {
  return ProgramBuilder(graph, fused, lower_sweeps).take();
}

}  // namespace tecc
