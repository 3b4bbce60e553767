#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>

#include "tools/sim/ptx/syntax.h"

namespace tecc::sim {

struct Symbol {
  enum class Kind : uint8_t { kRegister, kVariable, kDynamicShared, kLabel, kBranchTargets };

  Kind kind = Kind::kRegister;
  uint64_t value = 0;  // a Register, an address in `space`, or a Label
  Space space = Space::kRegister;
  uint32_t register_count = 0;
  const ptx::Statement* targets = nullptr;
};

// The names that one pair of braces declares.
class Scope {
 public:
  explicit Scope(const Scope* parent) : parent_(parent) {}

  void declare(std::string_view name, const Symbol& symbol) { symbols_[name] = symbol; }
  // Declares name0, name1... as the registers from symbol.value on.
  void declare_range(std::string_view name, const Symbol& symbol) { ranges_[name] = symbol; }

  std::optional<Symbol> find(std::string_view name) const {
    if (const auto found = symbols_.find(name); found != symbols_.end()) return found->second;
    const size_t digits = name.find_last_not_of("0123456789") + 1;
    const auto range = ranges_.find(name.substr(0, digits));
    if (range != ranges_.end() && digits < name.size()) {
      uint64_t index = 0;
      for (const char digit : name.substr(digits)) index = index * 10 + (digit - '0');
      if (index < range->second.register_count) return Symbol{.value = range->second.value + index};
    }
    return parent_ != nullptr ? parent_->find(name) : std::nullopt;
  }

 private:
  const Scope* parent_;
  std::unordered_map<std::string_view, Symbol> symbols_;
  std::unordered_map<std::string_view, Symbol> ranges_;
};

}  // namespace tecc::sim
