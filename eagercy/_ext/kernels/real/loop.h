/* Turns a function on vectors into an elementwise loop. The remainder runs as a partial vector, and rounds alike. */
#ifndef EAGERCY_LOOP_H
#define EAGERCY_LOOP_H

#include "vector.h"

/* Run a loop on operands with other steps than 0 and SIZE, through contiguous blocks. */
EC_NOINLINE void run_strided(ec_loop loop, int inputs, char **args, ptrdiff_t count, const ptrdiff_t *steps) {
    enum { BLOCK = 128 };
    static const ptrdiff_t packed_steps[] = {SIZE, SIZE, SIZE};
    real blocks[3][BLOCK];
    char *packed[] = {(char *)blocks[0], (char *)blocks[1], (char *)blocks[2]};
    for (ptrdiff_t start = 0; start < count; start += BLOCK) {
        ptrdiff_t n = ec_min(BLOCK, count - start);
        for (int k = 0; k < inputs; k++)
            for (ptrdiff_t i = 0; i < n; i++) blocks[k][i] = *(real *)(args[k] + (start + i) * steps[k]);
        loop(packed, &n, packed_steps, NULL);
        for (ptrdiff_t i = 0; i < n; i++) *(real *)(args[inputs] + (start + i) * steps[inputs]) = blocks[inputs][i];
    }
}

/* How far ahead to fetch. A short run is likely to be in the cache, and what follows it is of no use. */
EC_INLINE ptrdiff_t lead_for(ptrdiff_t n) { return n * SIZE >= 16384 ? 2048 : 0; }

EC_INLINE void run_unary(unary f, ec_loop self, char **args, ptrdiff_t n, const ptrdiff_t *steps) {
    const real *x = (const real *)args[0];
    real *out = (real *)args[1];
    if (n <= 0) return;
    if ((steps[0] != SIZE || steps[1] != SIZE) && n > 1) {
        run_strided(self, 1, args, n, steps);
        return;
    }
    const ptrdiff_t lead = lead_for(n);
#ifdef INTERLEAVED
    for (; n > INTERLEAVED * LANES; n -= INTERLEAVED * LANES, x += INTERLEAVED * LANES, out += INTERLEAVED * LANES) {
        vec y[INTERLEAVED];
        UNROLLED for (int i = 0; i < INTERLEAVED; i++) prefetch(x + i * LANES, lead), prefetch(out + i * LANES, lead);
        UNROLLED for (int i = 0; i < INTERLEAVED; i++) y[i] = f(load(x + i * LANES));
        UNROLLED for (int i = 0; i < INTERLEAVED; i++) store(out + i * LANES, y[i]);
    }
#endif
    for (; n > LANES; n -= LANES, x += LANES, out += LANES) prefetch(out, lead), store(out, f(load(x)));
    store_part(out, n, f(load_part(x, n, K(1))));
}

EC_INLINE void run_binary(binary f, ec_loop self, char **args, ptrdiff_t n, const ptrdiff_t *steps) {
    const real *a = (const real *)args[0], *b = (const real *)args[1];
    real *out = (real *)args[2];
    ptrdiff_t a_step = steps[0], b_step = steps[1];
    if (n <= 0) return;
    if (((a_step | b_step) & ~(ptrdiff_t)SIZE || steps[2] != SIZE) && n > 1) {
        run_strided(self, 2, args, n, steps);
        return;
    }
    if (n > LANES) {
        const ptrdiff_t lead = lead_for(n);
        vec a0 = splat(*a), b0 = splat(*b);
        for (; n > LANES; n -= LANES, out += LANES, a += a_step * LANES / SIZE, b += b_step * LANES / SIZE)
            prefetch(out, lead), store(out, f(a_step ? load(a) : a0, b_step ? load(b) : b0));
    }
    store_part(out, n, f(a_step ? load_part(a, n, K(1)) : splat(*a), b_step ? load_part(b, n, K(1)) : splat(*b)));
}

#define UNARY_LOOP(name, f) EC_LOOP(name##_loop) { run_unary(f, name##_loop, args, *count, steps); }
#define BINARY_LOOP(name, f) EC_LOOP(name##_loop) { run_binary(f, name##_loop, args, *count, steps); }

/* These two are followed by the body of the function. */
#define UNARY(name, x)              \
    EC_INLINE vec name##_of(vec x); \
    UNARY_LOOP(name, name##_of)     \
    EC_INLINE vec name##_of(vec x)
#define BINARY(name, a, b)                 \
    EC_INLINE vec name##_of(vec a, vec b); \
    BINARY_LOOP(name, name##_of)           \
    EC_INLINE vec name##_of(vec a, vec b)

#define ENTRY(name) {#name, name##_loop}

#endif
