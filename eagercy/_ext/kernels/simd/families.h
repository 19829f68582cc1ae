/* What the sources of one level share: those in real/ define these for each precision, those in simd/ call them. */
#ifndef EAGERCY_FAMILIES_H
#define EAGERCY_FAMILIES_H

#include "level.h"

#define EC_LOOP(name) static void name(char **args, const ptrdiff_t *count, const ptrdiff_t *steps, void *data)

/* A list of these ends with a NULL name. */
typedef struct {
    const char *name;
    ec_loop loop;
} ec_named_loop;

/* Reduce the middle axis of an (outer, count, inner) block, in its first `width` columns: at most EC_TILE_BYTES. */
#define EC_REDUCER(name) \
    void name(const void *src, void *dst, ptrdiff_t outer, ptrdiff_t count, ptrdiff_t inner, ptrdiff_t width)
typedef EC_REDUCER((*ec_reducer));
enum { EC_TILE_BYTES = 4096 };

/* Rows of n > 0 entries. `other` is a second input; `out` has n results for a row and `per_row` has one. */
typedef struct {
    const void *x, *other;
    void *out, *per_row;
    ptrdiff_t n;
} ec_row_job;

typedef struct {
    ec_task softmax, log_softmax, logsumexp, softmax_grad, sparse_cross_entropy, cross_entropy;
} ec_row_tasks;

#define EC_DECLARE_REAL(bits)                                                                        \
    extern const ec_named_loop EC_NAME(ec_arithmetic_##bits)[], EC_NAME(ec_transcendental_##bits)[]; \
    extern const ec_named_loop EC_NAME(ec_updates_##bits)[];                                         \
    extern const ec_row_tasks EC_NAME(ec_rows_##bits);                                               \
    EC_REDUCER(EC_NAME(ec_sum_##bits));                                                              \
    EC_REDUCER(EC_NAME(ec_maximum_##bits));                                                          \
    EC_REDUCER(EC_NAME(ec_minimum_##bits));
EC_DECLARE_REAL(32)
EC_DECLARE_REAL(64)

/* From gamma.c, which is compiled once. */
extern const ec_named_loop ec_gamma_32[], ec_gamma_64[];

void EC_NAME(ec_copy)(ptrdiff_t itemsize, int ndim, const ptrdiff_t *shape, char *dst, const ptrdiff_t *dst_strides,
                      const char *src, const ptrdiff_t *src_strides);

/* By dtype and kind. Float means and complex sums are NULL: `reduce` builds them from float sums. */
extern const ec_reducer EC_NAME(ec_reducers)[EC_DTYPES][EC_ALL + 1];

EC_INLINE ptrdiff_t ec_itemsize(int dtype) {
    static const unsigned char sizes[EC_DTYPES] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, sizeof(void *)};
    return sizes[dtype];
}

/* The axis along which threads split a loop: the outermost that is long enough to split evenly, else the longest. */
EC_INLINE int ec_axis_to_share(int ndim, const ptrdiff_t *shape) {
    int axis = 0;
    for (int d = 1; d < ndim && shape[axis] < 16; d++)
        if (shape[d] > shape[axis]) axis = d;
    return axis;
}

#endif
