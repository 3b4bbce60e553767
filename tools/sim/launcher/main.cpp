// tecc-sim: runs a command with the stand-in driver first on its library path.

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "tools/sim/launcher/report.h"
#include "tools/sim/settings.h"

namespace tecc::sim {
namespace {

namespace fs = std::filesystem;

constexpr int kFoundFault = 1;
constexpr int kBadUsage = 2;
constexpr int kCannotSimulate = 70;
constexpr int kCannotRun = 127;
constexpr int kKilledBySignal = 128;

struct Options {
  std::vector<std::string> devices = {std::string(kDefaultDevice)};
  int driver_version = kDefaultDriverVersion;
  std::optional<uint64_t> memory_bytes;
  std::string failing_call;
  uint64_t failing_count = 0;
  uint64_t seed = 0;
  std::string report;
  bool table = false;
  bool recycles_memory = false;
  std::vector<std::string> command;
};

fs::path find_stand_in() {
  const fs::path prefix = fs::canonical("/proc/self/exe").parent_path().parent_path();
  const fs::path library = prefix / "lib/tecc/sim/libcuda.so.1";
  if (!fs::exists(library)) {
    throw std::runtime_error("the stand-in driver " + library.string() + " is missing");
  }
#ifdef TECC_SIM_NEEDS_AVX2
  if (!__builtin_cpu_supports("x86-64-v3")) {
    throw std::runtime_error(
        "this build needs a processor with AVX2; configure with -DTECC_SIM_AVX2=OFF");
  }
#endif
  return library;
}

bool is_driver_call(const std::string& name) {
  void* library = dlopen(find_stand_in().c_str(), RTLD_LAZY);
  return library != nullptr && (dlsym(library, name.c_str()) != nullptr ||
                                dlsym(library, (name + "_v2").c_str()) != nullptr);
}

void parse_driver_version(const std::string& argument, Options& options) {
  const std::vector<std::string> parts = CLI::detail::split(argument, '.');
  unsigned major = 0;
  unsigned minor = 0;
  if (parts.size() != 2 || !CLI::detail::lexical_cast(parts[0], major) ||
      !CLI::detail::lexical_cast(parts[1], minor)) {
    throw CLI::ValidationError("--driver", "expected a CUDA version such as 12.4");
  }
  options.driver_version = static_cast<int>(1000 * major + 10 * minor);
}

void parse_failure(const std::string& argument, Options& options) {
  std::string count = argument;
  if (argument.starts_with("cu")) {
    const size_t colon = argument.find(':');
    options.failing_call = argument.substr(0, std::min(colon, argument.find('_')));
    if (!is_driver_call(options.failing_call)) {
      throw CLI::ValidationError("--fail", "the stand-in driver has no " + options.failing_call);
    }
    count = colon == std::string::npos ? "1" : argument.substr(colon + 1);
  }
  if (!CLI::detail::lexical_cast(count, options.failing_count) || options.failing_count == 0) {
    throw CLI::ValidationError("--fail", "expected N, cuName or cuName:N, counting from 1");
  }
}

void describe_options(CLI::App& app, Options& options) {
  std::vector<std::string> devices = {"none"};
  for (const Profile& profile : kProfiles) devices.emplace_back(profile.name);
  app.add_option("--device", options.devices, "The GPU; a list gives several")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(devices))
      ->capture_default_str();
  app.add_option("--report", options.report, "Write launches, counters, faults and leaks as JSON")
      ->type_name("FILE");
  app.add_flag("--table", options.table, "Print the counters per kernel to standard error");
  app.add_option_function<std::string>(
         "--driver", [&](const std::string& value) { parse_driver_version(value, options); },
         "The CUDA version that the driver supports [13.0]")
      ->type_name("X.Y");
  app.add_option("--memory", options.memory_bytes, "Memory per device, such as 512MB")
      ->transform(CLI::AsSizeValue(false));
  app.add_option_function<std::string>(
         "--fail", [&](const std::string& value) { parse_failure(value, options); },
         "Make the Nth driver call, or the Nth of one name, fail")
      ->type_name("N|NAME[:N]");
  app.add_flag("--recycle-memory", options.recycles_memory,
               "Free memory without waiting, and give its address to the next allocation");
  app.add_option("--seed", options.seed, "Chooses the order of blocks and warps");
  app.add_option("command", options.command, "The command to run, after --")->required();
  app.set_version_flag("--version", "tecc-sim " TECC_VERSION);
  app.positionals_at_end();
}

// A file that the command's processes append to.
class Journal {
 public:
  Journal() : path_(fs::absolute(fs::temp_directory_path()) / "tecc-sim-XXXXXX") {
    const int file = mkstemp(path_.data());
    if (file < 0) throw std::system_error(errno, std::generic_category(), "cannot create " + path_);
    close(file);
  }
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

void export_settings(const Options& options, const Journal& journal) {
  const auto set = [](const char* name, const std::string& value) {
    setenv(name, value.c_str(), 1);
  };
  constexpr const char* kLibraryPath = "LD_LIBRARY_PATH";
  const char* others = std::getenv(kLibraryPath);
  set(kLibraryPath, find_stand_in().parent_path().string() +
                        (others != nullptr && *others != '\0' ? std::string(":") + others : ""));
  set(kDevicesVariable, CLI::detail::join(options.devices));
  set(kDriverVariable, std::to_string(options.driver_version));
  set(kFailCallVariable, options.failing_call);
  set(kFailCountVariable, std::to_string(options.failing_count));
  set(kSeedVariable, std::to_string(options.seed));
  set(kRecycleVariable, options.recycles_memory ? "1" : "0");
  set(kJournalVariable, journal.path());
  unsetenv(kMemoryVariable);
  if (options.memory_bytes) set(kMemoryVariable, std::to_string(*options.memory_bytes));
}

std::atomic<pid_t> child = 0;

int run_command(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  pid_t started = 0;
  if (const int error =
          posix_spawnp(&started, arguments[0], nullptr, nullptr, arguments.data(), environ)) {
    std::cerr << "tecc-sim: cannot run " << command[0] << ": "
              << std::generic_category().message(error) << '\n';
    return kCannotRun;
  }
  // A signal ends the command, and the report is still written.
  child = started;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    std::signal(number, [](int received) { kill(child, received); });
  }
  int status = 0;
  while (waitpid(started, &status, 0) < 0) {
    if (errno != EINTR) {
      throw std::system_error(errno, std::generic_category(), "cannot wait for the command");
    }
  }
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) std::signal(number, SIG_DFL);
  return WIFSIGNALED(status) ? kKilledBySignal + WTERMSIG(status) : WEXITSTATUS(status);
}

/// Whether writing a report there would destroy something else.
bool holds_other_data(const fs::path& path) {
  if (!fs::is_regular_file(path) || fs::is_empty(path)) return false;
  return !Report::parse(std::ifstream(path), nullptr, false).contains("launches");
}

int simulate(const Options& options) {
  if (holds_other_data(options.report)) {
    std::cerr << "tecc-sim: " << options.report
              << " is no report of tecc-sim, so it is not replaced\n";
    return kBadUsage;
  }
  // Checked first, so that a long run is not lost to a mistyped path.
  if (!options.report.empty() && !std::ofstream(options.report, std::ios::app)) {
    std::cerr << "tecc-sim: cannot write " << options.report << '\n';
    return kBadUsage;
  }
  const Journal journal;
  export_settings(options, journal);
  const int status = run_command(options.command);

  std::ifstream lines(journal.path());
  const Report report = read_journal(lines);
  if (options.table) print_table(report, std::cerr);
  if (!options.report.empty() && !(std::ofstream(options.report) << report.dump(2) << '\n'
                                                                 << std::flush)) {
    throw std::runtime_error("cannot write " + options.report);
  }
  return status == 0 && !report["faults"].empty() ? kFoundFault : status;
}

int parse_and_simulate(int argc, char** argv) {
  CLI::App app("Runs a command with a simulated NVIDIA GPU in place of the driver.", "tecc-sim");
  Options options;
  describe_options(app, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  // CLI11 would take an argument such as [a,b] for a list, and split it.
  char** const dashes = std::find(argv, argv + argc - 1, std::string_view("--"));
  if (dashes + 1 < argv + argc && dashes[1] == options.command[0]) {
    options.command.assign(dashes + 1, argv + argc);
  }
  return simulate(options);
}

}  // namespace
}  // namespace tecc::sim

int main(int argc, char** argv) {
  try {
    return tecc::sim::parse_and_simulate(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "tecc-sim: " << error.what() << '\n';
    return tecc::sim::kCannotSimulate;
  }
}
