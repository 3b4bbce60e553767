#include "codegen/cpu/kernels/runs.h"

#include <algorithm>

#include "ir/ops/ops.h"

namespace tecc::cpu {

Runs runs_of(Index variable, int64_t longest) {
  const auto extent = variable.extent().constant();
  return {variable, extent && *extent <= longest ? std::max<int64_t>(*extent, 1) : longest};
}

void for_each_task(KernelBuilder& kernel, const Indices& leading, Index runs,
                   const std::function<void(Index, const Substitution&)>& body) {
  kernel.loop("task", product(extents_of(leading)) * runs, LoopKind::kParallel,
              [&](Index task) { body(mod(task, runs), unflatten(floordiv(task, runs), leading)); });
}

void store_all(KernelBuilder& kernel, const std::vector<Output>& outputs, const Substitution& at) {
  for (const Output& output : outputs) {
    kernel.store(output.buffer, substitute(output.address, at), substitute(output.value, at));
  }
}

}  // namespace tecc::cpu
