/* Every source in this folder is compiled once for each level and each precision, with EC_BITS 32 or 64.
 *
 * `real` is the float of that precision, `vec` a register of LANES of them, `bits` the same register as unsigned
 * integers, and `mask` the result of a comparison. Arithmetic uses C's operators; masks take & and |. A compiler
 * without GNU vector extensions gets one lane. */
#ifndef EAGERCY_VECTOR_H
#define EAGERCY_VECTOR_H

#include <math.h>

#include "simd/families.h"

#if !defined(EC_BASELINE) || defined(__SSE2__)
#include <immintrin.h>
#endif

#define EC_REAL_NAME(name) EC_NAME(EC_JOIN(name, EC_BITS))

#if EC_BITS == 32
#define BY_PRECISION(single, twice) single
#else
#define BY_PRECISION(single, twice) twice
#endif

typedef BY_PRECISION(float, double) real;
typedef BY_PRECISION(uint32_t, uint64_t) word;
enum { SIZE = sizeof(real), FRACTION = BY_PRECISION(23, 52), BIAS = BY_PRECISION(127, 1023) };
#define SIGN ((word)1 << (EC_BITS - 1))

#if defined(EC_AVX512)
#define X86(name) EC_JOIN(_mm512_##name, BY_PRECISION(ps, pd))
#elif defined(EC_AVX2)
#define X86(name) EC_JOIN(_mm256_##name, BY_PRECISION(ps, pd))
#elif defined(__GNUC__) && defined(__SSE2__) && !defined(EC_ONE_LANE)
#define X86(name) EC_JOIN(_mm_##name, BY_PRECISION(ps, pd))
#endif

#if defined(__GNUC__) && !defined(EC_ONE_LANE)
enum { LANES = EC_VECTOR_BYTES / SIZE };
typedef real vec __attribute__((vector_size(EC_VECTOR_BYTES)));
typedef word bits __attribute__((vector_size(EC_VECTOR_BYTES)));
#define LANE(v, i) (v)[i]
#define UNROLLED _Pragma("GCC unroll 32")
EC_INLINE vec splat(real x) { return x - (vec){0}; }
EC_INLINE bits to_bits(vec x) { return (bits)x; }
EC_INLINE vec from_bits(bits x) { return (vec)x; }
#else
#define EC_ONE_LANE 1
enum { LANES = 1 };
typedef real vec;
typedef word bits;
#define LANE(v, i) (v)
#define UNROLLED
EC_INLINE vec splat(real x) { return x; }
EC_INLINE bits to_bits(vec x) { bits b; memcpy(&b, &x, SIZE); return b; }
EC_INLINE vec from_bits(bits b) { vec x; memcpy(&x, &b, SIZE); return x; }
#endif

#define K(constant) splat((real)(constant))

EC_INLINE vec load(const real *p) { vec v; memcpy(&v, p, sizeof v); return v; }
EC_INLINE void store(real *p, vec v) { memcpy(p, &v, sizeof v); }

/* load_part and store_part touch only the first n lanes' memory, for n from 1 to LANES. */
#if defined(EC_AVX512)

typedef BY_PRECISION(__mmask16, __mmask8) mask;
#define COMPARE(a, operator, predicate, b) EC_JOIN(X86(cmp), mask)(a, b, predicate)
EC_INLINE vec pick(mask m, vec yes, vec no) { return X86(mask_blend)(m, no, yes); }
EC_INLINE int any(mask m) { return m != 0; }
EC_INLINE vec load_part(const real *p, ptrdiff_t n, vec rest) { return X86(mask_loadu)(rest, (1u << n) - 1, p); }
EC_INLINE void store_part(real *p, ptrdiff_t n, vec v) { X86(mask_storeu)(p, (1u << n) - 1, v); }

#elif defined(EC_AVX2)

typedef bits mask;
#define COMPARE(a, operator, predicate, b) (mask)X86(cmp)(a, b, predicate)
EC_INLINE vec pick(mask m, vec yes, vec no) { return X86(blendv)(no, yes, (vec)m); }
EC_INLINE int any(mask m) { return X86(movemask)((vec)m); }
EC_INLINE vec load_part(const real *p, ptrdiff_t n, vec rest) {
    const int words = (int)n * (SIZE / 4);
    return n == LANES ? load(p) : pick((mask)ec_first_words(words), (vec)ec_load_words(p, words), rest);
}
EC_INLINE void store_part(real *p, ptrdiff_t n, vec v) { ec_store_words(p, (int)n * (SIZE / 4), (__m256)v); }

#else

typedef bits mask;
#ifdef EC_ONE_LANE
#define COMPARE(a, operator, predicate, b) (0 - (mask)(a operator b))
#else
#define COMPARE(a, operator, predicate, b) (mask)(a operator b)
#endif
EC_INLINE vec pick(mask m, vec yes, vec no) { return from_bits((m & to_bits(yes)) | (~m & to_bits(no))); }
EC_INLINE int any(mask m) {
    word found = 0;
    UNROLLED for (int i = 0; i < LANES; i++) found |= LANE(m, i);
    return found != 0;
}
EC_INLINE vec load_part(const real *p, ptrdiff_t n, vec rest) {
    if (n == LANES) return load(p);
    UNROLLED for (int i = 0; i < LANES - 1; i++) if (i < n) LANE(rest, i) = p[i];
    return rest;
}
EC_INLINE void store_part(real *p, ptrdiff_t n, vec v) {
    if (n == LANES) store(p, v);
    else UNROLLED for (int i = 0; i < LANES - 1; i++) if (i < n) p[i] = LANE(v, i);
}

#endif

EC_INLINE mask less(vec a, vec b) { return COMPARE(a, <, _CMP_LT_OQ, b); }
EC_INLINE mask at_most(vec a, vec b) { return COMPARE(a, <=, _CMP_LE_OQ, b); }
EC_INLINE mask equal(vec a, vec b) { return COMPARE(a, ==, _CMP_EQ_OQ, b); }
EC_INLINE mask differ(vec a, vec b) { return COMPARE(a, !=, _CMP_NEQ_UQ, b); }
EC_INLINE mask is_nan(vec a) { return differ(a, a); }

/* smaller and larger give b if either is NaN. */
#ifdef X86
EC_INLINE vec smaller(vec a, vec b) { return X86(min)(a, b); }
EC_INLINE vec larger(vec a, vec b) { return X86(max)(a, b); }
EC_INLINE vec root(vec x) { return X86(sqrt)(x); }
#else
EC_INLINE vec smaller(vec a, vec b) { return pick(less(a, b), a, b); }
EC_INLINE vec larger(vec a, vec b) { return pick(less(b, a), a, b); }
EC_INLINE vec root(vec x) {
    UNROLLED for (int i = 0; i < LANES; i++) LANE(x, i) = BY_PRECISION(sqrtf, sqrt)(LANE(x, i));
    return x;
}
#endif

/* mul_add is a * b + c, fused if the level can. product_error is a * b - product exactly, barring overflow. */
#ifndef EC_BASELINE
EC_INLINE vec mul_add(vec a, vec b, vec c) { return X86(fmadd)(a, b, c); }
EC_INLINE vec product_error(vec a, vec b, vec product) { return X86(fmsub)(a, b, product); }
#else
EC_INLINE vec mul_add(vec a, vec b, vec c) { return a * b + c; }
EC_INLINE vec upper_half(vec x) {
    vec spread = x * K(BY_PRECISION(0x1p12, 0x1p27) + 1);
    return spread - (spread - x);
}
EC_INLINE vec product_error(vec a, vec b, vec product) {
    vec a1 = upper_half(a), b1 = upper_half(b), a2 = a - a1, b2 = b - b1;
    return a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2;
}
#endif

EC_INLINE vec magnitude(vec x) { return from_bits(to_bits(x) & ~SIGN); }
EC_INLINE vec with_sign(vec x, vec sign) { return from_bits((to_bits(x) & ~SIGN) | (to_bits(sign) & SIGN)); }

EC_INLINE vec add(vec a, vec b) { return a + b; }
EC_INLINE vec maximum(vec a, vec b) { return pick(is_nan(a), a, larger(a, b)); }
EC_INLINE vec minimum(vec a, vec b) { return pick(is_nan(a), a, smaller(a, b)); }
EC_INLINE vec zero_mul(vec a, vec b) { return pick(differ(a, K(0)) & differ(b, K(0)), a * b, K(0)); }

/* Ask for the memory `ahead` bytes on, which may be past the end. The CPU itself does not fetch far enough ahead of a
 * stream of stores. Narrow vectors would ask for each cache line several times. */
EC_INLINE void prefetch(const real *p, ptrdiff_t ahead) {
    if (EC_VECTOR_BYTES > 16) PREFETCH((const void *)((uintptr_t)p + ahead));
}

typedef vec (*unary)(vec);
typedef vec (*binary)(vec, vec);

/* Combine the first `width` lanes, a power of two, as a balanced tree. Each of them then holds the answer. */
EC_INLINE vec across_first(int width, binary combine, vec v) {
    UNROLLED for (int distance = LANES / 2; distance > 0; distance /= 2) {
        if (distance >= width) continue;
#if defined(__clang__) || defined(EC_ONE_LANE)
        vec other = v;
        UNROLLED for (int i = 0; i < LANES; i++) LANE(other, i) = LANE(v, i ^ distance);
#else
        static const word counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        bits order;
        memcpy(&order, counting, sizeof order);
        vec other = __builtin_shuffle(v, order ^ (word)distance);
#endif
        v = combine(v, other);
    }
    return v;
}

EC_INLINE vec across(binary combine, vec v) { return across_first(LANES, combine, v); }
EC_INLINE real first_lane(vec v) { return LANE(v, 0); }

#endif
