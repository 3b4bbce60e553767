#pragma once

#include <functional>

#include "tools/run/abi_tensor.h"
#include "tools/run/library.h"
#include "tools/run/tensors.h"

namespace tecc::run {

// Runs a model on one set of inputs, as often as wanted.
class Runner {
 public:
  // Makes the first run, which finds the outputs' shapes. With a state, every run is the step that
  // follows those on `earlier_inputs`.
  Runner(const Library& library, const std::vector<Tensor>& inputs,
         const model_context_options& options,
         const std::vector<std::vector<Tensor>>& earlier_inputs = {});
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  // Puts a state back to where it was before the first run.
  void rewind();
  // Runs into the same buffers, as a deployment's steady state does.
  void run();

  std::vector<Tensor> outputs() const;

  // The latest run's kernels. The context must be a profiling one.
  std::span<const model_profile_event> profile() const;

 private:
  using State = std::shared_ptr<model_state>;

  State make_state() const;
  void take_earlier_step(const std::vector<Tensor>& inputs) const;

  const Library& library_;
  Context context_;
  State start_;
  State state_;
  std::vector<InputTensor> inputs_;
  std::vector<model_tensor> input_views_;
  std::vector<model_tensor> output_views_;
};

// Warms up, then runs `runs` times, or for about a second if that is 0. Calls `record` with each
// run's seconds.
void measure(Runner& runner, int runs, const std::function<void(double)>& record);

// The value that `fraction` of the values do not exceed. There must be one.
double quantile(std::vector<double> values, double fraction);

}  // namespace tecc::run
