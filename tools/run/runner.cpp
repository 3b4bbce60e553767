#include "tools/run/runner.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace tecc::run {
namespace {

constexpr double kWarmUpSeconds = 0.1;
constexpr double kDefaultSeconds = 1;
constexpr int kFewestDefaultRuns = 10;
constexpr int kMostDefaultRuns = 100000;

double timed_run(Runner& runner) {
  const auto start = std::chrono::steady_clock::now();
  runner.run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Runner::Runner(const Library& library, const std::vector<Tensor>& inputs,
               const model_context_options& options)
    : library_(library),
      context_(make_context(library, options)),
      output_views_(library.signature().output_count) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs_.emplace_back(inputs[i], library.signature().inputs[i]);
  }
  for (const InputTensor& input : inputs_) input_views_.push_back(input.view());
  run();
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
  library_.check(library_.run(context_.get(), input_views_.data(), input_views_.size(),
                              output_views_.data(), output_views_.size()));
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
