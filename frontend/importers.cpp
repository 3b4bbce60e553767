#include "frontend/importers.h"

#include "frontend/ops/families.h"
#include "frontend/proto/schema.h"

namespace tecc {
namespace {

// The importers follow the ops up to this opset. A newer libonnx may know later changes.
constexpr int kNewestFollowedOpset = 27;

using Table = std::map<std::pair<std::string, std::string>, Importer>;

Table& table() {
  static Table* const importers = [] {
    auto* built_in = new Table;
    for (const auto family : kFamilies) {
      for (const Importer& row : family()) built_in->emplace(std::pair(row.domain, row.op), row);
    }
    return built_in;
  }();
  return *importers;
}

}  // namespace

void register_importer(Importer importer) {
  const std::pair key(importer.domain, importer.op);
  if (!table().emplace(key, std::move(importer)).second) {
    refuse("the op '", key.second, "' of the domain '", key.first, "' has an importer already");
  }
}

const Importer* find_importer(const std::string& domain, const std::string& op) {
  const auto found = table().find({domain, op});
  return found == table().end() ? nullptr : &found->second;
}

Importers all_importers() {
  Importers importers;
  for (const auto& [key, importer] : table()) importers.push_back(importer);
  return importers;
}

bool is_supported(const std::string& domain, const std::string& op, int opset) {
  const Schema* schema = find_schema(domain, op, opset);
  if (find_importer(domain, op) == nullptr) return schema != nullptr && schema->has_body;
  return schema == nullptr || schema->since_version <= kNewestFollowedOpset;
}

}  // namespace tecc
