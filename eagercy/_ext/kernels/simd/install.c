/* Fills one level's table from each family of kernels. */
#include "level.h"

#define INSTALL(family)                                  \
    void EC_NAME(ec_install_##family)(ec_kernels *table); \
    EC_NAME(ec_install_##family)(table)

static int leave_to_blas(int dtype, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const char *a, ptrdiff_t a_row,
                         ptrdiff_t a_column, const char *b, ptrdiff_t b_row, ptrdiff_t b_column, char *c) {
    return 0;
}

void EC_NAME(ec_install)(ec_kernels *table) {
    table->gemm = leave_to_blas;
    INSTALL(cast);
    INSTALL(copy);
    INSTALL(loops);
    INSTALL(map);
    INSTALL(reduce);
}
