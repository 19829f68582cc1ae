/* The microkernel behind matrix products and convolutions: some rows of C, at most PANEL columns wide.
 *
 * Items of A are broadcast one at a time, so A may have any layout; rows of B and C are contiguous. The summed
 * dimension comes in spans, which is how a convolution walks its taps with no im2col buffer. An item of C is summed
 * in the same order whichever tile it falls in, so splitting rows or columns among threads changes no bit. */

#define PANEL (PANEL_LINES * LANES)

typedef struct {
    const REAL *a, *b;
    REAL *c;
    const ptrdiff_t *a_rows, *c_rows; /* Where each row starts; when NULL, rows are a_row and c_row apart. */
    ptrdiff_t a_row, c_row;
    ptrdiff_t a_step, b_step; /* Along the summed dimension. */
    const ec_span *spans;
    ptrdiff_t span_count;
    int accumulate;
} T(panel);

/* `height` and `lines` are constants, so that the sums stay in registers. `last` lanes of the last line count. */
EC_INLINE void T(tile)(const T(panel) *p, ptrdiff_t first, const int height, const int lines, int last) {
    LINE sum[8][PANEL_LINES];
    const REAL *a[8];
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < lines; j++) sum[i][j] = (LINE){0};
    if (p->a_rows) {
        UNROLL for (int i = 0; i < height; i++) a[i] = p->a + p->a_rows[first + i];
    } else {
        UNROLL for (int i = 0; i < height; i++) a[i] = p->a + (first + i) * p->a_row;
    }

    const ptrdiff_t a_step = p->a_step, b_step = p->b_step;
    for (const ec_span *span = p->spans, *end = span + p->span_count; span < end; span++) {
        const REAL *b = p->b + span->b;
        ptrdiff_t at = span->a, left = span->length;
        do {
            LINE row[PANEL_LINES];
            UNROLL for (int j = 0; j < lines - 1; j++) row[j] = T(line_load)(b + j * LANES);
            row[lines - 1] = T(line_load_first)(b + (lines - 1) * LANES, last);
            UNROLL for (int i = 0; i < height; i++) {
                const LINE x = T(line_of)(a[i][at]);
                UNROLL for (int j = 0; j < lines; j++) sum[i][j] = T(line_fma)(x, row[j], sum[i][j]);
            }
            at += a_step;
            b += b_step;
        } while (--left);
    }

    REAL *const base = p->c;
    const ptrdiff_t *const c_rows = p->c_rows, c_row = p->c_row;
    const int accumulate = p->accumulate;
    UNROLL for (int i = 0; i < height; i++) {
        REAL *c = base + (c_rows ? c_rows[first + i] : (first + i) * c_row);
        if (accumulate) {
            UNROLL for (int j = 0; j < lines - 1; j++) sum[i][j] += T(line_load)(c + j * LANES);
            sum[i][lines - 1] += T(line_load_first)(c + (lines - 1) * LANES, last);
        }
        UNROLL for (int j = 0; j < lines - 1; j++) T(line_store)(c + j * LANES, sum[i][j]);
        T(line_store_first)(c + (lines - 1) * LANES, sum[i][lines - 1], last);
    }
}

#define DEFINE_TILES(lines)                                                            \
    EC_NOINLINE void T(tiles_##lines)(const T(panel) *p, ptrdiff_t rows, int last) {   \
        const int tallest = lines == PANEL_LINES ? 6 : 8;                              \
        ptrdiff_t i = 0;                                                               \
        if (EC_VECTOR_BYTES < 64 && last == LANES) /* Masked loads are slow before AVX-512. */ \
            for (; i + tallest <= rows; i += tallest)                                  \
                T(tile)(p, i, tallest, lines, LANES);                                  \
        for (; i + tallest <= rows; i += tallest) T(tile)(p, i, tallest, lines, last); \
        if (i + 4 <= rows) T(tile)(p, i, 4, lines, last), i += 4;                      \
        if (i + 2 <= rows) T(tile)(p, i, 2, lines, last), i += 2;                      \
        if (i < rows) T(tile)(p, i, 1, lines, last);                                   \
    }
DEFINE_TILES(1)
DEFINE_TILES(2)
#if PANEL_LINES == 4
DEFINE_TILES(3)
DEFINE_TILES(4)
#endif
#undef DEFINE_TILES

/* No span may be empty. With no span at all, the product is zero. */
EC_INLINE void T(multiply_panel)(const T(panel) *p, ptrdiff_t rows, int columns) {
    if (columns <= LANES) T(tiles_1)(p, rows, columns);
#if PANEL_LINES == 4
    else if (columns > 3 * LANES) T(tiles_4)(p, rows, columns - 3 * LANES);
    else if (columns > 2 * LANES) T(tiles_3)(p, rows, columns - 2 * LANES);
#endif
    else T(tiles_2)(p, rows, columns - LANES);
}
