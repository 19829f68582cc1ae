/* The position of the largest or smallest item: the first of equals, and the first NaN if there is one. */
#include "families.h"

enum { GRAIN = 1 << 15, STRIP = 256, SHORT = 32 };

typedef struct {
    ec_reducer reducer;
    const void *src;
    int64_t *dst;
    ptrdiff_t count, inner, strips;
} job;

#define BEATS(x, operator, best) (!(best operator x) & (best == best))

/* A long row goes strip by strip through the vector reducer, and only the winning strip is searched. */
#define SEARCH(name, T, operator)                                                                     \
    static void name(void *context, ptrdiff_t begin, ptrdiff_t end) {                                 \
        const job j = *(const job *)context;                                                          \
        for (ptrdiff_t row = begin; j.inner == 1 && row < end; row++) {                               \
            const T *x = (const T *)j.src + row * j.count;                                            \
            T best = x[0], peak;                                                                      \
            ptrdiff_t at = 0;                                                                         \
            if (j.count < SHORT) {                                                                    \
                for (ptrdiff_t i = 1; i < j.count; i++)                                               \
                    if (BEATS(x[i], operator, best)) best = x[i], at = i;                             \
            } else {                                                                                  \
                for (ptrdiff_t i = 0; i < j.count; i += STRIP) {                                      \
                    j.reducer(x + i, &peak, 1, ec_min(STRIP, j.count - i), 1, 1);                     \
                    if (BEATS(peak, operator, best)) best = peak, at = i;                             \
                }                                                                                     \
                while (at < j.count - 1 && x[at] != best && x[at] == x[at]) at++;                     \
            }                                                                                         \
            j.dst[row] = at;                                                                          \
        }                                                                                             \
        for (ptrdiff_t piece = begin; j.inner > 1 && piece < end; piece++) {                          \
            ptrdiff_t block = piece / j.strips, start = piece % j.strips * STRIP;                     \
            ptrdiff_t n = ec_min(STRIP, j.inner - start);                                             \
            const T *x = (const T *)j.src + block * j.count * j.inner + start;                        \
            T best[STRIP];                                                                            \
            int64_t at[STRIP];                                                                        \
            for (ptrdiff_t k = 0; k < n; k++) best[k] = x[k], at[k] = 0;                              \
            for (ptrdiff_t i = 1; i < j.count; i++) {                                                 \
                x += j.inner;                                                                         \
                for (ptrdiff_t k = 0; k < n; k++) {                                                   \
                    T item = x[k], held = best[k];                                                    \
                    int64_t before = at[k];                                                           \
                    at[k] = BEATS(item, operator, held) ? i : before;                                 \
                    best[k] = BEATS(item, operator, held) ? item : held;                              \
                }                                                                                     \
            }                                                                                         \
            memcpy(j.dst + block * j.inner + start, at, n * sizeof *at);                              \
        }                                                                                             \
    }

#define SEARCHES(T) SEARCH(largest_##T, T, >=) SEARCH(smallest_##T, T, <=)
SEARCHES(int8_t)
SEARCHES(int16_t)
SEARCHES(int32_t)
SEARCHES(int64_t)
SEARCHES(uint8_t)
SEARCHES(uint16_t)
SEARCHES(uint32_t)
SEARCHES(uint64_t)
SEARCHES(float)
SEARCHES(double)

static void arg_reduce(int kind, int dtype, const void *src, void *dst, ptrdiff_t outer, ptrdiff_t count,
                       ptrdiff_t inner) {
#define BOTH(T) {largest_##T, smallest_##T}
    static const ec_task tasks[EC_DTYPES][2] = {
        BOTH(uint8_t), BOTH(int8_t), BOTH(int16_t), BOTH(int32_t), BOTH(int64_t), BOTH(uint8_t), BOTH(uint16_t),
        BOTH(uint32_t), BOTH(uint64_t), [EC_FLOAT32] = BOTH(float), BOTH(double),
    };
    ec_task task = tasks[dtype][kind == EC_MIN];
    job j = {EC_NAME(ec_reducers)[dtype][kind], src, dst, count, inner, (inner + STRIP - 1) / STRIP};
    if (outer * count * inner < 4 * GRAIN) task(&j, 0, outer * j.strips);
    else ec_parallel_for(outer * j.strips, GRAIN / (count * ec_min(inner, STRIP)), task, &j);
}

void EC_NAME(ec_install_argreduce)(ec_kernels *table) { table->arg_reduce = arg_reduce; }
