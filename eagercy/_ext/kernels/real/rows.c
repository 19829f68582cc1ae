/* Softmax and its relatives. A row is read from memory once; the later passes find it in cache. */
#include "elementary.h"

enum { RUN = 16 * LANES, LEAD = 4096 };

/* Run a statement on each vector of a row: `i` is its offset and `lanes` its length. */
#define EACH_VECTOR(begin, end, statement)                                            \
    do {                                                                              \
        ptrdiff_t i = begin;                                                          \
        for (const ptrdiff_t lanes = LANES; (end) - i > LANES; i += LANES) statement; \
        const ptrdiff_t lanes = (end) - i;                                            \
        statement;                                                                    \
    } while (0)
#define GET(p, rest) (lanes == LANES ? load((p) + i) : load_part((p) + i, lanes, rest))
#define PUT(p, v) (lanes == LANES ? store((p) + i, v) : store_part((p) + i, lanes, v))

/* Set `total` to the sum of an expression over a row. Runs are added with Kahan's compensation. */
#define ROW_SUM(total, n, expression)                                                   \
    do {                                                                                \
        vec sum = K(0), lost = K(0);                                                    \
        for (ptrdiff_t start = 0, stop; start < (n); start = stop) {                    \
            vec run = lost, before = sum;                                               \
            stop = ec_min(start + RUN, n);                                              \
            EACH_VECTOR(start, stop, run += (expression));                              \
            sum += run;                                                                 \
            lost = pick(less(magnitude(sum), K(INFINITY)), run - (sum - before), K(0)); \
        }                                                                               \
        total = across(add, sum);                                                       \
    } while (0)

/* May skip a NaN, which then propagates through the sum of exponentials. */
EC_INLINE vec row_peak(const real *x, ptrdiff_t n) {
    vec a = K(-INFINITY), b = a;
    for (; n > 4 * LANES; n -= 4 * LANES, x += 4 * LANES) {
        a = larger(a, larger(load(x), load(x + LANES)));
        b = larger(b, larger(load(x + 2 * LANES), load(x + 3 * LANES)));
    }
    EACH_VECTOR(0, n, a = larger(a, GET(x, K(-INFINITY))));
    return across(larger, larger(a, b));
}

/* exp(x - peak) for one vector, also written to `kept` unless that is NULL. Spare lanes give 0. */
EC_INLINE vec weight(const real *x, real *kept, ptrdiff_t i, ptrdiff_t lanes, vec peak) {
    vec e = exp_of_nonpositive(GET(x, peak) - peak);
    prefetch(x + i, LEAD); /* The next rows arrive while this one is computed. */
    if (kept) prefetch(kept + i, LEAD), PUT(kept, e);
    if (lanes == LANES) return e;
    static const real ones[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    return e * load_part(ones, lanes, K(0));
}

EC_INLINE vec total_weight(const real *x, real *kept, ptrdiff_t n, vec peak) {
    vec total;
    ROW_SUM(total, n, weight(x, kept, i, lanes, peak));
    return total;
}

/* Move the first weight of 1 in each lane to `ones`. */
EC_INLINE vec without_first_one(vec e, vec *ones) {
    mask is_one = equal(e, K(1));
    vec rest = pick(is_one, *ones, e);
    *ones = pick(is_one, K(1), *ones);
    return rest;
}

/* The total less the peak's own weight of 1, beside which the others of a confident row would be rounded away. */
EC_INLINE vec other_weights(const real *x, real *kept, ptrdiff_t n, vec peak) {
    vec rest, ones = K(0);
    ROW_SUM(rest, n, without_first_one(weight(x, kept, i, lanes, peak), &ones));
    return rest + (across(add, ones) - K(1));
}

EC_INLINE vec log_of_total(vec others) { return pick(is_nan(others), others, finite_log1p(others)); }

/* Followed by the body for one row, which reads x and may write out. */
#define ROW_TASK(name)                                                                                      \
    EC_INLINE void name##_row(const ec_row_job *job, ptrdiff_t row, const real *x, real *out, ptrdiff_t n); \
    static void name(void *context, ptrdiff_t begin, ptrdiff_t end) {                                       \
        const ec_row_job job = *(const ec_row_job *)context;                                                \
        for (ptrdiff_t row = begin; row < end; row++)                                                       \
            name##_row(&job, row, (const real *)job.x + row * job.n,                                        \
                       job.out ? (real *)job.out + row * job.n : NULL, job.n);                              \
    }                                                                                                       \
    EC_INLINE void name##_row(const ec_row_job *job, ptrdiff_t row, const real *x, real *out, ptrdiff_t n)

ROW_TASK(softmax) {
    vec factor = K(1) / total_weight(x, out, n, row_peak(x, n));
    EACH_VECTOR(0, n, PUT(out, GET(out, K(0)) * factor));
}

ROW_TASK(log_softmax) {
    vec peak = row_peak(x, n), offset = log_of_total(other_weights(x, NULL, n, peak));
    EACH_VECTOR(0, n, PUT(out, GET(x, K(0)) - peak - offset));
}

ROW_TASK(logsumexp) {
    vec peak = row_peak(x, n);
    real result = first_lane(peak);
    if (isfinite(result)) result += first_lane(log_of_total(other_weights(x, NULL, n, peak)));
    else for (ptrdiff_t i = 0; i < n; i++) result = isnan(x[i]) || x[i] > result ? x[i] : result;
    ((real *)job->per_row)[row] = result;
}

ROW_TASK(softmax_grad) {
    const real *g = (const real *)job->other + row * n;
    vec mean;
    ROW_SUM(mean, n, zero_mul(GET(x, K(0)), GET(g, K(0))));
    EACH_VECTOR(0, n, PUT(out, zero_mul(GET(x, K(0)), GET(g, K(0)) - mean)));
}

ROW_TASK(sparse_cross_entropy) {
    int64_t label = ((const int64_t *)job->other)[row];
    int valid = label >= 0 && label < n;
    vec peak = row_peak(x, n), chosen = valid ? splat(x[label]) : K(NAN), others = other_weights(x, out, n, peak);
    if (job->per_row) ((real *)job->per_row)[row] = first_lane(peak - chosen + log_of_total(others));
    if (!out) return;
    vec factor = (valid ? K(1) : K(NAN)) / (others + K(1));
    real excess = valid ? out[label] - 1 - first_lane(others) : 0;
    EACH_VECTOR(0, n, PUT(out, GET(out, K(0)) * factor));
    if (valid) out[label] = excess * first_lane(factor);
}

/* mass * softmax - label, in an order that does not cancel where the peak has all the mass. */
EC_INLINE vec dense_slope(vec weight, vec label, vec mass, vec others, vec factor) {
    vec at_peak = zero_mul(mass - label, factor) - zero_mul(label, others * factor);
    return pick(equal(weight, K(1)), at_peak, zero_mul(mass, weight * factor) - label);
}

ROW_TASK(cross_entropy) {
    const real *labels = (const real *)job->other + row * n;
    vec peak = row_peak(x, n), others = other_weights(x, out, n, peak), loss, mass;
    if (job->per_row) {
        vec offset = log_of_total(others);
        ROW_SUM(loss, n, zero_mul(GET(labels, K(0)), peak - GET(x, K(0)) + offset));
        ((real *)job->per_row)[row] = first_lane(loss);
    }
    if (!out) return;
    ROW_SUM(mass, n, GET(labels, K(0)));
    vec factor = K(1) / (others + K(1));
    EACH_VECTOR(0, n, PUT(out, dense_slope(GET(out, K(0)), GET(labels, K(0)), mass, others, factor)));
}

const ec_row_tasks EC_REAL_NAME(ec_rows) = {
    softmax, log_softmax, logsumexp, softmax_grad, sparse_cross_entropy, cross_entropy,
};
