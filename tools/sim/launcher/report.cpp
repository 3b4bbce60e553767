#include "tools/sim/launcher/report.h"

#include <algorithm>
#include <format>
#include <istream>
#include <ostream>

#include "tools/sim/machine/counters.h"

namespace tecc::sim {
namespace {

constexpr int kReportVersion = 1;

struct Row {
  std::string kernel;
  uint64_t launches = 0;
  Counters sum;

  void add(const Report& launch) {
    ++launches;
    for (const auto& [name, field] : kCounterFields) sum.*field += launch[name].get<uint64_t>();
  }
};

std::string percentage(uint64_t part, uint64_t whole) {
  return whole == 0
             ? "-"
             : std::format("{:.1f}%", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string millions(uint64_t count) {
  return std::format("{:.2f}", static_cast<double>(count) / 1e6);
}

}  // namespace

Report read_journal(std::istream& journal) {
  Report report = {{"version", kReportVersion}, {"launches", Report::array()},
                   {"faults", Report::array()}, {"warnings", Report::array()},
                   {"calls", Report::object()}, {"leaks", Report::object()}};
  for (std::string line; std::getline(journal, line);) {
    // A process that was killed may have left half a line.
    const Report record = Report::parse(line, nullptr, false);
    if (record.is_discarded()) continue;
    Report& section = report.at(record.begin().key());
    if (section.is_array()) {
      section.push_back(record.front());
      continue;
    }
    for (const auto& [name, count] : record.front().items()) {
      section[name] = section.value(name, uint64_t{0}) + count.get<uint64_t>();
    }
  }
  return report;
}

void print_table(const Report& report, std::ostream& out) {
  std::vector<Row> rows;
  Row total = {"total"};
  for (const Report& launch : report["launches"]) {
    const auto kernel = launch["kernel"].get<std::string>();
    auto row = std::ranges::find(rows, kernel, &Row::kernel);
    if (row == rows.end()) row = rows.insert(row, {kernel});
    row->add(launch);
    total.add(launch);
  }
  rows.push_back(total);

  size_t width = std::string_view("kernel").size();
  for (const Row& row : rows) width = std::max(width, row.kernel.size());
  constexpr std::string_view kFormat =
      "{:<{}} {:>8} {:>9} {:>11} {:>7} {:>9} {:>10} {:>10} {:>9}\n";
  out << std::format(kFormat, "kernel", width, "launches", "blocks", "M mul-adds", "tensor",
                     "MB read", "MB written", "sector use", "conflicts");
  for (const auto& [kernel, launches, sum] : rows) {
    const uint64_t multiply_adds = sum.tensor_multiply_adds + sum.scalar_multiply_adds;
    out << std::format(
        kFormat, kernel, width, launches, sum.blocks, millions(multiply_adds),
        percentage(sum.tensor_multiply_adds, multiply_adds), millions(sum.global_bytes_read),
        millions(sum.global_bytes_written),
        percentage(sum.global_sectors_ideal, sum.global_sectors),
        percentage(sum.shared_cycles - sum.shared_cycles_ideal, sum.shared_cycles_ideal));
  }
}

}  // namespace tecc::sim
