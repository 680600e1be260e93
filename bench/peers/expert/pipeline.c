/* Runs a program's bands so that copies in both directions overlap each other and the kernels.
 *
 * Workers stage the pieces of the arrays through pinned buffers of their own. The calling thread
 * launches a band once all pieces up to its own have arrived, and releases its results at its end.
 */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { IN_HOST = 1, IN_DEVICE = 2, NOT_READY = 600, NON_BLOCKING = 1, STREAMS = 4 };

/* One end of the driver's CUDA_MEMCPY2D, and all of it. */
typedef struct {
    size_t x, y;
    int place;
    void *host;
    size_t device, array, pitch;
} End;
typedef struct { End from, to; size_t width, rows; } Rectangle;

/* The driver's functions, in the order of DRIVER_FUNCTIONS in pipeline.py. */
typedef struct {
    int (*set_context)(void *context);
    int (*pin)(void **memory, size_t bytes, unsigned flags);
    int (*new_stream)(void **stream, unsigned flags);
    int (*wait)(void *stream);
    int (*query)(void *stream);
    int (*upload)(size_t to, const void *from, size_t bytes, void *stream);
    int (*download)(void *to, size_t from, size_t bytes, void *stream);
    int (*copy_rectangle)(const Rectangle *, void *stream);
    int (*launch)(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  unsigned shared, void *stream, void **arguments, void **extra);
} Driver;

/* pipeline.py makes these three as rows of words. A band has the ends of its runs in each list. */
typedef struct { char *host; size_t device, width, rows, pitch; } Piece;
typedef struct { void *kernel; size_t grid[3], block[3]; void *arguments; size_t bytes; } Launch;
typedef struct { size_t uploads, launches, downloads; } Band;

/* Workers may take the pieces before `released`. */
typedef struct { const Piece *pieces; atomic_size_t taken, released; } Queue;

static Driver cuda;
static void *context, *streams[STREAMS];

static Queue uploads, downloads;
static atomic_bool *arrived;
static atomic_size_t returned;
static atomic_int failure, working;
static atomic_bool running;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t started = PTHREAD_COND_INITIALIZER;

static void check(int status) {
    if (status) failure = status;
}

static void relax(void) {
#ifdef __x86_64__
    for (int k = 0; k < 16; ++k) __builtin_ia32_pause();
#else
    sched_yield();
#endif
}

static const Piece *take(Queue *queue) {
    size_t next = queue->taken;
    while (next < queue->released)
        if (atomic_compare_exchange_weak(&queue->taken, &next, next + 1))
            return queue->pieces + next;
    return NULL;
}

static void cross_bus(const Piece *piece, char *buffer, void *stream, bool up) {
    if (piece->rows == 1) {
        check(up ? cuda.upload(piece->device, buffer, piece->width, stream)
                 : cuda.download(buffer, piece->device, piece->width, stream));
    } else {
        const End host = {.place = IN_HOST, .host = buffer, .pitch = piece->width};
        const End device = {.place = IN_DEVICE, .device = piece->device, .pitch = piece->pitch};
        const Rectangle copy = {up ? host : device, up ? device : host, piece->width, piece->rows};
        check(cuda.copy_rectangle(&copy, stream));
    }
    check(cuda.wait(stream));
}

/* Results go first, so that both directions of the bus are in use for as long as can be. */
static void move_a_piece(char *buffer, void *stream) {
    const Piece *piece;
    if ((piece = take(&downloads))) {
        cross_bus(piece, buffer, stream, false);
        for (size_t row = 0; row < piece->rows; ++row)
            memcpy(piece->host + row * piece->pitch, buffer + row * piece->width, piece->width);
        ++returned;
    } else if ((piece = take(&uploads))) {
        for (size_t row = 0; row < piece->rows; ++row)
            memcpy(buffer + row * piece->width, piece->host + row * piece->pitch, piece->width);
        cross_bus(piece, buffer, stream, true);
        arrived[piece - uploads.pieces] = true;
    } else {
        relax();
    }
}

static void *work(void *buffer) {
    void *stream = NULL;
    check(cuda.set_context(context));
    check(cuda.new_stream(&stream, NON_BLOCKING));
    for (;;) {
        pthread_mutex_lock(&lock);
        while (!running) pthread_cond_wait(&started, &lock);
        pthread_mutex_unlock(&lock);
        ++working;
        while (running) move_a_piece(buffer, stream);
        --working;
    }
    return NULL;
}

/* Each of these returns the driver's status, and needs the context to be current. */

int start(const Driver *driver, void *current, size_t workers, size_t bytes) {
    cuda = *driver, context = current;
    for (int k = 0; k < STREAMS; ++k) check(cuda.new_stream(streams + k, NON_BLOCKING));
    for (size_t k = 0; k < workers && !failure; ++k) {
        pthread_t thread;
        void *buffer;
        check(cuda.pin(&buffer, bytes, 0));
        if (!failure) check(pthread_create(&thread, NULL, work, buffer));
    }
    return failure;
}

int launch(const Launch *launches, size_t count, void *stream) {
    for (const Launch *x = launches; x < launches + count; ++x) {
        size_t bytes = x->bytes;
        void *extra[] = {(void *)1, x->arguments, (void *)2, &bytes, NULL};
        const int status = cuda.launch(x->kernel, x->grid[0], x->grid[1], x->grid[2], x->block[0],
                                       x->block[1], x->block[2], 0, stream, NULL, extra);
        if (status) return status;
    }
    return 0;
}

static void direct(const Launch *launches, const Band *bands, size_t count) {
    size_t present = 0, launched = 0, ended = 0;
    while (!failure && returned < bands[count - 1].downloads) {
        while (present < bands[count - 1].uploads && arrived[present]) ++present;
        if (launched < count && launched < ended + STREAMS && present >= bands[launched].uploads) {
            const size_t first = launched ? bands[launched - 1].launches : 0;
            void *stream = streams[launched % STREAMS];
            check(launch(launches + first, bands[launched].launches - first, stream));
            ++launched;
            continue;
        }
        const int status = ended < launched ? cuda.query(streams[ended % STREAMS]) : NOT_READY;
        if (status == NOT_READY) relax();
        else if (status) check(status);
        else downloads.released = bands[ended++].downloads;
    }
}

int run(const Piece *in, const Launch *launches, const Piece *out, const Band *bands,
        size_t count) {
    arrived = calloc(bands[count - 1].uploads + 1, sizeof *arrived);
    uploads.pieces = in, uploads.taken = 0, uploads.released = bands[count - 1].uploads;
    downloads.pieces = out, downloads.taken = downloads.released = returned = 0;
    pthread_mutex_lock(&lock);
    running = true;
    pthread_cond_broadcast(&started);
    pthread_mutex_unlock(&lock);

    direct(launches, bands, count);

    running = false;
    while (working) relax();
    free(arrived);
    return atomic_exchange(&failure, 0);
}
