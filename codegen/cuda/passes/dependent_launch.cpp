#include "codegen/cuda/passes/dependent_launch.h"

#include <algorithm>
#include <utility>

#include "codegen/cuda/intrinsics.h"

namespace tecc::cuda {
namespace {

// L2 must hold these beside the weights of the kernel before, and both kernels' tensors.
constexpr int64_t kMostPrefetchedBytes = 8 << 20;

/// Of a table, or of a weight that sizes index, a launch may read only a little.
std::set<const Buffer*> partly_read_buffers(const Kernel& kernel) {
  Indices chosen = kernel.parameters.symbols;
  for_each_stmt(kernel.body, [&](const Stmt& statement) {
    if (statement.kind == StmtKind::kLet && contains(statement.value, ExprKind::kLoad)) {
      chosen.push_back(statement.index);
    }
  });
  for_each_expr(kernel.body, [&](Expr part) {
    if (part->kind == ExprKind::kLet) chosen.push_back(part->indices[0]);
  });
  std::set<const Buffer*> buffers;
  for_each_expr(kernel.body, [&](Expr part) {
    if (part->buffer != nullptr && mentions_any(part->indices[0], chosen)) {
      buffers.insert(part->buffer);
    }
  });
  return buffers;
}

/// Leaves in `start` what also holds for this launch.
void restrict_to(const Launch& launch, const Kernel& kernel, const std::set<const Buffer*>& weights,
                 EarlyStart& start) {
  for (size_t k = 0; k < launch.buffers.size(); ++k) {
    const Buffer* given = launch.buffers[k];
    const Buffer* parameter = kernel.parameters.buffers[k];
    if (!weights.contains(given)) start.dependent.insert(parameter);
    if (!weights.contains(given) || launch.offsets.contains(given) ||
        given->size != parameter->size) {
      std::erase(start.prefetched, parameter);
    }
  }
}

int64_t bytes_of(const Buffer* weight) {
  return weight->size.value() * byte_size(weight->type);
}

void choose_prefetches(const Kernel& kernel, std::vector<const Buffer*>& weights) {
  const std::set<const Buffer*> partly_read = partly_read_buffers(kernel);
  int64_t room = launch_loop_of(kernel.body) == nullptr ? kMostPrefetchedBytes : 0;
  for (const Buffer* weight : std::exchange(weights, {})) {
    if (!weight->size.constant() || bytes_of(weight) > room || partly_read.contains(weight))
      continue;
    weights.push_back(weight);
    room -= bytes_of(weight);
  }
}

}  // namespace

std::vector<EarlyStart> plan_early_starts(const Program& program) {
  std::set<const Buffer*> weights;
  for (const auto& [buffer, weight] : program.weights) weights.insert(buffer);
  std::vector<EarlyStart> starts;
  for (const Kernel& kernel : program.kernels) starts.push_back({{}, kernel.parameters.buffers});
  for_each_launch(program.steps, [&](const Launch& launch) {
    restrict_to(launch, program.kernels[launch.kernel], weights, starts[launch.kernel]);
  });
  for (size_t k = 0; k < starts.size(); ++k) {
    choose_prefetches(program.kernels[k], starts[k].prefetched);
  }
  return starts;
}

Block start_early(Block body, const EarlyStart& start) {
  const auto is_dependent = [&](const Stmt& statement) {
    const KernelParameters used = parameters_of({statement});
    return used.raises_faults || std::ranges::any_of(used.buffers, [&](const Buffer* buffer) {
             return start.dependent.contains(buffer);
           });
  };
  const auto call = [](Expr value) { return Stmt{.kind = StmtKind::kEvaluate, .value = value}; };
  body.insert(std::ranges::find_if(body, is_dependent),
              call(intrinsics::wait_for_earlier_kernels({})));
  Block prefetches;
  for (const Buffer* weight : start.prefetched) {
    const Index bytes = bytes_of(weight);
    prefetches.push_back(call(intrinsics::prefetch_weight({bytes, address_of(weight)})));
  }
  body.insert(body.begin(), prefetches.begin(), prefetches.end());
  return body;
}

}  // namespace tecc::cuda
