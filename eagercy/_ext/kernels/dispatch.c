/* Chooses among the builds of simd/ by what the CPU and the operating system support. */
#include "threads.h"

void ec_install_baseline(ec_kernels *table);
void ec_install_avx2(ec_kernels *table);
void ec_install_avx512(ec_kernels *table);

static const ec_kernels *add_level(ec_kernels *table, const char *name, void (*install)(ec_kernels *),
                                   const ec_kernels *lower) {
    table->level = name;
    table->lower = lower;
    table->parallel_for = ec_parallel_for;
    install(table);
    return table;
}

const ec_kernels *ec_load_kernels(void) {
    static ec_kernels tables[EC_LEVELS];
    const ec_kernels *best = add_level(&tables[0], "baseline", ec_install_baseline, NULL);
#if EC_LEVELS > 1
    /* Every CPU with AVX2 has F16C, which older compilers cannot ask about. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return best;
    best = add_level(&tables[1], "avx2", ec_install_avx2, best);
#endif
#if EC_LEVELS > 2
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        best = add_level(&tables[2], "avx512", ec_install_avx512, best);
#endif
    return best;
}
