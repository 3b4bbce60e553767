/* What cpu kernels include: the vector forms of the maths functions.
 *
 * The coefficients are minimax fits of the relative error. exp and log are within 2 units in the
 * last place, sin, cos and atan within 4, pow within 1, and the others within 8. */
#ifndef TECC_RUNTIME_KERNEL_CPU_H
#define TECC_RUNTIME_KERNEL_CPU_H

#include "runtime/kernel/cpu_amx.h"
#include "runtime/kernel/cpu_transpose.h"

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
#define TECC_LN2_HIGH 0x1.63p-1F
#define TECC_LN2_LOW (-2.12194440e-4F)

TECC_INLINE vf32 clamp_vf32(vf32 a, float least, float greatest) {
  return at_most_vf32(at_least_vf32(a, splat_vf32(least)), splat_vf32(greatest));
}

/* A step of Horner's rule. */
TECC_INLINE vf32 horner(vf32 p, vf32 x, float coefficient) {
  return fma_vf32(p, x, splat_vf32(coefficient));
}

TECC_INLINE vf32 linear(float slope, vf32 x, float offset) {
  return horner(splat_vf32(slope), x, offset);
}

TECC_INLINE vf32 power_of_two(vbool exponent) {
  return (vf32)((exponent + 127) << 23);
}

/* (exp(r) - 1 - r) / r^2, for r within ln(2) / 2 of zero. Unlike Horner's rule, Estrin's has few
 * steps that wait for each other. */
TECC_INLINE vf32 exp_remainder(vf32 r) {
  const vf32 square = r * r;
  const vf32 high =
      fma_vf32(splat_vf32(0.00138145598F), square, linear(0.00836873557F, r, 0.0416683899F));
  return fma_vf32(high, square, linear(0.166665205F, r, 0.499999934F));
}

TECC_INLINE vf32 exp_near_zero(vf32 r) {
  return fma_vf32(exp_remainder(r), r * r, r + 1.0F);
}

/* Adding it leaves the nearest integer in the low bits. */
#define TECC_ROUNDER 0x1.8p23F

/* exp(x) = 2^n exp(r), with r = x - n ln 2 near zero. This is exp(r), for n + TECC_ROUNDER. */
TECC_INLINE vf32 exp_of_reduced(vf32 x, vf32 shifted) {
  const vf32 n = shifted - TECC_ROUNDER;
  const vf32 r = fma_vf32(n, splat_vf32(-TECC_LN2_LOW), fma_vf32(n, splat_vf32(-TECC_LN2_HIGH), x));
  return exp_near_zero(r);
}

/* For results that need not be normal floats. Inlined, it would take a loop's registers. */
static __attribute__((noinline, unused)) vf32 exp_of_any(vf32 x) {
  /* Results under 2^-149 are made zero directly: some processors underflow very slowly. */
  const vbool vanishes = x < -104.0F;
  x = at_most_vf32((vf32)((vbool)x & ~vanishes), splat_vf32(89.0F));
  const vf32 shifted = linear(1.44269504F, x, TECC_ROUNDER);
  const vbool exponent = (vbool)shifted - (vbool)splat_vf32(TECC_ROUNDER);
  const vbool half = exponent >> 1;
  const vf32 power =
      exp_of_reduced(x, shifted) * power_of_two(half) * power_of_two(exponent - half);
  return (vf32)((vbool)power & ~vanishes);
}

TECC_INLINE vf32 exp_vf32(vf32 x) {
  const bool is_extreme = in_any_lane((vbool)abs_vf32(x) > (vbool)splat_vf32(86.0F));
  if (__builtin_expect(is_extreme, false)) return exp_of_any(x);
  const vf32 shifted = linear(1.44269504F, x, TECC_ROUNDER);
  return (vf32)((vbits)exp_of_reduced(x, shifted) + ((vbits)shifted << 23));
}

TECC_INLINE vf32 expm1_vf32(vf32 x) {
  const vf32 near_zero = x * horner(exp_remainder(x), x, 1.0F);
  return select_vf32(abs_vf32(x) < 0.3465F, near_zero, exp_vf32(x) - 1.0F);
}

/* Adding it leaves an exponent, with a float's bias, in the low bits. */
#define TECC_BIASED_ROUNDER (TECC_ROUNDER + 127.0F)

/* 2^n 2^f for n + TECC_BIASED_ROUNDER, where n is from -127 to 128. At those ends it is 0 and
 * infinite. */
TECC_INLINE vf32 quick_power(vf32 shifted, vf32 f) {
  const vf32 square = f * f;
  const vf32 high = fma_vf32(linear(0.00132647271F, f, 0.00967151264F), square,
                             linear(0.0555073374F, f, 0.240222421F));
  return fma_vf32(high, square, linear(0.693146978F, f, 1.0F)) * (vf32)((vbits)shifted << 23);
}

TECC_INLINE vf32 quick_exp2(vf32 t) {
  const vf32 shifted = t + TECC_BIASED_ROUNDER;
  return quick_power(shifted, t - (shifted - TECC_BIASED_ROUNDER));
}

/* Its relative error grows to about 2e-8 |x|. */
TECC_INLINE vf32 exp_for_sum_vf32(vf32 a) {
  const vf32 x = clamp_vf32(a, -88.0F, 88.7F);
  const vf32 shifted = linear(1.44269504F, x, TECC_BIASED_ROUNDER);
  return quick_power(shifted, fma_vf32(x, splat_vf32(1.44269504F), TECC_BIASED_ROUNDER - shifted));
}

TECC_INLINE float exp_for_sum_f32(float x) {
  return expf(x);
}

/* log(2^n m) = n ln 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor sqrt(2) of 1. */
TECC_INLINE vf32 log_vf32(vf32 x) {
  const vbool is_subnormal = x < 0x1p-126F;
  const vbool bits = (vbool)select_vf32(is_subnormal, x * 0x1p23F, x);
  const vbool exponent = (bits - (vbool)splat_vf32(0.70710678F)) >> 23;
  const vf32 f = (vf32)(bits - (exponent << 23)) - 1.0F;
  const vf32 n = __builtin_convertvector(exponent - (is_subnormal & 23), vf32);
  const vf32 s = f / (f + 2.0F);
  const vf32 z = s * s;
  const vf32 tail = horner(linear(0.29926066F, z, 0.399747801F), z, 0.666668161F) * z;
  /* 2 s = f - s f, which keeps the leading term exact. */
  const vf32 correction = fma_vf32(s, f - tail, n * -TECC_LN2_LOW);
  const vf32 result = fma_vf32(n, splat_vf32(TECC_LN2_HIGH), f - correction);
  const vf32 special = select_vf32(x == 0.0F, splat_vf32(-INFINITY), (vf32)((vbool)x | (x < 0.0F)));
  return select_vf32((x > 0.0F) & (x < INFINITY), result, special);
}

/* The quotient makes up for the rounding of 1 + x. */
TECC_INLINE vf32 log1p_vf32(vf32 x) {
  const vf32 sum = x + 1.0F;
  return select_vf32((sum == 1.0F) | (x == INFINITY), x, log_vf32(sum) * (x / (sum - 1.0F)));
}

/* erfc(|a|) is exp(-a^2) times a slowly falling ratio. It is 0 below about 2^-126, and its relative
 * error grows to about 1e-7 a^2, as that from rounding the argument does. */
TECC_INLINE vf32 erfc_vf32(vf32 a) {
  const vf32 x = at_most_vf32(abs_vf32(a), splat_vf32(9.35F));
  const vf32 p = horner(horner(x + 5.39504199F, x, 12.1700587F), x, 12.7337635F);
  vf32 q = horner(x + 5.38394219F, x, 12.7497946F);
  q = horner(horner(q, x, 14.9668368F), x, 7.18141034F);
  /* The ratio's leading coefficient is in the exponent. */
  const vf32 tail = quick_exp2(horner(x * -1.44269504F, x, -0.826319771F)) * (p / q);
  return select_vf32(a < 0.0F, 2.0F - tail, tail);
}

/* erf and tanh are fitted up to where they round to 1. Each fit passes 1 a little further on, where
 * the argument is cut off, so clamping the result gives exactly 1 for all large arguments. */

TECC_INLINE vf32 erf_vf32(vf32 a) {
  const vf32 x = clamp_vf32(a, -4.5F, 4.5F);
  const vf32 z = x * x;
  vf32 p = linear(2.05008686e-06F, z, 0.00028488356F);
  p = horner(p, z, 0.00376564149F);
  p = horner(p, z, 0.0527487997F);
  p = horner(p, z, 0.190407F);
  p = horner(p, z, 1.12837915F);
  vf32 q = linear(3.80917544e-05F, z, 0.00116254199F);
  q = horner(q, z, 0.0149692655F);
  q = horner(q, z, 0.114109338F);
  q = horner(q, z, 0.502076551F);
  q = horner(q, z, 1.0F);
  return clamp_vf32(x * p / q, -1.0F, 1.0F);
}

TECC_INLINE vf32 tanh_vf32(vf32 a) {
  const vf32 x = clamp_vf32(a, -10.0F, 10.0F);
  const vf32 z = x * x;
  vf32 p = linear(1.33546885e-08F, z, 2.06091032e-05F);
  p = horner(p, z, 0.00349558945F);
  p = horner(p, z, 0.133810268F);
  p = horner(p, z, 1.0F);
  vf32 q = linear(7.77656977e-07F, z, 0.000328563694F);
  q = horner(q, z, 0.0258769873F);
  q = horner(q, z, 0.467143424F);
  q = horner(q, z, 1.0F);
  return clamp_vf32(x * p / q, -1.0F, 1.0F);
}

/* What a cast to an integer and back gives, so 0 for NaN and never -0. */
TECC_INLINE float integer_part_f32(float a) {
  return a == a ? truncf(a) + 0.0F : 0.0F;
}

TECC_INLINE vf32 integer_part_vf32(vf32 a) {
  const vf32 magnitude = abs_vf32(a);
  const vbool may_have_fraction = magnitude < 0x1p23F;
  const vbool small = __builtin_convertvector((vf32)((vbool)a & may_have_fraction), vbool);
  return select_vf32(magnitude >= 0x1p23F, a, __builtin_convertvector(small, vf32));
}

#define TECC_LANEWISE(name)                                                              \
  TECC_INLINE vf32 name##_vf32(vf32 a) {                                                 \
    float lanes[TECC_LANES];                                                             \
    store_vf32(lanes, a);                                                                \
    for (int lane = 0; lane < TECC_LANES; ++lane) lanes[lane] = name##_f32(lanes[lane]); \
    return load_vf32(lanes);                                                             \
  }

TECC_LANEWISE(sqrt)
TECC_LANEWISE(floor)
TECC_LANEWISE(ceil)
TECC_LANEWISE(round)

/* `results`, with the maths library's in the lanes that are `is_hard`. */
static __attribute__((noinline, unused)) vf32 with_hard_lanes(vf32 results, vbool is_hard, vf32 a,
                                                              vf32 b,
                                                              float (*function)(float, float)) {
  for (int lane = 0; lane < TECC_LANES; ++lane) {
    if (is_hard[lane]) results[lane] = function(a[lane], b[lane]);
  }
  return results;
}

/* 2^(b log2 a), by Taylor's series in doubles, so that a power which a float holds is exact. */
TECC_INLINE vf32 pow_vf32(vf32 a, vf32 b) {
  const double ln2 = 0.6931471805599453;
  const vbool exponent = (vbool)((vbits)a - (vbits)splat_vf32(0.70710678F)) >> 23;
  const vf64 m = __builtin_convertvector((vf32)((vbits)a - ((vbits)exponent << 23)), vf64);
  const vf64 s = (m - 1.0) / (m + 1.0);
  const vf64 z = s * s;
  const vf64 z2 = z * z;
  const vf64 high = (z * (1.0 / 11) + 1.0 / 9) + z2 * (1.0 / 13);
  const vf64 series = (z * (1.0 / 3) + 1.0) + z2 * ((z * (1.0 / 7) + 1.0 / 5) + z2 * high);
  const vf64 logarithm = __builtin_convertvector(exponent, vf64) + s * (2 / ln2) * series;
  const vf64 t = __builtin_convertvector(b, vf64) * logarithm;

  const vf32 estimate = __builtin_convertvector(t, vf32);
  const vf32 shifted = estimate + TECC_ROUNDER;
  const vf64 r = (t - __builtin_convertvector(shifted - TECC_ROUNDER, vf64)) * ln2;
  const vf64 r2 = r * r;
  const vf64 highest = (r * (1.0 / 5040) + 1.0 / 720) + r2 * (1.0 / 40320);
  const vf64 higher = (r * (1.0 / 120) + 1.0 / 24) + r2 * highest;
  const vf64 near_one = (r + 1.0) + r2 * ((r * (1.0 / 6) + 0.5) + r2 * higher);
  const vbits power = (vbits) __builtin_convertvector(near_one, vf32) + ((vbits)shifted << 23);

  const vbool is_zero = ((vbool)a == 0) & (b > 0.0F);
  const vbool is_easy = (a >= 0x1p-126F) & (a < INFINITY) & (abs_vf32(estimate) < 125.0F);
  const vbool is_hard = ~(is_easy | is_zero);
  const vf32 result = (vf32)((vbool)power & ~is_zero);
  return in_any_lane(is_hard) ? with_hard_lanes(result, is_hard, a, b, powf) : result;
}

#define TECC_HALF_PI 1.57079637F
#define TECC_LN2 0.693147182F

/* `a`, negated where `sign` is negative. */
TECC_INLINE vf32 times_sign(vf32 a, vf32 sign) {
  return (vf32)((vbool)a ^ ((vbool)sign & INT32_MIN));
}

#if defined(TECC_HAS_FMA)
/* sin(x - n pi) for x within about pi / 2 of n pi. The three parts of pi keep all digits of the
 * difference, since their products are not rounded. */
TECC_INLINE vf32 sin_from(vf32 x, vf32 n) {
  vf32 r = fma_vf32(n, splat_vf32(-0x1.921fb6p+1F), x);
  r = fma_vf32(n, splat_vf32(0x1.777a5cp-24F), r);
  r = fma_vf32(n, splat_vf32(0x1.ee59dap-49F), r);
  const vf32 z = r * r;
  vf32 p = linear(2.59982198e-06F, z, -0.000198070033F);
  p = horner(horner(p, z, 0.00833303202F), z, -0.166666582F);
  return clamp_vf32(fma_vf32(p, z * r, r), -1.0F, 1.0F);
}

/* Beyond this, the nearest multiple of pi is no longer found well enough. */
#define TECC_LARGEST_ANGLE 0x1p18F

static __attribute__((noinline, cold, unused)) vf32 with_large_angles(vf32 results, vf32 angles,
                                                                      float (*function)(float)) {
  for (int lane = 0; lane < TECC_LANES; ++lane) {
    if (fabsf(angles[lane]) > TECC_LARGEST_ANGLE) results[lane] = function(angles[lane]);
  }
  return results;
}

TECC_INLINE vf32 sin_vf32(vf32 a) {
  const vf32 x = abs_vf32(a);
  const vf32 shifted = linear(0.318309873F, x, TECC_ROUNDER); /* has the number of half turns */
  const vf32 sign = (vf32)((vbits)a ^ (vbits)shifted << 31);
  const vf32 result = times_sign(sin_from(x, shifted - TECC_ROUNDER), sign);
  return in_any_lane(x > TECC_LARGEST_ANGLE) ? with_large_angles(result, a, sinf) : result;
}

TECC_INLINE vf32 cos_vf32(vf32 a) {
  const vf32 x = abs_vf32(a);
  const vf32 shifted = linear(0.318309873F, x, 0.5F) + TECC_ROUNDER;
  const vf32 sign = (vf32)((vbits)shifted << 31);
  const vf32 result = times_sign(sin_from(x, shifted - TECC_ROUNDER - 0.5F), sign);
  return in_any_lane(x > TECC_LARGEST_ANGLE) ? with_large_angles(result, a, cosf) : result;
}

/* The fused product is exact, and the rounded quotient is at most one too large. */
TECC_INLINE vf32 rem_vf32(vf32 a, vf32 b) {
  const vf32 divisor = abs_vf32(b);
  const vf32 quotient = abs_vf32(a) / divisor;
  const vf32 left = fma_vf32(-integer_part_vf32(quotient), divisor, abs_vf32(a));
  const vf32 result = times_sign(select_vf32(left < 0.0F, left + divisor, left), a);
  const vbool is_hard = ~((quotient < 0x1p23F) & (divisor < INFINITY));
  return in_any_lane(is_hard) ? with_hard_lanes(result, is_hard, a, b, fmodf) : result;
}
#else
TECC_LANEWISE(sin)
TECC_LANEWISE(cos)

TECC_INLINE vf32 rem_vf32(vf32 a, vf32 b) {
  return with_hard_lanes(a, splat_vbool(true), a, b, fmodf);
}
#endif

TECC_INLINE vf32 tan_vf32(vf32 a) {
  return sin_vf32(a) / cos_vf32(a);
}

/* Above 1, atan(x) = pi / 2 - atan(1 / x). */
TECC_INLINE vf32 atan_vf32(vf32 a) {
  const vbool is_large = abs_vf32(a) > 1.0F;
  const vf32 x = abs_vf32(select_vf32(is_large, 1.0F / a, a));
  const vf32 z = x * x;
  vf32 p = linear(0.00290708221F, z, -0.0163174532F);
  p = horner(horner(p, z, 0.0431364104F), z, -0.0754640177F);
  p = horner(horner(p, z, 0.1066356F), z, -0.142105103F);
  p = horner(horner(p, z, 0.19993715F), z, -0.333331496F);
  const vf32 angle = fma_vf32(p, z * x, x);
  return times_sign(select_vf32(is_large, TECC_HALF_PI - angle, angle), a);
}

TECC_INLINE vf32 asin_vf32(vf32 x) {
  return atan_vf32(x / sqrt_vf32((1.0F - x) * (1.0F + x)));
}

TECC_INLINE vf32 acos_vf32(vf32 x) {
  return 2.0F * atan_vf32(sqrt_vf32((1.0F - x) / (1.0F + x)));
}

/* exp(|x|) / 2, which overflows later than exp does. */
TECC_INLINE vf32 half_exp(vf32 x) {
  const vf32 root = exp_vf32(abs_vf32(x) * 0.5F);
  return root * 0.5F * root;
}

TECC_INLINE vf32 cosh_vf32(vf32 x) {
  const vf32 half = half_exp(x);
  return half + 0.25F / half;
}

TECC_INLINE vf32 sinh_vf32(vf32 x) {
  const vf32 z = x * x;
  const vf32 p = horner(horner(linear(1.0F / 362880, z, 1.0F / 5040), z, 1.0F / 120), z, 1.0F / 6);
  const vf32 half = half_exp(x);
  return select_vf32(z < 1.0F, fma_vf32(p, z * x, x), times_sign(half - 0.25F / half, x));
}

/* log(1 + excess), where for a huge x the excess is 2 x, which could overflow. */
TECC_INLINE vf32 hyperbolic_angle(vf32 x, vf32 excess) {
  const vbool is_huge = x > 0x1p30F;
  return log1p_vf32(select_vf32(is_huge, x, excess)) +
         (vf32)(is_huge & (vbool)splat_vf32(TECC_LN2));
}

TECC_INLINE vf32 asinh_vf32(vf32 a) {
  const vf32 x = abs_vf32(a);
  return times_sign(hyperbolic_angle(x, x + x * x / (1.0F + sqrt_vf32(horner(x, x, 1.0F)))), a);
}

TECC_INLINE vf32 acosh_vf32(vf32 x) {
  return hyperbolic_angle(x, x - 1.0F + sqrt_vf32(x - 1.0F) * sqrt_vf32(x + 1.0F));
}

TECC_INLINE vf32 atanh_vf32(vf32 a) {
  const vf32 x = abs_vf32(a);
  return times_sign(0.5F * log1p_vf32(2.0F * (x / (1.0F - x))), a);
}

/* In a kernel: whether its scratch is as another launch left it. */
#define SCRATCH_IS_STALE() (!share->continues)

/* Threads may raise faults at the same time, and any one of them is reported. */
TECC_INLINE void raise_fault(int32_t* fault, int32_t code) {
  __atomic_store_n(fault, code, __ATOMIC_RELAXED);
}

#endif
