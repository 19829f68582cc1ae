/* Convolution and its two gradients. The input's gradient is a convolution that walks backward over a transposed
 * filter. Vectors run along channels: in the panel microkernel, or lane by lane for a depthwise convolution. */

typedef struct {
    const REAL *source, *weights;
    REAL *target;
    ptrdiff_t groups, taps;
    ptrdiff_t depth, width; /* channels of one group, in the source and in the target */
} T(conv);

/* The weights are packed as (group, panel, tap, depth, columns of that panel). */
static void T(conv_patch)(const void *context, const ec_patch *patch) {
    const T(conv) *c = context;
    T(panel) p = {.a_rows = patch->source, .c_rows = patch->target, .a_step = 1};
    ec_span *const spans = patch->spans;
    ptrdiff_t count = 0;
    for (ptrdiff_t column = 0; column < c->width; column += PANEL) {
        const ptrdiff_t columns = ec_min(PANEL, c->width - column);
        if (columns != p.b_step) {
            /* Taps that follow each other in both operands make one span, which helps when channels are few. */
            p.b_step = columns;
            count = 0;
            for (ptrdiff_t t = 0; t < patch->taps; t++) {
                const ec_span next = {patch->tap_source[t], patch->tap_index[t] * c->depth * columns, c->depth};
                ec_span *last = spans + (count ? count - 1 : 0);
                if (count && last->length < GEMM_DEPTH / 8 && last->a + last->length == next.a &&
                    last->b + last->length * columns == next.b)
                    last->length += next.length;
                else
                    spans[count++] = next;
            }
        }
        for (ptrdiff_t group = 0; group < c->groups; group++) {
            p.a = c->source + group * c->depth;
            p.b = c->weights + (group * c->width + column) * c->taps * c->depth;
            p.c = c->target + group * c->width + column;
            ptrdiff_t done = 0;
            do { /* A few spans at a time, so that their weights stay in the cache. */
                p.spans = spans + done;
                p.accumulate = done > 0;
                for (ptrdiff_t depth = 0; done < count && depth < GEMM_DEPTH;) depth += spans[done++].length;
                p.span_count = spans + done - p.spans;
                T(multiply_panel)(&p, patch->pixels, columns);
            } while (done < count);
        }
    }
}

/* With at most three target channels the source's channels fill the lanes instead. The weights are packed as
 * (group, column, tap, depth). A column that is repeated to make up `columns` is not stored. */
EC_INLINE void T(channel_dots)(const T(conv) *c, const ec_patch *patch, ptrdiff_t group, const int columns) {
    const ptrdiff_t depth = c->depth;
    const REAL *weights[3];
    UNROLL for (int j = 0; j < columns; j++)
        weights[j] = c->weights + (group * c->width + ec_min(j, c->width - 1)) * c->taps * depth;
    for (ptrdiff_t first = 0; first < patch->pixels; first += 4) {
        LINE sum[16];
        UNROLL for (int i = 0; i < 16; i++) sum[i] = (LINE){0};
        const REAL *from[4];
        UNROLL for (int i = 0; i < 4; i++) from[i] = c->source + group * depth + patch->source[first + i];
        for (ptrdiff_t t = 0; t < patch->taps; t++) {
            const ptrdiff_t source = patch->tap_source[t], tap = patch->tap_index[t] * depth;
            for (ptrdiff_t channel = 0; channel < depth; channel += LANES) {
                const int count = ec_min(LANES, depth - channel);
                LINE weight[3];
                UNROLL for (int j = 0; j < columns; j++)
                    weight[j] = T(line_load_first)(weights[j] + tap + channel, count);
                UNROLL for (int i = 0; i < 4; i++) {
                    const LINE x = T(line_load_first)(from[i] + source + channel, count);
                    UNROLL for (int j = 0; j < columns; j++) sum[4 * j + i] = T(line_fma)(x, weight[j], sum[4 * j + i]);
                }
            }
        }
        REAL totals[16];
        UNROLL for (int i = 0; i < 4 * columns; i += LANES) T(line_store)(totals + i, T(lines_sum)(sum + i));
        for (int j = 0; j < columns && j < c->width; j++)
            for (int i = 0; i < 4; i++) c->target[patch->target[first + i] + group * c->width + j] = totals[4 * j + i];
    }
}

static void T(narrow_patch)(const void *context, const ec_patch *patch) {
    const T(conv) *c = context;
    for (ptrdiff_t group = 0; group < c->groups; group++) {
        if (c->width == 1) T(channel_dots)(c, patch, group, 1);
        else T(channel_dots)(c, patch, group, 3);
    }
}

/* Each channel is summed over the taps by itself: times its weights or, where there are none, as it is. */
EC_INLINE void T(channel_sums)(const REAL *source, const REAL *weights, const int weighted, REAL divisor, REAL *target,
                               ptrdiff_t channels, const ec_patch *patch) {
    /* Prefetch for the tap that is furthest ahead, since it is the first to read each cache line. */
    const ptrdiff_t leading = patch->taps ? ec_max(0, patch->tap_source[patch->taps - 1]) : 0;
    for (ptrdiff_t first = 0; first < patch->pixels; first += 4)
        for (ptrdiff_t channel = 0; channel < channels; channel += LANES) {
            const int count = ec_min(LANES, channels - channel);
            const REAL *from[4];
            LINE sum[4];
            UNROLL for (int i = 0; i < 4; i++) {
                from[i] = source + patch->source[first + i] + channel;
                sum[i] = (LINE){0};
            }
            if (first + 12 < patch->pixels && patch->taps) {
                UNROLL for (int i = 12; i < 16; i++) {
                    PREFETCH(source + patch->source[first + i] + leading + channel);
                    PREFETCH(target + patch->target[first + i] + channel);
                }
            }
            for (ptrdiff_t t = 0; t < patch->taps; t++) {
                const ptrdiff_t at = patch->tap_source[t];
                LINE weight = {0};
                if (weighted) weight = T(line_load_first)(weights + patch->tap_index[t] * channels + channel, count);
                UNROLL for (int i = 0; i < 4; i++) {
                    const LINE x = T(line_load_first)(from[i] + at, count);
                    sum[i] = weighted ? T(line_fma)(x, weight, sum[i]) : sum[i] + x;
                }
            }
            UNROLL for (int i = 0; i < 4; i++) {
                if (divisor != 1) sum[i] /= divisor;
                T(line_store_first)(target + patch->target[first + i] + channel, sum[i], count);
            }
        }
}

static void T(depthwise_patch)(const void *context, const ec_patch *patch) {
    const T(conv) *c = context;
    T(channel_sums)(c->source, c->weights, 1, 1, c->target, c->groups, patch);
}

static int T(correlate)(const ec_window *w, int backward, const REAL *source, const REAL *filter, REAL *target) {
    const ptrdiff_t in = w->channels / w->groups, out = w->out_channels / w->groups, taps = items(1, w->size, 1);
    T(conv) c = {source, filter, target, w->groups, taps, backward ? out : in, backward ? in : out};
    if (w->groups > 1 && in == 1 && out == 1)
        return ec_walk_all(w, backward, EC_BY_PIXEL, 1 + w->groups / LANES, T(depthwise_patch), &c);

    void *block;
    REAL *packed = allocate(filter_items(w) * sizeof(REAL), &block);
    if (!packed) return -1;
    c.weights = packed;
    const ptrdiff_t row = backward ? 1 : w->out_channels, step = backward ? w->out_channels : 1;
    const int narrow = c.width <= 3 && 2 * c.width < ec_min(LANES, c.depth);
    for (ptrdiff_t group = 0; group < c.groups; group++)
        for (ptrdiff_t column = 0, columns; column < c.width; column += columns) {
            columns = narrow ? 1 : ec_min(PANEL, c.width - column);
            for (ptrdiff_t t = 0; t < taps; t++, packed += c.depth * columns) {
                const REAL *from = filter + t * in * w->out_channels + group * out + column * step;
                if (columns == 1) T(pack)(packed, 0, from, 0, row, 1, c.depth);
                else T(pack)(packed, columns, from, row, step, c.depth, columns);
            }
        }
    const double tap_cost = 0.5 * c.groups * c.depth * divide_up(c.width, LANES);
    const int status = ec_walk_all(w, backward, EC_BY_PIXEL, tap_cost, narrow ? T(narrow_patch) : T(conv_patch), &c);
    free(block);
    return status;
}

/* The filter's gradient sums over all pixels. They are cut into parts by the shape alone, each part has a sum of its
 * own, and those are added in order. Threads also share a part, by slices of the filter's columns. */
typedef struct {
    const ec_walk *walk;
    const REAL *input, *output;
    REAL *sums, *other_sums;
    ptrdiff_t size, groups, depth, width, parts, slices;
    ptrdiff_t units, first_unit, end_unit; /* a unit is one panel of one group, or one vector of depthwise channels */
    ec_visitor visit;
    volatile int failed;
} T(filter_sum);

static void T(filter_patch)(const void *context, const ec_patch *patch) {
    const T(filter_sum) *f = context;
    const ec_walk *walk = f->walk;
    ptrdiff_t a_rows[2 * GEMM_STRIP], c_rows[2 * GEMM_STRIP];
    ec_span spans[EC_PATCH_PIXELS];
    T(panel) p = {.a_rows = a_rows, .c_rows = c_rows, .spans = spans, .accumulate = 1};

    /* Pixels at even steps make one span. The first two give the step, so the columns at an edge make spans too. */
    p.a_step = patch->source[1] - patch->source[0];
    p.b_step = patch->target[1] - patch->target[0];
    if (patch->pixels > 2 && patch->target[2] - patch->target[1] < p.b_step) {
        p.a_step = patch->source[2] - patch->source[1];
        p.b_step = patch->target[2] - patch->target[1];
    }
    for (ptrdiff_t i = 0; i < patch->pixels; i++) {
        if (i && patch->source[i] - patch->source[i - 1] == p.a_step &&
            patch->target[i] - patch->target[i - 1] == p.b_step)
            spans[p.span_count - 1].length++;
        else
            spans[p.span_count++] = (ec_span){patch->source[i], patch->target[i], 1};
    }

    const ptrdiff_t panels = divide_up(f->width, PANEL);
    for (ptrdiff_t t = 0, channel = 0; t < patch->taps;) {
        ptrdiff_t rows = 0;
        for (; rows < 2 * GEMM_STRIP && t < patch->taps; rows++) {
            a_rows[rows] = patch->tap_source[t] + channel;
            c_rows[rows] = (patch->tap_index[t] * f->depth + channel) * walk->target_channels;
            if (++channel == f->depth) channel = 0, t++;
        }
        for (ptrdiff_t unit = f->first_unit; unit < f->end_unit; unit++) {
            const ptrdiff_t group = unit / panels, column = unit % panels * PANEL;
            p.a = f->input + group * f->depth;
            p.b = f->output + group * f->width + column;
            p.c = f->sums + group * f->width + column;
            T(multiply_panel)(&p, rows, ec_min(PANEL, f->width - column));
        }
    }
}

/* Three taps at once share each load of the output. A tap that is repeated to make up the three is not stored. */
EC_INLINE void T(depthwise_sums)(const T(filter_sum) *f, const ec_patch *patch, ptrdiff_t t, ptrdiff_t channel,
                                 const int lines) {
    const int last = ec_min(LANES, f->groups - channel - (lines - 1) * LANES);
    const REAL *from[3], *const output = f->output + channel;
    LINE sum[3][4];
    UNROLL for (int i = 0; i < 3; i++) {
        from[i] = f->input + patch->tap_source[ec_min(t + i, patch->taps - 1)] + channel;
        UNROLL for (int j = 0; j < lines; j++) sum[i][j] = (LINE){0};
    }
    for (ptrdiff_t pixel = 0, pixels = patch->pixels; pixel < pixels; pixel++) {
        const ptrdiff_t source = patch->source[pixel], target = patch->target[pixel];
        UNROLL for (int j = 0; j < lines; j++) {
            const int count = j < lines - 1 ? LANES : last;
            const LINE g = T(line_load_first)(output + target + j * LANES, count);
            UNROLL for (int i = 0; i < 3; i++)
                sum[i][j] = T(line_fma)(T(line_load_first)(from[i] + source + j * LANES, count), g, sum[i][j]);
        }
    }
    UNROLL for (int i = 0; i < 3; i++) {
        if (t + i == patch->taps) break;
        UNROLL for (int j = 0; j < lines; j++) {
            const int count = j < lines - 1 ? LANES : last;
            REAL *to = f->sums + patch->tap_index[t + i] * f->groups + channel + j * LANES;
            T(line_store_first)(to, T(line_load_first)(to, count) + sum[i][j], count);
        }
    }
}

static void T(depthwise_filter_patch)(const void *context, const ec_patch *patch) {
    const T(filter_sum) *f = context;
    for (ptrdiff_t t = 0; t < patch->taps; t += 3)
        for (ptrdiff_t unit = f->first_unit; unit < f->end_unit; unit += 4) {
            if (unit + 4 <= f->end_unit)
                T(depthwise_sums)(f, patch, t, unit * LANES, 4);
            else
                for (ptrdiff_t i = unit; i < f->end_unit; i++) T(depthwise_sums)(f, patch, t, i * LANES, 1);
        }
}

static void T(filter_task)(void *context, ptrdiff_t begin, ptrdiff_t end) {
    T(filter_sum) *shared = context;
    for (ptrdiff_t task = begin; task < end; task++) {
        T(filter_sum) f = *shared;
        const ptrdiff_t part = task / f.slices, slice = task % f.slices;
        const ptrdiff_t pixels = f.walk->batch * f.walk->image_pixels, share = divide_up(pixels, f.parts);
        if (part) f.sums = f.other_sums + (part - 1) * f.size;
        if (f.slices == 1) memset(f.sums, 0, f.size * sizeof(REAL));
        f.first_unit = f.units * slice / f.slices;
        f.end_unit = f.units * (slice + 1) / f.slices;
        if (ec_walk_range(f.walk, 0, f.walk->batch, part * share, ec_min(pixels, (part + 1) * share), f.visit, &f))
            shared->failed = 1;
    }
}

static int T(filter_gradient)(const ec_window *w, const REAL *input, REAL *filter, const REAL *output) {
    ec_walk walk;
    if (ec_walk_open(&walk, w, 0)) return -1;
    T(filter_sum) f = {&walk, input, output, filter, NULL, filter_items(w), w->groups};
    f.depth = w->channels / w->groups;
    f.width = w->out_channels / w->groups;
    const int depthwise = f.groups > 1 && f.depth == 1 && f.width == 1;
    f.visit = depthwise ? T(depthwise_filter_patch) : T(filter_patch);
    f.units = depthwise ? divide_up(f.groups, LANES) : f.groups * divide_up(f.width, PANEL);

    const ptrdiff_t pixels = walk.batch * walk.image_pixels;
    const double idle_lanes = depthwise ? 4 : (double)divide_up(f.width, LANES) * LANES / f.width;
    const ptrdiff_t shares = (ptrdiff_t)(1 + idle_lanes * pixels * f.size * REAL_BYTES / THREAD_WORK);
    const ptrdiff_t most = ec_min(ec_min(shares, pixels / EC_PATCH_PIXELS), PARTS_BYTES / REAL_BYTES / f.size);
    for (f.parts = 1; f.parts < MOST_PARTS && 2 * f.parts <= most;) f.parts *= 2;
    f.slices = ec_min(f.units, divide_up(ec_min(shares, ec_get_threads()), f.parts));

    void *block;
    f.other_sums = allocate((f.parts - 1) * f.size * sizeof(REAL), &block);
    if (f.other_sums) {
        if (f.slices > 1) {
            memset(filter, 0, f.size * sizeof(REAL));
            memset(f.other_sums, 0, (f.parts - 1) * f.size * sizeof(REAL));
        }
        ec_parallel_unless_brief(shares < BRIEF_SHARES, f.parts * f.slices, 1, T(filter_task), &f);
        for (ptrdiff_t part = 1; part < f.parts; part++)
            for (ptrdiff_t i = 0; i < f.size; i++) filter[i] += f.other_sums[(part - 1) * f.size + i];
    }
    free(block);
    ec_walk_close(&walk);
    return f.other_sums && !f.failed ? 0 : -1;
}

typedef struct {
    REAL *narrow, *wide;
    int times, fold;
} T(repeat);

EC_INLINE void T(repeat_items)(const T(repeat) *r, const int times, ptrdiff_t begin, ptrdiff_t end) {
    REAL *narrow = r->narrow, *wide = r->wide;
    if (r->fold) {
        for (ptrdiff_t i = begin; i < end; i++) {
            REAL sum = 0;
            for (int j = 0; j < times; j++) sum += wide[i * times + j];
            narrow[i] = sum;
        }
    } else {
        for (ptrdiff_t i = begin; i < end; i++) {
            const REAL x = narrow[i];
            for (int j = 0; j < times; j++) wide[i * times + j] = x;
        }
    }
}

static void T(repeat_task)(void *context, ptrdiff_t begin, ptrdiff_t end) {
    const T(repeat) *r = context;
    if (r->times == 2) T(repeat_items)(r, 2, begin, end);
    else if (r->times == 3) T(repeat_items)(r, 3, begin, end);
    else if (r->times == 4) T(repeat_items)(r, 4, begin, end);
    else T(repeat_items)(r, r->times, begin, end);
}

static int T(convolve)(int result, const ec_window *w, REAL *input, REAL *filter, REAL *output) {
    const ptrdiff_t sizes[] = {output_items(w), input_items(w), filter_items(w)};
    if (!sizes[EC_OUTPUT] || !sizes[EC_INPUT] || !sizes[EC_FILTER]) {
        REAL *const arrays[] = {output, input, filter};
        if (sizes[result]) memset(arrays[result], 0, sizes[result] * sizeof(REAL));
        return 0;
    }

    /* A small channel multiplier would leave lanes idle, so each input channel is repeated to match its outputs. */
    const ptrdiff_t times = w->out_channels / w->groups;
    if (w->groups > 1 && w->channels == w->groups && times > 1 && times <= MOST_REPEATS) {
        ec_window wide = *w;
        wide.channels = wide.groups = w->out_channels;
        void *block;
        T(repeat) r = {input, allocate(input_items(&wide) * sizeof(REAL), &block), (int)times, result == EC_INPUT};
        if (!r.wide) return -1;
        const int brief = sizes[EC_INPUT] < 1 << 18;
        if (!r.fold) ec_parallel_unless_brief(brief, sizes[EC_INPUT], 1 << 14, T(repeat_task), &r);
        const int status = T(convolve)(result, &wide, r.wide, filter, output);
        if (r.fold && !status) ec_parallel_unless_brief(brief, sizes[EC_INPUT], 1 << 14, T(repeat_task), &r);
        free(block);
        return status;
    }

    if (result == EC_OUTPUT) return T(correlate)(w, 0, input, filter, output);
    if (result == EC_INPUT) return T(correlate)(w, 1, output, filter, input);
    return T(filter_gradient)(w, input, filter, output);
}
