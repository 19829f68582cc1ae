/* Sums, maxima and minima. Every sum is pairwise above a short run, along any axis. */
#include "vector.h"

enum { RUN = 16, TILE = EC_TILE_BYTES / SIZE };

typedef vec (*span_function)(const real *x, ptrdiff_t n);
typedef void (*columns_function)(const real *x, real *out, ptrdiff_t rows, ptrdiff_t pitch, ptrdiff_t width);

/* Combine n contiguous numbers down to one vector. */
EC_INLINE vec span(binary f, vec identity, span_function self, const real *x, ptrdiff_t n) {
    if (n > 4 * RUN * LANES) {
        ptrdiff_t half = (n / 2 + 4 * LANES - 1) & -(ptrdiff_t)(4 * LANES);
        vec left = self(x, half);
        return f(left, self(x + half, n - half));
    }
    vec a = identity, b = identity, c = identity, d = identity;
    for (; n >= 4 * LANES; n -= 4 * LANES, x += 4 * LANES) {
        a = f(a, load(x));
        b = f(b, load(x + LANES));
        c = f(c, load(x + 2 * LANES));
        d = f(d, load(x + 3 * LANES));
    }
    if (n >= 2 * LANES) a = f(a, load(x)), b = f(b, load(x + LANES)), x += 2 * LANES, n -= 2 * LANES;
    if (n >= LANES) c = f(c, load(x)), x += LANES, n -= LANES;
    if (n) d = f(d, load_part(x, n, identity));
    return f(f(a, b), f(c, d));
}

/* Combine up to RUN rows of n columns, for n from 1 to LANES. */
EC_INLINE vec short_column(binary f, vec identity, const real *x, ptrdiff_t rows, ptrdiff_t pitch, ptrdiff_t n) {
    vec a = identity, b = identity;
    for (; rows >= 2; rows -= 2, x += 2 * pitch) {
        a = f(a, n == LANES ? load(x) : load_part(x, n, identity));
        b = f(b, n == LANES ? load(x + pitch) : load_part(x + pitch, n, identity));
    }
    return f(rows ? f(a, load_part(x, n, identity)) : a, b);
}

/* Combine the rows of up to TILE columns. */
EC_INLINE void columns(binary f, vec identity, columns_function self, const real *x, real *out, ptrdiff_t rows,
                       ptrdiff_t pitch, ptrdiff_t width) {
    ptrdiff_t last = (width - 1) & -(ptrdiff_t)LANES, n = width - last;
    if (rows <= RUN / 2 || (rows <= RUN && pitch < TILE / 2)) { /* many long rows at once thrash the cache */
        for (ptrdiff_t i = 0; i < last; i += LANES)
            store(out + i, short_column(f, identity, x + i, rows, pitch, LANES));
        store_part(out + last, n, short_column(f, identity, x + last, rows, pitch, n));
        return;
    }
    vec other[TILE / LANES];
    ptrdiff_t half = (rows / 2 + RUN / 2 - 1) & -(ptrdiff_t)(RUN / 2);
    self(x, out, half, pitch, width);
    self(x + half * pitch, (real *)other, rows - half, pitch, width);
    for (ptrdiff_t i = 0; i < last; i += LANES) store(out + i, f(load(out + i), other[i / LANES]));
    store_part(out + last, n, f(load_part(out + last, n, identity), load_part((real *)other + last, n, identity)));
}

/* Narrow rows would leave lanes idle, so LANES of them at a time are first treated as one wide row. */
EC_NOINLINE void narrow_columns(columns_function combine, const real *x, real *out, ptrdiff_t rows, ptrdiff_t width) {
    real folded[2 * LANES * 2 * LANES];
    combine(x, folded, rows / LANES, LANES * width, LANES * width);
    memcpy(folded + LANES * width, x + rows / LANES * LANES * width, rows % LANES * width * SIZE);
    combine(folded, out, LANES + rows % LANES, width, width);
}

EC_INLINE void each_row(binary f, vec identity, span_function combine, const real *x, real *out, ptrdiff_t rows,
                        ptrdiff_t n) {
    for (real *end = out + rows; out < end; out++, x += n) {
        if (n > LANES || n == 0) *out = first_lane(across(f, combine(x, n)));
        else if (n > 4) *out = first_lane(across(f, load_part(x, n, identity)));
        else *out = first_lane(across_first(4, f, load_part(x, n, identity)));
    }
}

EC_NOINLINE void each_block(columns_function combine, const real *x, real *out, ptrdiff_t outer, ptrdiff_t rows,
                            ptrdiff_t pitch, ptrdiff_t width) {
    for (; outer > 0; outer--, x += rows * pitch, out += pitch) {
        if (pitch < 2 * LANES && rows >= 8 * LANES) narrow_columns(combine, x, out, rows, width);
        else combine(x, out, rows, pitch, width);
    }
}

#define REDUCER(name, f, identity)                                                                                \
    EC_NOINLINE vec name##_span(const real *x, ptrdiff_t n) { return span(f, K(identity), name##_span, x, n); }   \
    EC_NOINLINE void name##_columns(const real *x, real *out, ptrdiff_t rows, ptrdiff_t pitch, ptrdiff_t width) { \
        columns(f, K(identity), name##_columns, x, out, rows, pitch, width);                                      \
    }                                                                                                             \
    EC_REDUCER(EC_REAL_NAME(name)) {                                                                              \
        if (inner == 1) each_row(f, K(identity), name##_span, src, dst, outer, count);                            \
        else each_block(name##_columns, src, dst, outer, count, inner, width);                                    \
    }

REDUCER(ec_sum, add, 0)
REDUCER(ec_maximum, maximum, -INFINITY)
REDUCER(ec_minimum, minimum, INFINITY)
