#include "level.h"

static void copy(ptrdiff_t itemsize, int ndim, const ptrdiff_t *shape, char *dst, const ptrdiff_t *dst_strides,
                 const char *src, const ptrdiff_t *src_strides) {
    if (ndim == 0) memcpy(dst, src, itemsize);
    for (ptrdiff_t i = 0; ndim && i < shape[0]; i++)
        copy(itemsize, ndim - 1, shape + 1, dst + i * dst_strides[0], dst_strides + 1, src + i * src_strides[0],
             src_strides + 1);
}

void EC_NAME(ec_install_copy)(ec_kernels *table) { table->copy = copy; }
