#include "tools/run/command.h"

#include <format>
#include <iostream>

#include "codegen/package/files.h"
#include "codegen/package/output_guard.h"
#include "ir/support/printable.h"
#include "tools/run/compare.h"
#include "tools/run/npy.h"
#include "tools/run/profile.h"
#include "tools/run/runner.h"

namespace tecc::run {
namespace {

namespace fs = std::filesystem;

bool is_npy(const fs::path& path) {
  return file_starts_with(path, "\x93NUMPY");
}

bool is_trace(const fs::path& path) {
  return file_starts_with(path, "{\n \"displayTimeUnit\": \"ns\",\n \"traceEvents\"");
}

constexpr FileKind kNpy{"a .npy file", is_npy};
constexpr FileKind kTrace{"a trace of tecc-run", is_trace, true};

bool is_cuda(const Library& library) {
  return library.signature().device_type == MODEL_DEVICE_CUDA;
}

void print_infos(std::string_view role, TensorInfos infos) {
  for (const model_tensor_info& info : infos) {
    std::vector<std::string> dims;
    for (const model_dim& dim : std::span(info.dims, info.ndim)) {
      if (dim.size >= 0) {
        dims.push_back(cat(dim.size));
      } else if (dim.max == INT64_MAX) {
        dims.emplace_back(dim.name);
      } else {
        dims.push_back(cat(dim.name, '=', dim.min, ':', dim.max));
      }
    }
    std::cout << cat(role, ' ', printable(info.name), ": ", info.type_name, printable(cat(dims)),
                     '\n');
  }
}

void print_labels(const model_signature& model) {
  const bool has_field = model.struct_size > offsetof(model_signature, output_labels);
  for (size_t i = 0; has_field && model.output_labels && i < model.output_count; ++i) {
    const model_labels& labels = model.output_labels[i];
    std::vector<std::string> texts;
    for (size_t k = 0; k < labels.count; ++k) {
      texts.push_back(labels.names ? labels.names[k] : cat(labels.numbers[k]));
    }
    if (texts.empty()) continue;
    std::cout << printable(cat("labels ", model.outputs[i].name, ": ", texts)) << '\n';
  }
}

void print_metadata(const model_signature& model) {
  constexpr size_t kMostShown = 200;
  if (model.struct_size <= offsetof(model_signature, metadata)) return;
  for (const model_metadata_item& item : std::span(model.metadata, model.metadata_count)) {
    const std::string_view value(item.value, item.value_size);
    const std::string_view shown = value.substr(0, std::min(value.find('\n'), kMostShown));
    std::cout << printable(cat("metadata ", item.key, ": ", shown))
              << (shown == value ? "" : cat("... (", value.size(), " bytes)")) << '\n';
  }
}

void print_signature(const Library& library) {
  const model_signature& model = library.signature();
  std::cout << cat(is_cuda(library) ? "cuda" : "cpu", " model for ", model.arch, ", precision ",
                   model.precision, ", ABI version ", model.abi_version, '\n');
  const bool has_choice = model.struct_size > offsetof(model_signature, chosen_arch) &&
                          !is_cuda(library) &&
                          std::string_view(model.arch).find(',') != std::string_view::npos;
  if (has_choice) std::cout << cat("chosen here: ", model.chosen_arch, '\n');
  print_infos("input ", inputs_of(model));
  print_infos("output", outputs_of(model));
  if (library.step != nullptr) print_infos("state ", {model.states, model.state_count});
  print_labels(model);
  print_metadata(model);
}

// The first few values.
std::string preview(const Tensor& tensor) {
  constexpr int64_t kShown = 4;
  std::vector<std::string> values;
  for (int64_t i = 0; i < std::min(tensor.size(), kShown); ++i) {
    values.push_back(element_text(tensor, i));
  }
  if (tensor.size() > kShown) values.emplace_back("...");
  return cat(values);
}

std::vector<Tensor> gather_inputs(const Command& command, const SomeFiles& files,
                                  TensorInfos infos) {
  const SomeTensors given = read_tensors(files, infos);
  std::vector<Tensor> inputs = complete_inputs(given, infos, command.sizes, command.seed);
  for (size_t i = 0; i < infos.size(); ++i) {
    std::cout << cat("input  ", printable(infos[i].name), inputs[i].dims(),
                     given[i] ? "" : cat(": random, seed ", command.seed), '\n');
  }
  return inputs;
}

bool report_outputs(const Command& command, const model_signature& model,
                    const std::vector<Tensor>& outputs, const SomeTensors& expected) {
  bool all_match = true;
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::string remark = preview(outputs[i]);
    if (expected[i]) {
      const double tolerance =
          command.tolerance.value_or(default_tolerance(model.precision, outputs[i].dtype()));
      const Verdict verdict = compare(outputs[i], *expected[i], tolerance);
      remark = cat(verdict.matches ? "matches, " : "DIFFERS: ", verdict.detail);
      if (verdict.matches && !has_a_number(outputs[i])) remark += ", but has no finite element";
      all_match &= verdict.matches;
    }
    std::cout << cat("output ", printable(model.outputs[i].name), outputs[i].dims(), ": ", remark,
                     '\n');
  }
  return all_match;
}

// Where --save writes tensors. Files are numbered, since a name need not be a safe file name.
SomeFiles files_to_save(const fs::path& folder, std::string_view role, const SomeFiles& sources) {
  SomeFiles files(sources.size());
  for (size_t i = 0; i < files.size() && !folder.empty(); ++i) {
    const fs::path file = folder / cat(role, '_', i, ".npy");
    std::error_code is_missing;
    const bool is_there_already = sources[i] && fs::equivalent(*sources[i], file, is_missing);
    if (!is_there_already) files[i] = file;
  }
  return files;
}

void save(const SomeFiles& files, const std::vector<Tensor>& tensors) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (files[i]) StagedFile(*files[i], format_npy(tensors[i])).install();
  }
}

struct Files {
  SomeFiles inputs;
  SomeFiles expected;
  SomeFiles saved_inputs;
  SomeFiles saved_outputs;
};

Files plan_files(const Command& command, const model_signature& model) {
  Files files{assign_files(command.inputs, inputs_of(model), "input"),
              assign_files(command.expected, outputs_of(model), "output")};
  files.saved_inputs = files_to_save(command.save_folder, "input", files.inputs);
  files.saved_outputs = files_to_save(command.save_folder, "output", SomeFiles(model.output_count));
  OutputGuard guard;
  guard.add_input(command.library);
  for (const SomeFiles* read : {&files.inputs, &files.expected}) {
    for (const auto& file : *read) guard.add_input(file.value_or(""));
  }
  for (const SomeFiles* saved : {&files.saved_inputs, &files.saved_outputs}) {
    for (const auto& file : *saved) {
      if (file) guard.add_output(*file, kNpy);
    }
  }
  if (!command.trace.empty()) guard.add_output(command.trace, kTrace);
  return files;
}

void print_time(Runner& runner, const Command& command, bool on_gpu) {
  std::vector<double> times;
  measure(runner, command.runs, [&](double seconds) { times.push_back(1000 * seconds); });
  std::cout << std::format("time: median {:.4g} ms, p99 {:.4g} ms, min {:.4g} ms, over {} runs{}\n",
                           quantile(times, 0.5), quantile(times, 0.99), quantile(times, 0),
                           times.size(), on_gpu ? ", with the copies to and from the GPU" : "");
}

void print_profile(Runner& runner, const Command& command, bool on_gpu) {
  Profile profile;
  measure(runner, command.runs, [&](double) { profile.add_run(runner.profile()); });
  if (!command.trace.empty()) StagedFile(command.trace, chrome_trace(runner.profile())).install();
  if (!command.profile) return;

  Ceilings ceilings = command.ceilings;
  if (!on_gpu && (ceilings.gflops == 0 || ceilings.gbps == 0)) {
    const Ceilings measured = measure_cpu_ceilings(command.threads);
    if (ceilings.gflops == 0) ceilings.gflops = measured.gflops;
    if (ceilings.gbps == 0) ceilings.gbps = measured.gbps;
  }
  std::cout << '\n' << profile.table(ceilings);
  if (ceilings.gflops > 0 || ceilings.gbps > 0) {
    std::cout << std::format("ceilings: {:.0f} GFLOP/s, and {:.0f} GB/s from main memory\n",
                             ceilings.gflops, ceilings.gbps);
  }
}

std::vector<std::string> whole_data_set(const std::string& folder, std::string_view role,
                                        size_t count) {
  std::vector<std::string> files = data_set_files(folder, role);
  if (files.size() != count) {
    refuse("the model has ", count, " ", role, "s, and ", folder, " has ", files.size(), " files ",
           role, "_N.pb; --input and --expect take single files");
  }
  return files;
}

}  // namespace

bool execute(Command command) {
  const Library library(command.library);
  const model_signature& model = library.signature();
  if (!command.runs_model) {
    print_signature(library);
    return true;
  }

  if (!command.data_set.empty()) {
    command.inputs = whole_data_set(command.data_set, "input", model.input_count);
    command.expected = whole_data_set(command.data_set, "output", model.output_count);
  }
  const Files files = plan_files(command, model);
  const std::vector<Tensor> inputs = gather_inputs(command, files.inputs, inputs_of(model));
  const SomeTensors expected = read_tensors(files.expected, outputs_of(model));
  std::vector<std::vector<Tensor>> earlier;
  for (const std::string& folder : command.earlier_steps) {
    const auto paths =
        assign_files(whole_data_set(folder, "input", model.input_count), inputs_of(model), "input");
    earlier.push_back(
        complete_inputs(read_tensors(paths, inputs_of(model)), inputs_of(model), {}, 0));
  }
  model_context_options options = {.threads = command.threads, .device_id = command.device};
  bool all_match = true;
  {
    Runner runner(library, inputs, options, earlier);
    all_match = report_outputs(command, model, runner.outputs(), expected);
    save(files.saved_inputs, inputs);
    save(files.saved_outputs, runner.outputs());
    if (command.time) print_time(runner, command, is_cuda(library));
  }
  if (command.profile || !command.trace.empty()) {
    options.flags = MODEL_CONTEXT_PROFILE;
    Runner profiled(library, inputs, options, earlier);
    print_profile(profiled, command, is_cuda(library));
  }
  return all_match;
}

}  // namespace tecc::run
