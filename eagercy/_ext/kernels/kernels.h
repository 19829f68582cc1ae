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

/* A window that slides over a contiguous (batch, depth, height, width, channels) input. With fewer spatial
 * dimensions, the first ones have size 1. `pad` comes before each axis; the size of the output implies what comes
 * after. Sizes, strides, dilations and pads are below 2^31. A pool has one group and keeps its channels. */
typedef struct ec_window {
    ptrdiff_t batch, channels, out_channels, groups;
    ptrdiff_t input[3], output[3], size[3], stride[3], dilation[3], pad[3];
} ec_window;

/* Which array a window kernel writes: its output, or the gradient that goes to its input or filter. */
enum { EC_OUTPUT, EC_INPUT, EC_FILTER };

/* What max_pool does at the position of each maximum. */
enum { EC_TAKE_MAX, EC_GATHER_INPUT, EC_GATHER_FILTER, EC_SCATTER_INPUT, EC_SCATTER_FILTER };

typedef struct ec_kernels {
    /* Our own elementwise loop of that name for inputs of that dtype, or NULL. */
    ec_loop (*find_loop)(const char *name, int dtype);

    /* Run a loop over n dimensions. Operand i has the strides strides[i * EC_MAX_RANK ...], 0 where it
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

    /* The three window kernels take float32 or float64, and return 0, or -1 when memory runs out.
     * This one correlates an input with a (depth, height, width, channels / groups, out_channels) filter, writing
     * the array that `result` names from the other two. Padding is skipped, never multiplied. */
    int (*convolve)(int result, int dtype, const ec_window *window, void *input, void *filter, void *output);

    /* The mean of each window without its padding (0 if nothing is left), or for EC_INPUT the transpose of that. */
    int (*average_pool)(int result, int dtype, const ec_window *window, void *input, void *output);

    /* Find the first maximum, or the first NaN, of each window of the input plus an optional (depth, height, width,
     * channels) filter. Then take it, gather from an operand shaped like the input or the filter, or scatter and
     * add an operand shaped like the output. A window that holds only padding gives -inf and moves nothing. */
    int (*max_pool)(int action, int dtype, const ec_window *window, const void *input, const void *filter,
                    const void *operand, void *result);

    /* The name of this table's instruction set, and the table of the next lower one, or NULL. */
    const char *level;
    const struct ec_kernels *lower;

    /* Run a task over the items from 0 up to count, on the thread pool if there are more than `grain`. Shares
     * begin at multiples of grain. The task must not need the GIL, and must give the same result for any split. */
    void (*parallel_for)(ptrdiff_t count, ptrdiff_t grain, ec_task task, void *context);

    /* Like reduce with EC_MAX or EC_MIN, but writes the int64 position: the first of equals, or the first NaN.
     * For bool, integers, float32 and float64, and a count above 0. */
    void (*arg_reduce)(int kind, int dtype, const void *src, void *dst, ptrdiff_t outer, ptrdiff_t count,
                       ptrdiff_t inner);

    /* Along each row of a contiguous (rows, n) block of float32 or float64. An entry of -inf has weight 0. A row with
     * no finite maximum gives NaN, except that its logsumexp is that maximum. logsumexp writes one item a row. */
    void (*softmax)(int dtype, const void *x, void *out, ptrdiff_t rows, ptrdiff_t n);
    void (*log_softmax)(int dtype, const void *x, void *out, ptrdiff_t rows, ptrdiff_t n);
    void (*logsumexp)(int dtype, const void *x, void *out, ptrdiff_t rows, ptrdiff_t n);

    /* y * (g - sum(g * y)) for y = softmax(x), where a product with a zero factor is 0. */
    void (*softmax_grad)(int dtype, const void *y, const void *g, void *out, ptrdiff_t rows, ptrdiff_t n);

    /* One loss a row and, unless `slope` is NULL, its (rows, n) derivative in the logits. Sparse labels are one int64
     * a row, and one out of range gives NaN. Dense labels are like the logits, and a label of 0 adds no loss. */
    void (*sparse_cross_entropy)(int dtype, const void *logits, const void *labels, void *loss, void *slope,
                                 ptrdiff_t rows, ptrdiff_t n);
    void (*cross_entropy)(int dtype, const void *logits, const void *labels, void *loss, void *slope, ptrdiff_t rows,
                          ptrdiff_t n);
} ec_kernels;

/* The table of the highest level that this CPU runs. Linked into the `native` module only. */
const ec_kernels *ec_load_kernels(void);

#endif
