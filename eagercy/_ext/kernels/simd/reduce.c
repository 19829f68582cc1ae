#include <math.h>

#include "level.h"

#define REDUCE(T, WIDE, lowest, highest)                                                               \
    for (ptrdiff_t o = 0; o < outer * inner; o++) {                                                    \
        const T *x = (const T *)src + o / inner * count * inner + o % inner;                           \
        WIDE r = kind == EC_MAX ? lowest : kind == EC_MIN ? highest : kind == EC_PROD || kind == EC_ALL; \
        for (ptrdiff_t i = 0; i < count; i++) {                                                        \
            WIDE v = x[i * inner];                                                                     \
            if (kind <= EC_MEAN) r += v;                                                               \
            else if (kind == EC_PROD) r *= v;                                                          \
            else if (v != v || (kind == EC_MAX || kind == EC_ANY ? v > r : v < r)) r = v;              \
        }                                                                                              \
        ((T *)dst)[o] = (T)(kind == EC_MEAN && (count || dtype >= EC_FLOAT32) ? r / (WIDE)count : r);  \
    }                                                                                                  \
    return 0

static int reduce(int kind, int dtype, const void *src, void *dst, ptrdiff_t outer, ptrdiff_t count, ptrdiff_t inner) {
    switch (dtype) {
    case EC_BOOL: REDUCE(uint8_t, uint64_t, 0, 1);
    case EC_INT8: REDUCE(int8_t, int64_t, INT8_MIN, INT8_MAX);
    case EC_INT16: REDUCE(int16_t, int64_t, INT16_MIN, INT16_MAX);
    case EC_INT32: REDUCE(int32_t, int64_t, INT32_MIN, INT32_MAX);
    case EC_INT64: REDUCE(int64_t, int64_t, INT64_MIN, INT64_MAX);
    case EC_UINT8: REDUCE(uint8_t, uint64_t, 0, UINT8_MAX);
    case EC_UINT16: REDUCE(uint16_t, uint64_t, 0, UINT16_MAX);
    case EC_UINT32: REDUCE(uint32_t, uint64_t, 0, UINT32_MAX);
    case EC_UINT64: REDUCE(uint64_t, uint64_t, 0, UINT64_MAX);
    case EC_FLOAT32: REDUCE(float, double, -INFINITY, INFINITY);
    case EC_FLOAT64: REDUCE(double, double, -INFINITY, INFINITY);
    }
    return reduce(kind, dtype - 2, src, dst, outer, count, 2 * inner);
}

void EC_NAME(ec_install_reduce)(ec_kernels *table) { table->reduce = reduce; }
