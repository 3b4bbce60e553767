#pragma once

#include <map>
#include <string>

#include "tools/sim/machine/machine.h"

// Tells the launcher what happened. Faults and warnings also go to standard error at once.
namespace tecc::sim::journal {

using Counts = std::map<std::string, uint64_t, std::less<>>;

void record_launch(const Launch& launch, const Counters& counters, bool from_graph);
void record_fault(std::string_view kind, const std::string& message);
// Only the first warning on a topic is kept. By default the topic is the message.
void record_warning(std::string_view kind, const std::string& message,
                    const std::string& topic = "");
void record_counts(std::string_view section, const Counts& counts);

}  // namespace tecc::sim::journal
