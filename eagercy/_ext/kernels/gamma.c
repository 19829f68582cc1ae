/* The logarithm of the gamma function and its derivatives. They are scalar, and float32 goes through float64. */
#define _REENTRANT 1 /* macOS declares lgamma_r only with this */
#include <math.h>

#include "simd/families.h"

#define EC_BITS 64
typedef double real;
#include "real/coefficients.h"

#define PI 3.14159265358979323846

/* The Bernoulli numbers B(2), B(4), ... */
static const double BERNOULLI[] = {
    1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6, -3617.0 / 510, 43867.0 / 798,
    -174611.0 / 330,
};
enum { SERIES = sizeof BERNOULLI / sizeof(double) };

static double log_gamma(double x) {
#ifdef _WIN32
    return lgamma(x);
#else
    int sign; /* plain lgamma writes the sign to a global */
    return lgamma_r(x, &sign);
#endif
}

/* For x from 1 to 2. The zero there is factored out, which keeps the relative error small around it. */
static double digamma_near_root(double x, double shift) {
    double sum = 0, t = x - (1.5 - shift);
    for (size_t i = 0; i < sizeof DIGAMMA_TERMS / sizeof(double); i++) sum = sum * t + DIGAMMA_TERMS[i];
    return (x - (0x1.762d86356be3fp+0 - shift) - 0x1.b86a722197829p-54) * sum / (x + shift);
}

static double digamma(double x) {
    double sum = 0;
    if (x == 0) return -1 / x;
    if (x < 0) {
        double offset = x - rint(x);
        return offset == 0 ? NAN : digamma(1 - x) - PI / tan(PI * offset);
    }
    if (x < 1) return digamma_near_root(x, 1) - 1 / x;
    if (x < 10) {
        while (x > 2) sum += 1 / --x;
        return digamma_near_root(x, 0) + sum;
    }
    double z = 1 / (x * x);
    for (int k = 8; k > 0; k--) sum = (sum + BERNOULLI[k - 1] / (2 * k)) * z;
    return log(x) - (0.5 / x + sum);
}

/* (x / (x + k))^s, for whole k. The power would multiply the ratio's rounding error by s, so that is put back. */
static double relative_term(double s, double x, double k) {
    double sum = x + k, lost = fmin(x, k) - (sum - fmax(x, k)), ratio = x / sum;
    return pow(ratio, s) * (1 + s * (fma(-ratio, sum, x) - ratio * lost) / x);
}

/* n! times the sum of (x + k)^-(n + 1) over k from 0, for x > 0: some terms, and Euler-Maclaurin for the rest. */
static double scaled_zeta(double n, double x) {
    if (isinf(x)) return 0;
    /* Before the 60th term, either the series applies or the terms have become negligible. */
    double s = n + 1, terms = fmin(60, fmax(0, ceil(10 + 1.2 * s - x))), y = x + terms, sum = 0;
    if (terms < 60) {
        double factor = s / (2 * y);
        for (int k = 1; k <= SERIES; k++) {
            sum += BERNOULLI[k - 1] * factor;
            factor *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * y * y);
        }
        sum = (sum + 0.5 + y / n) * relative_term(s, x, terms);
    }
    while (--terms >= 0) sum += terms ? relative_term(s, x, terms) : 1;

    double power = pow(x, -n), factorial = 1;
    if (n > 170 || !isnormal(power)) return exp(log_gamma(s) - s * log(x) + log(sum));
    for (int k = 2; k <= n; k++) factorial *= k;
    return sum / x * power * factorial;
}

static double polygamma(double n, double x) {
    if (n == 0) return digamma(x);
    if (!(n > 0) || isinf(n) || n != floor(n) || isnan(x) || x == -INFINITY) return NAN;
    double sign = fmod(n, 2) ? 1 : -1;
    if (x > 0) return sign * scaled_zeta(n, x);
    if (x == floor(x)) return sign * INFINITY;
    /* The terms left of zero are a difference of two sums to the right of it. */
    return sign * scaled_zeta(n, x - floor(x)) + scaled_zeta(n, ceil(x) - x) - scaled_zeta(n, 1 - x);
}

#define ITEM(T, k) (*(T *)(args[k] + i * steps[k]))
#define EACH(name, statement) EC_LOOP(name) { for (ptrdiff_t i = 0; i < *count; i++) statement; }
#define LOOPS(bits, T)                                                        \
    EACH(lgamma_##bits, ITEM(T, 1) = (T)log_gamma(ITEM(T, 0)))                \
    EACH(digamma_##bits, ITEM(T, 1) = (T)digamma(ITEM(T, 0)))                 \
    EACH(polygamma_##bits, ITEM(T, 2) = (T)polygamma(ITEM(T, 0), ITEM(T, 1))) \
    const ec_named_loop ec_gamma_##bits[] = {                                 \
        {"lgamma", lgamma_##bits}, {"digamma", digamma_##bits}, {"polygamma", polygamma_##bits}, {NULL, NULL}};

LOOPS(32, float)
LOOPS(64, double)
