/* The native queue of a `cuda` device, as `NativeQueue` in `device.py` describes it.
 *
 * A batch of launches that keeps coming, word for word, is made a CUDA graph. The driver starts that
 * with one call, and the GPU goes from kernel to kernel with shorter gaps. Graphs are built node by
 * node, because capturing a stream would make some calls of other threads fail meanwhile. */

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define REMEMBERED 8 /* batches */
#define LEAST_NODES 3
#define REPEATS 3 /* of a batch, that lose about as much time as making its graph takes */
#define NO_FAULT 0xffffffffu
#define HEADER 4 /* words of a command, before its arguments */
#define LANDING_HEADER 64 /* bytes, for the fault word */

typedef void *handle;

typedef struct { /* CUDA_KERNEL_NODE_PARAMS_v1 */
    handle function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra;
} kernel_node;

/* The driver's functions, in the order of `FUNCTIONS` in `nvidia/queue.py`. */
typedef struct {
    int (*launch)(handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  handle, void **, void **);
    int (*set_words)(int64_t, unsigned, size_t, handle);
    int (*download)(void *, const void *, size_t, handle);
    int (*wait)(handle);
    int (*create_graph)(handle *, unsigned);
    int (*add_node)(handle *, handle, const handle *, size_t, const kernel_node *);
    int (*instantiate)(handle *, handle, unsigned long long);
    int (*destroy_graph)(handle);
    int (*launch_graph)(handle, handle);
    int (*destroy_executable)(handle);
} functions;

typedef struct {
    int64_t *commands, words, repeats, last_use;
    handle executable;
} batch;

typedef struct {
    functions driver;
    handle stream;
    char *landing; /* pinned memory */
    int error; /* the first */
    int64_t clock;
    batch batches[REMEMBERED];
} queue;

static bool succeeds(queue *q, int error) {
    if (!q->error) q->error = error;
    return !q->error;
}

static const int64_t *after(const int64_t *command) { return command + HEADER + command[3]; }

/* The driver takes packed arguments as a list of keys and values. */
#define PACKED(command) \
    (void *[]){(void *)1, (void *)((command) + HEADER), (void *)2, &(size_t){8 * (command)[3]}, NULL}

static bool run_one_by_one(queue *q, const int64_t *next, const int64_t *end) {
    for (; next < end && !q->error; next = after(next)) {
        const handle kernel = (handle)next[0];
        const unsigned block = (unsigned)next[1], grid = (unsigned)next[2];
        if (kernel)
            q->error = q->driver.launch(kernel, grid, 1, 1, block, 1, 1, 0, q->stream, NULL, PACKED(next));
        else
            q->error = q->driver.set_words(next[HEADER], 0, (size_t)next[HEADER + 1] / 4, q->stream);
    }
    return !q->error;
}

/* Return a chain of the launches, or NULL if the driver would not make it. */
static handle make_graph(const queue *q, const int64_t *next, const int64_t *end) {
    handle graph, last = NULL, executable = NULL;
    if (q->driver.create_graph(&graph, 0)) return NULL;
    int error = 0;
    for (; next < end && !error; next = after(next)) {
        const unsigned block = (unsigned)next[1], grid = (unsigned)next[2];
        const kernel_node node = {(handle)next[0], {grid, 1, 1}, {block, 1, 1}, 0, NULL, PACKED(next)};
        const handle before = last;
        error = q->driver.add_node(&last, graph, before ? &before : NULL, before != NULL, &node);
    }
    if (!error) error = q->driver.instantiate(&executable, graph, 0);
    q->driver.destroy_graph(graph);
    return error ? NULL : executable;
}

static bool suits_a_graph(const int64_t *next, const int64_t *end) {
    int nodes = 0;
    for (; next < end; next = after(next), ++nodes)
        if (!next[0]) return false;
    return nodes >= LEAST_NODES;
}

/* A graph that is still running is freed when it ends. */
static void forget(const queue *q, batch *old) {
    if (old->executable) q->driver.destroy_executable(old->executable);
    free(old->commands);
    memset(old, 0, sizeof *old);
}

/* Find the batch, or put it in the place of the one that has been unused for longest. */
static batch *recall(queue *q, const int64_t *commands, int64_t words) {
    const size_t bytes = (size_t)words * sizeof *commands;
    batch *oldest = q->batches;
    for (batch *known = q->batches; known < q->batches + REMEMBERED; ++known) {
        if (known->words == words && !memcmp(known->commands, commands, bytes)) return known;
        if (known->last_use < oldest->last_use) oldest = known;
    }
    forget(q, oldest);
    if ((oldest->commands = malloc(bytes))) {
        memcpy(oldest->commands, commands, bytes);
        oldest->words = words;
    }
    return oldest;
}

bool lg_submit(queue *q, const int64_t *commands, int64_t words) {
    const int64_t *const end = commands + words;
    if (q->error || !suits_a_graph(commands, end)) return run_one_by_one(q, commands, end);
    batch *const known = recall(q, commands, words);
    known->last_use = ++q->clock;
    if (++known->repeats == REPEATS) known->executable = make_graph(q, commands, end);
    if (!known->executable) return run_one_by_one(q, commands, end);
    return succeeds(q, q->driver.launch_graph(known->executable, q->stream));
}

const void *lg_fetch(queue *q, const void *address, int64_t bytes, const uint32_t *fault_word) {
    char *const data = q->landing + LANDING_HEADER;
    if (bytes) succeeds(q, q->driver.download(data, address, (size_t)bytes, q->stream));
    if (fault_word) succeeds(q, q->driver.download(q->landing, fault_word, 4, q->stream));
    if (!succeeds(q, q->driver.wait(q->stream))) return NULL;
    return fault_word && *(const uint32_t *)q->landing != NO_FAULT ? NULL : data;
}

int lg_error(const queue *q) { return q->error; }

queue *lg_open(const functions *driver, handle stream, char *landing) {
    queue *const q = calloc(1, sizeof *q);
    if (q) *q = (queue){.driver = *driver, .stream = stream, .landing = landing};
    return q;
}

void lg_close(queue *q) {
    for (int k = 0; k < REMEMBERED; ++k) forget(q, q->batches + k);
    free(q);
}
