// The functions of runtime/kernel/cpu*.h that kernels call.
#pragma once

#include "ir/loop/intrinsic.h"

namespace tecc::intrinsics {

/// exp(x) for a term of a sum that is at least 1, as in a softmax or a sigmoid. There the terms
/// that are tiny, or so large that the sum's reciprocal is, need not be exact.
extern const Intrinsic exp_for_sum;
/// What a cast to an integer and back gives.
extern const Intrinsic integer_part;
/// The same for the half types.
extern const Intrinsic nearest_f16;
extern const Intrinsic nearest_bf16;

/// A cast to i32 of a float that is known to be an integer in its range.
extern const Intrinsic exact_integer;
/// One of the 16 floats at an address, by the low bits of an i32.
extern const Intrinsic look_up;

/// An element of the 256 i32 at an address, by a u8.
extern const Intrinsic gather;
/// A zero point of type u8 plus a float that is rounded, as a u8.
extern const Intrinsic nearest_code;

/// Writes the sum of the lanes of each of the four vectors at its second address.
extern const Intrinsic sum_four_vectors;
/// The sum of a count of 8-bit integers at an address.
extern const Intrinsic sum_unsigned_bytes;
extern const Intrinsic sum_signed_bytes;
/// The four bytes at any address.
extern const Intrinsic load_word;
/// These take an accumulator and two words. runtime/kernel/cpu_dot.h has their meanings.
extern const Intrinsic dot_widened;
extern const Intrinsic dot_pairs;
extern const Intrinsic dot_vnni;
extern const Intrinsic dot_signed;
extern const Intrinsic dot_bf16;
/// Adds what `dot_pairs` gave to an accumulator.
extern const Intrinsic sum_pairs;

/// c = a b for 6 rows of a, and a panel b of as many columns as floats have lanes. K comes last.
extern const Intrinsic multiply_doubles;

/// AMX, as in runtime/kernel/cpu_amx.h. The two around it stand first and last in a kernel.
extern const Intrinsic configure_tiles;
extern const Intrinsic multiply_byte_tiles;
extern const Intrinsic multiply_bf16_tiles;
extern const Intrinsic release_tiles;

/// Takes a target and a source of 32-bit elements, each with the stride of its rows, and then the
/// source's rows and columns.
extern const Intrinsic transpose_words;
extern const Intrinsic copy_bytes;
/// Into the second level of the cache, and into the first.
extern const Intrinsic prefetch;
extern const Intrinsic prefetch_near;
/// Whether the thread's scratch is as another launch left it.
extern const Intrinsic scratch_is_stale;

}  // namespace tecc::intrinsics
