#include "tools/compile/verify/verify.h"

#include <algorithm>
#include <format>

#include "codegen/package/progress.h"
#include "ir/eval/evaluator.h"
#include "tools/compile/verify/first_difference.h"
#include "tools/run/compare.h"
#include "tools/run/runner.h"

namespace tecc {
namespace {

using Sizes = std::map<std::string, int64_t>;

constexpr uint64_t kSeed = 0;

/// Of a dimension that only ever comes first, and of any other.
struct Guess {
  int64_t batch;
  int64_t inner;
};

// The first leaves a tail after any vector or tile. The rest suit models that halve an image.
constexpr std::array<Guess, 6> kGuesses{{{2, 19}, {2, 32}, {1, 64}, {1, 224}, {19, 19}, {1, 1}}};

/// The named dimensions that neither an option nor a given input sets.
struct OpenDim {
  model_dim bounds;
  bool is_batch = true;
};

std::map<std::string, OpenDim> open_dims(run::TensorInfos infos, const run::SomeTensors& given,
                                         const Sizes& sizes) {
  std::map<std::string, OpenDim> dims;
  std::set<std::string> known;
  for (size_t k = 0; k < infos.size(); ++k) {
    for (int axis = 0; axis < infos[k].ndim; ++axis) {
      const model_dim& dim = infos[k].dims[axis];
      if (dim.size >= 0) continue;
      dims.try_emplace(dim.name, dim).first->second.is_batch &= axis == 0;
      if (given[k] || sizes.contains(dim.name)) known.insert(dim.name);
    }
  }
  for (const std::string& name : known) dims.erase(name);
  return dims;
}

/// Sizes to try in turn. One size may have to be the sum of two, as a mask covers past and present.
std::vector<Sizes> guess_sizes(const std::map<std::string, OpenDim>& dims, const Sizes& chosen) {
  std::vector<Sizes> guesses;
  const auto add = [&](Guess guess, const std::string& doubled) {
    Sizes sizes = chosen;
    for (const auto& [name, dim] : dims) {
      const int64_t size = (dim.is_batch ? guess.batch : guess.inner) * (name == doubled ? 2 : 1);
      sizes[name] = std::clamp(size, dim.bounds.min, dim.bounds.max);
    }
    if (std::ranges::count(guesses, sizes) == 0) guesses.push_back(sizes);
  };
  for (const Guess guess : kGuesses) {
    add(guess, "");
    for (const auto& [name, dim] : dims) add(guess, name);
  }
  return guesses;
}

/// The graph takes sub-byte elements packed, as the C ABI does.
std::vector<Tensor> as_parameters(const std::vector<Tensor>& inputs, run::TensorInfos infos) {
  std::vector<Tensor> parameters;
  for (size_t k = 0; k < inputs.size(); ++k) {
    parameters.push_back(run::InputTensor(inputs[k], infos[k]).storage());
  }
  return parameters;
}

void add_fresh_state(const Suspect& suspect, std::vector<Tensor>& parameters) {
  const Graph& graph = suspect.rewritten;
  Substitution sizes;
  for (size_t k = 0; k < graph.inputs.size(); ++k) {
    const Shape& shape = graph.inputs[k].shape;
    for (size_t axis = 0; axis < shape.size() && axis < parameters[k].dims().size(); ++axis) {
      if (is_symbol(shape[axis])) sizes[shape[axis]] = parameters[k].dims()[axis];
    }
  }
  for (const StateSpec& state : graph.states) {
    std::vector<int64_t> dims;
    for (const Index size : state.fresh) dims.push_back(substitute(size, sizes).value());
    parameters.emplace_back(graph.main.parameters[parameters.size()]->type.dtype, dims);
  }
}

/// Whether the library takes these shapes. It says so far sooner than the evaluator would.
void check_shapes(const run::Library& library, const std::vector<Tensor>& inputs) {
  const model_signature& model = library.signature();
  std::vector<model_tensor> views;
  for (const Tensor& input : inputs) {
    views.push_back({.ndim = static_cast<int32_t>(input.dims().size()),
                     .shape = const_cast<int64_t*>(input.dims().data())});
  }
  std::vector<std::vector<int64_t>> shapes;
  std::vector<int64_t*> places;
  for (const model_tensor_info& output : run::outputs_of(model)) {
    places.push_back(shapes.emplace_back(output.ndim).data());
  }
  library.check(library.output_shapes(views.data(), views.size(), places.data(), places.size()));
}

/// Why agreeing with these outputs would prove nothing, if so. An empty one has at least its shape.
std::optional<std::string> find_blind_spot(const std::vector<Tensor>& outputs,
                                           run::TensorInfos infos) {
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k].size() == 0 || run::has_a_number(outputs[k])) continue;
    return cat("the output '", infos[k].name, "' has only NaNs or infinities");
  }
  if (std::ranges::none_of(outputs, run::has_a_number)) return "every output is empty";
  return std::nullopt;
}

std::string describe_inputs(const VerifyOptions& options, const Sizes& sizes, run::Signs signs) {
  std::vector<std::string> settings;
  for (const auto& [name, size] : sizes) settings.push_back(cat(name, "=", size));
  const char* random = signs == run::Signs::kBoth ? "random" : "random positive";
  return cat(options.inputs.empty() ? random : "the given", " inputs",
             settings.empty() ? "" : " with ", join(settings));
}

/// Finds inputs that the model has an answer for, and evaluates it.
Reference find_reference(const Suspect& suspect, const run::Library& library,
                         const VerifyOptions& options, std::string& description) {
  const run::TensorInfos infos = run::inputs_of(library.signature());
  std::vector<std::string> files;
  for (const auto& [name, path] : options.inputs) files.push_back(cat(name, "=", path.string()));
  const run::SomeTensors given = run::read_tensors(run::assign_files(files, infos, "input"), infos);
  // A logarithm or a root has no answer for a negative input.
  std::vector<run::Signs> signs_to_try{run::Signs::kBoth};
  if (files.size() < infos.size()) signs_to_try.push_back(run::Signs::kPositive);

  std::string problem;
  bool was_evaluated = false;
  for (const Sizes& sizes : guess_sizes(open_dims(infos, given, options.sizes), options.sizes)) {
    for (const run::Signs signs : signs_to_try) {
      Reference reference{.inputs = run::complete_inputs(given, infos, sizes, kSeed, signs)};
      description = describe_inputs(options, sizes, signs);
      try {
        check_shapes(library, reference.inputs);
        reference.parameters = as_parameters(reference.inputs, infos);
        add_fresh_state(suspect, reference.parameters);
        evaluate_reference(suspect.imported, reference);
      } catch (const UserError& error) {
        if (is_interrupted()) throw;
        if (problem.empty()) problem = cat("the model refuses ", description, ": ", error.what());
        break;
      }
      const auto spot = find_blind_spot(reference.outputs, run::outputs_of(library.signature()));
      if (!spot) return reference;
      problem = cat(*spot, " on ", description);
      was_evaluated = true;
    }
    if (was_evaluated) break;
  }
  refuse("--verify has nothing to compare, as ", problem,
         "\nGive sizes with --verify-dim, or inputs with --verify-input");
}

/// That of the lowest precision in the model, whose rounding reaches all that follows it.
double default_tolerance(const Graph& graph, const Lowering& lowering) {
  std::set<Precision> precisions{lowering.backend.target().precision};
  for (const auto& [node, precision] : lowering.fusion.precisions) precisions.insert(precision);
  std::set<DType> types{DType::kF32};
  for_each_node(graph.main, [&](const Node& node) {
    if (node.is("constant") || node.is("view")) return;
    for (const ValueInfo& result : node.results) types.insert(result.type.dtype);
  });
  double tolerance = 0;
  for (const Precision precision : precisions) {
    for (const DType type : types) {
      tolerance = std::max(tolerance, run::default_tolerance(to_string(precision), type));
    }
  }
  return tolerance;
}

run::Context open_context(const run::Library& library) {
  try {
    return run::make_context(library);
  } catch (const UserError& error) {
    const bool is_cuda = library.signature().device_type == MODEL_DEVICE_CUDA;
    refuse("--verify must run the model on this machine: ", error.what(),
           is_cuda ? "\nWith no GPU, put 'tecc-sim --' before the command" : "");
  }
}

}  // namespace

std::string verify_library(const Suspect& suspect, const VerifyOptions& options) {
  const Progress progress("verifying");
  const run::Library library(suspect.library);
  const model_signature& model = library.signature();
  const run::Context keeps_the_device_ready = open_context(library);
  std::string inputs;
  const Reference reference = find_reference(suspect, library, options, inputs);
  const double tolerance =
      options.tolerance.value_or(default_tolerance(suspect.imported, suspect.lowering));

  std::vector<Tensor> outputs;
  try {
    outputs = run::Runner(library, reference.inputs, {.seed = kEvaluatorSeed}).outputs();
  } catch (const UserError& error) {
    refuse("--verify: the library fails on ", inputs,
           ", which the reference takes: ", error.what());
  }
  double largest_error = 0;
  std::string remarks;
  for (size_t k = 0; k < outputs.size(); ++k) {
    // Packed, if the reference is.
    outputs[k] = run::InputTensor(outputs[k], model.outputs[k]).storage();
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    const run::Verdict verdict = run::compare(outputs[k], reference.outputs[k], tolerance);
    largest_error = std::max(largest_error, verdict.error);
    if (outputs[k].size() == 0) remarks += cat("; '", model.outputs[k].name, "' was empty");
    if (verdict.matches) continue;
    if (!suspect.rewritten.states.empty()) {
      refuse("--verify: in a first step on ", inputs, ", the output '", model.outputs[k].name,
             "' differs: ", verdict.detail,
             "\nWith no --state, it also looks for the node at fault");
    }
    const std::optional<std::string> fault =
        quantizes_activations(suspect.imported)
            ? find_fault_between_roundings(suspect, reference, outputs, tolerance)
            : find_first_difference(suspect, reference, tolerance);
    if (!fault) {
      return cat("verified on ", inputs, ": each kernel is within rounding, or one step of its ",
                 "scale, on its own inputs; the steps add up in the output '",
                 model.outputs[k].name, "'\n");
    }
    refuse("--verify: ", *fault, "\nOn ", inputs, ", the output '", model.outputs[k].name,
           "' differs: ", verdict.detail);
  }
  return std::format("verified on {}: relative error {:.2g}, within {:g}{}\n", inputs,
                     largest_error, tolerance, remarks);
}

}  // namespace tecc
