// Per-kernel times over many runs, as a table and as a trace.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/model_abi.h"
#include "tools/run/ceilings.h"

namespace tecc::run {

class Profile {
 public:
  void add_run(std::span<const model_profile_event> events);

  // One row per launch in program order, with its median time per run.
  std::string table(const Ceilings& ceilings) const;

 private:
  struct Launch {
    std::string name;
    std::vector<double> nanoseconds;  // per run
    // Of the latest run:
    int64_t calls = 0;
    double flops = 0;
    double bytes = 0;
  };

  std::map<int64_t, Launch> launches_;
};

// One run in the JSON that chrome://tracing and Perfetto read.
std::string chrome_trace(std::span<const model_profile_event> events);

}  // namespace tecc::run
