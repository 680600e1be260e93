/* The thread pool of the `cpu` device. The caller works too, and never waits for a thread that has
 * not woken yet, so a launch stays cheap on a machine whose cores are busy. */

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

typedef void (*task)(const void *arguments, int64_t group, int64_t begin, int64_t end);

static void copy_part(const void *arguments, int64_t group, int64_t begin, int64_t end);

/* How long a thread watches for news before it sleeps. That spans the gaps in a time loop, since
 * waking a core of a virtual machine takes as long as a step does. */
#define PATIENCE_NS 500000
#define SPINS 2000 /* between offers of the core to other threads */
#define CLOSED 0x80000000u /* a bit of `helping`: there is no job to join */
#define MOST_STRETCHES 64
#define MOST_GROUPS 2048 /* into which the blocks of a grid are gathered */

/* A job is written while the pool is closed and empty, and only read by threads that found it open.
 * `lock` is taken only to sleep and to wake a sleeper, since all threads would want it at once.
 * Whoever sleeps says so before its last look for news, and whoever has news looks for sleepers
 * after posting it, so one of the two sees the other. */
static struct {
    pthread_mutex_t turn; /* held for a whole job */
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
    int threads;
    atomic_uint computing, sleeping_helpers, is_caller_asleep;
    _Alignas(64) atomic_uint jobs;
    _Alignas(64) atomic_uint helping;
    _Alignas(64) unsigned seats; /* how many threads may help with the job */
    task run;
    const void *arguments;
    int64_t items, groups;
    int stretches;
    struct { _Alignas(64) _Atomic int64_t next; } stretch[MOST_STRETCHES];
} pool;

static void reset(void) {
    memset(&pool, 0, sizeof pool);
    pool.helping = CLOSED;
    pthread_mutex_init(&pool.turn, NULL);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.posted, NULL);
    pthread_cond_init(&pool.finished, NULL);
}

/* A forked child has none of the threads, and starts its own when it first needs them. */
__attribute__((constructor)) static void start(void) {
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Whether a word comes to be a certain value, or not to be it, before long. */
static int watch(atomic_uint *word, unsigned value, int equal) {
    for (int64_t end = 0;; sched_yield()) {
        for (int spin = 0; spin < SPINS; ++spin)
            if ((atomic_load(word) == value) == equal) return 1;
        if (!end) end = now() + PATIENCE_NS;
        else if (now() > end) return 0;
    }
}

static void await(
    atomic_uint *word, unsigned value, int equal, atomic_uint *sleepers, pthread_cond_t *news) {
    if (watch(word, value, equal)) return;
    pthread_mutex_lock(&pool.lock);
    ++*sleepers;
    while ((atomic_load(word) == value) != equal) pthread_cond_wait(news, &pool.lock);
    --*sleepers;
    pthread_mutex_unlock(&pool.lock);
}

static void wake(atomic_uint *sleepers, pthread_cond_t *news) {
    if (!atomic_load(sleepers)) return;
    pthread_mutex_lock(&pool.lock); /* which a sleeper holds until it waits */
    pthread_mutex_unlock(&pool.lock);
    pthread_cond_broadcast(news);
}

static void run_group(task run, const void *arguments, int64_t items, int64_t groups, int64_t k) {
    const int64_t size = items / groups, larger = items % groups;
    const int64_t begin = k * size + (k < larger ? k : larger);
    run(arguments, k, begin, begin + size + (k < larger));
}

/* Each thread has a stretch of the groups, the same at every launch, so that a time loop finds its
 * data in that core's cache. It then helps with the others', which evens out their costs. */
static void drain(int thread) {
    for (int turn = 0; turn < pool.stretches; ++turn) {
        const int at = (thread + turn) % pool.stretches;
        const int64_t end = pool.groups * (at + 1) / pool.stretches;
        _Atomic int64_t *const next = &pool.stretch[at].next;
        for (int64_t k; atomic_load(next) < end && (k = atomic_fetch_add(next, 1)) < end;)
            run_group(pool.run, pool.arguments, pool.items, pool.groups, k);
    }
}

static void *serve(void *number) {
    for (unsigned seen = 0;;) {
        await(&pool.jobs, seen, 0, &pool.sleeping_helpers, &pool.posted);
        seen = pool.jobs;
        const unsigned others = pool.helping++;
        if (!(others & CLOSED) && others < pool.seats) drain((int)(intptr_t)number);
        if (--pool.helping == CLOSED) wake(&pool.is_caller_asleep, &pool.finished);
    }
    return NULL;
}

/* Signals are for Python's threads. If no more threads can be had, those there are do the work. */
static void grow(int threads) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t id; pool.threads < threads; ++pool.threads) {
        if (pthread_create(&id, NULL, serve, (void *)(intptr_t)(pool.threads + 1))) break;
        pthread_detach(id);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Split the items into `groups` runs of nearly equal length.
 * If the pool is busy the caller works alone, unless it is `patient`. */
static void launch(
    task run, const void *arguments, int64_t items, int64_t groups, int threads, int patient) {
    if (groups == 1 || threads == 1 ||
        (patient ? pthread_mutex_lock : pthread_mutex_trylock)(&pool.turn)) {
        for (int64_t k = 0; k < groups; ++k) run_group(run, arguments, items, groups, k);
        return;
    }
    if (pool.threads < threads - 1) grow(threads - 1);
    pool.computing = run != copy_part;
    pool.run = run;
    pool.arguments = arguments;
    pool.items = items;
    pool.groups = groups;
    pool.stretches = threads < MOST_STRETCHES ? threads : MOST_STRETCHES;
    for (int k = 0; k < pool.stretches; ++k) pool.stretch[k].next = groups * k / pool.stretches;
    pool.seats = (unsigned)threads - 1;
    pool.helping &= ~CLOSED;
    ++pool.jobs;
    wake(&pool.sleeping_helpers, &pool.posted);

    drain(0);

    pool.helping |= CLOSED;
    await(&pool.helping, CLOSED, 1, &pool.is_caller_asleep, &pool.finished);
    pool.computing = 0;
    pthread_mutex_unlock(&pool.turn);
}

/* The native queue, as `device.py` describes it. A command's sizes are its items and its groups. */
bool lg_submit(intptr_t threads, const int64_t *next, int64_t words) {
    for (const int64_t *const end = next + words; next < end; next += 4 + next[3])
        if (next[0]) launch((task)next[0], next + 4, next[1], next[2], (int)threads, 0);
        else memset((void *)next[4], 0, (size_t)next[5]);
    return true;
}

const void *lg_fetch(intptr_t threads, const void *address, int64_t bytes, const uint32_t *fault_word) {
    (void)threads, (void)bytes;
    return fault_word && *fault_word != UINT32_MAX ? NULL : address;
}

typedef struct { void (*run)(const void *arguments, int64_t block); const void *arguments; } grid;

static void run_blocks(const void *arguments, int64_t group, int64_t begin, int64_t end) {
    const grid *const whole = arguments;
    (void)group;
    for (int64_t block = begin; block < end; ++block) whole->run(whole->arguments, block);
}

/* Call a kernel once for each block. */
void lg_blocks(
    void (*run)(const void *, int64_t), const void *arguments, int64_t blocks, int threads) {
    const grid whole = {run, arguments};
    launch(run_blocks, &whole, blocks, blocks < MOST_GROUPS ? blocks : MOST_GROUPS, threads, 0);
}

static void copy_part(const void *arguments, int64_t group, int64_t begin, int64_t end) {
    char *const *ends = arguments;
    (void)group;
    memcpy(ends[0] + begin, ends[1] + begin, (size_t)(end - begin));
}

/* Another copy is soon over, and worth waiting for. A kernel may not be. */
void lg_copy(char *to, char *from, int64_t bytes, int threads) {
    char *const ends[] = {to, from};
    launch(copy_part, ends, bytes, 1 + (bytes >> 18), threads, !pool.computing);
}
