#include "frontend/fold_budget.h"

namespace tecc {
namespace {

// For masks and tables that a model computes from nothing.
constexpr int64_t kElementsAlwaysAllowed = 1 << 27;
// A weight may be cast, scaled and reordered, and each step is a constant.
constexpr int64_t kElementsPerStoredOne = 32;

}  // namespace

void FoldBudget::credit(Value value) {
  const Value source = strip_views(value);
  stored_ +=
      new_elements(is_produced_by(source, "unpack") ? source.producer()->operands[0] : value);
}

void FoldBudget::charge(Value value) {
  folded_ += new_elements(value);
  const int64_t allowed = kElementsAlwaysAllowed + kElementsPerStoredOne * stored_;
  if (folded_ > allowed) {
    refuse("the model's constants fold to more than ", allowed, " elements, though it stores only ",
           stored_);
  }
}

int64_t FoldBudget::new_elements(Value value) {
  const Value source = strip_views(value);
  if (!is_produced_by(source, "constant") || !counted_.insert(source.producer()).second) return 0;
  return tensor_of(*source.producer()).size();
}

}  // namespace tecc
