// A plugin that makes the mistake named by $PLUGIN_FAULT. It turns each Neg into an op of its own.
#include <cstdlib>

#include "tecc/plugin.h"

namespace tecc {
namespace {

bool has_fault(std::string_view name) {
  const char* fault = std::getenv("PLUGIN_FAULT");
  return fault != nullptr && fault == name;
}

void maybe_throw(std::string_view place) {
  if (has_fault(place)) throw std::out_of_range("a bug in the plugin");
}

std::vector<TensorType> infer(const Node& node) {
  maybe_throw("infer");
  return {node.operands[0].type()};
}

Expr compute(const Node& node, const Indices& at) {
  maybe_throw("compute");
  if (has_fault("free variable")) return node.in(0, {Index::variable("stray", 2)});
  if (has_fault("compute type")) return cast(DType::kF64, node.in(0, at));
  return has_fault("wrong meaning") ? node.in(0, at) : -node.in(0, at);
}

Value match_neg(Match& match) {
  maybe_throw("pattern");
  if (!is_pointwise(match.root(), Fn::kNeg)) return {};
  const Value result = add_node(match.builder(), "negate", match.root().operands);
  return has_fault("pattern type") ? convert(match.builder(), result, DType::kF64) : result;
}

void schedule(Schedule& schedule) {
  maybe_throw("schedule");
  if (has_fault("illegal")) schedule.output().unroll(schedule.output().axis(0));
}

}  // namespace
}  // namespace tecc

TECC_PLUGIN(plugin) {
  using namespace tecc;
  maybe_throw("entry");
  if (has_fault("no exception")) throw 1;
  plugin.add_op({has_fault("taken name") ? "matmul" : "negate", infer, compute});
  plugin.add_pattern(match_neg);
  plugin.add_implementation({"faulty", has_fault("unknown op") ? "nonesuch" : "negate",
                             Device::kCpu, 100, nullptr, schedule});
}
