/* Walks the pixels of a sliding-window op so that no inner loop ever tests for padding.
 *
 * Each target pixel reads some source pixels, one for each tap that falls inside the source. Going forward the
 * targets are the output; going backward they are the input, and read the output. Along one axis, targets with the
 * same taps form a run. One run from each axis makes a box, whose pixels, in every image, share one list of taps.
 * Pixels are numbered box by box, and handed to a visitor in patches. */
#ifndef EAGERCY_WINDOW_H
#define EAGERCY_WINDOW_H

#include "kernels.h"

enum { EC_PATCH_PIXELS = 192, EC_PATCH_SPARE = 3 };

/* A stretch of a summed dimension: where it starts in each of two operands, and its length. */
typedef struct {
    ptrdiff_t a, b, length;
} ec_span;

typedef struct {
    ptrdiff_t target, targets; /* the first, and how many */
    ptrdiff_t tap, taps;
    ptrdiff_t source;          /* of the first target's first tap */
} ec_run;

typedef struct {
    ec_run *runs;
    ptrdiff_t run_count, targets, sources, size;
    ptrdiff_t target_step, source_step;  /* from one target of a run to the next */
    ptrdiff_t tap_step, tap_source_step; /* from one tap of a run to the next */
} ec_axis;

typedef struct {
    ec_axis axes[3];
    ptrdiff_t batch, image_pixels, most_taps;
    ptrdiff_t source_channels, target_channels;
} ec_walk;

/* Offsets are in items. The last pixel is repeated EC_PATCH_SPARE more times, for loops that take four at once. */
typedef struct {
    ptrdiff_t pixels, taps;
    ptrdiff_t target[EC_PATCH_PIXELS + EC_PATCH_SPARE], source[EC_PATCH_PIXELS + EC_PATCH_SPARE];
    ptrdiff_t *tap_source, *tap_index; /* what to add to a pixel's source, and the place in the whole window */
    ec_span *spans;                    /* room for one span per tap, for the visitor to use */
} ec_patch;

typedef void (*ec_visitor)(const void *context, const ec_patch *patch);

/* The input and the output must not be empty. Returns 0, or -1 when memory runs out. */
int ec_walk_open(ec_walk *walk, const ec_window *window, int backward);
void ec_walk_close(ec_walk *walk);

/* Visit the pixels from begin up to end, numbered within some of the images. Returns 0, or -1 as above. */
int ec_walk_range(const ec_walk *walk, ptrdiff_t first_image, ptrdiff_t images, ptrdiff_t begin, ptrdiff_t end,
                  ec_visitor visit, const void *context);

/* How a whole walk may be shared among threads: at any pixel, only between images, or not at all. */
enum { EC_BY_PIXEL, EC_BY_IMAGE, EC_SERIAL };

/* Visit every target pixel. `tap_cost` is roughly the cycles that one tap of one pixel takes. Returns 0 or -1. */
int ec_walk_all(const ec_window *window, int backward, int sharing, double tap_cost, ec_visitor visit,
                const void *context);

#endif
