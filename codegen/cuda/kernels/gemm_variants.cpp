#include "codegen/cuda/kernels/gemm_variants.h"

#include <algorithm>

#include "codegen/cuda/kernels/gemm_tiling.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/kernels/matmul.h"
#include "codegen/cuda/quantized/code_gemm.h"
#include "codegen/cuda/tiles/tile.h"
#include "ir/loop/program.h"
#include "ir/ops/ops.h"

namespace tecc::cuda {
namespace {

using enum Instruction::Family;
using Tilings = std::vector<GemmTiling>;

// How many of the best tile shapes `--tune` also tries with two stages, and with no split-K.
constexpr size_t kVariedShapes = 3;
// For 3xTF32 to get kernels beside the plain ones, which triples the time to compile a node.
constexpr double kLeast3xTf32Gain = 1.3;

KernelPlan plan_one(const GemmForm& form, const GemmTiling& tiling, const Target& target) {
  return (multiplies_codes(*form.node) ? plan_tiling_of_codes : plan_tiling)(form, tiling, target);
}

/// Those of each instruction that gives the node's precision on all the target's GPUs.
Tilings tilings_for(const GemmForm& form, const Target& target) {
  const Instruction& first = instruction_for(form.node->result().dtype(), target);
  Tilings tilings = list_tilings(first, target);
  const Instruction* other = counterpart(first, first.is_3xtf32() ? kFma : kWgmma, target);
  // wgmma takes its b from shared memory as it lies there.
  const bool must_convert_b =
      multiplies_codes(*form.node) || (first.is_tf32() && !form.is_b_packable);
  if (other == nullptr || (other->family == kWgmma && must_convert_b)) return tilings;
  return concatenated(tilings, list_tilings(*other, target));
}

/// Whether at `sizes` the tiles keep most of the GPU busy with no split-K, and are mostly full
/// along the axes that vary.
Expr suits(const GemmTiling& tiling, const GemmForm& form, const GemmSizes& sizes,
           Index multiprocessors) {
  const auto is_half_full = [&](Index GemmSizes::* axis, int64_t block) {
    return boolean((form.sizes.*axis).constant().has_value()) ||
           less(Index(block), 2 * sizes.*axis);
  };
  return less(multiprocessors, 2 * tiling.tiles(sizes)) &&
         is_half_full(&GemmSizes::m, tiling.block_m) && is_half_full(&GemmSizes::n, tiling.block_n);
}

/// One tiling for the largest sizes, and one for those that it does not suit. They may be the same.
struct Pair {
  GemmTiling large;
  GemmTiling small;
  bool operator==(const Pair&) const = default;
};

/// Splitting K does not always pay for the join. Of equal estimates, the earlier one wins.
Tilings split_or_whole(const Tilings& tilings) {
  Tilings whole = tilings;
  for (GemmTiling& tiling : whole) tiling.may_split = false;
  return concatenated(tilings, whole);
}

Pair choose_pair(const GemmForm& form, const Target& target) {
  const Tilings candidates = split_or_whole(tilings_for(form, target));
  const auto best_for = [&](const std::vector<GemmSizes>& samples) {
    Tilings tilings = candidates;
    rank_tilings(tilings, samples, target);
    return staged_for(tilings[0], samples.back(), target);
  };
  std::vector<GemmSizes> samples = sample_sizes(form.sizes);
  const GemmTiling large = best_for({samples.back()});
  const size_t suited = std::erase_if(samples, [&](const GemmSizes& sample) {
    return suits(large, form, sample, typical_multiprocessors(target)) == boolean(true);
  });
  if (samples.empty()) return {large, large};
  // A few rows have a kernel of their own.
  while (samples.size() > 1 && samples[0].m.value() <= kFewRows) samples.erase(samples.begin());
  const GemmTiling small = best_for(samples);
  return {suited == 0 ? small : large, small};
}

/// The form of the runs in which `size` is a multiple of `unit`: a symbol of it is written so that
/// the algebra sees this. Nothing if that is known already, or no symbol serves.
std::optional<GemmForm> assuming_multiple(GemmForm form, Index size, int64_t unit) {
  const auto& leaves = size.polynomial().leaves;
  const auto symbol = std::ranges::find_if(
      leaves, [&](const Atom* leaf) { return stride_of(size, index_of(leaf)) == Index(1); });
  if (is_multiple(size, unit) || symbol == leaves.end()) return std::nullopt;
  const Index old = index_of(*symbol);
  const Substitution assumed{{old, floordiv(size, unit) * unit - (size - old)}};
  for (Index* own : {&form.sizes.batch, &form.sizes.m, &form.sizes.n, &form.sizes.k, &form.run}) {
    *own = substitute(*own, assumed);
  }
  form.connect = [assumed, connect = form.connect](KernelBuilder& kernel, Ports& ports,
                                                   GemmOperands& operands) {
    connect(kernel, ports, operands);
    for (BatchElement* operand : {&operands.a, &operands.b}) {
      *operand = [assumed, plain = *operand](Index batch, Index row, Index column) {
        return substitute(plain(batch, row, column), assumed);
      };
    }
    operands.store = [assumed, &kernel, plain = operands.store](Index batch, Index row,
                                                                Index column, Expr value) {
      const Block stores = kernel.collect([&] { plain(batch, row, column, value); });
      for (Stmt& store : substitute(stores, assumed)) kernel.add(std::move(store));
    };
  };
  return form;
}

/// Tilings are lowered only once they are chosen, since most never are.
KernelBuild build_of(const GemmForm& form, const GemmTiling& tiling, const Target& target) {
  return [=](KernelBuilder& kernel, Ports& ports) {
    plan_one(form, tiling, target).build(kernel, ports);
  };
}

/// Where rows of a symbolic length are whole chunks, they are copied and stored in vectors.
KernelBuild by_alignment(const GemmForm& form, const GemmTiling& tiling, const Target& target) {
  const int64_t chunk = chunk_of(tiling.instruction->operands);
  GemmForm aligned = form;
  Expr condition = boolean(true);
  for (const auto axis : {&GemmSizes::k, &GemmSizes::n}) {
    if (const auto better = assuming_multiple(aligned, aligned.sizes.*axis, chunk)) {
      condition = condition && equal(mod(form.sizes.*axis, chunk), Index(0));
      aligned = *better;
    }
  }
  return dispatch({{condition, build_of(aligned, tiling, target)},
                   {boolean(true), build_of(form, tiling, target)}});
}

KernelBuild by_size(const GemmForm& form, Pair pair, const Target& target) {
  if (pair.large == pair.small) return by_alignment(form, pair.large, target);
  pair.large.may_split = false;
  return dispatch({{suits(pair.large, form, form.sizes, gpu_multiprocessors()),
                    by_alignment(form, pair.large, target)},
                   {boolean(true), build_of(form, pair.small, target)}});
}

/// A narrow tile waits for its loads, whichever instruction it has.
bool gains_little_from_3xtf32(const GemmTiling& tiling, const Target& target) {
  if (!tiling.instruction->is_3xtf32()) return false;
  GemmTiling plain = tiling;
  plain.instruction = counterpart(*tiling.instruction, kFma, target);
  return plain.cycles_per_step() < kLeast3xTf32Gain * tiling.cycles_per_step();
}

/// GPUs with a faster instruction get kernels of their own, if that changes the choice.
KernelPlan plan_estimated(const GemmForm& form, const Target& target) {
  std::vector<Variant> variants;
  Pair pair{};
  for (const GpuGroup& group : group_gpus(target)) {
    pair = choose_pair(form, group.target);
    if (!group.is_worth_own_kernel(pair.large.instruction->feature)) continue;
    if (!group.feature.empty() && gains_little_from_3xtf32(pair.large, group.target)) continue;
    variants.push_back({group.condition, by_size(form, pair, group.target)});
  }
  KernelPlan plan = plan_one(form, pair.small, target);
  if (variants.size() > 1 || pair.large != pair.small) plan.config = kChosenInEachRun;
  plan.build = dispatch(variants);
  return plan;
}

}  // namespace

std::vector<KernelPlan> plan_variants(const GemmForm& form, const Target& target) {
  std::vector<KernelPlan> plans{plan_estimated(form, target)};
  const auto add = [&](const GemmTiling& tiling, bool is_worth_timing) {
    const bool is_first_again = tiling.describe() == plans[0].config;
    KernelPlan plan = plans[0];
    plan.config = tiling.describe();
    plan.build = by_alignment(form, tiling, target);
    plan.is_worth_timing = is_worth_timing && !is_first_again;
    plans.push_back(std::move(plan));
  };
  Tilings tilings = tilings_for(form, target);
  rank_tilings(tilings, sample_sizes(form.sizes), target);
  for (const GemmTiling& tiling : tilings) add(tiling, true);

  // Fewer stages let more blocks share a multiprocessor, and a whole K saves joining the parts.
  for (size_t rank = 0; rank < tilings.size(); ++rank) {
    GemmTiling shallow = tilings[rank];
    GemmTiling whole = tilings[rank];
    shallow.stages = 2;
    whole.may_split = false;
    const bool is_promising = rank < kVariedShapes;
    const bool splits = tilings[rank].splits(form.sizes, typical_multiprocessors(target)) != 1;
    if (shallow != tilings[rank]) {
      add(shallow, is_promising && shallow.steps(form.sizes).upper_bound() > 2);
    }
    add(whole, is_promising && splits);
  }
  return plans;
}

}  // namespace tecc::cuda
