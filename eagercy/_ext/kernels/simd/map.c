#include "level.h"

static void map(ec_loop loop, void *data, int threadsafe, int inputs, int outputs, char **args,
                const ptrdiff_t *itemsizes, int ndim, const ptrdiff_t *shape, const ptrdiff_t *strides) {
    ptrdiff_t steps[EC_MAX_OPERANDS], rows = 1, count = ndim ? shape[ndim - 1] : 1;
    char *at[EC_MAX_OPERANDS];
    for (int d = 0; d < ndim - 1; d++) rows *= shape[d];
    for (ptrdiff_t row = 0; count && row < rows; row++) {
        for (int i = 0; i < inputs + outputs; i++) {
            ptrdiff_t rest = row;
            at[i] = args[i];
            steps[i] = ndim ? strides[i * EC_MAX_RANK + ndim - 1] : 0;
            if (i >= inputs) { at[i] += row * count * itemsizes[i]; steps[i] = itemsizes[i]; continue; }
            for (int d = ndim - 2; d >= 0; rest /= shape[d--]) at[i] += rest % shape[d] * strides[i * EC_MAX_RANK + d];
        }
        loop(at, &count, steps, data);
    }
}

void EC_NAME(ec_install_map)(ec_kernels *table) { table->map = map; }
