#include "codegen/common/irregular.h"

#include "codegen/common/append.h"
#include "codegen/common/fft.h"
#include "codegen/common/irregular_kernels.h"

namespace tecc {
namespace {

constexpr int64_t kThreadsPerBlock = 128;
// Inserting costs up to this many moves for each element, but on most data next to none.
constexpr int64_t kMostInserted = 128;

// For so few of so short a row, nothing is quicker.
constexpr int64_t kFewInserted = 32;
constexpr int64_t kShortRow = 2048;

using Condition = bool (*)(const Node&);

Implementation implementation(std::string name, std::string op, Device device,
                              void (*build)(const irregular::Launches&), Condition takes = nullptr,
                              int priority = 10) {
  const auto plan = [=](const Node& node, const Target&) -> std::vector<KernelPlan> {
    if (takes != nullptr && !takes(node)) return {};
    return {{.takes_epilogue = false,
             .build = [&node, device, build](KernelBuilder& kernel, Ports& ports) {
               build({node, device, kernel, ports, ports.result_buffer(0)});
             }}};
  };
  return {cat(device, ".", name), std::move(op), device, priority, plan};
}

bool wants_few(const Node& argsort) {
  return argsort.result().dim(1).upper_bound() <= kMostInserted;
}

bool may_be_long(const Node& argsort) {
  return argsort.operands[0].dim(1).upper_bound() > kMostInserted;
}

bool drops_many(const Node& argsort) {
  const Index length = argsort.operands[0].dim(1);
  const Index count = argsort.result().dim(1);
  return count != length &&
         (count.upper_bound() > kFewInserted || length.upper_bound() > kShortRow);
}

}  // namespace

namespace irregular {

void Launches::for_each(const Shape& shape, const std::function<void(const Indices&)>& body) const {
  spread(shape, body);
  kernel.next_launch();
}

void Launches::spread(const Shape& shape, const std::function<void(const Indices&)>& body) const {
  const Index count = product(shape);
  if (device == Device::kCpu) {
    kernel.loop("task", count, LoopKind::kParallel,
                [&](Index task) { body(delinearize(task, shape)); });
  } else {
    kernel.loop("block", ceildiv(count, kThreadsPerBlock), LoopKind::kBlockX, [&](Index block) {
      kernel.loop("thread", kThreadsPerBlock, LoopKind::kThreadX, [&](Index thread) {
        const Index task = block * kThreadsPerBlock + thread;
        kernel.when(less(task, count), [&] { body(delinearize(task, shape)); });
      });
    });
  }
}

const Buffer* Launches::local(const std::string& name, Expr initial) const {
  const Buffer* variable = kernel.allocate(name, initial.type(), Scope::kRegister);
  kernel.store(variable, 0, initial);
  return variable;
}

Index bits_for(KernelBuilder& kernel, Index count) {
  const Index bit = Index::variable("bit", 62);
  const Expr is_needed = less(call(Fn::kShiftLeft, {Index(1), bit}), count);
  return kernel.let("bits", sum({bit}, cast(DType::kI64, is_needed)), 63);
}

Index power_of_two(KernelBuilder& kernel, Index bits, Index most) {
  if (bits.constant()) return int64_t{1} << bits.value();
  return kernel.let("mask", call(Fn::kShiftLeft, {Index(1), bits}) - Expr(Index(1)), most) + 1;
}

Index exceeds(Index size, int64_t limit) {
  return size.upper_bound() <= limit ? 0 : min(floordiv(size, limit + 1), 1);
}

}  // namespace irregular

void register_irregular_implementations(Registry& registry) {
  using namespace irregular;
  for (const Device device : {Device::kCpu, Device::kCuda}) {
    registry.add(implementation("cumulative", "cumulative", device, build_cumulative));
    registry.add(implementation("scatter", "scatter", device, build_scatter));
    registry.add(implementation("suppress", "suppress", device, build_suppress));
    registry.add(implementation("tree_ensemble", "tree_ensemble", device, build_tree_ensemble));
    registry.add({cat(device, ".append"), "append_in_place", device, 10, plan_append});
    registry.add({cat(device, ".fft"), "fft", device, 10, plan_fft});
  }
  registry.add(implementation("insertion_sort", "argsort", Device::kCpu, build_insertion_sort,
                              wants_few, 20));
  registry.add(
      implementation("selection", "argsort", Device::kCpu, build_selection, drops_many, 30));
  registry.add(implementation("merge_sort", "argsort", Device::kCpu, build_merge_sort));
  registry.add(
      implementation("radix_sort", "argsort", Device::kCpu, build_radix_sort, may_be_long, 15));
  registry.add(implementation("rank_sort", "argsort", Device::kCuda, build_rank_sort));
}

}  // namespace tecc
