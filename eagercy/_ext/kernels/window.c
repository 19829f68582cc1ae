#include "window.h"

#include <stdint.h>
#include <stdlib.h>

#include "threads.h"

enum { GRAIN_CYCLES = 30000, BRIEF_CYCLES = 200000 };

static ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

static ptrdiff_t common_divisor(ptrdiff_t a, ptrdiff_t b) { return b ? common_divisor(b, a % b) : a; }

/* The x below m for which a * x is 1 modulo m, where a is below m and shares no divisor with it. */
static ptrdiff_t modular_inverse(ptrdiff_t a, ptrdiff_t m) {
    return a <= 1 ? a : m - (m * modular_inverse(m % a, a) - 1) / a;
}

/* Add a target to the last run if it reads the same taps, else start a run. */
static void add_target(ec_axis *axis, ptrdiff_t target, ptrdiff_t tap, ptrdiff_t taps, ptrdiff_t source) {
    if (taps <= 0) tap = taps = source = 0;
    if (axis->run_count) {
        ec_run *last = &axis->runs[axis->run_count - 1];
        if (last->tap == tap && last->taps == taps && last->target + last->targets * axis->target_step == target) {
            last->targets++;
            return;
        }
    }
    axis->runs[axis->run_count++] = (ec_run){target, 1, tap, taps, source};
}

/* Steps are capped at the length of the axis, where they are never taken, so that offsets cannot overflow. */
static void forward_runs(ec_axis *axis, ptrdiff_t stride, ptrdiff_t dilation, ptrdiff_t pad) {
    const ptrdiff_t reach = (axis->size - 1) * dilation;
    axis->target_step = axis->tap_step = 1;
    axis->source_step = least(stride, axis->sources);
    axis->tap_source_step = least(dilation, axis->sources);
    for (ptrdiff_t target = 0; target < axis->targets; target++) {
        const ptrdiff_t start = target * stride - pad, room = axis->sources - start;
        const ptrdiff_t first = start >= 0 ? 0 : (dilation - 1 - start) / dilation;
        const ptrdiff_t end = room > reach ? axis->size : room > 0 ? (room - 1) / dilation + 1 : 0;
        add_target(axis, target, first, end - first, start + first * dilation);
    }
}

/* Targets that are a stride apart are reached by the same taps, so each phase of the stride has runs of its own. */
static void backward_runs(ec_axis *axis, ptrdiff_t stride, ptrdiff_t dilation, ptrdiff_t pad) {
    const ptrdiff_t divisor = common_divisor(stride, dilation), period = stride / divisor, back = dilation / divisor;
    const ptrdiff_t inverse = modular_inverse(back % period, period);
    axis->target_step = least(stride, axis->targets);
    axis->source_step = 1;
    axis->tap_step = period;
    axis->tap_source_step = -least(back, axis->sources);
    for (ptrdiff_t phase = 0; phase < axis->target_step; phase++) {
        /* The first tap for which tap * dilation and phase + pad are equal modulo the stride. */
        const ptrdiff_t tap = (phase + pad) / divisor % period * inverse % period;
        const int reached = (phase + pad) % divisor == 0 && tap < axis->size;
        const ptrdiff_t taps = reached ? (axis->size - 1 - tap) / period + 1 : 0;
        ptrdiff_t source = (phase + pad - tap * dilation) / stride;
        for (ptrdiff_t target = phase; target < axis->targets; target += stride, source++) {
            const ptrdiff_t first = source < axis->sources ? 0 : (source - axis->sources) / back + 1;
            const ptrdiff_t end = source < 0 ? 0 : source >= (taps - 1) * back ? taps : source / back + 1;
            add_target(axis, target, tap + first * period, end - first, source - first * back);
        }
    }
}

int ec_walk_open(ec_walk *walk, const ec_window *window, int backward) {
    const ptrdiff_t *targets = backward ? window->input : window->output;
    const ptrdiff_t *sources = backward ? window->output : window->input;
    /* Room for the worst case. Pages that no run reaches are never touched. */
    ec_run *runs = malloc((size_t)(targets[0] + targets[1] + targets[2]) * sizeof *runs);
    if (!runs) return -1;
    walk->batch = window->batch;
    walk->source_channels = backward ? window->out_channels : window->channels;
    walk->target_channels = backward ? window->channels : window->out_channels;
    walk->image_pixels = walk->most_taps = 1;
    for (int i = 0; i < 3; i++) {
        ec_axis *axis = &walk->axes[i];
        *axis = (ec_axis){.runs = runs, .targets = targets[i], .sources = sources[i], .size = window->size[i]};
        (backward ? backward_runs : forward_runs)(axis, window->stride[i], window->dilation[i], window->pad[i]);
        runs += axis->run_count;
        walk->image_pixels *= axis->targets;
        walk->most_taps *= least(axis->size, axis->sources);
    }
    if (walk->most_taps <= INT32_MAX) return 0; /* a tap's number must fit a vector lane */
    ec_walk_close(walk);
    return -1;
}

void ec_walk_close(ec_walk *walk) { free(walk->axes[0].runs); }

static void list_taps(const ec_walk *walk, const ec_run *const box[3], ec_patch *patch) {
    const ec_axis *z = &walk->axes[0], *y = &walk->axes[1], *x = &walk->axes[2];
    ptrdiff_t count = 0;
    for (ptrdiff_t i = 0; i < box[0]->taps; i++)
        for (ptrdiff_t j = 0; j < box[1]->taps; j++) {
            const ptrdiff_t source = (i * z->tap_source_step * y->sources + j * y->tap_source_step) * x->sources;
            /* Unsigned, since a pool's window may be too large to number. Only ops with a filter read the index. */
            const size_t row = (size_t)(box[0]->tap + i * z->tap_step) * y->size + box[1]->tap + j * y->tap_step;
            for (ptrdiff_t k = 0; k < box[2]->taps; k++, count++) {
                patch->tap_source[count] = (source + k * x->tap_source_step) * walk->source_channels;
                patch->tap_index[count] = (ptrdiff_t)(row * x->size + box[2]->tap + k * x->tap_step);
            }
        }
    patch->taps = count;
}

static void flush(ec_patch *patch, ec_visitor visit, const void *context) {
    for (ptrdiff_t i = patch->pixels; i < patch->pixels + EC_PATCH_SPARE; i++) {
        patch->target[i] = patch->target[i - 1];
        patch->source[i] = patch->source[i - 1];
    }
    visit(context, patch);
    patch->pixels = 0;
}

static void visit_box(const ec_walk *walk, const ec_run *const box[3], ptrdiff_t image, ptrdiff_t begin,
                      ptrdiff_t count, ec_patch *patch, ec_visitor visit, const void *context) {
    const ptrdiff_t target_step = walk->axes[2].target_step * walk->target_channels;
    const ptrdiff_t source_step = walk->axes[2].source_step * walk->source_channels;
    ptrdiff_t at[3];
    for (int i = 2; i >= 0; i--) {
        at[i] = begin % box[i]->targets;
        begin /= box[i]->targets;
    }
    image += begin;
    list_taps(walk, box, patch);
    while (count > 0) {
        ptrdiff_t target = image, source = image;
        for (int i = 0; i < 3; i++) {
            const ec_axis *axis = &walk->axes[i];
            target = target * axis->targets + box[i]->target + at[i] * axis->target_step;
            source = source * axis->sources + box[i]->source + (patch->taps ? at[i] * axis->source_step : 0);
        }
        target *= walk->target_channels;
        source *= walk->source_channels;
        const ptrdiff_t filled = patch->pixels;
        const ptrdiff_t taken = least(least(count, EC_PATCH_PIXELS - filled), box[2]->targets - at[2]);
        for (ptrdiff_t i = 0; i < taken; i++) {
            patch->target[filled + i] = target + i * target_step;
            patch->source[filled + i] = source + i * source_step;
        }
        patch->pixels += taken;
        count -= taken;
        if (count == 0 || patch->pixels == EC_PATCH_PIXELS) flush(patch, visit, context);
        at[2] += taken;
        for (int i = 2; i >= 0 && at[i] == box[i]->targets; i--) {
            at[i] = 0;
            if (i) at[i - 1]++;
            else image++;
        }
    }
}

int ec_walk_range(const ec_walk *walk, ptrdiff_t first_image, ptrdiff_t images, ptrdiff_t begin, ptrdiff_t end,
                  ec_visitor visit, const void *context) {
    const ec_axis *z = &walk->axes[0], *y = &walk->axes[1], *x = &walk->axes[2];
    ec_patch patch;
    patch.pixels = 0;
    patch.spans = malloc((size_t)walk->most_taps * (sizeof(ec_span) + 2 * sizeof(ptrdiff_t)));
    if (!patch.spans) return -1;
    patch.tap_source = (ptrdiff_t *)(patch.spans + walk->most_taps);
    patch.tap_index = patch.tap_source + walk->most_taps;

    const ec_run *box[3];
    ptrdiff_t passed = 0;
    for (box[0] = z->runs; box[0] < z->runs + z->run_count && begin < end; box[0]++)
        for (box[1] = y->runs; box[1] < y->runs + y->run_count && begin < end; box[1]++)
            for (box[2] = x->runs; box[2] < x->runs + x->run_count && begin < end; box[2]++) {
                const ptrdiff_t next = passed + images * box[0]->targets * box[1]->targets * box[2]->targets;
                if (begin < next) {
                    const ptrdiff_t count = least(end, next) - begin;
                    visit_box(walk, box, first_image, begin - passed, count, &patch, visit, context);
                    begin += count;
                }
                passed = next;
            }
    free(patch.spans);
    return 0;
}

typedef struct {
    ec_walk walk;
    ec_visitor visit;
    const void *context;
    volatile int failed; /* only ever set, and read once every task has ended */
} job;

static void pixels_task(void *context, ptrdiff_t begin, ptrdiff_t end) {
    job *j = context;
    if (ec_walk_range(&j->walk, 0, j->walk.batch, begin, end, j->visit, j->context)) j->failed = 1;
}

static void images_task(void *context, ptrdiff_t begin, ptrdiff_t end) {
    job *j = context;
    if (ec_walk_range(&j->walk, begin, end - begin, 0, (end - begin) * j->walk.image_pixels, j->visit, j->context))
        j->failed = 1;
}

int ec_walk_all(const ec_window *window, int backward, int sharing, double tap_cost, ec_visitor visit,
                const void *context) {
    job j = {.visit = visit, .context = context};
    if (ec_walk_open(&j.walk, window, backward)) return -1;
    const ptrdiff_t pixels = j.walk.batch * j.walk.image_pixels;
    const double pixel_cost = 4 + tap_cost * j.walk.most_taps;
    const int brief = pixels * pixel_cost < BRIEF_CYCLES;
    ptrdiff_t grain = (ptrdiff_t)(GRAIN_CYCLES / pixel_cost);
    if (grain < pixels / (8 * ec_get_threads())) grain = pixels / (8 * ec_get_threads());
    if (sharing == EC_BY_PIXEL)
        ec_parallel_unless_brief(brief, pixels, (grain / 48 + 1) * 48, pixels_task, &j);
    else if (sharing == EC_BY_IMAGE)
        ec_parallel_unless_brief(brief, j.walk.batch, grain / j.walk.image_pixels + 1, images_task, &j);
    else
        images_task(&j, 0, j.walk.batch);
    ec_walk_close(&j.walk);
    return -j.failed;
}
