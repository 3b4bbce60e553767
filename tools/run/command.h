// What tecc-run does, once its command line is read.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/run/ceilings.h"

namespace tecc::run {

struct Command {
  std::string library;
  bool runs_model = false;  // otherwise it only prints the signature

  std::vector<std::string> inputs;
  std::vector<std::string> expected;
  std::string data_set;
  std::vector<std::string> earlier_steps;  // folders
  std::map<std::string, int64_t> sizes;
  uint64_t seed = 0;
  std::optional<double> tolerance;
  std::string save_folder;

  bool time = false;
  bool profile = false;
  std::string trace;
  int runs = 0;
  Ceilings ceilings;

  int threads = 0;
  int device = 0;
};

// False if an output differs from the expected one.
bool execute(Command command);

}  // namespace tecc::run
