/* The reductions that are plain loops: those of integers, and products. Also the table of every reducer. */
#include "families.h"

/* Integer means accumulate in a type that cannot overflow. MSVC has none for 64 bits. */
#ifdef __SIZEOF_INT128__
typedef __int128 wide_signed;
typedef unsigned __int128 wide_unsigned;
#else
typedef int64_t wide_signed;
typedef uint64_t wide_unsigned;
#endif

enum { STRIP = 256 };

/* `next` gives the accumulator r after the item x, and `result` the answer from r. */
#define FOLD(name, T, ACCUMULATOR, identity, next, result)                               \
    static EC_REDUCER(name) {                                                            \
        const T *in = src;                                                               \
        ACCUMULATOR r, strip[STRIP];                                                     \
        T x, *out = dst;                                                                 \
        for (; outer > 0 && inner == 1; outer--, in += count) {                          \
            r = identity;                                                                \
            for (ptrdiff_t i = 0; i < count; i++) x = in[i], r = next;                   \
            *out++ = result;                                                             \
        }                                                                                \
        for (; outer > 0; outer--, in += count * inner, out += inner) {                  \
            for (ptrdiff_t start = 0; start < width; start += STRIP) {                   \
                ptrdiff_t n = ec_min(STRIP, width - start);                              \
                for (ptrdiff_t j = 0; j < n; j++) strip[j] = identity;                   \
                for (ptrdiff_t i = 0; i < count; i++)                                    \
                    for (ptrdiff_t j = 0; j < n; j++)                                    \
                        x = in[i * inner + start + j], r = strip[j], strip[j] = next;    \
                for (ptrdiff_t j = 0; j < n; j++) r = strip[j], out[start + j] = result; \
            }                                                                            \
        }                                                                                \
    }

#define ORDERED(name, T, WIDE, lowest, highest)       \
    FOLD(max_##name, T, T, lowest, x > r ? x : r, r)  \
    FOLD(min_##name, T, T, highest, x < r ? x : r, r) \
    FOLD(mean_##name, T, WIDE, 0, r + x, (T)(count ? r / (WIDE)count : 0))

/* Sums and products wrap, to the same bits whether signed or not. */
#define INTEGERS(bits, SIGNED, UNSIGNED)                                      \
    FOLD(sum_##bits, uint##bits##_t, uint##bits##_t, 0, r + x, r)             \
    FOLD(prod_##bits, uint##bits##_t, uint##bits##_t, 1, 1u * r * x, r)       \
    ORDERED(i##bits, int##bits##_t, SIGNED, INT##bits##_MIN, INT##bits##_MAX) \
    ORDERED(u##bits, uint##bits##_t, UNSIGNED, 0, UINT##bits##_MAX)

INTEGERS(8, int64_t, uint64_t)
INTEGERS(16, int64_t, uint64_t)
INTEGERS(32, int64_t, uint64_t)
INTEGERS(64, wide_signed, wide_unsigned)
FOLD(all_true, uint8_t, uint8_t, 1, x < r ? x : r, r)

/* Float products go in order, as NumPy's do: regrouping them could overflow where the plain product does not. */
typedef struct { float re, im; } complex64;
typedef struct { double re, im; } complex128;
#define COMPLEX_PRODUCT(C) \
    FOLD(prod_##C, C, C, ((C){1, 0}), ((C){r.re * x.re - r.im * x.im, r.re * x.im + r.im * x.re}), r)
FOLD(prod_f32, float, float, 1, r * x, r)
FOLD(prod_f64, double, double, 1, r * x, r)
COMPLEX_PRODUCT(complex64)
COMPLEX_PRODUCT(complex128)

#define INTEGER_ROW(sign, bits) {sum_##bits, mean_##sign##bits, prod_##bits, max_##sign##bits, min_##sign##bits}
#define FLOAT_ROW(bits) \
    {EC_NAME(ec_sum_##bits), NULL, prod_f##bits, EC_NAME(ec_maximum_##bits), EC_NAME(ec_minimum_##bits)}

const ec_reducer EC_NAME(ec_reducers)[EC_DTYPES][EC_ALL + 1] = {
    {max_u8, all_true, all_true, max_u8, all_true, max_u8, all_true},
    INTEGER_ROW(i, 8), INTEGER_ROW(i, 16), INTEGER_ROW(i, 32), INTEGER_ROW(i, 64),
    INTEGER_ROW(u, 8), INTEGER_ROW(u, 16), INTEGER_ROW(u, 32), INTEGER_ROW(u, 64),
    [EC_FLOAT32] = FLOAT_ROW(32), FLOAT_ROW(64),
    {[EC_PROD] = prod_complex64}, {[EC_PROD] = prod_complex128},
};
