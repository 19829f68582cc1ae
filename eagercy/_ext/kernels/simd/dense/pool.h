/* Average pools, max pools and grey-scale dilation. */

typedef struct {
    const REAL *source, *filter, *operand;
    REAL *target;
    ptrdiff_t channels;
    int action;
} T(pool);

static void T(mean_patch)(const void *context, const ec_patch *patch) {
    const T(pool) *p = context;
    T(channel_sums)(p->source, NULL, 0, (REAL)ec_max(patch->taps, 1), p->target, p->channels, patch);
}

static void T(sum_patch)(const void *context, const ec_patch *patch) {
    const T(pool) *p = context;
    T(channel_sums)(p->source, NULL, 0, 1, p->target, p->channels, patch);
}

/* Each pixel's share of its window's gradient. */
static void T(share_patch)(const void *context, const ec_patch *patch) {
    const T(pool) *p = context;
    const REAL taps = (REAL)ec_max(patch->taps, 1);
    for (ptrdiff_t i = 0; i < patch->pixels; i++)
        for (ptrdiff_t at = patch->target[i], end = at + p->channels; at < end; at += LANES) {
            const int count = ec_min(LANES, end - at);
            T(line_store_first)(p->target + at, T(line_load_first)(p->source + at, count) / taps, count);
        }
}

static int T(average_pool)(int result, const ec_window *w, REAL *input, REAL *output) {
    const ptrdiff_t inputs = input_items(w), outputs = output_items(w);
    if (!inputs || !outputs) {
        if (result == EC_OUTPUT && outputs) memset(output, 0, outputs * sizeof(REAL));
        if (result == EC_INPUT && inputs) memset(input, 0, inputs * sizeof(REAL));
        return 0;
    }
    const double tap_cost = 1 + w->channels / LANES;
    T(pool) p = {.source = input, .target = output, .channels = w->channels};
    if (result == EC_OUTPUT) return ec_walk_all(w, 0, EC_BY_PIXEL, tap_cost, T(mean_patch), &p);

    void *block;
    p.source = output;
    p.target = allocate(outputs * sizeof(REAL), &block);
    int status = p.target ? ec_walk_all(w, 0, EC_BY_PIXEL, tap_cost, T(share_patch), &p) : -1;
    p.source = p.target;
    p.target = input;
    if (!status) status = ec_walk_all(w, 1, EC_BY_PIXEL, tap_cost, T(sum_patch), &p);
    free(block);
    return status;
}

EC_INLINE ptrdiff_t T(tap_place)(const T(pool) *p, const ec_patch *patch, ptrdiff_t pixel, ptrdiff_t tap,
                                 int of_filter) {
    return of_filter ? patch->tap_index[tap] * p->channels : patch->source[pixel] + patch->tap_source[tap];
}

EC_INLINE LINE T(candidate)(const T(pool) *p, const ec_patch *patch, ptrdiff_t pixel, ptrdiff_t tap, ptrdiff_t channel,
                            int count) {
    const LINE x = T(line_load_first)(p->source + T(tap_place)(p, patch, pixel, tap, 0) + channel, count);
    return p->filter ? x + T(line_load_first)(p->filter + T(tap_place)(p, patch, pixel, tap, 1) + channel, count) : x;
}

/* The positions of the maxima are recomputed for each use: that costs less than writing and reading them. */
static void T(max_patch)(const void *context, const ec_patch *patch) {
    const T(pool) pool = *(const T(pool) *)context, *p = &pool;
    const int of_filter = p->action == EC_GATHER_FILTER || p->action == EC_SCATTER_FILTER;
    const int scatter = p->action == EC_SCATTER_INPUT || p->action == EC_SCATTER_FILTER;
    if (!patch->taps) {
        for (ptrdiff_t i = 0; !scatter && i < patch->pixels; i++)
            for (ptrdiff_t channel = 0; channel < p->channels; channel++)
                p->target[patch->target[i] + channel] = p->action == EC_TAKE_MAX ? -(REAL)INFINITY : 0;
        return;
    }
    for (ptrdiff_t i = 0; i < patch->pixels; i++)
        for (ptrdiff_t channel = 0; channel < p->channels; channel += LANES) {
            const int count = ec_min(LANES, p->channels - channel);
            const ptrdiff_t at = patch->target[i] + channel;
            if (i + 16 < patch->pixels) {
                const ptrdiff_t ahead = T(tap_place)(p, patch, i + 16, patch->taps - 1, 0) + channel;
                PREFETCH(p->source + ahead);
                if (p->action == EC_SCATTER_INPUT) PREFETCH(p->target + ahead);
            }
            LINE best = T(candidate)(p, patch, i, 0, channel, count);
            T(flags) winner = {0}, number = {0};
            for (ptrdiff_t t = 1; t < patch->taps; t++) {
                const LINE x = T(candidate)(p, patch, i, t, channel, count);
                const T(flags) better = (x > best) | ((x != x) & (best == best));
                best = T(line_where)(better, x, best);
                winner = T(flags_where)(better, number += 1, winner);
            }
            if (p->action == EC_TAKE_MAX) {
                T(line_store_first)(p->target + at, best, count);
                continue;
            }
            if (patch->taps <= count) { /* Then a pass over the taps beats a pass over the lanes. */
                LINE moved = scatter ? T(line_load_first)(p->operand + at, count) : best;
                number = (T(flags)){0};
                for (ptrdiff_t t = 0; t < patch->taps; t++, number += 1) {
                    const ptrdiff_t place = channel + T(tap_place)(p, patch, i, t, of_filter);
                    if (scatter) {
                        const LINE added = T(line_where)(winner == number, moved, (LINE){0});
                        T(line_store_first)(p->target + place, T(line_load_first)(p->target + place, count) + added,
                                            count);
                    } else {
                        moved = T(line_where)(winner == number, T(line_load_first)(p->operand + place, count), moved);
                    }
                }
                if (!scatter) T(line_store_first)(p->target + at, moved, count);
                continue;
            }
            REAL_INT taps[LANES];
            memcpy(taps, &winner, sizeof taps);
            for (int l = 0; l < count; l++) {
                const ptrdiff_t place = channel + l + T(tap_place)(p, patch, i, taps[l], of_filter);
                if (scatter) p->target[place] += p->operand[at + l];
                else p->target[at + l] = p->operand[place];
            }
        }
}

static int T(max_pool)(int action, const ec_window *w, const REAL *input, const REAL *filter, const REAL *operand,
                       REAL *result) {
    const ptrdiff_t inputs = input_items(w), outputs = output_items(w);
    /* Windows may overlap, so a scatter keeps to one thread for each place that it adds to. */
    const int sharing =
        action == EC_SCATTER_INPUT ? EC_BY_IMAGE : action == EC_SCATTER_FILTER ? EC_SERIAL : EC_BY_PIXEL;
    if (sharing != EC_BY_PIXEL) {
        const ptrdiff_t size = action == EC_SCATTER_INPUT ? inputs : items(1, w->size, w->channels);
        if (size) memset(result, 0, size * sizeof(REAL));
    } else if (!inputs) {
        for (ptrdiff_t i = 0; i < outputs; i++) result[i] = action == EC_TAKE_MAX ? -(REAL)INFINITY : 0;
    }
    if (!inputs || !outputs) return 0;
    const T(pool) p = {input, filter, operand, result, w->channels, action};
    return ec_walk_all(w, 0, sharing, 3 * (1 + w->channels / LANES), T(max_patch), &p);
}
