#include "ir/loop/program.h"

#include <algorithm>

namespace tecc {
namespace {

template <typename T>
void add_once(std::vector<T>& items, const T& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

}  // namespace

const Buffer* arrival_counters() {
  static const Buffer* const counters = make_buffer("arrivals", DType::kU32, Scope::kGlobal, 256);
  return counters;
}

Index gpu_architecture() {
  static const Index symbol = Index::symbol("sm", 0, 1000);
  return symbol;
}

Index gpu_multiprocessors() {
  static const Index symbol = Index::symbol("multiprocessors", 1, arrival_counters()->size.value());
  return symbol;
}

KernelParameters parameters_of(const Block& body) {
  KernelParameters parameters;
  const auto add_buffer = [&](const Buffer* buffer) {
    if (buffer != nullptr && buffer->scope == Scope::kGlobal) add_once(parameters.buffers, buffer);
  };
  for_each_expr(body, [&](Expr part) {
    add_buffer(part->buffer);
    parameters.raises_faults |= part->kind == ExprKind::kFault;
  });
  for_each_stmt(body, [&](const Stmt& statement) { add_buffer(statement.buffer); });
  for (const Index index : indices_in(body)) {
    for (const Atom* leaf : index.polynomial().leaves) {
      if (leaf->kind == AtomKind::kSymbol) add_once(parameters.symbols, index_of(leaf));
    }
  }
  return parameters;
}

void for_each_launch(const Steps& steps, const std::function<void(const Launch&)>& visitor) {
  for (const Step& step : steps) {
    if (step.launch) visitor(*step.launch);
    for (const Steps& region : step.regions) for_each_launch(region, visitor);
  }
}

}  // namespace tecc
