#include "threads.h"

#ifdef _WIN32

/* Without POSIX threads every task runs on its caller. */
int ec_get_threads(void) { return 1; }
void ec_set_threads(int count) { (void)count; }

void ec_parallel_for(ptrdiff_t count, ptrdiff_t grain, ec_task task, void *context) {
    (void)grain;
    if (count > 0) task(context, 0, count);
}

void ec_parallel_unless_brief(int brief, ptrdiff_t count, ptrdiff_t grain, ec_task task, void *context) {
    (void)brief;
    ec_parallel_for(count, grain, task, context);
}

#else

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

enum { SPIN_NANOSECONDS = 100000, STACK_BYTES = 2 << 20, OPEN = 1, WORKER = 2 };

/* Each thread starts on the same part of every job, which keeps its cache warm, and then helps with the others. */
typedef struct {
    _Alignas(64) atomic_ptrdiff_t next;
    ptrdiff_t end;
} part;

/* Written by the caller that holds `busy`, while `gate` lacks OPEN and no worker is running the job. */
static struct {
    ec_task task;
    void *context;
    ptrdiff_t count, grain;
    int threads;
    part parts[EC_MAX_THREADS];
} job;

static atomic_int limit = 1, busy, sleepers;
static _Alignas(64) atomic_uint epoch; /* counts jobs */
static _Alignas(64) atomic_int gate;   /* OPEN, plus WORKER for each worker inside the job */
static _Alignas(64) atomic_llong last_job_end;
static int workers, fork_handled;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wakeup = PTHREAD_COND_INITIALIZER, limit_changed = PTHREAD_COND_INITIALIZER;

int ec_get_threads(void) { return atomic_load(&limit); }

void ec_set_threads(int count) {
    pthread_mutex_lock(&mutex);
    atomic_store(&limit, count);
    pthread_mutex_unlock(&mutex);
    pthread_cond_broadcast(&limit_changed);
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* One step of a busy wait. Yielding now and then hands the core to a BLAS thread that has work. */
static void relax(unsigned step) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#endif
    if (step % 64 == 0) sched_yield();
}

static void run_parts(int first) {
    for (int i = 0; i < job.threads; i++) {
        part *p = &job.parts[(first + i) % job.threads];
        for (ptrdiff_t chunk; (chunk = atomic_fetch_add_explicit(&p->next, 1, memory_order_relaxed)) < p->end;) {
            ptrdiff_t begin = chunk * job.grain;
            job.task(job.context, begin, job.count - begin > job.grain ? begin + job.grain : job.count);
        }
    }
}

static unsigned await_job(unsigned seen, int index) {
    if (index >= atomic_load(&limit)) { /* a spare worker sleeps where jobs do not wake it */
        pthread_mutex_lock(&mutex);
        while (index >= atomic_load(&limit)) pthread_cond_wait(&limit_changed, &mutex);
        pthread_mutex_unlock(&mutex);
    }
    int64_t deadline = now() + SPIN_NANOSECONDS;
    for (unsigned step = 1; atomic_load(&epoch) == seen && (step % 64 || now() < deadline); step++) relax(step);
    if (atomic_load(&epoch) == seen) {
        pthread_mutex_lock(&mutex);
        atomic_fetch_add(&sleepers, 1);
        while (atomic_load(&epoch) == seen) pthread_cond_wait(&wakeup, &mutex);
        atomic_fetch_sub(&sleepers, 1);
        pthread_mutex_unlock(&mutex);
    }
    return atomic_load(&epoch);
}

static void *work(void *argument) {
    int index = (int)(intptr_t)argument;
    for (unsigned seen = atomic_load(&epoch);; seen = await_job(seen, index)) {
        int state = atomic_load(&gate);
        while (state & OPEN && !atomic_compare_exchange_weak(&gate, &state, state + WORKER)) {}
        if (state & OPEN) {
            if (index < job.threads) run_parts(index);
            atomic_fetch_sub(&gate, WORKER);
        }
    }
    return NULL;
}

static void forget_workers(void) {
    workers = 0;
    atomic_store(&busy, 0);
    atomic_store(&sleepers, 0);
    atomic_store(&gate, 0);
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&wakeup, NULL);
    pthread_cond_init(&limit_changed, NULL);
}

/* Workers block every signal, so that signals reach Python's threads. If one cannot start, the others do its part. */
static void start_workers(int count) {
    pthread_attr_t attributes;
    sigset_t all, saved;
    if (!fork_handled) fork_handled = pthread_atfork(NULL, NULL, forget_workers) == 0;
    if (!fork_handled || pthread_attr_init(&attributes)) return;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    for (pthread_t thread; workers < count; workers++)
        if (pthread_create(&thread, &attributes, work, (void *)(intptr_t)(workers + 1))) break;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_attr_destroy(&attributes);
}

void ec_parallel_for(ptrdiff_t count, ptrdiff_t grain, ec_task task, void *context) {
    if (count <= 0) return;
    if (grain < 1) grain = 1;
    int threads = atomic_load_explicit(&limit, memory_order_relaxed);
    if (count <= grain || threads == 1 || atomic_exchange(&busy, 1)) {
        task(context, 0, count);
        return;
    }
    ptrdiff_t chunks = (count - 1) / grain + 1;
    if (threads > chunks) threads = (int)chunks;
    if (workers < threads - 1) start_workers(threads - 1);

    job.task = task;
    job.context = context;
    job.count = count;
    job.grain = grain;
    job.threads = threads;
    for (ptrdiff_t i = 0, begin = 0; i < threads; i++) {
        atomic_store_explicit(&job.parts[i].next, begin, memory_order_relaxed);
        job.parts[i].end = begin += chunks / threads + (i < chunks % threads);
    }
    atomic_store(&gate, OPEN);
    atomic_fetch_add(&epoch, 1);
    if (atomic_load(&sleepers)) {
        pthread_mutex_lock(&mutex);
        pthread_mutex_unlock(&mutex);
        pthread_cond_broadcast(&wakeup);
    }
    /* The caller waits only for workers that joined the job, never for one that is still waking. */
    run_parts(0);
    atomic_fetch_and(&gate, ~OPEN);
    for (unsigned step = 1; atomic_load(&gate); step++) relax(step);
    atomic_store_explicit(&last_job_end, now(), memory_order_relaxed);
    atomic_store(&busy, 0);
}

void ec_parallel_unless_brief(int brief, ptrdiff_t count, ptrdiff_t grain, ec_task task, void *context) {
    if (brief && count > 0 && now() - atomic_load_explicit(&last_job_end, memory_order_relaxed) > SPIN_NANOSECONDS) {
        task(context, 0, count);
        atomic_store_explicit(&last_job_end, now(), memory_order_relaxed);
    } else {
        ec_parallel_for(count, grain, task, context);
    }
}

#endif
