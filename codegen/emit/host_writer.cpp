#include "codegen/emit/host_writer.h"

#include <algorithm>

#include "ir/ops/state.h"

namespace tecc {

Indices input_symbols(const Graph& graph) {
  Indices symbols;
  std::vector<TensorSpec> tensors = graph.inputs;
  for (const StateSpec& state : graph.states) tensors.push_back(state.tensor);
  for (const TensorSpec& input : tensors) {
    for (const Index dim : input.shape) {
      TECC_ASSERT(dim.constant() || is_symbol(dim));
      if (is_symbol(dim) && !mentions_any(dim, symbols)) symbols.push_back(dim);
    }
  }
  return symbols;
}

HostWriter::HostWriter(Code& code, const Graph& graph, const std::string& symbols)
    : ExprWriter(code, no_faults_) {
  for (const StateSpec& state : graph.states) room_ = max(room_, state.room);
  for (const Index symbol : input_symbols(graph)) {
    code.line("const int64_t ", name_of(symbol), " = ", symbols, "[", known_.size(), "];");
    known_.push_back(symbol);
  }
}

bool HostWriter::depends_only_on_inputs(Index size) const {
  return std::ranges::all_of(size.polynomial().leaves, [&](const Atom* leaf) {
    return mentions_any(index_of(leaf), known_);
  });
}

Indices HostWriter::cost(const Launch& launch) const {
  Index bytes = 0;
  for (const Buffer* buffer : launch.buffers) {
    const bool is_growing = mentions_any(buffer->size, {state_capacity()});
    if (is_growing && launch.root->is("append_in_place")) continue;
    const auto part = launch.partial_reads.find(buffer);
    const bool is_whole = part == launch.partial_reads.end();
    const Index count = is_whole ? buffer->size : min(buffer->size, part->second);
    bytes = bytes + count * byte_size(buffer->type);
  }
  const Index flops = launch.root->is("append_in_place") ? 0 : launch.flops;
  return substitute(Indices{flops, bytes}, Substitution{{state_capacity(), room_}});
}

bool HostWriter::has_sizes_from_data(const Launch& launch) const {
  return !std::ranges::all_of(cost(launch),
                              [&](Index amount) { return depends_only_on_inputs(amount); });
}

std::string HostWriter::cost_text(const Launch& launch) {
  const Indices amounts = cost(launch);
  return cat("{", index(amounts[0]), ", ", index(amounts[1]), "}");
}

void HostWriter::write_check(Expr condition, const std::string& message) {
  if (condition == boolean(true)) return;
  std::vector<std::string> arguments{"", c_string(message)};
  std::string format = "%s";
  std::set<const Atom*> shown;
  for (const Index use : indices_in(condition)) {
    for (const Atom* leaf : use.polynomial().leaves) {
      if (!shown.insert(leaf).second) continue;
      format += shown.size() == 1 ? ", with %s = %lld" : ", %s = %lld";
      arguments.insert(arguments.end(),
                       {c_string(leaf->name), "(long long)" + name_of(index_of(leaf))});
    }
  }
  arguments[0] = c_string(format);
  code().block(cat("if (", expr(!condition), ")"),
               [&] { code().list("return tecc_broken_constraint(", arguments, ");"); });
}

void HostWriter::write_requirement(const Node& node) {
  const std::string place = node.origins.empty() ? "" : cat("node '", node.origins[0], "': ");
  write_check(node.attribute<Expr>("condition"), place + node.attribute<std::string>("message"));
}

}  // namespace tecc
