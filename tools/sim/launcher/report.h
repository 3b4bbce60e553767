#pragma once

#include <iosfwd>
#include <nlohmann/json.hpp>

namespace tecc::sim {

using Report = nlohmann::ordered_json;

// Merges what the command's processes wrote to the journal.
Report read_journal(std::istream& journal);

// One row per kernel, summed over its launches.
void print_table(const Report& report, std::ostream& out);

}  // namespace tecc::sim
