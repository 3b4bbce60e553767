#include "ir/schedule/strategy.h"

#include <algorithm>
#include <array>

namespace tecc {

std::string to_string(Device device) {
  return device == Device::kCpu ? "cpu" : "cuda";
}

std::string to_string(Precision precision) {
  constexpr std::array kNames{"fp32", "tf32", "fp16", "bf16"};
  return kNames.at(static_cast<size_t>(precision));
}

void Registry::add(Implementation implementation) {
  implementations_.push_front(std::move(implementation));
}

std::vector<const Implementation*> Registry::find(std::string_view op, Device device) const {
  std::vector<const Implementation*> found;
  for (const Implementation& implementation : implementations_) {
    if (implementation.op == op && implementation.device == device) {
      found.push_back(&implementation);
    }
  }
  std::ranges::stable_sort(found, std::greater(), &Implementation::priority);
  return found;
}

KernelBuild dispatch(std::vector<Variant> variants) {
  return [variants = std::move(variants)](KernelBuilder& kernel, Ports& ports) {
    Expr is_open = boolean(true);
    for (const auto& [condition, build] : variants) {
      kernel.launches_when(is_open && condition, [&] { build(kernel, ports); });
      is_open = is_open && !condition;
    }
  };
}

std::vector<int> channels_last(int rank) {
  std::vector<int> order{0};
  for (int axis = 2; axis < rank; ++axis) order.push_back(axis);
  order.push_back(1);
  return order;
}

}  // namespace tecc
