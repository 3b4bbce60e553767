#include "passes/state/state_pairs.h"

#include <algorithm>
#include <array>
#include <ranges>

namespace tecc {
namespace {

using Specs = std::vector<TensorSpec>;

/// What a part of an output's name is in that of its input.
struct Renaming {
  std::string_view output;
  std::string_view input;
};

constexpr auto kBeginnings = std::to_array<Renaming>({{"present", "past_key_values"},
                                                      {"present", "past"},
                                                      {"new_", ""},
                                                      {"next_", ""},
                                                      {"out_", "in_"},
                                                      {"out_", ""},
                                                      {"Y_", "initial_"}});
constexpr auto kEndings = std::to_array<Renaming>({{"_out", "_in"},
                                                   {"_out", ""},
                                                   {"_new", ""},
                                                   {"_next", ""},
                                                   {"N", ""},
                                                   {"n", "0"},
                                                   {"n", ""},
                                                   {"_n", "_0"}});

std::optional<size_t> number_of(const Specs& specs, const std::string& name) {
  const auto found = std::ranges::find(specs, name, &TensorSpec::name);
  return found == specs.end() ? std::nullopt : std::optional<size_t>(found - specs.begin());
}

std::string names_of(const Specs& specs) {
  return join(specs | std::views::transform(&TensorSpec::name));
}

std::optional<size_t> input_named_after(const Graph& graph, const std::string& output) {
  std::vector<std::string> names;
  for (const auto& [own, other] : kBeginnings) {
    if (output.starts_with(own)) names.push_back(cat(other, output.substr(own.size())));
  }
  for (const auto& [own, other] : kEndings) {
    if (output.ends_with(own))
      names.push_back(cat(output.substr(0, output.size() - own.size()), other));
  }
  for (const std::string& name : names) {
    if (const auto input = number_of(graph.inputs, name)) return input;
  }
  return std::nullopt;
}

/// Names may have a '=' of their own.
StatePair read_pair(const Graph& graph, const std::string& request) {
  std::optional<std::string> unknown_input;
  for (size_t at = request.find('='); at != std::string::npos; at = request.find('=', at + 1)) {
    const auto output = number_of(graph.outputs, request.substr(0, at));
    const auto input = number_of(graph.inputs, request.substr(at + 1));
    if (output && input) return {*output, *input};
    if (output) unknown_input = request.substr(at + 1);
  }
  if (unknown_input) {
    refuse("--state: there is no input '", *unknown_input, "'; the inputs are ",
           names_of(graph.inputs));
  }
  refuse("--state: there is no output '", request.substr(0, request.find('=')),
         "'; the outputs are ", names_of(graph.outputs));
}

void check_pair(const Graph& graph, const StatePair& pair) {
  const TensorSpec& output = graph.outputs[pair.output];
  const TensorSpec& input = graph.inputs[pair.input];
  const auto may_be_equal = [](Index a, Index b) {
    return !a.constant() || !b.constant() || a == b;
  };
  const bool fits = output.type_code == input.type_code && output.type_bits == input.type_bits &&
                    std::ranges::equal(output.shape, input.shape, may_be_equal);
  if (!fits) {
    refuse("--state: the output '", output.name, "' is ", graph.main.results[pair.output].type(),
           ", and the input '", input.name, "' is ", graph.main.parameters[pair.input]->type);
  }
  if (input.type_bits < 8) refuse("--state: '", input.name, "' has elements of under 8 bits");
}

}  // namespace

std::vector<StatePair> find_state_pairs(const Graph& graph,
                                        const std::vector<std::string>& requests) {
  std::vector<StatePair> pairs;
  const auto is_taken = [&](const StatePair& pair) {
    return std::ranges::any_of(pairs, [&](const StatePair& other) {
      return other.output == pair.output || other.input == pair.input;
    });
  };
  for (const std::string& request : requests) {
    if (request == "auto") continue;
    const StatePair pair = read_pair(graph, request);
    if (is_taken(pair)) refuse("--state: '", request, "' names a tensor of an earlier pair");
    pairs.push_back(pair);
  }
  if (std::ranges::count(requests, "auto") != 0) {
    for (size_t output = 0; output < graph.outputs.size(); ++output) {
      const auto input = input_named_after(graph, graph.outputs[output].name);
      if (input && !is_taken({output, *input})) pairs.push_back({output, *input});
    }
  }
  if (pairs.empty()) {
    refuse("--state auto found no output that is named after an input, so give each pair as ",
           "OUTPUT=INPUT. The outputs are ", names_of(graph.outputs), ", and the inputs ",
           names_of(graph.inputs));
  }
  for (const StatePair& pair : pairs) check_pair(graph, pair);
  std::ranges::sort(pairs, {}, &StatePair::input);
  return pairs;
}

}  // namespace tecc
