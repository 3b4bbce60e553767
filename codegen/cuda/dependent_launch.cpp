#include "codegen/cuda/dependent_launch.h"

#include <algorithm>

namespace tecc::cuda {

std::vector<BufferSet> dependent_parameters(const Program& program) {
  BufferSet weights;
  for (const auto& [buffer, weight] : program.weights) weights.insert(buffer);
  std::vector<BufferSet> dependent(program.kernels.size());
  for_each_launch(program.steps, [&](const Launch& launch) {
    const std::vector<const Buffer*>& parameters =
        program.kernels[launch.kernel].parameters.buffers;
    for (size_t k = 0; k < parameters.size(); ++k) {
      if (!weights.contains(launch.buffers[k])) dependent[launch.kernel].insert(parameters[k]);
    }
  });
  return dependent;
}

size_t independent_statements(const Block& body, const BufferSet& dependent) {
  const auto is_dependent = [&](const Stmt& statement) {
    const KernelParameters used = parameters_of({statement});
    return used.raises_faults || std::ranges::any_of(used.buffers, [&](const Buffer* buffer) {
             return dependent.contains(buffer);
           });
  };
  return std::ranges::find_if(body, is_dependent) - body.begin();
}

}  // namespace tecc::cuda
