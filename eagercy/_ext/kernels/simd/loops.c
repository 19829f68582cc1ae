/* Elementwise loops for integers and complex numbers, `select`, and the look-up of every loop by name. */
#include <math.h>

#include "families.h"

/* An output is the same array as an input or does not overlap it, so no iteration depends on another. */
#if defined(__GNUC__) && !defined(__clang__)
#define INDEPENDENT _Pragma("GCC ivdep")
#else
#define INDEPENDENT
#endif

#define ITEM(T, k) (*(T *)(args[k] + i * steps[k]))

#define UNARY(name, T, expression)                                                             \
    EC_LOOP(name) {                                                                            \
        ptrdiff_t n = *count;                                                                  \
        T *in = (T *)args[0], *out = (T *)args[1], x;                                          \
        if (steps[0] == sizeof(T) && steps[1] == sizeof(T)) {                                  \
            INDEPENDENT for (ptrdiff_t i = 0; i < n; i++) x = in[i], out[i] = (T)(expression); \
        } else {                                                                               \
            for (ptrdiff_t i = 0; i < n; i++) x = ITEM(T, 0), ITEM(T, 1) = (T)(expression);    \
        }                                                                                      \
    }

#define BINARY(name, T, f)                                                             \
    EC_LOOP(name) {                                                                    \
        ptrdiff_t n = *count;                                                          \
        T *a = (T *)args[0], *b = (T *)args[1], *out = (T *)args[2];                   \
        if (steps[0] == sizeof(T) && steps[1] == sizeof(T) && steps[2] == sizeof(T)) { \
            INDEPENDENT for (ptrdiff_t i = 0; i < n; i++) out[i] = f(a[i], b[i]);      \
        } else {                                                                       \
            for (ptrdiff_t i = 0; i < n; i++) ITEM(T, 2) = f(ITEM(T, 0), ITEM(T, 1));  \
        }                                                                              \
    }

#define WRAPPED_SQUARE(a, b) (1u * (a - b) * (a - b))

#define INTEGERS(bits)                                                                                 \
    BINARY(squared_difference_##bits, uint##bits##_t, WRAPPED_SQUARE)                                  \
    UNARY(relu_##bits, int##bits##_t, x > 0 ? x : 0)                                                   \
    UNARY(relu6_##bits, int##bits##_t, x > 6 ? 6 : x > 0 ? x : 0)                                      \
    UNARY(step_##bits, int##bits##_t, x > 0)                                                           \
    UNARY(relu_u##bits, uint##bits##_t, x)                                                             \
    UNARY(relu6_u##bits, uint##bits##_t, x > 6 ? 6 : x)                                                \
    UNARY(step_u##bits, uint##bits##_t, x > 0)                                                         \
    static const ec_named_loop signed_##bits[] = {{"squared_difference", squared_difference_##bits},   \
        {"relu", relu_##bits}, {"relu6", relu6_##bits}, {"step", step_##bits}, {NULL, NULL}};          \
    static const ec_named_loop unsigned_##bits[] = {{"squared_difference", squared_difference_##bits}, \
        {"relu", relu_u##bits}, {"relu6", relu6_u##bits}, {"step", step_u##bits}, {NULL, NULL}};

INTEGERS(8)
INTEGERS(16)
INTEGERS(32)
INTEGERS(64)

#define IS_ZERO(z) ((z).re == 0 && (z).im == 0)

/* Division is Smith's, which scales by the divisor's larger part so that no square overflows. */
#define COMPLEX(C, T)                                                                                 \
    typedef struct { T re, im; } C;                                                                   \
    EC_INLINE C product_##C(C a, C b) {                                                               \
        if (IS_ZERO(b)) return (C){0, 0};                                                             \
        return (C){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};                             \
    }                                                                                                 \
    EC_INLINE C quotient_##C(C a, C b) {                                                              \
        if (IS_ZERO(b)) return (C){0, 0};                                                             \
        if (fabs(b.re) < fabs(b.im)) a = (C){a.im, -a.re}, b = (C){b.im, -b.re};                      \
        T ratio = b.im / b.re, size = b.re + b.im * ratio;                                            \
        return (C){(a.re + a.im * ratio) / size, (a.im - a.re * ratio) / size};                       \
    }                                                                                                 \
    EC_INLINE C zero_product_##C(C a, C b) { return IS_ZERO(a) ? (C){0, 0} : product_##C(a, b); }     \
    EC_INLINE C zero_quotient_##C(C a, C b) {                                                         \
        if (IS_ZERO(a)) return (C){0, 0};                                                             \
        return IS_ZERO(b) ? (C){a.re / fabs(b.re), a.im / fabs(b.re)} : quotient_##C(a, b);           \
    }                                                                                                 \
    BINARY(zero_mul_##C, C, zero_product_##C)                                                         \
    BINARY(zero_div_##C, C, zero_quotient_##C)                                                        \
    BINARY(multiply_no_nan_##C, C, product_##C)                                                       \
    BINARY(divide_no_nan_##C, C, quotient_##C)                                                        \
    static const ec_named_loop C##_loops[] = {{"zero_mul", zero_mul_##C}, {"zero_div", zero_div_##C}, \
        {"multiply_no_nan", multiply_no_nan_##C}, {"divide_no_nan", divide_no_nan_##C}, {NULL, NULL}};

COMPLEX(complex64, float)
COMPLEX(complex128, double)

/* Blending bits keeps the loops free of branches, which random conditions would mispredict. */
#define BLEND(T, flag, a, b) (T)((b) ^ (((a) ^ (b)) & (0 - (T)((flag) != 0))))
#define SELECT_RUN(T, a_item, b_item) \
    INDEPENDENT for (ptrdiff_t i = 0; i < n; i++) out[i] = BLEND(T, flags[i], a_item, b_item)
#define SELECT(name, T)                                                                                        \
    EC_LOOP(name) {                                                                                            \
        ptrdiff_t n = *count, a_step = steps[1], b_step = steps[2];                                            \
        const uint8_t *flags = (uint8_t *)args[0];                                                             \
        T *a = (T *)args[1], *b = (T *)args[2], *out = (T *)args[3];                                           \
        if (n < 8 || steps[0] != 1 || steps[3] != sizeof(T) || (a_step | b_step) != sizeof(T)) {               \
            for (ptrdiff_t i = 0; i < n; i++) ITEM(T, 3) = BLEND(T, ITEM(uint8_t, 0), ITEM(T, 1), ITEM(T, 2)); \
            return;                                                                                            \
        }                                                                                                      \
        T a0 = *a, b0 = *b;                                                                                    \
        if (!a_step) { SELECT_RUN(T, a0, b[i]); }                                                              \
        else if (!b_step) { SELECT_RUN(T, a[i], b0); }                                                         \
        else { SELECT_RUN(T, a[i], b[i]); }                                                                    \
    }

SELECT(select_1, uint8_t)
SELECT(select_2, uint16_t)
SELECT(select_4, uint32_t)
SELECT(select_8, uint64_t)

EC_LOOP(select_16) {
    for (ptrdiff_t i = 0; i < *count; i++) {
        int k = ITEM(uint8_t, 0) ? 1 : 2;
        memmove(&ITEM(char, 3), &ITEM(char, k), 16);
    }
}

static ec_loop find_loop(const char *name, int dtype) {
    static const ec_loop selects[] = {[1] = select_1, [2] = select_2, [4] = select_4, [8] = select_8, [16] = select_16};
    static const ec_named_loop *const lists[EC_DTYPES][5] = {
        [EC_INT8] = {signed_8}, {signed_16}, {signed_32}, {signed_64},
        [EC_UINT8] = {unsigned_8}, {unsigned_16}, {unsigned_32}, {unsigned_64},
        [EC_FLOAT32] = {EC_NAME(ec_arithmetic_32), EC_NAME(ec_transcendental_32), ec_gamma_32, EC_NAME(ec_updates_32)},
        [EC_FLOAT64] = {EC_NAME(ec_arithmetic_64), EC_NAME(ec_transcendental_64), ec_gamma_64, EC_NAME(ec_updates_64)},
        [EC_COMPLEX64] = {complex64_loops}, {complex128_loops},
    };
    if (dtype < 0 || dtype >= EC_DTYPES) return NULL;
    if (strcmp(name, "select") == 0) return selects[ec_itemsize(dtype)];
    for (const ec_named_loop *const *list = lists[dtype]; *list; list++)
        for (const ec_named_loop *entry = *list; entry->name; entry++)
            if (strcmp(name, entry->name) == 0) return entry->loop;
    return NULL;
}

void EC_NAME(ec_install_loops)(ec_kernels *table) { table->find_loop = find_loop; }
