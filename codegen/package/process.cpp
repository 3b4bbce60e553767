#include "codegen/package/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>

#include "ir/support/interruption.h"
#include "runtime/cpu/cores.h"
#include "tecc/error.h"

namespace tecc {
namespace {

struct Child {
  const Command* command;
  int output;  // a file in memory
};

constexpr size_t kMostShown = 4000;

std::string read_all(int file) {
  std::string text(std::max<off_t>(lseek(file, 0, SEEK_END), 0), '\0');
  text.resize(std::max<ssize_t>(pread(file, text.data(), text.size(), 0), 0));
  return text;
}

/// Gives an error number, as posix_spawn does.
int spawn(const Child& child, const std::filesystem::path& folder, pid_t& id) {
  std::vector<char*> arguments;
  for (const std::string& word : *child.command) {
    arguments.push_back(const_cast<char*>(word.c_str()));
  }
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, child.output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, child.output, STDERR_FILENO);
  // In a process group of its own, so that one signal reaches the programs that it starts too.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  // The child inherits the folder, as glibc has a file action for that only from 2.29.
  const int own_folder = open(".", O_PATH | O_CLOEXEC);
  int error = own_folder < 0 || chdir(folder.c_str()) != 0 ? errno : 0;
  if (error == 0) {
    error = posix_spawnp(&id, arguments[0], &actions, &attributes, arguments.data(), environ);
    if (fchdir(own_folder) != 0)
      refuse("cannot return to the current folder: ", std::strerror(errno));
  }
  if (own_folder >= 0) close(own_folder);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

}  // namespace

size_t core_count() {
  static const size_t kCount = tecc_usable_cores();
  return kCount;
}

std::vector<std::string> run_commands(const std::vector<Command>& commands,
                                      const std::filesystem::path& folder,
                                      const CommandListener& listener) {
  const DeferredInterruption until_the_children_end;
  std::map<pid_t, Child> running;
  std::vector<std::string> outputs(commands.size());
  std::string failure;
  auto next = commands.begin();
  while (!running.empty() || (next != commands.end() && failure.empty())) {
    if (is_interrupted()) {
      failure = "interrupted";
      for (const auto& [id, child] : running) kill(-id, SIGTERM);
      if (running.empty()) break;
    }
    if (next != commands.end() && failure.empty() && running.size() < core_count()) {
      const Child child{&*next++, memfd_create("output", MFD_CLOEXEC)};
      pid_t id = 0;
      if (const int error = spawn(child, folder, id); error != 0) {
        failure = cat("cannot run '", child.command->front(), "': ", std::strerror(error));
        close(child.output);
      } else {
        running[id] = child;
      }
      continue;
    }
    int status = 0;
    const pid_t id = wait(&status);
    if (id < 0 && errno != EINTR) refuse("cannot wait for a compiler: ", std::strerror(errno));
    const auto finished = running.extract(id);
    if (finished.empty()) continue;
    const Child& child = finished.mapped();
    const size_t number = child.command - commands.data();
    std::string& output = outputs[number];
    output = read_all(child.output);
    if (status != 0 && failure.empty()) {
      failure = cat("'", join(*child.command, " "), "' failed:\n", output.substr(0, kMostShown));
    }
    close(child.output);
    try {
      if (status == 0 && listener) listener(number, output);
    } catch (const UserError& error) {
      failure = error.what();  // the other children must still be waited for
    }
  }
  if (!failure.empty()) refuse(failure);
  return outputs;
}

}  // namespace tecc
