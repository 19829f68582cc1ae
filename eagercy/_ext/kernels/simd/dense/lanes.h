/* The vector of REAL that the dense kernels compute with, called a line, and its loads and stores. */

#define LINE T(line)

#ifdef __GNUC__

#define LANES (EC_VECTOR_BYTES / REAL_BYTES)

typedef REAL LINE __attribute__((vector_size(EC_VECTOR_BYTES)));
typedef REAL_INT T(flags) __attribute__((vector_size(EC_VECTOR_BYTES)));

#if LANES == 16
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14, \
                       i + 16, i + 18, i + 20, i + 22, i + 24, i + 26, i + 28, i + 30
#elif LANES == 8
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6, i + 8, i + 10, i + 12, i + 14
#elif LANES == 4
#define EVERY_OTHER(i) i, i + 2, i + 4, i + 6
#else
#define EVERY_OTHER(i) i, i + 2
#endif

/* The even (0) or odd (1) lanes of a, then those of b. */
#ifdef __clang__
#define UNZIP(a, b, parity) __builtin_shufflevector(a, b, EVERY_OTHER(parity))
#else
#define UNZIP(a, b, parity) __builtin_shuffle(a, b, (T(flags)){EVERY_OTHER(parity)})
#endif

EC_INLINE T(flags) T(flags_where)(T(flags) test, T(flags) a, T(flags) b) { return (test & a) | (~test & b); }

EC_INLINE LINE T(line_where)(T(flags) test, LINE a, LINE b) {
    return (LINE)T(flags_where)(test, (T(flags))a, (T(flags))b);
}

#else /* Without vector extensions a line is one number. */

#define LANES 1
#define EVERY_OTHER(i) i
#define UNZIP(a, b, parity) (a)

typedef REAL LINE;
typedef REAL_INT T(flags);

EC_INLINE T(flags) T(flags_where)(T(flags) test, T(flags) a, T(flags) b) { return test ? a : b; }
EC_INLINE LINE T(line_where)(T(flags) test, LINE a, LINE b) { return test ? a : b; }

#endif

EC_INLINE LINE T(line_of)(REAL x) { return x - (LINE){0}; }

EC_INLINE LINE T(line_fma)(LINE a, LINE b, LINE c) {
#if EC_VECTOR_BYTES == 64
    return INTRINSIC(_mm512_fmadd)(a, b, c);
#elif EC_VECTOR_BYTES == 32
    return INTRINSIC(_mm256_fmadd)(a, b, c);
#else
    return a * b + c;
#endif
}

EC_INLINE LINE T(line_load)(const REAL *p) {
    LINE v;
    memcpy(&v, p, sizeof v);
    return v;
}

EC_INLINE void T(line_store)(REAL *p, LINE v) { memcpy(p, &v, sizeof v); }

/* The first `count` lanes (1 to LANES), then zeros. No memory beyond them is touched. */
EC_INLINE LINE T(line_load_first)(const REAL *p, int count) {
#if EC_VECTOR_BYTES == 64
    return INTRINSIC(_mm512_maskz_loadu)((1u << count) - 1, p);
#elif EC_VECTOR_BYTES == 32
    return (LINE)ec_load_words(p, count * (REAL_BYTES / 4));
#else
    if (count == LANES) return T(line_load)(p);
#if LANES == 4
    return (LINE){p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
#else
    return (LINE){p[0]};
#endif
#endif
}

EC_INLINE void T(line_store_first)(REAL *p, LINE v, int count) {
    if (count == LANES) {
        T(line_store)(p, v);
        return;
    }
#if EC_VECTOR_BYTES == 64
    INTRINSIC(_mm512_mask_storeu)(p, (1u << count) - 1, v);
#elif EC_VECTOR_BYTES == 32
    ec_store_words(p, count * (REAL_BYTES / 4), (__m256)v);
#elif LANES > 1
    p[0] = v[0];
#if LANES == 4
    if (count > 1) p[1] = v[1];
    if (count > 2) p[2] = v[2];
#endif
#endif
}

EC_INLINE void T(lines_transpose)(LINE v[LANES]) {
    UNROLL for (int round = 0; round < 4; round++) {
        if (1 << round >= LANES) break;
        LINE next[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            next[i] = UNZIP(v[2 * i], v[2 * i + 1], 0);
            next[i + LANES / 2] = UNZIP(v[2 * i], v[2 * i + 1], 1);
        }
        UNROLL for (int i = 0; i < LANES; i++) v[i] = next[i];
    }
}

EC_INLINE void T(lines_halve)(LINE *v, const int left) {
    UNROLL for (int i = 0; i < left; i++) v[i] = UNZIP(v[2 * i], v[2 * i + 1], 0) + UNZIP(v[2 * i], v[2 * i + 1], 1);
}

/* Lane i of the result is the sum of the lanes of v[i]. Overwrites v. */
EC_INLINE LINE T(lines_sum)(LINE v[LANES]) {
    T(lines_halve)(v, LANES / 2);
    T(lines_halve)(v, LANES / 4);
    T(lines_halve)(v, LANES / 8);
    T(lines_halve)(v, LANES / 16);
    return v[0];
}

/* Copy a strided matrix into rows that are `pitch` items apart. */
static void T(pack)(REAL *dst, ptrdiff_t pitch, const REAL *src, ptrdiff_t row, ptrdiff_t column, ptrdiff_t rows,
                    ptrdiff_t columns) {
    if (column == 1) {
        for (ptrdiff_t i = 0; i < rows; i++, dst += pitch, src += row) {
            ptrdiff_t j = 0;
            for (; j + LANES < columns; j += LANES) T(line_store)(dst + j, T(line_load)(src + j));
            T(line_store_first)(dst + j, T(line_load_first)(src + j, columns - j), columns - j);
        }
    } else if (row == 1) {
        for (ptrdiff_t j = 0; j < columns; j += LANES)
            for (ptrdiff_t i = 0; i < rows; i += LANES) {
                const int height = ec_min(LANES, rows - i), width = ec_min(LANES, columns - j);
                const REAL *from = src + i + j * column;
                REAL *to = dst + i * pitch + j;
                LINE v[LANES];
                UNROLL for (int l = 0; l < LANES; l++) {
                    v[l] = T(line_load_first)(from, height);
                    from += l + 1 < width ? column : 0;
                }
                T(lines_transpose)(v);
                UNROLL for (int l = 0; l < LANES; l++) {
                    if (l == height) break;
                    T(line_store_first)(to, v[l], width);
                    to += pitch;
                }
            }
    } else {
        for (ptrdiff_t i = 0; i < rows; i++)
            for (ptrdiff_t j = 0; j < columns; j++) dst[i * pitch + j] = src[i * row + j * column];
    }
}
