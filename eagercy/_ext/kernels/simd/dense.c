/* Matrix products, convolution and pooling. The bodies are in dense/, written once for a type REAL.
 * Read lanes.h, panel.h and gemm.h first, then ../window.h, conv.h and pool.h. */
#include <math.h>
#include <stdlib.h>

#include "level.h"
#include "window.h"

/* A tile is 6 rows of this many vectors; with a row of B it must fit the registers. */
#define PANEL_LINES (EC_VECTOR_BYTES == 64 ? 4 : 2)

#if EC_VECTOR_BYTES > 16
#include <immintrin.h>
#endif

/* The most multiplications, times the item size, in a product that we take. BLAS has wider code than our baseline,
 * and is a little faster than our AVX2, though for medium sizes not by as much as its spinning threads then cost. */
#define GEMM_MOST_WORK (EC_VECTOR_BYTES == 64 ? INFINITY : EC_VECTOR_BYTES == 32 ? 1 << 29 : 1 << 14)

#if defined(__clang__)
#define UNROLL _Pragma("unroll")
#elif defined(__GNUC__)
#define UNROLL _Pragma("GCC unroll 16")
#else
#define UNROLL
#endif

enum {
    GEMM_DEPTH = 512,       /* items summed in registers before C is touched */
    GEMM_STRIP = 24,        /* rows of A taken at once: whole tiles of either height */
    GEMM_HEIGHT = 1024,     /* rows in a block of C */
    GEMM_PANELS = 4,        /* panels across a block of C */
    GEMM_REACH = 64 << 10,  /* bytes that an operand may spread over before it is worth copying */
    GEMM_STACK = 32 << 10,  /* bytes of copies that need no allocation */
    THREAD_WORK = 2 << 20,  /* multiplications, times the item size, that are worth one more thread */
    BRIEF_SHARES = 8,       /* of that size, in a job that is not worth waking a thread for */
    MOST_PARTS = 32,        /* partial sums of a filter's gradient */
    PARTS_BYTES = 4 << 20,  /* and the memory that they may take together */
    MOST_REPEATS = 7        /* the largest channel multiplier that is done by repeating channels */
};

EC_INLINE ptrdiff_t divide_up(ptrdiff_t a, ptrdiff_t b) { return (a + b - 1) / b; }

/* Memory aligned to a cache line, or NULL. The caller frees *block. */
static void *allocate(size_t bytes, void **block) {
    *block = malloc(bytes + 64);
    return *block ? (void *)(((uintptr_t)*block + 63) & ~(uintptr_t)63) : NULL;
}

/* Callers have tensors of these sizes, so a product either fits or has a zero in it. */
static ptrdiff_t items(ptrdiff_t a, const ptrdiff_t *sizes, ptrdiff_t b) {
    return (ptrdiff_t)((size_t)a * sizes[0] * sizes[1] * sizes[2] * b);
}
static ptrdiff_t input_items(const ec_window *w) { return items(w->batch, w->input, w->channels); }
static ptrdiff_t output_items(const ec_window *w) { return items(w->batch, w->output, w->out_channels); }
static ptrdiff_t filter_items(const ec_window *w) { return items(w->channels / w->groups, w->size, w->out_channels); }

#define REAL float
#define REAL_INT int32_t
#define REAL_BYTES 4
#define T(name) name##_f32
#define INTRINSIC(name) name##_ps
#include "dense/body.h"

#define REAL double
#define REAL_INT int64_t
#define REAL_BYTES 8
#define T(name) name##_f64
#define INTRINSIC(name) name##_pd
#include "dense/body.h"

static int gemm(int dtype, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const char *a, ptrdiff_t a_row, ptrdiff_t a_column,
                const char *b, ptrdiff_t b_row, ptrdiff_t b_column, char *c) {
    if (dtype == EC_FLOAT32) return gemm_f32(m, n, k, a, a_row, a_column, b, b_row, b_column, (float *)c);
    if (dtype == EC_FLOAT64) return gemm_f64(m, n, k, a, a_row, a_column, b, b_row, b_column, (double *)c);
    return 0;
}

static int convolve(int result, int dtype, const ec_window *w, void *input, void *filter, void *output) {
    if (dtype == EC_FLOAT32) return convolve_f32(result, w, input, filter, output);
    return convolve_f64(result, w, input, filter, output);
}

static int average_pool(int result, int dtype, const ec_window *w, void *input, void *output) {
    if (dtype == EC_FLOAT32) return average_pool_f32(result, w, input, output);
    return average_pool_f64(result, w, input, output);
}

static int max_pool(int action, int dtype, const ec_window *w, const void *input, const void *filter,
                    const void *operand, void *result) {
    if (dtype == EC_FLOAT32) return max_pool_f32(action, w, input, filter, operand, result);
    return max_pool_f64(action, w, input, filter, operand, result);
}

void EC_NAME(ec_install_dense)(ec_kernels *table) {
    table->gemm = gemm;
    table->convolve = convolve;
    table->average_pool = average_pool;
    table->max_pool = max_pool;
}
