/* Splits a reduction into pieces for the threads. The split depends on the shape alone, so results are reproducible. */
#include <stdlib.h>

#include "families.h"

enum { GRAIN_BYTES = 1 << 17, PARALLEL_BYTES = 1 << 19, BRIEF_BYTES = 1 << 22 };
enum { ENOUGH_PIECES = 8, MAX_PARTS = 64, MIN_PART = 32 };

/* A piece is one tile of columns, in one part of the reduced axis, in one outer block. */
typedef struct {
    ec_reducer reducer;
    const char *src;
    char *dst;
    ptrdiff_t size, count, inner, tile, tiles, part, parts;
} job;

static void reduce_pieces(void *context, ptrdiff_t begin, ptrdiff_t end) {
    const job *j = context;
    ptrdiff_t row = j->inner * j->size;
    if (j->tiles == 1 && j->parts == 1) {
        j->reducer(j->src + begin * j->count * row, j->dst + begin * row, end - begin, j->count, j->inner, j->inner);
        return;
    }
    for (ptrdiff_t piece = begin; piece < end; piece++) {
        ptrdiff_t column = piece % j->tiles * j->tile, slot = piece / j->tiles, first = slot % j->parts * j->part;
        j->reducer(j->src + (slot / j->parts * j->count + first) * row + column * j->size,
                   j->dst + slot * row + column * j->size, 1, ec_min(j->part, j->count - first), j->inner,
                   ec_min(j->tile, j->inner - column));
    }
}

/* The reduced axis may be split only if reducing the parts' results gives the answer: if it `regroups`. */
EC_NOINLINE int reduce_large(ec_reducer reducer, int regroups, ptrdiff_t size, const void *src, void *dst,
                             ptrdiff_t outer, ptrdiff_t count, ptrdiff_t inner) {
    ptrdiff_t bytes = outer * count * inner * size, tile = EC_TILE_BYTES / size, tiles = (inner - 1) / tile + 1;
    job j = {reducer, src, dst, size, count, inner, tile, tiles, count, 1};
    if (bytes < PARALLEL_BYTES) {
        reduce_pieces(&j, 0, outer * tiles);
        return 0;
    }
    if (regroups && outer * tiles < ENOUGH_PIECES && count >= 2 * MIN_PART) {
        j.part = ec_max(MIN_PART, count / ec_min(MAX_PARTS, bytes / GRAIN_BYTES));
        j.part = (j.part + MIN_PART - 1) & -(ptrdiff_t)MIN_PART;
        j.parts = (count - 1) / j.part + 1;
        if (j.parts > 1 && !(j.dst = malloc(outer * j.parts * inner * size))) return -1;
    }
    ptrdiff_t pieces = outer * j.parts * tiles;
    ec_parallel_unless_brief(bytes < BRIEF_BYTES, pieces, GRAIN_BYTES / (bytes / pieces), reduce_pieces, &j);
    if (j.parts > 1) {
        reduce_pieces(&(job){reducer, j.dst, dst, size, j.parts, inner, tile, tiles, j.parts, 1}, 0, outer * tiles);
        free(j.dst);
    }
    return 0;
}

static int reduce(int kind, int dtype, const void *src, void *dst, ptrdiff_t outer, ptrdiff_t count, ptrdiff_t inner) {
    ec_reducer reducer = EC_NAME(ec_reducers)[dtype][kind];
    ptrdiff_t size = ec_itemsize(dtype);
    if (outer == 0 || inner == 0) return 0;
    if (reducer && inner * size <= EC_TILE_BYTES && outer * count * inner * size < PARALLEL_BYTES) {
        reducer(src, dst, outer, count, inner, inner);
        return 0;
    }
    if (reducer) {
        int regroups = kind != EC_MEAN && (kind != EC_PROD || dtype < EC_FLOAT32);
        return reduce_large(reducer, regroups, size, src, dst, outer, count, inner);
    }
    if (kind > EC_MEAN || dtype < EC_FLOAT32 || dtype > EC_COMPLEX128) return -1;
    if (dtype >= EC_COMPLEX64)
        return reduce(kind, dtype == EC_COMPLEX64 ? EC_FLOAT32 : EC_FLOAT64, src, dst, outer, count, 2 * inner);

    if (reduce(EC_SUM, dtype, src, dst, outer, count, inner)) return -1;
    if (dtype == EC_FLOAT64) for (ptrdiff_t i = 0; i < outer * inner; i++) ((double *)dst)[i] /= (double)count;
    else for (ptrdiff_t i = 0; i < outer * inner; i++) ((float *)dst)[i] = (float)(((float *)dst)[i] / (double)count);
    return 0;
}

void EC_NAME(ec_install_reduce)(ec_kernels *table) { table->reduce = reduce; }
