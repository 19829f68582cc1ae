/* Runs an elementwise loop over broadcast operands, in as few and as long calls as it can. */
#include "families.h"

enum { GRAIN = 1 << 14, PARALLEL = 1 << 16, BRIEF = 1 << 19 };
enum { BUFFER_BYTES = 16384, SHORT_ROW = 32, FEW_ROWS = 10 };

/* The iteration space, with dimensions of 1 dropped and adjacent ones coalesced. */
typedef struct {
    ec_loop loop;
    void *data;
    int inputs, operands, ndim, shared_axis;
    char **args;
    const ptrdiff_t *itemsizes;
    ptrdiff_t shape[EC_MAX_RANK], strides[EC_MAX_RANK][EC_MAX_OPERANDS];
} plan;

/* Move to the next position in the first ndim dimensions. Returns 0 after the last. */
EC_INLINE int advance(const plan *p, int ndim, const ptrdiff_t *shape, ptrdiff_t *index, char **at) {
    for (int d = ndim - 1; d >= 0; d--) {
        ptrdiff_t move = ++index[d] < shape[d] ? 1 : 1 - shape[d];
        for (int k = 0; k < p->operands; k++) at[k] += move * p->strides[d][k];
        if (move == 1) return 1;
        index[d] = 0;
    }
    return 0;
}

static void run_rows(const plan *p, const ptrdiff_t *shape, char **at) {
    ptrdiff_t index[EC_MAX_RANK];
    int last = p->ndim - 1, axis = last ? last - 1 : 0;
    ptrdiff_t rows = last ? shape[axis] : 1;
    for (int d = 0; d < axis; d++) index[d] = 0;
    do {
        for (ptrdiff_t row = 0; row < rows; row++) {
            char *args[EC_MAX_OPERANDS]; /* Another library's loop may move these pointers, as SciPy's do. */
            for (int k = 0; k < p->operands; k++) args[k] = at[k] + row * p->strides[axis][k];
            p->loop(args, &shape[last], p->strides[last], p->data);
        }
    } while (advance(p, axis, shape, index, at));
}

/* Short rows: run the loop on tiles of many rows. An input that is not evenly spaced over a tile is first copied to
 * a buffer, which a repeated row, such as a bias, fills only once. Outputs must be contiguous over a tile. */
EC_NOINLINE void run_tiles(const plan *p, const ptrdiff_t *shape, char **at, int outermost) {
    union { char bytes[BUFFER_BYTES]; double aligned; } buffer;
    ptrdiff_t index[EC_MAX_RANK], tile[EC_MAX_RANK], steps[EC_MAX_OPERANDS], widest = 1, inner = 1;
    char *args[EC_MAX_OPERANDS], *buffered[EC_MAX_OPERANDS];
    int last = p->ndim - 1, axis = last;

    for (int k = 0; k < p->inputs; k++) widest = ec_max(widest, p->itemsizes[k]);
    ptrdiff_t room = BUFFER_BYTES / ec_max(p->inputs, 4) & -64, capacity = room / widest;
    for (; axis > outermost && inner * shape[axis] <= capacity; axis--) inner *= tile[axis] = shape[axis];
    ptrdiff_t rows = ec_min(capacity / inner, shape[axis]);
    for (int d = 0; d < axis; d++) index[d] = 0;

    unsigned uneven = 0;
    for (int k = 0; k < p->operands; k++) {
        for (int d = axis; d < last; d++) uneven |= (p->strides[d][k] != p->strides[d + 1][k] * shape[d + 1]) << k;
        steps[k] = uneven >> k & 1 ? p->itemsizes[k] : p->strides[last][k];
        buffered[k] = NULL;
    }
    do {
        for (ptrdiff_t start = 0; start < shape[axis]; start += rows) {
            ptrdiff_t count = ec_min(rows, shape[axis] - start) * inner;
            for (int k = 0; k < p->operands; k++) {
                char *source = args[k] = at[k] + start * p->strides[axis][k];
                if (!(uneven >> k & 1)) continue;
                args[k] = buffer.bytes + k * room;
                if (buffered[k] == source) continue;
                ptrdiff_t from[EC_MAX_RANK], to[EC_MAX_RANK], size = steps[k];
                tile[axis] = ec_min(rows, shape[axis] - start);
                for (int d = last; d >= axis; size *= tile[d--]) from[d] = p->strides[d][k], to[d] = size;
                EC_NAME(ec_copy)(steps[k], p->ndim - axis, tile + axis, args[k], to + axis, source, from + axis);
                buffered[k] = tile[axis] == rows ? source : NULL;
            }
            p->loop(args, &count, steps, p->data);
        }
    } while (advance(p, axis, shape, index, at));
}

static void run_share(void *context, ptrdiff_t begin, ptrdiff_t end) {
    const plan *p = context;
    ptrdiff_t shape[EC_MAX_RANK], rows = 1;
    char *at[EC_MAX_OPERANDS];
    int last = p->ndim - 1;
    for (int k = 0; k < p->operands; k++) at[k] = p->args[k] + begin * p->strides[p->shared_axis][k];
    for (int d = 0; d <= last; d++) shape[d] = d == p->shared_axis ? end - begin : p->shape[d];
    for (int d = p->shared_axis; d < last; d++) rows *= shape[d];
    if (shape[last] <= SHORT_ROW && rows > FEW_ROWS) run_tiles(p, shape, at, p->shared_axis);
    else run_rows(p, shape, at);
}

/* Another library's loop may round differently for each call length, so a single thread also goes by grains. */
typedef struct {
    plan *plan;
    ptrdiff_t grain;
} sharing;

static void run_grains(void *context, ptrdiff_t begin, ptrdiff_t end) {
    const sharing *s = context;
    for (; begin < end; begin += s->grain) run_share(s->plan, begin, ec_min(begin + s->grain, end));
}

static void map(ec_loop loop, void *data, int threadsafe, int inputs, int outputs, char **args,
                const ptrdiff_t *itemsizes, int ndim, const ptrdiff_t *shape, const ptrdiff_t *strides) {
    plan p;
    ptrdiff_t total = 1;
    int n = 0;
    for (int d = 0; d < ndim; d++) {
        if (shape[d] == 1) continue;
        int merges = n > 0;
        for (int k = 0; merges && k < inputs; k++)
            merges = p.strides[n - 1][k] == strides[k * EC_MAX_RANK + d] * shape[d];
        if (merges) p.shape[n - 1] *= shape[d];
        else p.shape[n++] = shape[d];
        for (int k = 0; k < inputs; k++) p.strides[n - 1][k] = strides[k * EC_MAX_RANK + d];
    }
    if (n == 0) {
        p.shape[n++] = 1;
        for (int k = 0; k < inputs; k++) p.strides[0][k] = itemsizes[k];
    }
    for (int d = n - 1; d >= 0; total *= p.shape[d--])
        for (int k = inputs; k < inputs + outputs; k++) p.strides[d][k] = total * itemsizes[k];
    if (total == 0) return;

    p.loop = loop, p.data = data, p.args = args, p.itemsizes = itemsizes;
    p.inputs = inputs, p.operands = inputs + outputs, p.ndim = n, p.shared_axis = 0;
    if (threadsafe && total >= PARALLEL) {
        p.shared_axis = ec_axis_to_share(n, p.shape);
        ptrdiff_t length = p.shape[p.shared_axis], grain = ec_max(GRAIN, total / 256) / (total / length);
        sharing s = {&p, grain >= 64 ? grain & -64 : ec_max(grain, 1)};
        ec_parallel_unless_brief(total < BRIEF, length, s.grain, run_grains, &s);
    } else {
        run_share(&p, 0, p.shape[0]);
    }
}

void EC_NAME(ec_install_map)(ec_kernels *table) { table->map = map; }
