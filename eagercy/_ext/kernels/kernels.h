/* Loops over raw memory. They know no Python object, tape or op, and may be called without the GIL.
 *
 * Callers check shapes and bounds. Strides and steps are in bytes. A large call spreads itself over the
 * thread pool, and its result has the same bits for any thread count. */
#ifndef EAGERCY_KERNELS_H
#define EAGERCY_KERNELS_H

#include <stddef.h>

enum { EC_MAX_RANK = 32, EC_MAX_OPERANDS = 16 };

enum {
    EC_BOOL, EC_INT8, EC_INT16, EC_INT32, EC_INT64, EC_UINT8, EC_UINT16, EC_UINT32, EC_UINT64,
    EC_FLOAT16, EC_BFLOAT16, EC_FLOAT32, EC_FLOAT64, EC_COMPLEX64, EC_COMPLEX128, EC_STRING, EC_DTYPES
};

enum { EC_SUM, EC_MEAN, EC_PROD, EC_MAX, EC_MIN, EC_ANY, EC_ALL };

/* The signature of a NumPy ufunc's inner loop: inputs, then outputs. */
typedef void (*ec_loop)(char **args, const ptrdiff_t *count, const ptrdiff_t *steps, void *data);

/* One thread's share of a parallel loop: the items from begin up to end. */
typedef void (*ec_task)(void *context, ptrdiff_t begin, ptrdiff_t end);

typedef struct ec_kernels {
    /* Our own elementwise loop of that name for inputs of that dtype, or NULL. */
    ec_loop (*find_loop)(const char *name, int dtype);

    /* Run a loop over an n-dimensional space. Operand i has the strides strides[i * EC_MAX_RANK ...], 0 where it
     * is broadcast; outputs are contiguous. Only a loop that is `threadsafe` leaves the calling thread. */
    void (*map)(ec_loop loop, void *data, int threadsafe, int inputs, int outputs, char **args,
                const ptrdiff_t *itemsizes, int ndim, const ptrdiff_t *shape, const ptrdiff_t *strides);

    /* Convert between any two dtypes but string. Float to int truncates and saturates, NaN gives 0,
     * int to int wraps, and complex to real drops the imaginary part. */
    void (*cast)(int from, int to, const void *src, void *dst, ptrdiff_t count);

    /* Copy items between two strided layouts; a source stride may be 0 or negative. */
    void (*copy)(ptrdiff_t itemsize, int ndim, const ptrdiff_t *shape, char *dst, const ptrdiff_t *dst_strides,
                 const char *src, const ptrdiff_t *src_strides);

    /* Reduce the middle axis of a contiguous (outer, count, inner) block, for any dtype but the 16-bit floats and
     * string. Returns 0, or -1 when memory runs out. */
    int (*reduce)(int kind, int dtype, const void *src, void *dst, ptrdiff_t outer, ptrdiff_t count, ptrdiff_t inner);

    /* Contiguous c (m by n) = a (m by k) times b (k by n). Returns 0, having done nothing, where BLAS is better. */
    int (*gemm)(int dtype, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const char *a, ptrdiff_t a_row, ptrdiff_t a_column,
                const char *b, ptrdiff_t b_row, ptrdiff_t b_column, char *c);

    /* The name of this table's instruction set, and the table of the next lower one, or NULL. */
    const char *level;
    const struct ec_kernels *lower;

    /* Run a task over the items from 0 up to count, on the thread pool if there are more than `grain`. Shares
     * begin at multiples of grain. The task must not need the GIL, and must give the same result for any split. */
    void (*parallel_for)(ptrdiff_t count, ptrdiff_t grain, ec_task task, void *context);
} ec_kernels;

/* The table of the highest level that this CPU runs. Linked into the `native` module only. */
const ec_kernels *ec_load_kernels(void);

#endif
