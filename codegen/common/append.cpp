#include "codegen/common/append.h"

#include "ir/ops/ops.h"

namespace tecc {
namespace {

constexpr int kRows = 1;
constexpr int kLengths = 2;
constexpr int64_t kGpuLanes = 4;

class Appender {
 public:
  Appender(KernelBuilder& kernel, Ports& ports, const Node& node)
      : kernel_(kernel),
        ports_(ports),
        node_(node),
        axis_(static_cast<int>(node.integer("axis"))) {}

  /// A task has `run` neighbouring elements.
  void build(Index run) {
    Shape tasks = node_.operands[kRows].shape();
    tasks.back() = tasks.back() == run ? 1 : floordiv(tasks.back(), run);
    run_ = run;
    kernel_.loop("task", product(tasks), LoopKind::kParallel, [&](Index task) {
      at_ = delinearize(task, tasks);
      if (node_.operands.size() > kLengths) return write_at_own_length();
      write(node_.attribute<Index>("first"), false);
    });
  }

 private:
  void write(Index first, bool zeros) {
    kernel_.loop("lane", run_, LoopKind::kVector, [&](Index lane) {
      Indices at = at_;
      at.back() = at.back() * run_ + lane;
      const Expr element = ports_.in(kRows, at);
      at[axis_] = at[axis_] + first;
      kernel_.store(ports_.result_buffer(0), linearize(at, node_.result().shape()),
                    zeros ? literal(element.type(), 0) : element);
    });
  }

  /// A bad length writes nothing, so that the state stays whole.
  void write_at_own_length() {
    const Index longest = node_.attribute<Index>("first");
    const Index count = node_.operands[kRows].dim(axis_);
    const Expr given = ports_.in(kLengths, {at_[0]});
    const Expr checked = if_then_else(in_range(given, longest + 1), given,
                                      fault(DType::kI64, node_.attribute<std::string>("message")));
    const Index length = kernel_.let("length", checked, longest + 1);
    kernel_.when(in_range(given, longest + 1), [&] {
      write(length, false);
      kernel_.when(less_equal(length + count, longest + at_[axis_]), [&] { write(longest, true); });
    });
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const Node& node_;
  int axis_;
  Index run_;
  Indices at_;  // of the task in hand
};

}  // namespace

std::vector<KernelPlan> plan_append(const Node& node, const Target& target) {
  const Value rows = node.operands[kRows];
  const bool is_along_runs = node.integer("axis") == rows.rank() - 1;
  Index run = target.device == Device::kCpu ? rows.dim(-1) : kGpuLanes;
  if (is_along_runs || (run != rows.dim(-1) && !is_multiple(rows.dim(-1), run))) run = 1;
  KernelPlan plan{.takes_epilogue = false};
  plan.inputs[kRows].takes_expression = true;
  plan.build = [&node, run](KernelBuilder& kernel, Ports& ports) {
    if (product(node.operands[kRows].shape()) != 0) Appender(kernel, ports, node).build(run);
  };
  return {plan};
}

}  // namespace tecc
