#include "codegen/emit/exports.h"

#include <algorithm>

#include "codegen/package/files.h"

namespace tecc {
namespace {

constexpr std::string_view kOwnPrefix = "model";

bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

bool is_in_identifier(char c) {
  return is_letter(c) || (c >= '0' && c <= '9') || c == '_';
}

/// What follows the prefix in the name of each function that `header` declares or mentions.
std::set<std::string> function_endings(const std::string& header) {
  std::set<std::string> endings;
  for (size_t at = header.find(kOwnPrefix); at != std::string::npos;
       at = header.find(kOwnPrefix, at)) {
    at += kOwnPrefix.size();
    const auto start = header.begin() + static_cast<ptrdiff_t>(at);
    const auto end = std::find_if_not(start, header.end(), is_in_identifier);
    if (end != header.end() && *end == '(') endings.emplace(start, end);
  }
  return endings;
}

/// Renames the functions, and the guard around them.
std::string with_prefix(const std::string& header, const std::set<std::string>& endings,
                        const std::string& prefix) {
  std::string renamed;
  for (auto start = header.begin(); start != header.end();) {
    const auto end = is_in_identifier(*start)
                         ? std::find_if_not(start, header.end(), is_in_identifier)
                         : start + 1;
    std::string word(start, end);
    const size_t at = word.find(kOwnPrefix);
    const bool is_function = at == 0 && endings.contains(word.substr(kOwnPrefix.size()));
    if (is_function || word == "TECC_FUNCTIONS_OF_model_H" || word == "TECC_STATE_OF_model_H") {
      word.replace(at, kOwnPrefix.size(), prefix);
    }
    renamed += word;
    start = end;
  }
  return renamed;
}

}  // namespace

void check_symbol_prefix(const std::string& prefix) {
  if (prefix.empty() || !is_letter(prefix[0]) || !std::ranges::all_of(prefix, is_in_identifier)) {
    refuse("'", prefix, "' is no C identifier that starts with a letter");
  }
  if (prefix == "tecc" || prefix.starts_with("tecc_")) {
    refuse("'", prefix, "' is reserved for the names inside a library");
  }
}

Exports name_exports(const std::string& prefix, bool has_state) {
  const auto folder = installation_root() / "share/tecc/runtime";
  const std::string header = read_file(folder / "model_abi.h") +
                             (has_state ? "\n" + read_file(folder / "state/model_state.h") : "");
  const std::set<std::string> endings = function_endings(header);
  Exports exports{.declarations = with_prefix(header, endings, prefix),
                  .link_flags = {"-Wl,--version-script=exports.map"}};
  std::string names;
  for (const std::string& ending : endings) {
    names += cat("    ", prefix, ending, ";\n");
    if (prefix == kOwnPrefix) continue;
    exports.link_flags.push_back(cat("-Wl,--defsym=", prefix, ending, "=", kOwnPrefix, ending));
  }
  exports.version_script = {"exports.map", cat("{\n  global:\n", names, "  local: *;\n};\n")};
  return exports;
}

}  // namespace tecc
