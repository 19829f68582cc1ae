/* Every source in this folder is compiled once for each level, with EC_BASELINE, EC_AVX2 or EC_AVX512 defined.
 *
 * Its functions are static, or named through EC_NAME. To add a family of kernels, define
 * `void EC_NAME(ec_install_family)(ec_kernels *table)` in a new source and list the family in install.c. */
#ifndef EAGERCY_LEVEL_H
#define EAGERCY_LEVEL_H

#include <stdint.h>
#include <string.h>

#include "kernels.h"
#include "threads.h"

#define EC_PASTE(a, b) a##_##b
#define EC_JOIN(a, b) EC_PASTE(a, b)
#define EC_NAME(name) EC_JOIN(name, EC_LEVEL)

#if defined(EC_AVX512)
#define EC_VECTOR_BYTES 64
#elif defined(EC_AVX2)
#define EC_VECTOR_BYTES 32
#else
#define EC_VECTOR_BYTES 16
#endif

#ifdef __GNUC__
#define EC_INLINE static inline __attribute__((always_inline, unused))
#define EC_NOINLINE static __attribute__((noinline, unused))
#define PREFETCH __builtin_prefetch
#else
#define EC_INLINE static __forceinline
#define EC_NOINLINE static __declspec(noinline)
#define PREFETCH(address) (void)(address)
#endif

EC_INLINE ptrdiff_t ec_min(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
EC_INLINE ptrdiff_t ec_max(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }

#ifdef EC_AVX2
#include <immintrin.h>

/* The first 1 to 8 words of four bytes in a vector. AMD's masked moves are slow, and their stores very slow. */
EC_INLINE __m256i ec_first_words(int words) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

EC_INLINE __m256 ec_load_words(const void *p, int words) {
    return words == 8 ? _mm256_loadu_ps(p) : _mm256_maskload_ps(p, ec_first_words(words));
}

EC_INLINE void ec_store_words(void *target, int words, __m256 v) {
    char *p = target;
    __m128 part = _mm256_castps256_ps128(v);
    if (words == 8) {
        _mm256_storeu_ps(target, v);
        return;
    }
    if (words & 4) memcpy(p, &part, 16), p += 16, part = _mm256_extractf128_ps(v, 1);
    if (words & 2) memcpy(p, &part, 8), p += 8, part = _mm_movehl_ps(part, part);
    if (words & 1) memcpy(p, &part, 4);
}
#endif

#endif
