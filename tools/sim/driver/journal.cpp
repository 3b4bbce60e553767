#include "tools/sim/driver/journal.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>

#include "tools/sim/settings.h"

namespace tecc::sim::journal {
namespace {

using Json = nlohmann::ordered_json;

// One write per line, so that the lines of several processes do not mix.
void append(std::string_view section, const Json& entry) {
  const char* path = std::getenv(kJournalVariable);
  if (path == nullptr) return;
  const std::string line =
      Json{{section, entry}}.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
  const int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0 || write(file, line.data(), line.size()) != std::ssize(line)) {
    std::perror("tecc-sim: cannot add to the report");
  }
  if (file >= 0) close(file);
}

void record_finding(std::string_view section, const char* label, std::string_view kind,
                    const std::string& message) {
  std::fprintf(stderr, "tecc-sim: %s (%s): %s\n", label, std::string(kind).c_str(),
               message.c_str());
  append(section, {{"kind", kind}, {"message", message}});
}

}  // namespace

void record_launch(const Launch& launch, const Counters& counters, bool from_graph) {
  Json entry = {
      {"kernel", launch.program->name},
      {"device", launch.device},
      {"grid", launch.grid},
      {"block", launch.block},
      {"shared_memory", launch.program->static_shared_bytes + launch.dynamic_shared_bytes},
      {"from_graph", from_graph}};
  for (const auto& [name, field] : kCounterFields) entry[name] = counters.*field;
  append("launches", entry);
}

void record_fault(std::string_view kind, const std::string& message) {
  record_finding("faults", "fault", kind, message);
}

void record_warning(std::string_view kind, const std::string& message, const std::string& topic) {
  // Never destroyed, since warnings can come while the process exits.
  static auto* const seen = new std::set<std::string>;
  if (seen->insert(topic.empty() ? message : topic).second) {
    record_finding("warnings", "warning", kind, message);
  }
}

void record_counts(std::string_view section, const Counts& counts) {
  append(section, counts);
}

}  // namespace tecc::sim::journal
