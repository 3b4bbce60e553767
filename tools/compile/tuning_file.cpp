#include "tools/compile/tuning_file.h"

#include <nlohmann/json.hpp>

#include "codegen/files.h"

namespace tecc {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kTuningVersion = 1;

}  // namespace

Tuning read_tuning(const std::filesystem::path& path) {
  Tuning tuning;
  try {
    const Json file = Json::parse(read_file(path));
    if (const int version = file.at("version"); version != kTuningVersion) {
      refuse(path.string(), " has version ", version, ", and this tecc reads version ",
             kTuningVersion);
    }
    for (const Json& entry : file.at("choices")) {
      tuning[entry.at("kernel")] = {entry.at("implementation"), entry.at("config")};
    }
  } catch (const Json::exception& error) {
    refuse(path.string(), " is no tuning file: ", error.what());
  }
  return tuning;
}

void write_tuning(const std::filesystem::path& path, const Tuning& tuning) {
  Json choices = Json::array();
  for (const auto& [key, pick] : tuning) {
    choices.push_back(
        {{"kernel", key}, {"implementation", pick.implementation}, {"config", pick.config}});
  }
  const Json file{{"version", kTuningVersion}, {"choices", choices}};
  const std::filesystem::path parent = std::filesystem::absolute(path).parent_path();
  std::filesystem::create_directories(parent);
  const TemporaryFolder scratch(parent);
  write_file(scratch.path() / "tuning",
             {file.dump(2, ' ', false, Json::error_handler_t::replace), "\n"});
  std::filesystem::rename(scratch.path() / "tuning", path);
}

}  // namespace tecc
