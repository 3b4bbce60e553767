#include <CLI/CLI.hpp>
#include <charconv>
#include <iostream>
#include <system_error>

#include "ir/support/printable.h"
#include "tecc/error.h"
#include "tools/run/command.h"

namespace {

enum ExitStatus { kDone = 0, kFailed = 1, kBadUsage = 2, kBug = 70 };

constexpr const char* kExamples = R"(Examples:
  tecc-run model.so
  tecc-run model.so --input image=cat.npy --save results
  tecc-run model.so --input x.npy --expect y.npy
  tecc-run model.so --data-set test_data_set_0
  tecc-run model.so --dim batch=8 --time --threads 4
  tecc-run model.so --profile --trace trace.json

Exit status: 0 done, 1 a failure or an output that differs, 2 bad usage, 70 a bug in tecc.)";

void add_size(const std::string& setting, tecc::run::Command& command) {
  const size_t equals = setting.rfind('=');
  const char* end = setting.data() + setting.size();
  int64_t size = -1;
  const bool parsed = equals != std::string::npos &&
                      std::from_chars(setting.data() + equals + 1, end, size).ptr == end;
  if (!parsed || size < 0) throw CLI::ValidationError("--dim", "expected NAME=SIZE: " + setting);
  command.sizes[setting.substr(0, equals)] = size;
}

void declare_data_options(CLI::App& app, tecc::run::Command& command) {
  app.option_defaults()->group("Inputs and outputs");
  CLI::Option* inputs =
      app.add_option("-i,--input", command.inputs, "An input, as .npy or .pb; the rest are random")
          ->type_name("[NAME=]FILE")
          ->allow_extra_args(false);
  CLI::Option* expected =
      app.add_option("-e,--expect", command.expected, "Compare an output with this file")
          ->type_name("[NAME=]FILE")
          ->allow_extra_args(false);
  app.add_option("--data-set", command.data_set, "Run on input_N.pb, and expect output_N.pb")
      ->type_name("DIR")
      ->excludes(inputs, expected);
  app.add_option("--after", command.earlier_steps, "With a state: first take a step on input_N.pb")
      ->type_name("DIR")
      ->allow_extra_args(false);
  app.add_option("--dim", "A named size of the random inputs (default 1)")
      ->type_name("NAME=SIZE")
      ->take_all()
      ->each([&command](const std::string& setting) { add_size(setting, command); });
  app.add_option("--seed", command.seed, "Of the random inputs (default 0)")->type_name("N");
  app.add_option("--tolerance", command.tolerance, "Relative L2 error (default: by precision)")
      ->check(CLI::Validator(CLI::NonNegativeNumber).description(""))
      ->type_name("X");
  app.add_option("--save", command.save_folder, "Write input_N.npy and output_N.npy")
      ->type_name("DIR");
}

void declare_run_options(CLI::App& app, tecc::run::Command& command) {
  const CLI::Validator positive = CLI::Validator(CLI::PositiveNumber).description("");
  app.option_defaults()->group("Running");
  app.add_flag("--run", "Run once; every other option implies it");
  app.add_flag("--time", command.time, "Print the median and 99th percentile of many runs");
  app.add_flag("--profile", command.profile, "Print each kernel's time and speed");
  app.add_option("--trace", command.trace, "Write a run's kernels as a Chrome trace")
      ->type_name("FILE.json");
  app.add_option("--runs", command.runs, "Runs to measure (default: a second's worth)")
      ->check(positive)
      ->type_name("N");
  app.add_option("--peak-gflops", command.ceilings.gflops,
                 "For --profile (default: measured on cpu)")
      ->check(positive)
      ->type_name("X");
  app.add_option("--peak-gbps", command.ceilings.gbps, "Likewise, the memory bandwidth")
      ->check(positive)
      ->type_name("X");
  app.add_option("--threads", command.threads, "For a cpu model (default: the usable cores)")
      ->envname("TECC_NUM_THREADS")
      ->check(positive)
      ->type_name("N");
  app.add_option("--device", command.device, "The GPU, for a cuda model (default 0)")
      ->type_name("N");
}

// Refuses what would be ignored, and so let a run pass for a check or a measurement.
void check_options_have_effect(const CLI::App& app) {
  const std::map<std::string, std::vector<std::string>> needs{
      {"--tolerance", {"--expect", "--data-set"}},
      {"--runs", {"--time", "--profile", "--trace"}},
      {"--peak-gflops", {"--profile"}},
      {"--peak-gbps", {"--profile"}}};
  const auto is_given = [&](const std::string& name) { return app.count(name) > 0; };
  for (const auto& [option, readers] : needs) {
    if (!is_given(option) || std::ranges::any_of(readers, is_given)) continue;
    throw CLI::ValidationError(option, "it does nothing without " + tecc::join(readers, " or "));
  }
  for (const char* option : {"--data-set", "--save", "--trace"}) {
    if (is_given(option) && app.get_option(option)->as<std::string>().empty()) {
      throw CLI::ValidationError(option, "it is empty");
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  tecc::run::Command command;
  CLI::App app("Inspects, runs, checks, times and profiles a model compiled by tecc-compile.",
               "tecc-run");
  app.set_version_flag("--version", "tecc-run " TECC_VERSION);
  app.footer(kExamples);
  app.get_formatter()->enable_footer_formatting(false);
  app.add_option("library", command.library, "With no options, its signature is printed")
      ->type_name("MODEL.so")
      ->required();
  declare_data_options(app, command);
  declare_run_options(app, command);
  try {
    app.parse(argc, argv);
    check_options_have_effect(app);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kBadUsage;
  }
  command.runs_model = app.parse_order().size() > 1;

  const auto report = [](ExitStatus status, std::string_view message) {
    std::cout.flush();
    std::cerr << "tecc-run: " << (status == kBug ? "internal error: " : "")
              << tecc::printable(message) << '\n';
    return status;
  };
  try {
    if (tecc::run::execute(std::move(command))) return kDone;
    return report(kFailed, "an output differs from the expected one");
  } catch (const tecc::UserError& error) {
    return report(kFailed, error.what());
  } catch (const std::system_error& error) {
    return report(kFailed, error.what());
  } catch (const std::bad_alloc&) {
    return report(kFailed, "out of memory");
  } catch (const std::exception& error) {
    return report(kBug, error.what());
  }
}
