// The functions of runtime/kernel/cuda*.h that kernels call. Each is explained there.
#pragma once

#include "ir/loop/intrinsic.h"

namespace tecc::intrinsics {

/// By axis: x, y and z.
const Intrinsic& block_index(size_t axis);
const Intrinsic& thread_index(size_t axis);

extern const Intrinsic shuffle_xor;
extern const Intrinsic shuffle_from;
extern const Intrinsic in_any_lane;
extern const Intrinsic lanes_where;
extern const Intrinsic count_bits;
extern const Intrinsic count_in;
extern const Intrinsic arrive;
extern const Intrinsic wait_for_earlier_kernels;
extern const Intrinsic prefetch_weight;

/// The hardware's power of two. For arguments that are not positive, its absolute error is at most
/// about 1e-7.
extern const Intrinsic fast_exp2;
/// The maximum that passes over a NaN.
extern const Intrinsic max_number;
extern const Intrinsic max_or_nan;
extern const Intrinsic quick_divide;
extern const Intrinsic quick_erfc;
extern const Intrinsic quick_falling_sigmoid;

extern const Intrinsic ldmatrix;
extern const Intrinsic ldmatrix_transposed;
extern const Intrinsic round_to_tf32;
extern const Intrinsic split_tf32;
extern const Intrinsic store_pair;
extern const Intrinsic load_pair;
extern const Intrinsic load_chunk;

extern const Intrinsic warpgroup_index;
extern const Intrinsic wgmma_fence;
extern const Intrinsic wgmma_commit;
extern const Intrinsic pin_register;

/// Two floats, rounded to a half type in one register.
const Intrinsic& pack_pair(DType half);

}  // namespace tecc::intrinsics
