#include "codegen/package/c_compiler.h"

#include <unistd.h>

#include <cstdlib>
#include <map>
#include <sstream>

#include "codegen/package/digest.h"
#include "codegen/package/files.h"
#include "codegen/package/progress.h"
#include "ir/ops/ops.h"

namespace tecc {
namespace {

namespace fs = std::filesystem;

fs::path find_on_path(const std::string& program) {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path == nullptr ? "" : path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    fs::path file = fs::path(folder) / program;
    if (access(file.c_str(), X_OK) == 0) return file;
  }
  return program;
}

}  // namespace

// The commands run in another folder, where a relative path would mean something else.
CCompiler::CCompiler(const std::string& program, fs::path folder)
    : program_(program.find('/') == std::string::npos ? program : fs::absolute(program).string()),
      folder_(std::move(folder)) {
  if (access(find_on_path(program_).c_str(), X_OK) != 0) {
    refuse("there is no C compiler '", program,
           "': install gcc or clang, or pip's tecc[cc], or name one with --cc");
  }
}

Command CCompiler::command_for(const Command& flags, const Command& arguments) const {
  const Command start{program_, "-I", installation_root() / "share/tecc", "-pipe"};
  return concatenated(concatenated(start, flags), arguments);
}

/// All but the source that decides an object. With -v a compiler tells its version and what a
/// wrapper or the environment adds to the flags, and -E shows the system's headers.
std::string CCompiler::identity(const Command& flags) const {
  const fs::path prelude = installation_root() / "share/tecc/runtime/kernel/host.h";
  const Command probe = command_for(flags, {"-v", "-E", "-dD", "-x", "c", prelude});
  // In a folder that is the same each time, as clang prints it.
  const std::string account = run_commands({probe}, "/")[0];
  return digest_of(
      {identify_file(find_on_path(program_)), join(flags, " "), account, preludes_digest()});
}

void CCompiler::compile(const std::vector<Unit>& units, Cache& cache) const {
  std::map<Command, std::string> identities;
  std::vector<Command> commands;
  std::vector<std::pair<std::string, fs::path>> objects;  // by command, with the key if it has one
  for (const Unit& unit : units) {
    std::string key;
    // What an assembly file embeds is not in its text.
    if (cache.is_on() && unit.source.ends_with(".c")) {
      if (!identities.contains(unit.flags)) identities[unit.flags] = identity(unit.flags);
      key = digest_of({identities[unit.flags], unit.source, read_file(folder_ / unit.source)});
    }
    if (const auto object = key.empty() ? std::nullopt : cache.find(key)) {
      write_file(folder_ / unit.object(), {*object});
      continue;
    }
    commands.push_back(command_for(unit.flags, {"-c", unit.source, "-o", unit.object()}));
    objects.emplace_back(key, folder_ / unit.object());
  }
  Progress progress("compiling", std::ssize(commands));
  run_commands(commands, folder_, [&](size_t number, const std::string&) {
    const auto& [key, object] = objects[number];
    if (!key.empty()) cache.store(key, read_file(object));
    progress.advance();
  });
}

void CCompiler::expect_family(const std::string& family) const {
  const std::string machine = run_commands({{program_, "-dumpmachine"}}, folder_)[0];
  if (machine.starts_with(family)) return;
  refuse(program_, " builds for ", machine.substr(0, machine.find_first_of("-\n")),
         ": give --cc a compiler for ", family, ", such as ", family, "-linux-gnu-gcc");
}

void CCompiler::run(const Command& arguments) const {
  run_commands({concatenated({program_}, arguments)}, folder_);
}

}  // namespace tecc
