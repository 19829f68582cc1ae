/* Hands the rows of softmax and its relatives to the threads. real/rows.c has the arithmetic. */
#include <math.h>

#include "families.h"

enum { GRAIN = 1 << 13, BRIEF = 1 << 18, ROW_COST = 32 };

#define TASK(name) (dtype == EC_FLOAT32 ? EC_NAME(ec_rows_32).name : EC_NAME(ec_rows_64).name)

/* `empty` is the result for a row without entries. */
static void run(ec_task task, int dtype, ec_row_job job, ptrdiff_t rows, double empty) {
    ptrdiff_t work = rows * (job.n + ROW_COST);
    if (job.n == 0) {
        for (ptrdiff_t row = 0; job.per_row && row < rows; row++) {
            if (dtype == EC_FLOAT32) ((float *)job.per_row)[row] = (float)empty;
            else ((double *)job.per_row)[row] = empty;
        }
    } else if (work < 4 * GRAIN) {
        task(&job, 0, rows);
    } else {
        ec_parallel_unless_brief(work < BRIEF, rows, GRAIN / (job.n + ROW_COST), task, &job);
    }
}

static void softmax(int dtype, const void *x, void *out, ptrdiff_t rows, ptrdiff_t n) {
    run(TASK(softmax), dtype, (ec_row_job){x, NULL, out, NULL, n}, rows, 0);
}

static void log_softmax(int dtype, const void *x, void *out, ptrdiff_t rows, ptrdiff_t n) {
    run(TASK(log_softmax), dtype, (ec_row_job){x, NULL, out, NULL, n}, rows, 0);
}

static void logsumexp(int dtype, const void *x, void *out, ptrdiff_t rows, ptrdiff_t n) {
    run(TASK(logsumexp), dtype, (ec_row_job){x, NULL, NULL, out, n}, rows, -INFINITY);
}

static void softmax_grad(int dtype, const void *y, const void *g, void *out, ptrdiff_t rows, ptrdiff_t n) {
    run(TASK(softmax_grad), dtype, (ec_row_job){y, g, out, NULL, n}, rows, 0);
}

static void sparse_cross_entropy(int dtype, const void *logits, const void *labels, void *loss, void *slope,
                                 ptrdiff_t rows, ptrdiff_t n) {
    run(TASK(sparse_cross_entropy), dtype, (ec_row_job){logits, labels, slope, loss, n}, rows, NAN);
}

static void cross_entropy(int dtype, const void *logits, const void *labels, void *loss, void *slope, ptrdiff_t rows,
                          ptrdiff_t n) {
    run(TASK(cross_entropy), dtype, (ec_row_job){logits, labels, slope, loss, n}, rows, 0);
}

void EC_NAME(ec_install_softmax)(ec_kernels *table) {
    table->softmax = softmax;
    table->log_softmax = log_softmax;
    table->logsumexp = logsumexp;
    table->softmax_grad = softmax_grad;
    table->sparse_cross_entropy = sparse_cross_entropy;
    table->cross_entropy = cross_entropy;
}
