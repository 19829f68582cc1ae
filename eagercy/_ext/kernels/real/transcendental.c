/* Elementwise loops that approximate. docs/kernels.md lists the worst error of each. */

/* These functions are long chains of dependent steps. Several vectors are interleaved, as the registers allow. */
#if !defined(EC_BASELINE) && __GNUC__ >= 12 && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#define INTERLEAVED (EC_VECTOR_BYTES == 64 ? 4 : 3)
#endif

#include "elementary.h"
#include "loop.h"

UNARY_LOOP(exp, vector_exp)
UNARY_LOOP(log, vector_log)
UNARY_LOOP(log1p, vector_log1p)
BINARY(xlogy, x, y) { return pick(differ(x, K(0)), x * vector_log(y), K(0)); }
BINARY(xlog1py, x, y) { return pick(differ(x, K(0)), x * vector_log1p(y), K(0)); }

UNARY(expm1, x) {
    /* Past 2^60 the 1 no longer counts, and the rest of the exponent goes in last, where it may overflow. */
    exponential e = split_exp(larger(K(-80), smaller(EXP_LIMIT, x)), K(0));
    vec n = smaller(K(60), e.exponent), power = power_of_two(n);
    return with_sign(scale(mul_add(power, e.excess, power - K(1)), e.exponent - n), x);
}

UNARY(tanh, x) {
    vec e = bounded_expm1(smaller(K(40), magnitude(x + x)));
    return with_sign(e / (e + K(2)), x);
}

UNARY(sigmoid, x) {
    vec e = exp_of_nonpositive(-magnitude(x));
    return pick(less(x, K(0)), e, K(1)) / (e + K(1));
}

UNARY(softplus, x) { return larger(K(0), x) + finite_log1p(exp_of_nonpositive(-magnitude(x))); }
UNARY(log_sigmoid, x) { return -softplus_of(-x); }
UNARY(elu, x) { return pick(at_most(K(0), x), x, bounded_expm1(clamp(x, K(80)))); }
UNARY(selu, x) { return elu_of(x) * pick(less(K(0), x), K(1.0507009873554804934), K(1.7580993408473768599)); }

/* The cross entropy of a label z and a logit x, and its slope in x. Neither cancels where the label is 0 or 1. */
BINARY(logistic_loss, z, x) {
    return zero_mul(x, pick(less(x, K(0)), -z, K(1) - z)) + finite_log1p(exp_of_nonpositive(-magnitude(x)));
}

BINARY(logistic_slope, z, x) {
    vec tail = sigmoid_of(-magnitude(x));
    return pick(less(x, K(0)), tail - z, K(1) - z - tail);
}

/* x * sigmoid(u + correction), for u of x's sign. Scaling comes last, so a result near underflow keeps its digits. */
EC_INLINE vec gate(vec x, vec u, vec correction) {
    mask negative = less(x, K(0));
    exponential e = split_exp(larger(-EXP_LIMIT, -magnitude(u)), pick(negative, correction, -correction));
    vec share = larger(-EXP_LIMIT, x) / (scale(e.excess + K(1), e.exponent) + K(1));
    return pick(negative, scale(mul_add(share, e.excess, share), e.exponent), share);
}

UNARY(silu, x) { return gate(x, x, K(0)); }

/* exp turns its argument's absolute error into a relative one, so u = x (a + b x^2) is carried in two parts. */
UNARY(gelu_tanh, x) {
    const double a = 0x1.9884533d43651p+0, b = 0x1.2444f2a4d8b4bp-4;
    vec a_low = K(a - (real)a - 0x1.cbc0d30ebfd15p-54), b_low = K(b - (real)b - 0x1.6c843a29d1c70p-61);
    vec c = clamp(x, K(30)), square = c * c, term = square * K(b), sum = term + K(a), u = sum * c;
    vec term_low = mul_add(square, b_low, product_error(square, K(b), term));
    term_low = mul_add(product_error(c, c, square), K(b), term_low);
    vec sum_low = (smaller(term, K(a)) - (sum - larger(term, K(a)))) + (term_low + a_low);
    return gate(x, u, mul_add(sum_low, c, product_error(sum, c, u)));
}

/* top / (1 + bottom) * (1 + excess) * exp(rate * x^2), for a rate that is a power of two. */
EC_INLINE vec gaussian_tail(vec top, vec bottom, vec excess, vec x, vec rate) {
    vec square = x * x, sum = bottom + K(1), ratio = top / sum;
    exponential e = split_exp(rate * square, rate * product_error(x, x, square));
    excess = mul_add(excess + K(1), (sum - K(1) - bottom) / sum, excess); /* what rounding the sum lost */
    return scale(mul_add(ratio, mul_add(e.excess, excess, excess) + e.excess, ratio), e.exponent);
}

EC_INLINE vec erfc_of_magnitude(vec x) {
    vec a = smaller(K(BY_PRECISION(10.5, 27.5)), magnitude(x));
    return gaussian_tail(K(1), a + a, POLYNOMIAL(ERFC, a / (a + K(3)) - K(0.5)), a, K(-1));
}

EC_INLINE vec erf_near_zero(vec x) { return mul_add(x, POLYNOMIAL(ERF, x * x), x); }

UNARY(erf, x) {
    mask far = less(K(1), magnitude(x));
    return any(far) ? pick(far, with_sign(K(1) - erfc_of_magnitude(x), x), erf_near_zero(x)) : erf_near_zero(x);
}

UNARY(erfc, x) {
    vec tail = erfc_of_magnitude(x);
    return pick(less(magnitude(x), K(0.5)), K(1) - erf_near_zero(x), pick(less(x, K(0)), K(2) - tail, tail));
}

UNARY(gelu, x) {
    vec a = smaller(K(BY_PRECISION(15.4, 39.9)), magnitude(x));
    vec tail = gaussian_tail(a * K(0.5), a, POLYNOMIAL(GELU, a / (a + K(4)) - K(0.5)), a, K(-0.5));
    return with_sign(larger(K(0), x) - tail, x);
}

typedef real (*scalar_function)(real);

EC_NOINLINE vec redo_lanes(scalar_function f, vec x, vec result, vec wanted) {
    for (int i = 0; i < LANES; i++)
        if (LANE(wanted, i) != 0) LANE(result, i) = f(LANE(x, i));
    return result;
}

/* sin(x + quarters * pi / 2). The C library takes the lanes where three parts of pi / 2 are too few. */
EC_INLINE vec shifted_sin(vec x, word quarters, scalar_function exact) {
    vec rounded = mul_add(x, K(0.63661977236758134), ROUNDER), n = rounded - ROUNDER;
    vec r = mul_add(n, K(-BY_PRECISION(0x1.922p+0, 0x1.921fb544p+0)), x);
    r = mul_add(n, K(-BY_PRECISION(-0x1.2aep-18, 0x1.0b4611a6p-34)), r);
    r = mul_add(n, K(-BY_PRECISION(-0x1.de973ep-31, 0x1.3198a2e037073p-69)), r);
    bits quadrant = to_bits(rounded) + quarters;
    vec z = r * r, sine = mul_add(r * z, POLYNOMIAL(SIN, z), r), cosine = mul_add(z, POLYNOMIAL(COS, z), K(1));
    vec y = pick(equal(from_bits((quadrant & 1) << FRACTION), K(0)), sine, cosine);
    y = from_bits(to_bits(y) ^ (quadrant & 2) << (EC_BITS - 2));
    mask hard = less(K(BY_PRECISION(6000, 1.5e6)), magnitude(x)) |
                less(magnitude(r), magnitude(n) * K(BY_PRECISION(0x1p-26, 0x1p-60)));
    return any(hard) ? redo_lanes(exact, x, y, pick(hard, K(1), K(0))) : y;
}

UNARY(sin, x) { return pick(equal(x, K(0)), x, shifted_sin(x, 0, BY_PRECISION(sinf, sin))); }
UNARY(cos, x) { return shifted_sin(x, 1, BY_PRECISION(cosf, cos)); }

const ec_named_loop EC_REAL_NAME(ec_transcendental)[] = {
    ENTRY(exp), ENTRY(expm1), ENTRY(log), ENTRY(log1p), ENTRY(xlogy), ENTRY(xlog1py), ENTRY(tanh), ENTRY(sigmoid),
    ENTRY(softplus), ENTRY(log_sigmoid), ENTRY(elu), ENTRY(selu), ENTRY(silu), ENTRY(gelu), ENTRY(gelu_tanh),
    ENTRY(erf), ENTRY(erfc), ENTRY(sin), ENTRY(cos), ENTRY(logistic_loss), ENTRY(logistic_slope), {NULL, NULL},
};
