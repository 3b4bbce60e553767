#include "tools/compile/report/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "codegen/package/weights.h"
#include "ir/loop/library_call.h"
#include "ir/ops/quantized.h"
#include "passes/quantization/fuse_quantization.h"

namespace tecc {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kReportVersion = 1;

Json describe_tensors(const std::vector<TensorSpec>& tensors) {
  Json list = Json::array();
  for (const TensorSpec& tensor : tensors) {
    list.push_back({{"name", tensor.name}, {"type", describe_type(tensor)}});
    if (!tensor.labels) continue;
    std::visit([&](const auto& labels) { list.back()["labels"] = labels; }, *tensor.labels);
  }
  return list;
}

Json describe_fact(int64_t number, const Launch& /*launch*/) {
  return number;
}

/// A size that depends on the inputs is given as a formula.
Json describe_fact(const Indices& sizes, const Launch& launch) {
  Json list = Json::array();
  for (const Index size : substitute(sizes, launch.symbols)) {
    list.push_back(size.constant() ? Json(size.value()) : Json(to_string(size)));
  }
  return list;
}

bool multiplies_floats(const Program& program) {
  bool found = false;
  for_each_launch(program.steps, [&](const Launch& launch) {
    found |= is_contraction(*launch.root) && launch.root->result().dtype() == DType::kF32;
  });
  return found;
}

/// Whether the launch does the arithmetic of a contraction with a quantised factor.
bool multiplies_codes(const Launch& launch) {
  const Node& node = *launch.root;
  return launch.flops != 0 && (is_integer_contraction(node) || node.is("quantized_matmul") ||
                               has_quantized_factor(node));
}

std::optional<std::string> why_in_floats(const Launch& launch) {
  const Node& node = *launch.root;
  if (launch.implementation == "cuda.quantized_gemm")
    return "the GPU unpacks its weights to floats";
  if (is_integer_contraction(node) || node.attributes.contains(kRoundsActivations)) {
    return std::nullopt;
  }
  if (node.is("quantized_matmul") && !has_quantized_factor(node)) {
    return "the model does not quantise its input";
  }
  if (node.is("quantized_matmul"))
    return "its factors do not both have 8 bits and one scale for a sum";
  return why_not_in_integers(node).value_or(
      "the target has no integer kernel for it, or a plugin or an option chose another");
}

std::string summarize_state(const Graph& graph) {
  std::string text;
  for (const StateSpec& state : graph.states) {
    text += cat(
        "state: ", state.output, " = ", state.tensor.name,
        state.growing_axis ? cat(", growing in place along axis ", *state.growing_axis) : "", "\n");
  }
  return text;
}

std::string summarize_quantization(const Program& program) {
  // A node may have a launch for each of its variants.
  std::map<const Node*, bool> is_in_integers;
  for_each_launch(program.steps, [&](const Launch& launch) {
    if (multiplies_codes(launch)) is_in_integers[launch.root] = !why_in_floats(launch);
  });
  const auto quantized = std::ssize(is_in_integers);
  const auto in_integers = std::ranges::count(std::views::values(is_in_integers), true);
  if (quantized == 0) return "";
  return cat("in integers: ", in_integers, " of ", quantized, " quantised matmuls and convolutions",
             in_integers == quantized ? "" : "; --report says why the others are in floats", "\n");
}

std::string describe_file(const std::filesystem::path& path) {
  const uintmax_t bytes = std::filesystem::file_size(path);
  return cat(path.string(), ": ",
             bytes < 10'000'000 ? cat((bytes + 999) / 1000, " kB") : cat(bytes / 1'000'000, " MB"));
}

}  // namespace

std::string write_report(const Program& program, const Backend& backend,
                         const DeviceCode& device_code) {
  Json kernels = Json::array();
  for_each_launch(program.steps, [&](const Launch& launch) {
    Json entry{{"name", program.kernels[launch.kernel].name},
               {"implementation", launch.implementation},
               {"nodes", launch.nodes}};
    if (multiplies_codes(launch)) {
      const std::optional<std::string> reason = why_in_floats(launch);
      entry["in_integers"] = !reason;
      if (reason) entry["why_in_floats"] = *reason;
    }
    const Kernel& kernel = program.kernels[launch.kernel];
    if (const auto call = library_call_of(kernel.body)) entry["library"] = call->library;
    if (kernel.condition != boolean(true)) {
      entry["when"] = to_string(substitute(kernel.condition, launch.symbols));
    }
    for (const auto& [name, value] : device_code.calls[launch.kernel].facts) {
      entry[name] =
          std::visit([&](const auto& fact) { return describe_fact(fact, launch); }, value);
    }
    kernels.push_back(std::move(entry));
  });
  const Json report{{"version", kReportVersion},
                    {"target", to_string(backend.target().device)},
                    {"precision", to_string(backend.target().precision)},
                    {"arch", backend.archs()},
                    {"inputs", describe_tensors(program.graph->inputs)},
                    {"outputs", describe_tensors(program.graph->outputs)},
                    {"kernels", kernels}};
  // Names in a model need not be valid UTF-8.
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string summarize(const Program& program, const Backend& backend,
                      const PackageOptions& package) {
  size_t launches = 0;
  for_each_launch(program.steps, [&](const Launch&) { ++launches; });
  const std::string weights =
      package.has_external_weights ? describe_file(weight_file_of(package.library)) + "\n" : "";
  const Target& target = backend.target();
  const bool could_be_faster = target.device == Device::kCuda &&
                               target.precision == Precision::kFp32 && multiplies_floats(program);
  const std::string advice = could_be_faster ? "--precision tf32 or fp16 is faster: it rounds "
                                               "operands to 11 bits for the tensor cores\n"
                                             : "";
  return cat(describe_file(package.library), ", ", launches, launches == 1 ? " kernel" : " kernels",
             " in ", backend.target().precision, " for ", backend.hardware(), "\n", weights,
             summarize_state(*program.graph), summarize_quantization(program), advice);
}

}  // namespace tecc
