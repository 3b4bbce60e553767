#include "codegen/cuda/intrinsics.h"

#include <array>

namespace tecc::intrinsics {
namespace {

using enum Signature::Form;
using enum DType;
using P = Parameter;

Signature position() {
  return {kScalar, {}, kI64};
}

Signature across_warp(Signature signature) {
  signature.is_convergent = true;
  return signature;
}

const std::array<Intrinsic, 3> block_indices{
    {{"block_index_x", position()}, {"block_index_y", position()}, {"block_index_z", position()}}};
const std::array<Intrinsic, 3> thread_indices{{{"thread_index_x", position()},
                                               {"thread_index_y", position()},
                                               {"thread_index_z", position()}}};

const Intrinsic f16_pair("f16_pair", {kScalar, {P::value(kF32), P::value(kF32)}, kU32});
const Intrinsic bf16_pair("bf16_pair", {kScalar, {P::value(kF32), P::value(kF32)}, kU32});

}  // namespace

const Intrinsic& block_index(size_t axis) {
  return block_indices.at(axis);
}

const Intrinsic& thread_index(size_t axis) {
  return thread_indices.at(axis);
}

const Intrinsic shuffle_xor("shuffle_xor", across_warp({kScalar, {P::value(), P::value(kI64)}}));
const Intrinsic shuffle_from("shuffle_from",
                             across_warp({kScalar, {P::value(kF32), P::value(kI64)}}));
const Intrinsic in_any_lane("in_any_lane", across_warp({kScalar, {P::value(kBool)}}));
const Intrinsic lanes_where("lanes_where", across_warp({kScalar, {P::value(kBool)}, kU32}));
const Intrinsic count_bits("__popc", {kScalar, {P::value(kU32)}});
const Intrinsic count_in("count_in", {kStatement, {P::updates(kU32)}});
const Intrinsic wait_for_earlier_kernels("wait_for_earlier_kernels", {kStatement, {}});
const Intrinsic prefetch_weight("prefetch_weight", {kStatement, {P::immediate(), P::reads()}});
const Intrinsic arrive("arrive",
                       across_warp({kStatement,
                                    {P::updates(kU32), P::value(kI64), P::writes(kBool)}}));

const Intrinsic fast_exp2("fast_exp2", {kScalar, {P::value(kF32)}});
const Intrinsic max_or_nan("max_or_nan", {kScalar, {P::value(kF32), P::value(kF32)}});
const Intrinsic max_number("fmaxf", {kScalar, {P::value(kF32), P::value(kF32)}});
const Intrinsic quick_divide("quick_divide", {kElementwise, {P::value(kF32), P::value(kF32)}});
const Intrinsic quick_erfc("quick_erfc", {kElementwise, {P::value(kF32)}});
const Intrinsic quick_falling_sigmoid("quick_falling_sigmoid", {kElementwise, {P::value(kF32)}});

const Intrinsic ldmatrix("ldmatrix", across_warp({kStatement, {P::writes(kU32), P::reads()}}));
const Intrinsic ldmatrix_transposed("ldmatrix_transposed",
                                    across_warp({kStatement, {P::writes(kU32), P::reads()}}));
const Intrinsic round_to_tf32("round_to_tf32", {kStatement, {P::updates(kU32)}});
const Intrinsic split_tf32("split_tf32",
                           {kStatement, {P::reads(kU32), P::writes(kU32), P::writes(kU32)}});
const Intrinsic store_pair("store_pair", {kStatement, {P::writes(), P::reads()}});
const Intrinsic load_pair("load_pair", {kStatement, {P::writes(kF32), P::reads(kF32)}});
const Intrinsic load_chunk("load_chunk", {kStatement, {P::writes(kI32), P::reads(kI32)}});

const Intrinsic warpgroup_index("warpgroup_index", across_warp(position()));
const Intrinsic wgmma_fence("wgmma_fence", across_warp({kStatement}));
const Intrinsic wgmma_commit("wgmma_commit", across_warp({kStatement}));
const Intrinsic pin_register("pin_register", {kStatement, {P::updates()}});

const Intrinsic& pack_pair(DType half) {
  return half == kF16 ? f16_pair : bf16_pair;
}

}  // namespace tecc::intrinsics
