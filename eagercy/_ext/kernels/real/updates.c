/* One step of an optimizer in one pass over memory. Every operand is contiguous, and `data` holds the coefficients. */
#include <math.h>

#include "loop.h"

#define OPERANDS(k) ((const real *)args[k])
#define RESULTS(k) ((real *)args[k])

static void descend(ptrdiff_t n, const real *value, const real *g, real *restrict new_value, real rate) {
    for (ptrdiff_t i = 0; i < n; i++) new_value[i] = value[i] - rate * g[i];
}

static void glide(ptrdiff_t n, const real *value, const real *velocity, const real *g, real *restrict new_value,
                  real *restrict new_velocity, real rate, real momentum, int nesterov) {
    for (ptrdiff_t i = 0; i < n; i++) {
        real v = momentum * velocity[i] - rate * g[i];
        new_velocity[i] = v;
        new_value[i] = value[i] + (nesterov ? momentum * v - rate * g[i] : v);
    }
}

static void adapt(ptrdiff_t n, const real *value, const real *mean, const real *square, const real *g,
                  real *restrict new_value, real *restrict new_mean, real *restrict new_square, const double *c) {
    real rate = (real)c[0], mix_mean = (real)(1 - c[1]), mix_square = (real)(1 - c[2]), epsilon = (real)c[3];
    for (ptrdiff_t i = 0; i < n; i++) {
        real m = mean[i] + (g[i] - mean[i]) * mix_mean, v = square[i] + (g[i] * g[i] - square[i]) * mix_square;
        new_mean[i] = m;
        new_square[i] = v;
        new_value[i] = value[i] - rate * m / (BY_PRECISION(sqrtf, sqrt)(v) + epsilon);
    }
}

EC_LOOP(sgd_step_loop) { descend(*count, OPERANDS(0), OPERANDS(1), RESULTS(2), (real)((const double *)data)[0]); }

EC_LOOP(momentum_step_loop) {
    const double *c = data;
    glide(*count, OPERANDS(0), OPERANDS(1), OPERANDS(2), RESULTS(3), RESULTS(4), (real)c[0], (real)c[1], c[2] != 0);
}

EC_LOOP(adam_step_loop) {
    adapt(*count, OPERANDS(0), OPERANDS(1), OPERANDS(2), OPERANDS(3), RESULTS(4), RESULTS(5), RESULTS(6), data);
}

const ec_named_loop EC_REAL_NAME(ec_updates)[] = {
    ENTRY(sgd_step), ENTRY(momentum_step), ENTRY(adam_step), {NULL, NULL},
};
