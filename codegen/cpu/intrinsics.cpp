#include "codegen/cpu/intrinsics.h"

namespace tecc::intrinsics {

using enum Signature::Form;

const Intrinsic exp_for_sum("exp_for_sum", {kElementwise, {Parameter::value(DType::kF32)}});
const Intrinsic integer_part("integer_part", {kElementwise, {Parameter::value(DType::kF32)}});
const Intrinsic nearest_f16("nearest_f16", {kElementwise, {Parameter::value(DType::kF32)}});
const Intrinsic nearest_bf16("nearest_bf16", {kElementwise, {Parameter::value(DType::kF32)}});

const Intrinsic exact_integer("exact_integer",
                              {kElementwise, {Parameter::value(DType::kF32)}, DType::kI32});
const Intrinsic look_up("look_up", {kElementwise,
                                    {Parameter::value(DType::kI32), Parameter::reads(DType::kF32)},
                                    DType::kF32});

const Intrinsic gather("gather", {kElementwise,
                                  {Parameter::value(DType::kU8), Parameter::reads(DType::kI32)},
                                  DType::kI32});
const Intrinsic nearest_code("nearest_code",
                             {kElementwise,
                              {Parameter::value(DType::kU8), Parameter::value(DType::kF32)}});

namespace {

Signature sum_of(DType type) {
  return {kScalar, {Parameter::reads(type), Parameter::value(DType::kI64)}, DType::kI32};
}

Signature dot_product(DType accumulators) {
  const Parameter word = Parameter::value(DType::kI32);
  return {kElementwise, {Parameter::value(accumulators), word, word}};
}

Signature tile_copy() {
  const Parameter size = Parameter::value(DType::kI64);
  return {kStatement, {Parameter::writes(), size, Parameter::reads(), size, size, size}};
}

Signature tile_product(DType accumulators, DType a) {
  const Parameter size = Parameter::value(DType::kI64);
  return {kStatement,
          {Parameter::writes(accumulators), size, Parameter::reads(a), size,
           Parameter::reads(DType::kI32), size, Parameter::reads(DType::kI32), size}};
}

}  // namespace

const Intrinsic sum_four_vectors("sum_four_vectors",
                                 {kStatement,
                                  {Parameter::writes(DType::kF32), Parameter::reads(DType::kF32)}});
const Intrinsic sum_unsigned_bytes("sum_unsigned_bytes", sum_of(DType::kU8));
const Intrinsic sum_signed_bytes("sum_signed_bytes", sum_of(DType::kI8));
const Intrinsic load_word("load_word", {kScalar, {Parameter::reads()}, DType::kI32});
const Intrinsic dot_widened("dot_widened", dot_product(DType::kI32));
const Intrinsic dot_pairs("dot_pairs", dot_product(DType::kI32));
const Intrinsic dot_vnni("dot_vnni", dot_product(DType::kI32));
const Intrinsic dot_signed("dot_signed", dot_product(DType::kI32));
const Intrinsic dot_bf16("dot_bf16", dot_product(DType::kF32));
const Intrinsic sum_pairs("sum_pairs",
                          {kElementwise, std::vector(2, Parameter::value(DType::kI32))});

const Intrinsic multiply_doubles("multiply_doubles",
                                 {kStatement,
                                  {Parameter::writes(DType::kF64), Parameter::reads(DType::kF64),
                                   Parameter::reads(DType::kF64), Parameter::value(DType::kI64)}});

const Intrinsic configure_tiles("configure_tiles", {kStatement});
const Intrinsic multiply_byte_tiles("multiply_tdpbusd", tile_product(DType::kI32, DType::kU8));
const Intrinsic multiply_bf16_tiles("multiply_tdpbf16ps", tile_product(DType::kF32, DType::kBF16));
const Intrinsic release_tiles("release_tiles", {kStatement});

const Intrinsic transpose_words("transpose_words", tile_copy());
const Intrinsic copy_bytes("copy_bytes", {kStatement,
                                          {Parameter::writes(), Parameter::reads(),
                                           Parameter::value(DType::kI64)}});
const Intrinsic prefetch("prefetch", {kStatement, {Parameter::reads()}});
const Intrinsic prefetch_near("prefetch_near", {kStatement, {Parameter::reads()}});
const Intrinsic scratch_is_stale("SCRATCH_IS_STALE", {kScalar, {}, DType::kBool});

}  // namespace tecc::intrinsics
