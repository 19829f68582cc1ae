#include "level.h"

#define ZERO_MUL(T)                                                                                    \
    static void zero_mul_##T(char **args, const ptrdiff_t *count, const ptrdiff_t *steps, void *data) { \
        for (ptrdiff_t i = 0; i < *count; i++) {                                                       \
            T a = *(T *)(args[0] + i * steps[0]), b = *(T *)(args[1] + i * steps[1]);                  \
            *(T *)(args[2] + i * steps[2]) = a == 0 || b == 0 ? 0 : a * b;                             \
        }                                                                                              \
    }
ZERO_MUL(float)
ZERO_MUL(double)

static ec_loop find_loop(const char *name, int dtype) {
    if (strcmp(name, "zero_mul")) return NULL;
    return dtype == EC_FLOAT32 ? zero_mul_float : dtype == EC_FLOAT64 ? zero_mul_double : NULL;
}

void EC_NAME(ec_install_loops)(ec_kernels *table) { table->find_loop = find_loop; }
