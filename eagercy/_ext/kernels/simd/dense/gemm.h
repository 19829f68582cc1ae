/* Matrix products. Strides here are in items. Which method runs depends on the shape and layout alone. */

typedef struct {
    ptrdiff_t m, n, k;
    const REAL *a, *b;
    REAL *c;
    ptrdiff_t a_row, a_column, b_row, b_column;
    ptrdiff_t block_rows, block_columns, blocks_across;
    volatile int failed; /* only ever set, and read once every task has ended */
} T(product);

/* Rows of A against columns of B, both contiguous: B is not worth transposing for so few rows. */
static void T(gemm_dots)(const T(product) *g) {
    const ptrdiff_t b_column = g->b_column;
    for (ptrdiff_t j = 0; j < g->n; j += LANES) {
        const int width = ec_min(LANES, g->n - j);
        for (ptrdiff_t i = 0; i < g->m; i++) {
            LINE sum[LANES];
            UNROLL for (int l = 0; l < LANES; l++) sum[l] = (LINE){0};
            for (ptrdiff_t at = 0; at < g->k; at += LANES) {
                const int count = ec_min(LANES, g->k - at);
                const LINE x = T(line_load_first)(g->a + i * g->a_row + at, count);
                const REAL *b = g->b + j * b_column + at;
                UNROLL for (int l = 0; l < LANES; l++) {
                    if (l == width) break;
                    sum[l] = T(line_fma)(x, T(line_load_first)(b, count), sum[l]);
                    b += b_column;
                }
            }
            T(line_store_first)(g->c + i * g->n + j, T(lines_sum)(sum), width);
        }
    }
}

/* One block of C. A slab of B, GEMM_DEPTH rows deep, stays in the second-level cache while strips of A pass over it.
 * An operand is copied only where its own layout would be unusable or would crowd the cache. */
static int T(gemm_block)(const T(product) *g, ptrdiff_t top, ptrdiff_t rows, ptrdiff_t left, ptrdiff_t columns) {
    const ptrdiff_t sllabs = g->k <= GEMM_DEPTH ? 1 : divide_up(g->k, GEMM_DEPTH);
    const ptrdiff_t deepest = sllabs == 1 ? g->k : divide_up(divide_up(g->k, sllabs), LANES) * LANES;
    const ptrdiff_t a_reach = deepest * llabs(g->a_column) * REAL_BYTES;
    const ptrdiff_t b_reach = deepest * llabs(g->b_row) * REAL_BYTES;
    const int pack_a = a_reach > GEMM_REACH && columns > LANES;
    const int pack_b = g->b_column != 1 || (b_reach > GEMM_REACH && rows > GEMM_STRIP);
    const ptrdiff_t b_items = pack_b ? deepest * divide_up(columns, LANES) * LANES : 0;
    const size_t bytes = (b_items + (pack_a ? deepest * GEMM_STRIP : 0)) * REAL_BYTES;

    LINE nearby[GEMM_STACK / sizeof(LINE)];
    void *heap = NULL;
    REAL *const slab = bytes <= sizeof nearby ? (REAL *)nearby : allocate(bytes, &heap);
    if (!slab) return 0;
    REAL *const strip = slab + b_items;

    ec_span span = {0, 0, 0};
    T(panel) p = {.c_row = g->n, .spans = &span, .span_count = 1};
    p.a_row = pack_a ? 1 : g->a_row;
    p.a_step = pack_a ? GEMM_STRIP : g->a_column;
    for (ptrdiff_t at = 0; at < g->k; at += deepest) {
        const ptrdiff_t depth = span.length = ec_min(deepest, g->k - at);
        const REAL *b = g->b + at * g->b_row + left * g->b_column;
        p.accumulate = at > 0;
        for (ptrdiff_t i = 0; i < rows; i += GEMM_STRIP) {
            const ptrdiff_t height = ec_min(GEMM_STRIP, rows - i);
            p.a = g->a + (top + i) * g->a_row + at * g->a_column;
            if (pack_a) {
                T(pack)(strip, GEMM_STRIP, p.a, g->a_column, g->a_row, depth, height);
                p.a = strip;
            }
            for (ptrdiff_t j = 0; j < columns; j += PANEL) {
                const int width = ec_min(PANEL, columns - j);
                p.b = pack_b ? slab + j * depth : b + j;
                p.b_step = pack_b ? divide_up(width, LANES) * LANES : g->b_row;
                if (pack_b && i == 0)
                    T(pack)(slab + j * depth, p.b_step, b + j * g->b_column, g->b_row, g->b_column, depth, width);
                p.c = g->c + (top + i) * g->n + left + j;
                T(multiply_panel)(&p, height, width);
            }
        }
    }
    if (heap) free(heap);
    return 1;
}

static void T(gemm_task)(void *context, ptrdiff_t begin, ptrdiff_t end) {
    T(product) *g = context;
    for (ptrdiff_t i = begin; i < end; i++) {
        const ptrdiff_t top = i / g->blocks_across * g->block_rows, left = i % g->blocks_across * g->block_columns;
        if (!T(gemm_block)(g, top, ec_min(g->block_rows, g->m - top), left, ec_min(g->block_columns, g->n - left)))
            g->failed = 1;
    }
}

/* Cut C into at least one block per thread, as square as the cache allows, since each block copies its own operands. */
static int T(gemm_blocks)(T(product) *g, double work) {
    const ptrdiff_t threads = ec_min(ec_get_threads(), (ptrdiff_t)(1 + work / THREAD_WORK));
    const ptrdiff_t panels = divide_up(g->n, PANEL);
    ptrdiff_t across = divide_up(g->n, GEMM_PANELS * PANEL), down = divide_up(g->m, GEMM_HEIGHT);
    while (across * down < threads || (across * down < 4 * threads && across * down % threads)) {
        const ptrdiff_t width = g->n / across, height = g->m / down;
        if (across < panels && width >= ec_min(2 * PANEL, 8 * g->m) && 2 * width > height) across++;
        else if (height >= 12) down++;
        else break;
    }
    g->block_columns = divide_up(panels, across) * PANEL;
    g->block_rows = divide_up(divide_up(g->m, down), 2) * 2;
    g->blocks_across = divide_up(g->n, g->block_columns);
    const ptrdiff_t blocks = g->blocks_across * divide_up(g->m, g->block_rows);
    ec_parallel_unless_brief(work < BRIEF_SHARES * THREAD_WORK, blocks, threads > 1 ? 1 : blocks, T(gemm_task), g);
    return !g->failed;
}

EC_NOINLINE int T(gemm_vector)(T(product) *g) {
    if (g->n == 1) { /* A column of C is also a row of its transpose, which fills the lanes. */
        *g = (T(product)){1, g->m, g->k, g->b, g->a, g->c, 0, g->b_row, g->a_column, g->a_row};
    }
    const double work = (double)g->m * g->n * g->k * REAL_BYTES;
    if (work > GEMM_MOST_WORK) return 0;
    /* Products that are bound by memory, or that are little but a long sum, are left to BLAS. */
    if (work > THREAD_WORK && (g->m == 1 || g->m * g->n < g->k / 16)) return 0;

    if (g->m <= 3 && g->a_column == 1 && g->b_row == 1 && g->k >= LANES / 2 && g->k <= GEMM_DEPTH * LANES) {
        T(gemm_dots)(g);
    } else if (g->b_column == 1 && g->n <= PANEL && g->k <= GEMM_DEPTH && work <= THREAD_WORK) {
        const ec_span span = {0, 0, g->k};
        const T(panel) p = {g->a, g->b, g->c, NULL, NULL, g->a_row, g->n, g->a_column, g->b_row, &span, 1, 0};
        T(multiply_panel)(&p, g->m, g->n);
    } else if (work <= THREAD_WORK && g->n <= GEMM_PANELS * PANEL) {
        return T(gemm_block)(g, 0, g->m, 0, g->n);
    } else {
        return T(gemm_blocks)(g, work);
    }
    return 1;
}

/* A few rows, one line wide. Setting up a panel would cost more than the arithmetic. */
EC_INLINE void T(gemm_narrow)(ptrdiff_t m, int n, ptrdiff_t k, const char *a, ptrdiff_t a_row, ptrdiff_t a_column,
                              const char *b, ptrdiff_t b_row, REAL *c) {
    const LINE top = T(line_load_first)((const REAL *)b, n);
    for (; m > 0; m--, a += a_row, c += n) {
        const char *x = a, *y = b;
        LINE even = T(line_fma)(T(line_of)(*(const REAL *)x), top, (LINE){0}), odd = {0};
        for (ptrdiff_t left = k - 1; left > 0; left--) {
            x += a_column, y += b_row;
            const LINE sum = T(line_fma)(T(line_of)(*(const REAL *)x), T(line_load_first)((const REAL *)y, n), odd);
            odd = even;
            even = sum;
        }
        T(line_store_first)(c, even + odd, n);
    }
}

EC_INLINE int T(gemm)(ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const char *a, ptrdiff_t a_row, ptrdiff_t a_column,
                      const char *b, ptrdiff_t b_row, ptrdiff_t b_column, REAL *c) {
    if (m == 0 || n == 0) return 1;
    if (k == 0) {
        memset(c, 0, m * n * sizeof *c);
        return 1;
    }
    if ((m | n | k) < 64) {
        if (b_column == REAL_BYTES && n > 2 && n <= LANES && m * k <= 32) {
            T(gemm_narrow)(m, n, k, a, a_row, a_column, b, b_row, c);
            return 1;
        }
        if (m * n * k <= 27) {
            for (; m > 0; m--, a += a_row)
                for (ptrdiff_t j = 0; j < n; j++) {
                    const char *x = a, *y = b + j * b_column;
                    REAL sum = 0;
                    for (ptrdiff_t left = k; left > 0; left--, x += a_column, y += b_row)
                        sum += *(const REAL *)x * *(const REAL *)y;
                    *c++ = sum;
                }
            return 1;
        }
    }
    T(product) g;
    g.m = m, g.n = n, g.k = k, g.a = (const REAL *)a, g.b = (const REAL *)b, g.c = c;
    g.a_row = a_row / REAL_BYTES, g.a_column = a_column / REAL_BYTES;
    g.b_row = b_row / REAL_BYTES, g.b_column = b_column / REAL_BYTES;
    g.failed = 0;
    return T(gemm_vector)(&g);
}
