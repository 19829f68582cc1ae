/* Fills one level's table from each family of kernels. */
#include "level.h"

#define INSTALL(family)                                   \
    void EC_NAME(ec_install_##family)(ec_kernels *table); \
    EC_NAME(ec_install_##family)(table)

void EC_NAME(ec_install)(ec_kernels *table) {
    INSTALL(argreduce);
    INSTALL(cast);
    INSTALL(copy);
    INSTALL(dense);
    INSTALL(loops);
    INSTALL(map);
    INSTALL(reduce);
    INSTALL(softmax);
}
