/* The position of the largest or smallest item: the first of equals, and the first NaN if there is one. */
#include "families.h"

enum { GRAIN = 1 << 15, BRIEF = 1 << 19, SPAN = 2048, STRIP = 256, SHORT = 32, NARROW = 16 };

typedef struct {
    ec_reducer reducer;
    const void *src;
    int64_t *dst;
    ptrdiff_t count, inner, strips;
} job;

#define BEATS(x, operator, best) (!(best operator x) & (best == best))

/* A long row goes span by span through the vector reducer, and only the winning span is searched. */
#define SEARCH(name, T, operator)                                                                                   \
    EC_INLINE ptrdiff_t name##_in_order(const T *x, ptrdiff_t count, ptrdiff_t step) {                              \
        T best = *x;                                                                                                \
        ptrdiff_t at = 0;                                                                                           \
        for (ptrdiff_t i = 1; i < count; i++)                                                                       \
            if (!(best operator x[i * step]) && best == best) best = x[i * step], at = i;                           \
        return at;                                                                                                  \
    }                                                                                                               \
    EC_INLINE ptrdiff_t name##_in_row(const T *x, ptrdiff_t count, ec_reducer reducer) {                            \
        T best = *x, peak;                                                                                          \
        ptrdiff_t at = 0;                                                                                           \
        for (ptrdiff_t i = 0; i < count; i += SPAN) {                                                               \
            reducer(x + i, &peak, 1, ec_min(SPAN, count - i), 1, 1);                                                \
            if (BEATS(peak, operator, best)) best = peak, at = i;                                                   \
        }                                                                                                           \
        for (; at + SHORT < count; at += SHORT) {                                                                   \
            int found = 0;                                                                                          \
            for (int i = 0; i < SHORT; i++) found |= (x[at + i] == best) | (x[at + i] != x[at + i]);                \
            if (found) break;                                                                                       \
        }                                                                                                           \
        while (at < count - 1 && x[at] != best && x[at] == x[at]) at++;                                             \
        return at;                                                                                                  \
    }                                                                                                               \
    EC_INLINE void name##_in_columns(const T *x, int64_t *out, ptrdiff_t count, ptrdiff_t pitch, ptrdiff_t n) {     \
        T best[STRIP];                                                                                              \
        int64_t at[STRIP];                                                                                          \
        for (ptrdiff_t k = 0; k < n; k++) best[k] = x[k], at[k] = 0;                                                \
        for (ptrdiff_t i = 1; i < count; i++) {                                                                     \
            for (ptrdiff_t k = 0; k < n; k++) {                                                                     \
                T item = x[i * pitch + k], held = best[k];                                                          \
                int64_t before = at[k];                                                                             \
                at[k] = BEATS(item, operator, held) ? i : before;                                                   \
                best[k] = BEATS(item, operator, held) ? item : held;                                                \
            }                                                                                                       \
        }                                                                                                           \
        memcpy(out, at, n * sizeof *at);                                                                            \
    }                                                                                                               \
    static void name(void *context, ptrdiff_t begin, ptrdiff_t end) {                                               \
        const job j = *(const job *)context;                                                                        \
        for (ptrdiff_t piece = begin; piece < end; piece++) {                                                       \
            ptrdiff_t block = j.strips == 1 ? piece : piece / j.strips, start = (piece - block * j.strips) * STRIP; \
            const T *x = (const T *)j.src + block * j.count * j.inner + start;                                      \
            int64_t *out = j.dst + block * j.inner + start;                                                         \
            if (j.inner >= NARROW) name##_in_columns(x, out, j.count, j.inner, ec_min(STRIP, j.inner - start));     \
            else if (j.inner == 1 && j.count >= SHORT) *out = name##_in_row(x, j.count, j.reducer);                 \
            else for (ptrdiff_t k = 0; k < j.inner; k++) out[k] = name##_in_order(x + k, j.count, j.inner);         \
        }                                                                                                           \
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
    ptrdiff_t items = outer * count * inner, pieces = outer * j.strips;
    if (items < 4 * GRAIN) task(&j, 0, pieces);
    else ec_parallel_unless_brief(items < BRIEF, pieces, GRAIN / (count * ec_min(inner, STRIP)), task, &j);
}

void EC_NAME(ec_install_argreduce)(ec_kernels *table) { table->arg_reduce = arg_reduce; }
