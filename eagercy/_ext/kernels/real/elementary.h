/* The exponential and the logarithm on vectors, and the pieces that other functions build on. */
#ifndef EAGERCY_ELEMENTARY_H
#define EAGERCY_ELEMENTARY_H

#include "vector.h"

#include "coefficients.h"

/* Adding this rounds a small number to an integer, and leaves that integer in the low bits of the sum. */
#define ROUNDER K(BY_PRECISION(0x1.8p23, 0x1.8p52))
/* The high part is short, so that its product with any exponent is exact. */
#define LN2_HIGH K(BY_PRECISION(0x1.62e4p-1, 0x1.62e42fefa4p-1))
#define LN2_LOW K(BY_PRECISION(0x1.7f7d1cp-20, -0x1.8432a1b0e2634p-43))
/* Beyond this, exp is 0 or infinite even when multiplied by its argument. */
#define EXP_LIMIT K(BY_PRECISION(120, 800))

EC_INLINE vec horner(vec x, const real *terms, int count) {
    vec sum = splat(terms[0]);
    UNROLLED for (int i = 1; i < count; i++) sum = mul_add(sum, x, splat(terms[i]));
    return sum;
}
#define POLYNOMIAL(name, x) horner(x, name##_TERMS, sizeof name##_TERMS / SIZE)

/* Keeps NaN. */
EC_INLINE vec clamp(vec x, vec limit) { return larger(-limit, smaller(limit, x)); }

EC_INLINE vec power_of_two(vec n) { return from_bits((to_bits(n + ROUNDER) + BIAS) << FRACTION); }

/* x * 2^n. Two steps reach subnormals and infinity, and only the second rounds. */
EC_INLINE vec scale(vec x, vec n) {
#ifdef EC_AVX512
    return X86(scalef)(x, n);
#else
    vec half = mul_add(n, K(0.5), ROUNDER) - ROUNDER;
    return x * power_of_two(half) * power_of_two(n - half);
#endif
}

/* An exponential, held as (1 + excess) * 2^exponent. */
typedef struct {
    vec excess, exponent;
} exponential;

/* exp(x + correction), for |x| up to EXP_LIMIT and a correction of a few of x's ulps. */
EC_INLINE exponential split_exp(vec x, vec correction) {
    vec n = mul_add(x, K(1.4426950408889634), ROUNDER) - ROUNDER;
    vec r = mul_add(n, -LN2_HIGH, x) + mul_add(n, -LN2_LOW, correction);
    return (exponential){mul_add(r * r, POLYNOMIAL(EXP, r), r), n};
}

EC_INLINE vec bounded_exp(vec x) {
    vec n = mul_add(x, K(1.4426950408889634), ROUNDER) - ROUNDER;
    vec r = mul_add(n, -LN2_LOW, mul_add(n, -LN2_HIGH, x));
    return scale(mul_add(mul_add(POLYNOMIAL(EXP, r), r, K(1)), r, K(1)), n);
}

EC_INLINE vec vector_exp(vec x) { return bounded_exp(clamp(x, EXP_LIMIT)); }
EC_INLINE vec exp_of_nonpositive(vec x) { return bounded_exp(larger(-EXP_LIMIT, x)); }

/* expm1 for |x| up to 80. */
EC_INLINE vec bounded_expm1(vec x) {
    exponential e = split_exp(x, K(0));
    vec power = power_of_two(e.exponent);
    return mul_add(power, e.excess, power - K(1));
}

/* log(x * 2^shift) + correction, for normal, positive, finite x. */
EC_INLINE vec normal_log(vec x, vec shift, vec correction) {
    /* x = (1 + f) * 2^k with 1 + f between the roots of 1/2 and 2; log(1 + f) = 2 atanh(s), and 2s = f - s f. */
    bits lowest = to_bits(K(0.70710678118654752)), moved = to_bits(x) + (to_bits(K(1)) - lowest);
    vec k = from_bits(moved >> FRACTION | to_bits(ROUNDER)) - (ROUNDER + K(BIAS)) + shift;
    vec f = from_bits((moved & (((word)1 << FRACTION) - 1)) + lowest) - K(1);
    vec s = f / (f + K(2)), z = s * s;
    vec small = mul_add(s, mul_add(z, POLYNOMIAL(LOG, z), -f), mul_add(k, LN2_LOW, correction));
    return mul_add(k, LN2_HIGH, f + small);
}

EC_INLINE vec log_edges(vec x, vec ordinary) {
    vec edge = pick(equal(x, K(0)), K(-INFINITY), pick(less(x, K(0)), K(NAN), x));
    return pick(less(K(0), x) & less(x, K(INFINITY)), ordinary, edge);
}

EC_INLINE vec vector_log(vec x) {
    mask subnormal = less(x, K(BY_PRECISION(0x1p-126, 0x1p-1022)));
    return log_edges(x, normal_log(pick(subnormal, x * K(0x1p60), x), pick(subnormal, K(-60), K(0)), K(0)));
}

/* log1p for finite x above -1. The correction restores what rounding 1 + x lost. */
EC_INLINE vec finite_log1p(vec x) {
    vec sum = x + K(1);
    return normal_log(sum, K(0), (x - (sum - K(1))) / sum);
}

EC_INLINE vec vector_log1p(vec x) { return pick(equal(x, K(0)), x, log_edges(x + K(1), finite_log1p(x))); }

#endif
