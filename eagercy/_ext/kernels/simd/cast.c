/* Conversions between dtypes. The loops are plain C, which the compiler vectorises for each level. */
#include <math.h>

#include "families.h"

#ifndef EC_BASELINE
#include <immintrin.h>
#endif

enum { BLOCK = 256, GRAIN = 1 << 15, BRIEF = 1 << 20 };

typedef void (*converter)(const void *src, void *dst, ptrdiff_t count);

EC_INLINE uint32_t to_bits(float x) { uint32_t b; memcpy(&b, &x, 4); return b; }
EC_INLINE float from_bits(uint32_t b) { float x; memcpy(&x, &b, 4); return x; }

EC_INLINE uint16_t to_bfloat16(float x) {
    uint32_t b = to_bits(x);
    return (uint16_t)((x != x ? b | 0x400000 : b + 0x7fff + (b >> 16 & 1)) >> 16);
}

EC_INLINE uint16_t to_float16(float x) {
    uint32_t b = to_bits(x) & 0x7fffffff, half;
    if (b >= 0x47800000) half = b > 0x7f800000 ? 0x7e00 : 0x7c00;
    else if (b < 0x38800000) half = to_bits(from_bits(b) + 0.5f) - to_bits(0.5f); /* the sum rounds to 2^-24 */
    else half = (b - (112u << 23) + 0xfff + (b >> 13 & 1)) >> 13;
    return (uint16_t)(half | (to_bits(x) >> 16 & 0x8000));
}

EC_INLINE float from_float16(uint32_t half) {
    uint32_t b = half & 0x7fff;
    b = b < 0x400 ? to_bits((float)b * 0x1p-24f) : (b << 13) + ((b < 0x7c00 ? 112u : 224u) << 23);
    return from_bits(b | (half & 0x8000) << 16);
}

/* Rounding to odd records that bits were lost, so that a second rounding, to 16 bits, is the correct one. */
EC_INLINE float round_to_odd(double x) {
    float near = (float)x;
    return from_bits((to_bits(near) - (fabs((double)near) > fabs(x))) | ((double)near != x));
}

EC_INLINE float integer_to_odd(uint64_t x) {
    return round_to_odd((double)(x >> 53 ? (x | ((x & 0x7ff) + 0x7ff)) & ~(uint64_t)0x7ff : x));
}

#define CONVERTER(name, FROM, TO, expression)                       \
    static void name(const void *src, void *dst, ptrdiff_t count) { \
        const FROM *__restrict in = src;                            \
        TO *__restrict out = dst;                                   \
        for (ptrdiff_t i = 0; i < count; i++) {                     \
            FROM x = in[i];                                         \
            out[i] = (TO)(expression);                              \
        }                                                           \
    }

/* Wrapping gives the same bits for a signed and an unsigned target, so they share a converter. */
#define FROM_INTEGER(name, T, value)           \
    CONVERTER(name##_bool, T, uint8_t, x != 0) \
    CONVERTER(name##_8, T, uint8_t, value)     \
    CONVERTER(name##_16, T, uint16_t, value)   \
    CONVERTER(name##_32, T, uint32_t, value)   \
    CONVERTER(name##_64, T, uint64_t, value)   \
    CONVERTER(name##_f32, T, float, value)     \
    CONVERTER(name##_f64, T, double, value)
#define INTEGER_ROW(name)                                                                                     \
    {name##_bool, name##_8, name##_16, name##_32, name##_64, name##_8, name##_16, name##_32, name##_64, NULL, \
     NULL, name##_f32, name##_f64}

#define SATURATE(name, T, TO, low, high) \
    CONVERTER(name, T, TO, x >= (T)high ? high : x > (T)low ? (TO)x : x == x ? low : 0)
#define FROM_FLOAT(name, T)                                \
    CONVERTER(name##_bool, T, uint8_t, x != 0)             \
    SATURATE(name##_i8, T, int8_t, INT8_MIN, INT8_MAX)     \
    SATURATE(name##_i16, T, int16_t, INT16_MIN, INT16_MAX) \
    SATURATE(name##_i32, T, int32_t, INT32_MIN, INT32_MAX) \
    SATURATE(name##_i64, T, int64_t, INT64_MIN, INT64_MAX) \
    SATURATE(name##_u8, T, uint8_t, 0, UINT8_MAX)          \
    SATURATE(name##_u16, T, uint16_t, 0, UINT16_MAX)       \
    SATURATE(name##_u32, T, uint32_t, 0, UINT32_MAX)       \
    SATURATE(name##_u64, T, uint64_t, 0, UINT64_MAX)       \
    CONVERTER(name##_f32, T, float, x)                     \
    CONVERTER(name##_f64, T, double, x)
#define FLOAT_ROW(name, to_half, to_brain)                                                                      \
    {name##_bool, name##_i8, name##_i16, name##_i32, name##_i64, name##_u8, name##_u16, name##_u32, name##_u64, \
     to_half, to_brain, name##_f32, name##_f64}

FROM_INTEGER(b, uint8_t, x != 0)
FROM_INTEGER(i8, int8_t, x)
FROM_INTEGER(i16, int16_t, x)
FROM_INTEGER(i32, int32_t, x)
FROM_INTEGER(i64, int64_t, x)
FROM_INTEGER(u8, uint8_t, x)
FROM_INTEGER(u16, uint16_t, x)
FROM_INTEGER(u32, uint32_t, x)
FROM_INTEGER(u64, uint64_t, x)
FROM_FLOAT(f32, float)
FROM_FLOAT(f64, double)
CONVERTER(f32_bf16, float, uint16_t, to_bfloat16(x))
CONVERTER(bf16_f32, uint16_t, float, from_bits((uint32_t)x << 16))
CONVERTER(f64_odd, double, float, round_to_odd(x))
CONVERTER(u64_odd, uint64_t, float, integer_to_odd(x))
CONVERTER(i64_odd, int64_t, float, x < 0 ? -integer_to_odd(0 - (uint64_t)x) : integer_to_odd((uint64_t)x))

static void f32_f16(const void *src, void *dst, ptrdiff_t count) {
    const float *in = src;
    uint16_t *out = dst;
    ptrdiff_t i = 0;
#ifndef EC_BASELINE
    for (; i + 8 <= count; i += 8) _mm_storeu_si128((__m128i *)(out + i), _mm256_cvtps_ph(_mm256_loadu_ps(in + i), 0));
    count = i + (count & 7);
#endif
    for (; i < count; i++) out[i] = to_float16(in[i]);
}

static void f16_f32(const void *src, void *dst, ptrdiff_t count) {
    const uint16_t *in = src;
    float *out = dst;
    ptrdiff_t i = 0;
#ifndef EC_BASELINE
    for (; i + 8 <= count; i += 8) _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(in + i))));
    count = i + (count & 7);
#endif
    for (; i < count; i++) out[i] = from_float16(in[i]);
}

static const converter direct[EC_DTYPES][EC_DTYPES] = {
    INTEGER_ROW(b), INTEGER_ROW(i8), INTEGER_ROW(i16), INTEGER_ROW(i32), INTEGER_ROW(i64),
    INTEGER_ROW(u8), INTEGER_ROW(u16), INTEGER_ROW(u32), INTEGER_ROW(u64),
    {[EC_FLOAT32] = f16_f32}, {[EC_FLOAT32] = bf16_f32},
    FLOAT_ROW(f32, f32_f16, f32_bf16), FLOAT_ROW(f64, NULL, NULL),
};

typedef union {
    float f32[2 * BLOCK];
    double f64[2 * BLOCK];
    uint8_t flags[2 * BLOCK];
} block;

EC_INLINE int part_of(int dtype) { return dtype == EC_COMPLEX64 ? EC_FLOAT32 : EC_FLOAT64; }

/* The pairs without a direct converter, for at most BLOCK items: they pass through a real float. */
static void convert_block(int from, int to, const void *src, void *dst, ptrdiff_t count) {
    block via;
    if (direct[from][to]) {
        direct[from][to](src, dst, count);
    } else if (from >= EC_COMPLEX64 && to >= EC_COMPLEX64) {
        direct[part_of(from)][part_of(to)](src, dst, 2 * count);
    } else if (from >= EC_COMPLEX64 && to == EC_BOOL) {
        direct[part_of(from)][EC_BOOL](src, &via, 2 * count);
        for (ptrdiff_t i = 0; i < count; i++) ((uint8_t *)dst)[i] = via.flags[2 * i] | via.flags[2 * i + 1];
    } else if (from >= EC_COMPLEX64) {
        if (from == EC_COMPLEX64) for (ptrdiff_t i = 0; i < count; i++) via.f32[i] = ((const float *)src)[2 * i];
        else for (ptrdiff_t i = 0; i < count; i++) via.f64[i] = ((const double *)src)[2 * i];
        convert_block(part_of(from), to, &via, dst, count);
    } else if (to >= EC_COMPLEX64) {
        float *f32 = dst;
        double *f64 = dst;
        convert_block(from, part_of(to), src, &via, count);
        if (to == EC_COMPLEX64) for (ptrdiff_t i = 0; i < count; i++) f32[2 * i] = via.f32[i], f32[2 * i + 1] = 0;
        else for (ptrdiff_t i = 0; i < count; i++) f64[2 * i] = via.f64[i], f64[2 * i + 1] = 0;
    } else if (from == EC_INT32 || from == EC_UINT32) {
        direct[from][EC_FLOAT64](src, &via, count);
        convert_block(EC_FLOAT64, to, &via, dst, count);
    } else {
        converter first =
            from == EC_FLOAT64 ? f64_odd : from == EC_INT64 ? i64_odd : from == EC_UINT64 ? u64_odd : NULL;
        (first ? first : direct[from][EC_FLOAT32])(src, &via, count);
        direct[EC_FLOAT32][to](&via, dst, count);
    }
}

typedef struct {
    int from, to;
    const char *src;
    char *dst;
} job;

static void convert_range(void *context, ptrdiff_t begin, ptrdiff_t end) {
    const job *j = context;
    ptrdiff_t step = direct[j->from][j->to] ? end - begin : BLOCK;
    for (ptrdiff_t i = begin; i < end; i += step)
        convert_block(j->from, j->to, j->src + i * ec_itemsize(j->from), j->dst + i * ec_itemsize(j->to),
                      ec_min(step, end - i));
}

static void cast(int from, int to, const void *src, void *dst, ptrdiff_t count) {
    job j = {from, to, src, dst};
    if (count >= 4 * GRAIN) ec_parallel_unless_brief(count < BRIEF, count, GRAIN, convert_range, &j);
    else if (direct[from][to]) direct[from][to](src, dst, count);
    else convert_range(&j, 0, count);
}

void EC_NAME(ec_install_cast)(ec_kernels *table) { table->cast = cast; }
