/* Copies between strided layouts: slices, broadcasts and transposes. */
#include "families.h"

#ifndef EC_BASELINE
#include <immintrin.h>
#endif

enum { GRAIN_BYTES = 1 << 17, PARALLEL_BYTES = 1 << 19, BRIEF_BYTES = 1 << 21, BLOCK = 32 };

typedef struct {
    ptrdiff_t n, to, from;
} axis;

/* At least two axes, of which the last two form the plane that the inner loops copy. */
typedef struct {
    char *dst;
    const char *src;
    ptrdiff_t itemsize;
    int ndim, shared_axis;
    axis *axes;
} plan;

/* A call of memcpy costs more than a short run does, so those take two moves that may overlap. */
EC_INLINE void copy_bytes(char *dst, const char *src, ptrdiff_t n) {
#define ENDS(size) (memcpy(dst, src, size), memcpy(dst + n - size, src + n - size, size))
    if (n > 64) memcpy(dst, src, n);
    else if (n >= 32) ENDS(32);
    else if (n >= 16) ENDS(16);
    else if (n >= 8) ENDS(8);
    else if (n >= 4) ENDS(4);
    else if (n >= 2) ENDS(2);
    else *dst = *src;
}

/* Write one item over and over, for a size that is a power of two up to 16. */
EC_INLINE void fill(ptrdiff_t size, char *dst, const char *src, ptrdiff_t count) {
    char pattern[32];
    ptrdiff_t n = count * size;
    for (ptrdiff_t i = 0; i < 32; i += size) memcpy(pattern + i, src, size);
#define REPEAT(size) (memcpy(dst, pattern, size), memcpy(dst + n - size, pattern, size))
    if (n >= 32) {
        for (ptrdiff_t i = 0; i < n - 32; i += 32) memcpy(dst + i, pattern, 32);
        memcpy(dst + n - 32, pattern, 32);
    } else if (n >= 16) REPEAT(16);
    else if (n >= 8) REPEAT(8);
    else if (n >= 4) REPEAT(4);
    else if (n >= 2) REPEAT(2);
    else *dst = *pattern;
}

EC_INLINE void copy_items(ptrdiff_t size, char *dst, const char *src, axis row, axis column) {
    for (; row.n > 0; row.n--, dst += row.to, src += row.from)
        for (ptrdiff_t j = 0; j < column.n; j++) memcpy(dst + j * column.to, src + j * column.from, size);
}

#ifndef EC_BASELINE
/* Transpose a square of 4-byte or 8-byte items whose side is 32 bytes. Loading halves saves a round of shuffles. */
EC_INLINE void transpose_square(ptrdiff_t size, char *dst, ptrdiff_t to, const char *src, ptrdiff_t from) {
    const int half = (int)(16 / size);
    for (int side = 0; side < 2; side++, src += 16, dst += half * to) {
        __m256 r[4];
        for (int i = 0; i < half; i++)
            r[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps((const float *)(src + i * from))),
                                        _mm_loadu_ps((const float *)(src + (i + half) * from)), 1);
        if (size == 4) {
            __m256 a = _mm256_unpacklo_ps(r[0], r[1]), b = _mm256_unpacklo_ps(r[2], r[3]);
            r[3] = _mm256_unpackhi_ps(r[2], r[3]), r[2] = _mm256_unpackhi_ps(r[0], r[1]), r[0] = a, r[1] = b;
        }
        for (int i = 0; i < half; i += 2) {
            _mm256_storeu_ps((float *)(dst + i * to), _mm256_shuffle_ps(r[i], r[i + 1], 0x44));
            _mm256_storeu_ps((float *)(dst + (i + 1) * to), _mm256_shuffle_ps(r[i], r[i + 1], 0xee));
        }
    }
}
#endif

/* At most BLOCK by BLOCK items, contiguous along rows in the source and along columns in the target. */
EC_INLINE void transpose_block(ptrdiff_t size, char *dst, const char *src, axis row, axis column) {
#ifndef EC_BASELINE
    const ptrdiff_t side = 32 / size;
    if ((size == 4 || size == 8) && row.n >= side && column.n >= side) {
        /* Rows a multiple of 2 KiB apart evict each other from the cache, so each is read only once, into a copy. */
        char packed[BLOCK * BLOCK * 8];
        if (column.from % 2048 == 0 && row.n == BLOCK) {
            for (ptrdiff_t j = 0; j < column.n; j++)
                memcpy(packed + j * BLOCK * size, src + j * column.from, BLOCK * size);
            src = packed, column.from = BLOCK * size;
        }
        for (ptrdiff_t i = 0; i < row.n; i += side) {
            for (ptrdiff_t j = 0; j < column.n; j += side) {
                ptrdiff_t r = ec_min(i, row.n - side), c = ec_min(j, column.n - side); /* edge squares overlap */
                transpose_square(size, dst + r * row.to + c * size, row.to, src + r * size + c * column.from,
                                 column.from);
            }
        }
        return;
    }
#endif
    if (row.n > column.n) copy_items(size, dst, src, column, row);
    else copy_items(size, dst, src, row, column);
}

EC_INLINE void copy_sized(ptrdiff_t size, char *dst, const char *src, axis row, axis column) {
    if (column.to == size && column.from == 0) {
        for (; row.n > 0; row.n--, dst += row.to, src += row.from) fill(size, dst, src, column.n);
    } else if (column.to == size && row.from == size) {
        for (ptrdiff_t i = 0; i < row.n; i += BLOCK)
            for (ptrdiff_t j = 0; j < column.n; j += BLOCK)
                transpose_block(size, dst + i * row.to + j * size, src + i * size + j * column.from,
                                (axis){ec_min(BLOCK, row.n - i), row.to, size},
                                (axis){ec_min(BLOCK, column.n - j), size, column.from});
    } else {
        copy_items(size, dst, src, row, column);
    }
}

static void copy_plane(ptrdiff_t size, char *dst, const char *src, const axis *axes) {
    axis row = axes[0], column = axes[1];
    if (column.to == size && column.from == size) {
        for (; row.n > 0; row.n--, dst += row.to, src += row.from) copy_bytes(dst, src, column.n * size);
    } else if (size == 4) copy_sized(4, dst, src, row, column);
    else if (size == 8) copy_sized(8, dst, src, row, column);
    else if (size == 1) copy_sized(1, dst, src, row, column);
    else if (size == 2) copy_sized(2, dst, src, row, column);
    else if (size == 16) copy_sized(16, dst, src, row, column);
    else copy_items(size, dst, src, row, column);
}

EC_NOINLINE void copy_axes(ptrdiff_t size, char *dst, const char *src, const axis *axes, int ndim) {
    if (ndim == 2) copy_plane(size, dst, src, axes);
    for (ptrdiff_t i = 0; ndim > 2 && i < axes->n; i++)
        copy_axes(size, dst + i * axes->to, src + i * axes->from, axes + 1, ndim - 1);
}

static void copy_share(void *context, ptrdiff_t begin, ptrdiff_t end) {
    const plan *p = context;
    axis axes[EC_MAX_RANK], *shared = &axes[p->shared_axis];
    memcpy(axes, p->axes, p->ndim * sizeof(axis));
    shared->n = end - begin;
    copy_axes(p->itemsize, p->dst + begin * shared->to, p->src + begin * shared->from, axes, p->ndim);
}

EC_NOINLINE void copy_in_parallel(plan *p, ptrdiff_t bytes) {
    ptrdiff_t shape[EC_MAX_RANK];
    for (int d = 0; d < p->ndim; d++) shape[d] = p->axes[d].n;
    p->shared_axis = ec_axis_to_share(p->ndim, shape);
    axis shared = p->axes[p->shared_axis];
    ptrdiff_t grain = ec_max(GRAIN_BYTES, bytes / 64) / (bytes / shared.n);
    if (shared.from == p->itemsize || shared.to == p->itemsize) grain = (grain / BLOCK + 1) * BLOCK;
    ec_parallel_unless_brief(bytes < BRIEF_BYTES, shared.n, grain, copy_share, p);
}

void EC_NAME(ec_copy)(ptrdiff_t itemsize, int ndim, const ptrdiff_t *shape, char *dst, const ptrdiff_t *dst_strides,
                      const char *src, const ptrdiff_t *src_strides) {
    axis space[EC_MAX_RANK + 2], *axes = space + 2;
    ptrdiff_t bytes = itemsize;
    int n = 0;
    for (int d = 0; d < ndim; d++) {
        axis next = {shape[d], dst_strides[d], src_strides[d]};
        bytes *= next.n;
        if (next.n == 1) continue;
        if (n && axes[n - 1].to == next.to * next.n && axes[n - 1].from == next.from * next.n) next.n *= axes[--n].n;
        axes[n++] = next;
    }
    if (bytes == 0) return;
    if (n == 0) axes[n++] = (axis){1, itemsize, itemsize};
    if (n == 1) *--axes = (axis){1, 0, 0}, n++;

    /* Each side's contiguous axis goes in the plane, so that both are walked a cache line at a time. */
    for (int d = 0; d < n - 1 && axes[n - 1].to != itemsize; d++)
        if (axes[d].to == itemsize && axes[n - 1].from == itemsize) {
            axis moved = axes[d];
            axes[d] = axes[n - 1], axes[n - 1] = moved;
        }
    for (int d = 0; d < n - 2 && axes[n - 1].from != itemsize && axes[n - 1].from != 0; d++)
        if (axes[d].from == itemsize) {
            axis moved = axes[d];
            axes[d] = axes[d + 1], axes[d + 1] = moved;
        }
    if (bytes < PARALLEL_BYTES) copy_axes(itemsize, dst, src, axes, n);
    else copy_in_parallel(&(plan){dst, src, itemsize, n, 0, axes}, bytes);
}

void EC_NAME(ec_install_copy)(ec_kernels *table) { table->copy = EC_NAME(ec_copy); }
