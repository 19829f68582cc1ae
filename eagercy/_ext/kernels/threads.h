/* The thread pool. Its workers start on first use, and again after a fork. */
#ifndef EAGERCY_THREADS_H
#define EAGERCY_THREADS_H

#include "kernels.h"

enum { EC_MAX_THREADS = 256 };

int ec_get_threads(void);
void ec_set_threads(int count);

/* See parallel_for in kernels.h. A grain should take 5 microseconds or more. A call made while the pool is busy,
 * from a task or from another thread, runs on its caller alone. A task may use 256 KiB of stack. */
void ec_parallel_for(ptrdiff_t count, ptrdiff_t grain, ec_task task, void *context);

/* The same, for a job that may be `brief`: under about 100 microseconds on one thread. Waking a worker costs more than
 * it saves there, so a brief job is shared only when it closely follows another job. */
void ec_parallel_unless_brief(int brief, ptrdiff_t count, ptrdiff_t grain, ec_task task, void *context);

#endif
