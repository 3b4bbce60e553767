#include "tools/run/runner.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>

namespace tecc::run {
namespace {

constexpr double kWarmUpSeconds = 0.1;
constexpr double kDefaultSeconds = 1;
constexpr int kFewestDefaultRuns = 10;
constexpr int kMostDefaultRuns = 100000;

double timed_run(Runner& runner) {
  runner.rewind();
  const auto start = std::chrono::steady_clock::now();
  runner.run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Runner::Runner(const Library& library, const std::vector<Tensor>& inputs,
               const model_context_options& options,
               const std::vector<std::vector<Tensor>>& earlier_inputs)
    : library_(library),
      context_(make_context(library, options)),
      start_(make_state()),
      state_(make_state()),
      output_views_(library.signature().output_count) {
  for (const std::vector<Tensor>& earlier : earlier_inputs) take_earlier_step(earlier);
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs_.emplace_back(inputs[i], library.signature().inputs[i]);
  }
  for (const InputTensor& input : inputs_) input_views_.push_back(input.view());
  rewind();
  run();
}

Runner::State Runner::make_state() const {
  if (library_.step == nullptr) return nullptr;
  model_state* state = nullptr;
  library_.check(library_.state_create(context_.get(), &state));
  return {state, library_.state_destroy};
}

void Runner::take_earlier_step(const std::vector<Tensor>& inputs) const {
  if (!start_) refuse("the library keeps no state: compile it with --state");
  std::deque<InputTensor> tensors;
  std::vector<model_tensor> views;
  for (const Tensor& input : inputs) {
    views.push_back(tensors.emplace_back(input, library_.signature().inputs[views.size()]).view());
  }
  std::vector<model_tensor> outputs(output_views_.size());
  library_.check(
      library_.step(start_.get(), views.data(), views.size(), outputs.data(), outputs.size()));
  for (model_tensor& output : outputs) library_.tensor_free(&output);
}

void Runner::rewind() {
  if (state_) library_.check(library_.state_copy(state_.get(), start_.get()));
}

Runner::~Runner() {
  for (model_tensor& output : output_views_) library_.tensor_free(&output);
}

std::vector<Tensor> Runner::outputs() const {
  std::vector<Tensor> tensors;
  for (const model_tensor& output : output_views_) tensors.push_back(copy_of(output));
  return tensors;
}

void Runner::run() {
  const auto call = [&](auto function, auto* owner) {
    library_.check(function(owner, input_views_.data(), input_views_.size(), output_views_.data(),
                            output_views_.size()));
  };
  state_ ? call(library_.step, state_.get()) : call(library_.run, context_.get());
}

std::span<const model_profile_event> Runner::profile() const {
  const model_profile_event* events = nullptr;
  size_t count = 0;
  library_.check(library_.context_profile(context_.get(), &events, &count));
  return {events, count};
}

void measure(Runner& runner, int runs, const std::function<void(double)>& record) {
  for (double spent = 0; spent < kWarmUpSeconds;) spent += timed_run(runner);

  const int fewest = runs > 0 ? runs : kFewestDefaultRuns;
  const int most = runs > 0 ? runs : kMostDefaultRuns;
  double spent = 0;
  for (int done = 0; done < fewest || (done < most && spent < kDefaultSeconds); ++done) {
    const double seconds = timed_run(runner);
    record(seconds);
    spent += seconds;
  }
}

double quantile(std::vector<double> values, double fraction) {
  const auto rank = static_cast<int64_t>(std::ceil(fraction * static_cast<double>(values.size())));
  const auto chosen = values.begin() + std::max<int64_t>(rank, 1) - 1;
  std::ranges::nth_element(values, chosen);
  return *chosen;
}

}  // namespace tecc::run
