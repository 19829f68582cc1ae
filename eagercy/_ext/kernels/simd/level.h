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
#else
#define EC_INLINE static __forceinline
#define EC_NOINLINE static __declspec(noinline)
#endif

EC_INLINE ptrdiff_t ec_min(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
EC_INLINE ptrdiff_t ec_max(ptrdiff_t a, ptrdiff_t b) { return a > b ? a : b; }

#endif
