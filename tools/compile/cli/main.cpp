// tecc-compile: flags in, exit status out.
#include <CLI/CLI.hpp>
#include <chrono>
#include <csignal>
#include <format>
#include <iostream>

#include "codegen/package/cache.h"
#include "codegen/package/progress.h"
#include "frontend/proto/reader.h"
#include "ir/support/printable.h"
#include "tools/compile/cli/build_files.h"
#include "tools/compile/cli/config.h"
#include "tools/compile/plugins.h"

namespace tecc {
namespace {

namespace fs = std::filesystem;

enum ExitStatus : uint8_t { kDone = 0, kRefused = 1, kBadUsage = 2, kBug = 70 };

constexpr const char* kExamples = R"(Examples:
  tecc-compile resnet50.onnx --target cuda -o model.so
  tecc-compile bert.onnx --target cpu --dim batch=1 --dim sequence=1:512 -o bert.so
  tecc-compile llama.onnx --target cuda --precision fp16 --weights external -o llama.so
  tecc-compile model.onnx --target cpu --verify -o model.so
  tecc-compile --config build.yaml

Exit status: 0 done, 1 the model, config or a plugin was refused, 2 bad usage, 70 a bug in tecc.)";

Entry read_flag(const Setting& setting, const std::string& text) {
  try {
    Entry entry{.text = text};
    if (setting.form == Form::kByName) {
      const size_t equals = text.rfind('=');
      if (equals == std::string::npos) refuse("'", text, "' is not ", setting.placeholder);
      entry = {text.substr(0, equals), text.substr(equals + 1)};
    }
    Build trial;
    setting.apply(trial, entry);
    return entry;
  } catch (const UserError& error) {
    throw CLI::ValidationError("--" + setting.name, error.what());
  }
}

void add_flag(CLI::App& app, const Setting& setting, Layer& flags) {
  const auto take = [&](const std::string& text) {
    flags[setting.name].push_back(read_flag(setting, text));
  };
  const auto take_each = [take](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) take(text);
  };
  std::string names = "--" + setting.name;
  if (setting.name == "model") names = "model";
  if (setting.name == "output") names = "-o," + names;
  if (setting.form == Form::kSwitch) {
    app.add_flag_function(
        names, [take](int64_t count) { take(count > 0 ? "true" : "false"); }, setting.help);
  } else if (setting.form == Form::kOne) {
    app.add_option_function<std::string>(names, take, setting.help)->type_name(setting.placeholder);
  } else {
    app.add_option_function<std::vector<std::string>>(names, take_each, setting.help)
        ->type_name(setting.placeholder)
        ->allow_extra_args(false);
  }
}

/// `--target` picks among a file's builds, if some are for that target.
std::vector<Layer> picked_by(const Layer& flags, const std::vector<Layer>& layers) {
  if (!flags.contains("target")) return layers;
  const auto target_of = [](const Layer& layer) {
    return in_lower_case(layer.at("target")[0].text);
  };
  std::vector<Layer> picked;
  for (const Layer& layer : layers) {
    if (layer.contains("target") && target_of(layer) == target_of(flags)) {
      picked.push_back(layer);
    }
  }
  return picked.empty() ? layers : picked;
}

std::vector<Build> builds_in(const fs::path& config, const Layer& flags) {
  const std::vector<Layer> layers = read_config(config);
  // Keys at the top may be meant for the one build that has their switch.
  std::set<std::string> given;
  for (const Layer& layer : layers) {
    for (const auto& [name, entries] : layer) given.insert(name);
  }
  std::vector<Build> builds;
  for (const Layer& layer : picked_by(flags, layers)) {
    try {
      builds.push_back(to_build(overlay(layer, with_implied_switches(flags)), given));
    } catch (const UserError& error) {
      refuse(config.string(), ": build ", builds.size() + 1, ": ", error.what());
    }
  }
  return builds;
}

Graph import_model(const Build& build) {
  const Progress progress("reading the model");
  return import_onnx(build.model, build.import);
}

std::string describe_effort(std::chrono::duration<double> time, const Cache& cache) {
  const Cache::Use use = cache.use();
  std::string text = std::format("compiled in {:.1f} s", time.count());
  if (cache.is_on()) text += cat(", with ", use.found, " of ", use.sought, " files from the cache");
  return cat(text, "\n", use.problem, use.problem.empty() ? "" : "\n");
}

int run(int argc, char** argv) {
  CLI::App app("Compiles an ONNX model into one shared library.", "tecc-compile");
  Layer flags;
  std::string config;
  app.add_option("--config", config, "Every flag has a key; flags win over the file")
      ->type_name("FILE.yaml");
  for (const Setting& setting : all_settings()) add_flag(app, setting, flags);
  app.set_version_flag("--version", "tecc " TECC_VERSION);
  app.footer(kExamples);
  app.get_formatter()->enable_footer_formatting(false);
  std::vector<Build> builds;
  try {
    app.parse(argc, argv);
    if (app.count("--config") == 0) builds = {to_build(flags)};
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kBadUsage;
  } catch (const UserError& error) {
    app.exit(CLI::ValidationError(error.what()));
    return kBadUsage;
  }
  if (builds.empty()) builds = builds_in(config, flags);
  plan_files(builds, config);
  const Extensions extensions = load_plugins(builds.front().plugins);
  for (Build& build : builds) {
    const auto start = std::chrono::steady_clock::now();
    Cache cache(build.cache_folder);
    build.compile.package.metadata = read_metadata(build.model);
    std::cout << printable(compile(import_model(build), build.compile, cache, extensions));
    if (!build.depfile.empty()) StagedFile(build.depfile, write_depfile(build)).install();
    std::cout << describe_effort(std::chrono::steady_clock::now() - start, cache) << std::flush;
  }
  return kDone;
}

int fail(ExitStatus status, std::string_view message) {
  std::cerr << "tecc-compile: " << (status == kBug ? "internal error: " : "error: ")
            << printable(message) << '\n';
  return status;
}

}  // namespace
}  // namespace tecc

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // so that a write over the limit fails, and is cleaned up after
  try {
    return tecc::run(argc, argv);
  } catch (const tecc::UserError& error) {
    return tecc::fail(tecc::kRefused, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return tecc::fail(tecc::kRefused, error.what());
  } catch (const std::bad_alloc&) {
    return tecc::fail(tecc::kRefused, "out of memory");
  } catch (const std::exception& error) {
    return tecc::fail(tecc::kBug, error.what());
  }
}
