/* Elementwise loops that need no approximation. */
#include "loop.h"

BINARY_LOOP(add, add)
BINARY_LOOP(maximum, maximum)
BINARY_LOOP(minimum, minimum)
BINARY_LOOP(zero_mul, zero_mul)
BINARY(subtract, a, b) { return a - b; }
BINARY(multiply, a, b) { return a * b; }
BINARY(divide, a, b) { return a / b; }
BINARY(divide_no_nan, a, b) { return pick(differ(b, K(0)), a / b, K(0)); }
BINARY(multiply_no_nan, a, b) { return pick(differ(b, K(0)), a * b, K(0)); }
BINARY(zero_div, a, b) { return pick(differ(a, K(0)), a / b, K(0)); }
BINARY(squared_difference, a, b) { return (a - b) * (a - b); }
BINARY(leaky_relu, x, alpha) { return pick(less(K(0), x), x, x * alpha); }
BINARY(tanh_grad, y, g) { return zero_mul(g, K(1) - y * y); }
BINARY(sigmoid_grad, y, g) { return zero_mul(g, y * (K(1) - y)); }
BINARY(reaches_extremum, x, extremum) { return pick(equal(x, extremum) | is_nan(x), K(1), K(0)); }
BINARY(relu_grad, g, x) { return pick(less(K(0), x), g, K(0)); }

UNARY_LOOP(absolute, magnitude)
UNARY_LOOP(sqrt, root)
UNARY(negative, x) { return -x; }
UNARY(square, x) { return x * x; }
UNARY(rsqrt, x) { return K(1) / root(x); }
UNARY(step, x) { return pick(less(K(0), x), K(1), K(0)); }
UNARY(relu, x) { return pick(at_most(x, K(0)), K(0), x); }
UNARY(relu6, x) { return smaller(K(6), relu_of(x)); }
UNARY(softsign, x) {
    vec finite = smaller(K(0x1p60), magnitude(x));
    return with_sign(finite / (finite + K(1)), x);
}

const ec_named_loop EC_REAL_NAME(ec_arithmetic)[] = {
    ENTRY(add), ENTRY(subtract), ENTRY(multiply), ENTRY(divide), ENTRY(maximum), ENTRY(minimum), ENTRY(zero_mul),
    ENTRY(divide_no_nan), ENTRY(squared_difference), ENTRY(leaky_relu), ENTRY(tanh_grad), ENTRY(sigmoid_grad),
    ENTRY(relu_grad), ENTRY(absolute), ENTRY(sqrt), ENTRY(negative), ENTRY(square), ENTRY(rsqrt), ENTRY(step),
    ENTRY(relu), ENTRY(relu6), ENTRY(softsign), ENTRY(multiply_no_nan), ENTRY(zero_div), ENTRY(reaches_extremum),
    {NULL, NULL},
};
