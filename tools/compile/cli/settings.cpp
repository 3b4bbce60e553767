#include "tools/compile/cli/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "codegen/emit/exports.h"

namespace tecc {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> words_of(const std::string& text, char separator) {
  std::vector<std::string> words(1);
  for (const char c : text) {
    if (c == separator) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  for (std::string& word : words) {
    word.erase(0, word.find_first_not_of(' '));
    word.erase(word.find_last_not_of(' ') + 1);
  }
  return words;
}

int64_t to_size(const std::string& text) {
  int64_t size = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, size).ptr != end || size < 0) {
    refuse("'", text, "' is no whole number of 0 or more");
  }
  return size;
}

double to_tolerance(const std::string& text) {
  double number = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || !(number >= 0)) {
    refuse("'", text, "' is no number of 0 or more");
  }
  return number;
}

std::vector<int64_t> to_sizes(const std::string& text, char separator) {
  std::vector<int64_t> sizes;
  if (text.empty()) return sizes;
  for (const std::string& word : words_of(text, separator)) sizes.push_back(to_size(word));
  return sizes;
}

template <typename T>
T to_choice(const Entry& entry, const std::vector<T>& choices) {
  for (const T& choice : choices) {
    if (text_of(choice) == in_lower_case(entry.text)) return choice;
  }
  refuse("'", entry.text, "' is not one of ", join(choices));
}

Precision to_precision(const Entry& entry) {
  return to_choice<Precision>(
      entry, {Precision::kFp32, Precision::kTf32, Precision::kFp16, Precision::kBf16});
}

const std::string& to_word(const Entry& entry) {
  if (entry.text.empty()) refuse("it is empty");
  return entry.text;
}

std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// Of the current user, if `user` is empty.
std::string home_of(const std::string& user) {
  if (std::string home = from_environment("HOME"); user.empty() && !home.empty()) return home;
  const passwd* account = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
  if (account == nullptr) refuse("there is no home folder '~", user, "'");
  return account->pw_dir;
}

/// No shell has expanded a `~` in a config, or one after the `=` of a flag.
fs::path to_path(const Entry& entry) {
  const std::string& text = to_word(entry);
  if (!text.starts_with('~')) return entry.folder / text;
  const size_t slash = std::min(text.find('/'), text.size());
  return home_of(text.substr(1, slash - 1)) + text.substr(slash);
}

void set_dim(Build& build, const Entry& entry) {
  const std::vector<int64_t> bounds = to_sizes(entry.text, ':');
  if (bounds.empty() || bounds.size() > 2 || bounds.front() > bounds.back()) {
    refuse("'", entry.text, "' is neither SIZE nor LEAST:MOST");
  }
  build.import.dims[entry.name] = {bounds.front(), bounds.back()};
}

void add_state(Build& build, const Entry& entry) {
  const bool is_auto = in_lower_case(entry.text) == "auto";
  if (!is_auto && entry.text.find('=') == std::string::npos) {
    refuse("'", entry.text, "' is not auto or OUTPUT=INPUT");
  }
  build.compile.states.push_back(is_auto ? "auto" : entry.text);
}

void add_last(Build& build, const Entry& entry) {
  const size_t colon = entry.text.rfind(':');
  const std::string_view digits = std::string_view(entry.text).substr(colon + 1);
  int64_t axis = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), axis);
  if (colon == std::string::npos || error != std::errc() || end != digits.end()) {
    refuse("'", entry.text, "' is not OUTPUT:AXIS");
  }
  const std::string output = entry.text.substr(0, colon);
  if (build.compile.last_axes.emplace(output, axis).first->second != axis) {
    refuse("the output '", output, "' is given two axes");
  }
}

void set_input_value(Build& build, const Entry& entry) {
  const std::string word = words_of(to_word(entry), '\0')[0];
  const std::optional<bool> truth = truth_of(word);
  build.import.input_values[entry.name] = !truth ? word : *truth ? "true" : "false";
}

void add_archs(Build& build, const Entry& entry) {
  for (const std::string& arch : words_of(to_word(entry), ',')) {
    build.compile.archs.push_back(in_lower_case(arch));
  }
}

void add_libraries(Build& build, const Entry& entry) {
  for (const std::string& library : words_of(to_word(entry), ',')) {
    build.compile.libraries.insert(to_choice<std::string>({.text = library}, {"cublas"}));
  }
}

void set_depth(Build& build, const Entry& entry) {
  build.compile.fusion.max_depth = to_size(entry.text);
  if (build.compile.fusion.max_depth == 0) refuse("a kernel has at least 1 node");
}

void set_c_compiler(Build& build, const Entry& entry) {
  const bool is_path = to_word(entry).find('/') != std::string::npos;
  build.compile.package.c_compiler = is_path ? to_path(entry).string() : entry.text;
}

void set_symbol_prefix(Build& build, const Entry& entry) {
  check_symbol_prefix(to_word(entry));
  build.compile.package.symbol_prefix = entry.text;
}

void set_weights(Build& build, const Entry& entry) {
  build.compile.package.has_external_weights =
      to_choice<std::string>(entry, {"embedded", "external"}) == "external";
}

/// Empty for a user who has no home.
fs::path usual_cache() {
  fs::path caches = from_environment("XDG_CACHE_HOME");
  if (!caches.is_absolute()) caches = fs::path(from_environment("HOME")) / ".cache";
  return caches.is_absolute() ? caches / "tecc/kernels" : fs::path();
}

void set_cache(Build& build, const Entry& entry) {
  std::optional<bool> is_on = truth_of(entry.text);
  if (entry.text == "1") is_on = true;
  if (entry.text == "0" || in_lower_case(entry.text) == "none") is_on = false;
  if (!is_on) {
    build.cache_folder = to_path(entry);
  } else if (!*is_on) {
    build.cache_folder.clear();
  } else if (build.cache_folder.empty()) {
    build.cache_folder = usual_cache();
  }
}

/// The setting of `layer` that only `--SWITCH` reads, such as verify-dim, if it has one.
std::optional<std::string> find_option_of(const std::string& switch_name, const Layer& layer) {
  for (const auto& [name, entries] : layer) {
    if (name.starts_with(switch_name + "-")) return name;
  }
  return std::nullopt;
}

const Setting& setting_named(const std::string& name) {
  return *std::ranges::find(all_settings(), name, &Setting::name);
}

}  // namespace

const std::vector<Setting>& all_settings() {
  using B = Build&;
  using E = const Entry&;
  static const std::vector<Setting> settings{
      {"model", Form::kOne, "MODEL.onnx", "The model; a .onnxtxt file is in ONNX's text syntax",
       [](B build, E entry) { build.model = to_path(entry); }},
      {"target", Form::kOne, "cuda|cpu", "What the library runs on",
       [](B build, E entry) {
         build.compile.device = to_choice<Device>(entry, {Device::kCuda, Device::kCpu});
       }},
      {"output", Form::kOne, "OUT.so", "The library to write; its header goes beside it",
       [](B build, E entry) { build.compile.package.library = to_path(entry); }},
      {"precision", Form::kOne, "fp32|tf32|fp16|bf16",
       "Of matmuls, convolutions and attention [fp32]",
       [](B build, E entry) { build.compile.precision = to_precision(entry); }},
      {"arch", Form::kList, "LIST", "Such as sm_80,sm_90, or native, or x86-64-v3,x86-64-v4",
       add_archs},
      {"input-shape", Form::kByName, "NAME=1x3x224x224", "Fixes an input's shape",
       [](B build, E entry) { build.import.input_shapes[entry.name] = to_sizes(entry.text, 'x'); },
       'x'},
      {"input-value", Form::kByName, "NAME=VALUE", "Makes a scalar input a constant",
       set_input_value},
      {"dim", Form::kByName, "NAME=8|NAME=1:512", "Fixes a named dimension, or bounds it", set_dim,
       ':'},
      {"state", Form::kList, "auto|OUTPUT=INPUT",
       "The library keeps OUTPUT, and feeds it to INPUT in the next step", add_state},
      {"last", Form::kList, "OUTPUT:AXIS", "OUTPUT keeps only its last position along AXIS",
       add_last},
      {"cc", Form::kOne, "PROGRAM", "The C compiler; by default $CC, else cc", set_c_compiler},
      {"libs", Form::kList, "cublas", "Runs matmuls through cuBLASLt where it is installed",
       add_libraries},
      {"cache", Form::kOne, "DIR|off",
       "Keeps compiled kernels; by default $TECC_CACHE, else ~/.cache/tecc/kernels", set_cache},
      {"weights", Form::kOne, "embedded|external",
       "Inside the library, the default, or beside it in OUT.weights", set_weights},
      {"symbol-prefix", Form::kOne, "NAME", "Exports NAME_run and so on, in place of model_run",
       set_symbol_prefix},
      {"plugin", Form::kList, "FILE.so", "Loads ops, patterns and schedules",
       [](B build, E entry) { build.plugins.push_back(to_path(entry)); }},
      {"max-fusion-depth", Form::kOne, "N", "The most ONNX nodes in one kernel; 1 fuses none",
       set_depth},
      {"unfuse", Form::kList, "NODE", "Keeps an ONNX node in a kernel of its own",
       [](B build, E entry) { build.compile.fusion.unfused_nodes.insert(to_word(entry)); }},
      {"node-implementation", Form::kByName, "NODE=NAME", "Forces an ONNX node's implementation",
       [](B build, E entry) { build.compile.fusion.implementations[entry.name] = to_word(entry); }},
      {"node-precision", Form::kByName, "NODE=PRECISION", "Forces an ONNX node's precision",
       [](B build, E entry) { build.compile.fusion.precisions[entry.name] = to_precision(entry); }},
      {"tune", Form::kSwitch, "",
       "Times each kernel's candidates on this machine, and keeps the best",
       [](B build, E entry) { build.compile.tune.measures = entry.text == "true"; }},
      {"tuning-file", Form::kOne, "FILE.json",
       "The choices to replay; --tune writes it, by default to OUT.tuning.json",
       [](B build, E entry) { build.compile.tune.file = to_path(entry); }},
      {"tune-budget", Form::kOne, "SECONDS", "When --tune starts no more rounds; by default 300",
       [](B build, E entry) { build.compile.tune.budget_seconds = to_size(entry.text); }},
      {"tune-dim", Form::kByName, "NAME=8", "The size of a named dimension to tune at",
       [](B build, E entry) { build.compile.tune.sizes[entry.name] = to_size(entry.text); }},
      {"verify", Form::kSwitch, "",
       "Compares the library with the reference evaluator, and names the first node that differs",
       [](B build, E entry) { build.compile.verify.is_on = entry.text == "true"; }},
      {"verify-dim", Form::kByName, "NAME=8", "The size of a named dimension to verify at",
       [](B build, E entry) { build.compile.verify.sizes[entry.name] = to_size(entry.text); }},
      {"verify-input", Form::kByName, "NAME=FILE", "An input, as .npy or .pb; the rest are random",
       [](B build, E entry) { build.compile.verify.inputs[entry.name] = to_path(entry); }},
      {"verify-tolerance", Form::kOne, "X",
       "The relative L2 error allowed; by default by precision",
       [](B build, E entry) { build.compile.verify.tolerance = to_tolerance(entry.text); }},
      {"explain-fusion", Form::kSwitch, "", "Says why neighbouring kernels stayed apart",
       [](B build, E entry) { build.compile.explains_fusion = entry.text == "true"; }},
      {"isolate-tensors", Form::kSwitch, "",
       "Gives each tensor its own allocation, so that a memory checker sees overruns",
       [](B build, E entry) { build.compile.isolates_tensors = entry.text == "true"; }},
      {"emit-graph", Form::kOne, "FILE.dot", "Writes the fused graph for Graphviz",
       [](B build, E entry) { build.compile.picture = to_path(entry); }},
      {"emit-source", Form::kOne, "DIR", "Writes the generated project",
       [](B build, E entry) { build.compile.package.source_folder = to_path(entry); }},
      {"dump-ir", Form::kOne, "DIR", "Writes the IR after each pass",
       [](B build, E entry) { build.compile.ir_folder = to_path(entry); }},
      {"report", Form::kOne, "FILE.json", "Writes the list of kernels",
       [](B build, E entry) { build.compile.report = to_path(entry); }},
      {"depfile", Form::kOne, "FILE.d", "Writes the files that were read, for make or ninja",
       [](B build, E entry) { build.depfile = to_path(entry); }},
  };
  return settings;
}

Layer overlay(Layer lower, const Layer& upper) {
  for (const auto& [name, entries] : upper) {
    std::vector<Entry>& kept = lower[name];
    if (setting_named(name).form != Form::kByName) kept.clear();
    kept.insert(kept.end(), entries.begin(), entries.end());
  }
  return lower;
}

Layer with_implied_switches(Layer layer) {
  if (find_option_of("verify", layer))
    layer.try_emplace("verify", std::vector<Entry>{{.text = "true"}});
  return layer;
}

Build to_build(const Layer& layer, const std::set<std::string>& given_elsewhere) {
  for (const char* name : {"model", "target", "output"}) {
    if (!layer.contains(name)) refuse("no ", name, " is given");
  }
  // Not implied, as tuning takes minutes and changes the library.
  const std::optional<std::string> tune_option = find_option_of("tune", layer);
  if (tune_option && !layer.contains("tune") && !given_elsewhere.contains("tune")) {
    refuse("--", *tune_option, " does nothing without --tune");
  }
  Build build;
  if (const std::string c_compiler = from_environment("CC"); !c_compiler.empty()) {
    build.compile.package.c_compiler = c_compiler;
  }
  const std::string cache = from_environment("TECC_CACHE");
  set_cache(build, {.text = cache.empty() ? "on" : cache});
  const Layer whole = given_elsewhere.contains("verify") ? layer : with_implied_switches(layer);
  for (const auto& [name, entries] : whole) {
    for (const Entry& entry : entries) setting_named(name).apply(build, entry);
  }
  TuneOptions& tune = build.compile.tune;
  if (tune.measures && tune.file.empty()) {
    tune.file = fs::path(build.compile.package.library).replace_extension(".tuning.json");
  }
  return build;
}

std::string in_lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

std::optional<bool> truth_of(const std::string& word) {
  const std::string lower = in_lower_case(word);
  if (lower == "true" || lower == "yes" || lower == "on") return true;
  if (lower == "false" || lower == "no" || lower == "off") return false;
  return std::nullopt;
}

}  // namespace tecc
