#include "tools/run/profile.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "tools/run/runner.h"

namespace tecc::run {
namespace {

struct Row {
  std::string name;
  int64_t calls = 0;
  double nanoseconds = 0;
  double flops = 0;
  double bytes = 0;
  double floor_nanoseconds = 0;  // the time at the ceiling that binds
};

std::string ratio(double amount, double divisor, std::string_view unit = "") {
  return amount > 0 && divisor > 0 ? std::format("{:.1f}{}", amount / divisor, unit) : "-";
}

double floor_nanoseconds(double amount, double ceiling) {
  return ceiling > 0 ? amount / ceiling : 0;
}

}  // namespace

void Profile::add_run(std::span<const model_profile_event> events) {
  for (auto& [index, launch] : launches_) launch.calls = 0;
  for (const model_profile_event& event : events) {
    Launch& launch = launches_[event.launch];
    if (launch.calls++ == 0) {
      launch.name = event.name;
      launch.nanoseconds.push_back(0);
      launch.flops = launch.bytes = 0;
    }
    launch.nanoseconds.back() += static_cast<double>(event.duration_ns);
    launch.flops += event.flops;
    launch.bytes += event.bytes;
  }
}

std::string Profile::table(const Ceilings& ceilings) const {
  std::vector<Row> rows;
  Row total{"total"};
  size_t width = std::string_view("kernel").size();
  for (const auto& [index, launch] : launches_) {
    const Row& row = rows.emplace_back(Row{
        launch.name, launch.calls, quantile(launch.nanoseconds, 0.5), launch.flops, launch.bytes,
        std::max(floor_nanoseconds(launch.flops, ceilings.gflops),
                 floor_nanoseconds(launch.bytes, ceilings.gbps))});
    total.calls += row.calls;
    total.nanoseconds += row.nanoseconds;
    total.flops += row.flops;
    total.bytes += row.bytes;
    total.floor_nanoseconds += row.floor_nanoseconds;
    width = std::max(width, row.name.size());
  }
  rows.push_back(total);

  const auto line = [width](std::string_view name, const auto&... cells) {
    return std::format("{:{}} {:>6} {:>11} {:>7} {:>9} {:>8} {:>8}\n", name, width, cells...);
  };
  std::string text = line("kernel", "calls", "time (us)", "share", "GFLOP/s", "GB/s", "ceiling");
  for (const Row& row : rows) {
    text += line(row.name, row.calls, ratio(row.nanoseconds, 1000),
                 ratio(100 * row.nanoseconds, total.nanoseconds, "%"),
                 ratio(row.flops, row.nanoseconds), ratio(row.bytes, row.nanoseconds),
                 ratio(100 * row.floor_nanoseconds, row.nanoseconds, "%"));
  }
  return text;
}

std::string chrome_trace(std::span<const model_profile_event> events) {
  nlohmann::json list = nlohmann::json::array();
  for (const model_profile_event& event : events) {
    list.push_back({{"name", event.name},
                    {"cat", "kernel"},
                    {"ph", "X"},
                    {"pid", 0},
                    {"tid", 0},
                    {"ts", static_cast<double>(event.start_ns) / 1000},
                    {"dur", static_cast<double>(event.duration_ns) / 1000},
                    {"args", {{"flops", event.flops}, {"bytes", event.bytes}}}});
  }
  const nlohmann::json trace = {{"traceEvents", list}, {"displayTimeUnit", "ns"}};
  return trace.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace tecc::run
