/* The native driver's tape, in the format that `arithmetic.h` describes.
 *
 * `regions/native/tape.py` writes it, and has the same codes and structures. */

//: pairwise
/* Add as NumPy does. The stride is in doubles. */
static f64 lg_pairwise(const f64 *terms, i64 count, i64 stride) {
    if (count > 128) {
        const i64 half = count / 16 * 8;
        return lg_pairwise(terms, half, stride) +
               lg_pairwise(terms + half * stride, count - half, stride);
    }
    f64 total = -0.0, sums[8];
    i64 k = 0;
    if (count >= 8) {
        for (; k < 8; ++k) sums[k] = terms[k * stride];
        for (; k + 8 <= count; k += 8)
            for (int lane = 0; lane < 8; ++lane) sums[lane] += terms[(k + lane) * stride];
        total = ((sums[0] + sums[1]) + (sums[2] + sums[3])) +
                ((sums[4] + sums[5]) + (sums[6] + sums[7]));
    }
    for (; k < count; ++k) total += terms[k * stride];
    return total;
}

//: extreme_of
/* The greatest term, or with a sign of -1 the least. A NaN says that NumPy has to decide, as it does
 * among NaNs and between two zeros. */
static f64 lg_extreme_of(const f64 *terms, i64 count, i64 sign) {
    i64 best = INT64_MIN, is_odd = 0;
    for (i64 k = 0; k < count; ++k) {
        const i64 bits = ((const i64 *)terms)[k], size = bits & INT64_MAX;
        const i64 rank = (bits < 0) == (sign < 0) ? size : -size;
        best = rank > best ? rank : best;
        is_odd |= (size > LG_BITS(LG_INF)) | (bits == INT64_MIN);
    }
    const f64 size = LG_FROM_BITS(best < 0 ? -best : best);
    return is_odd ? LG_NAN : best && (best < 0) != (sign < 0) ? -size : size;
}

//: event
enum {
    LG_EXPECT, LG_WITHIN, LG_ALIGNED, LG_SET, LG_COPY, LG_ADD, LG_INDEX, LG_READ, LG_QUEUE, LG_FLUSH,
    LG_FETCH, LG_SETTLE, LG_SUM_REALS, LG_SUM_INTS, LG_SUM_WRAPPING, LG_LAST, LG_PICK, LG_SUM_ARRAY,
    LG_EXTREME, LG_CALL, LG_LOG, LG_DONE
};
enum { LG_AS_WORD, LG_AS_FLOAT, LG_AS_INT, LG_AS_BOOL };

typedef struct lg_instruction {
    i64 code;
    lg_word *at;
    void *other;
    i64 first, second;
} lg_instruction;

/* Commands gather in a buffer, so that a GPU gets those of several steps as one batch. */
typedef struct {
    const lg_instruction *next;
    /* Places in the buffer. The device has what is before the first, and the present step's commands
     * are between the other two. */
    i64 submitted, settled, queued;
    i64 uncounted; /* commands of the present step */
    i64 batched, first_state; /* the commands of this batch, and the state in which it began */
    const u32 *fault_word;
    void *device;
    bool (*submit)(void *device, const i64 *commands, i64 words);
    const void *(*fetch)(void *device, const void *address, i64 bytes, const u32 *fault_word);
    i64 batch, most_words;
    lg_word **counters;
    i64 *commands;
    bool (*call)(i64 number); /* of NumPy */
} lg_machine;

static void lg_queue(lg_machine *machine, const lg_instruction *step) {
    __builtin_memcpy(machine->commands + machine->queued, step->other, (size_t)step->first * 8);
    machine->queued += step->first;
    machine->counters[machine->uncounted++] = step->at;
}

static bool lg_submit_up_to(lg_machine *machine, i64 end) {
    const i64 start = machine->submitted;
    if (end <= start) return true;
    machine->submitted = end;
    machine->batched = 0;
    return machine->submit(machine->device, machine->commands + start, end - start);
}

/* Replace an address on the device by one at which the host can read what earlier steps, and the
 * commands of this one that were flushed, have left there. */
static bool lg_fetch_bytes(lg_machine *machine, lg_word *at, i64 bytes) {
    if (!lg_submit_up_to(machine, machine->settled)) return false;
    at->pointer = (void *)machine->fetch(machine->device, at->pointer, bytes, machine->fault_word);
    return at->pointer;
}

/* A batch ends in the state in which it began, if that soon recurs, so that the next is the same. */
static bool lg_settle(lg_machine *machine, i64 state) {
    if (machine->submitted <= machine->settled) machine->batched += machine->uncounted;
    while (machine->uncounted) ++machine->counters[--machine->uncounted]->integer;
    machine->settled = machine->queued;
    const i64 enough = machine->batch * (state == machine->first_state || machine->batch == 1 ? 1 : 4);
    const bool is_due = machine->batched >= enough || machine->queued > machine->most_words;
    if (machine->submitted < machine->queued && !is_due) return true;
    const bool is_sound = lg_submit_up_to(machine, machine->queued);
    machine->submitted = machine->settled = machine->queued = 0;
    machine->first_state = state;
    return is_sound;
}

/* A log is its length, and then pairs of words. */
static void lg_append(i64 *log, i64 list, i64 item) {
    i64 *const entry = log + 1 + 2 * log[0]++;
    entry[0] = list, entry[1] = item;
}

static lg_word lg_read(const void *element, i64 type) {
    switch (type) {
    case LG_AS_FLOAT: return (lg_word){.real = *(const f32 *)element};
    case LG_AS_INT: return (lg_word){.integer = *(const i32 *)element};
    case LG_AS_BOOL: return (lg_word){.integer = *(const u8 *)element != 0};
    default: return *(const lg_word *)element;
    }
}

/* Merge an output's cells into a flag, which says that there was any, and a value. */
static bool lg_merge_cells(const lg_instruction *step) {
    const lg_cell *const cells = ((const lg_word *)step->other)->pointer;
    const i64 groups = step->first, columns = step->second;
    lg_word *const at = step->at;
    lg_cell all = cells[0];
    for (i64 k = 1; k < groups; ++k)
        all = (step->code == LG_LAST ? lg_merge_last : lg_merge_add)(all, cells[k * columns]);
    switch (step->code) {
    case LG_LAST:
        at[0].integer = all.key ? all.high : -1;
        at[1].integer = (i64)all.low;
        return true;
    case LG_SUM_REALS:
        at[0].integer = all.key != 0;
        at[1].real += lg_pairwise(&cells->real, groups, columns * sizeof(lg_cell) / sizeof(f64));
        return isfinite(at[1].real);
    default:
        at[0].integer = all.key != 0;
        return (step->code == LG_SUM_WRAPPING || all.high == (i64)all.low >> 63) &&
               !__builtin_add_overflow(at[1].integer, (i64)all.low, &at[1].integer);
    }
}

/* Do what was recorded for this event at this point of a step. Return false if nothing was. */
static bool lg_event(i64 address, i64 number) {
    lg_machine *const machine = (lg_machine *)address;
    for (const lg_instruction *step = machine->next; step;) {
        lg_word *const at = step->at;
        bool holds = true;
        switch (step->code) {
        case LG_EXPECT: holds = number == step->first; break;
        case LG_WITHIN: holds = step->first <= at->integer && at->integer <= step->second; break;
        case LG_ALIGNED: holds = !(((u64)at->integer - step->first) % step->second); break;
        case LG_SET: at->integer = step->first; break;
        case LG_COPY: *at = *(const lg_word *)step->other; break;
        case LG_ADD: at->integer += step->first; break;
        case LG_INDEX: at->integer += *(const i64 *)step->other * step->first; break;
        case LG_READ: *at = lg_read(at->pointer, step->first); break;
        case LG_QUEUE: lg_queue(machine, step); break;
        case LG_FLUSH: if (!lg_submit_up_to(machine, machine->queued)) return false; break;
        case LG_FETCH:
            if (step->other && !*(const i64 *)step->other) break;
            if (!lg_fetch_bytes(machine, at, step->first)) return false;
            break;
        case LG_SETTLE: if (!lg_settle(machine, step->first)) return false; break;
        case LG_PICK:
            if ((at[0].integer = *(i64 *)step->other == step->first)) *(i64 *)step->other = -1;
            at[1].integer = at[0].integer ? ((i64 *)step->other)[1] : 0;
            break;
        case LG_SUM_ARRAY:
            at->real = lg_pairwise(at->pointer, step->first, 1);
            if (!isfinite(at->real) || at->real == 0) return false;
            break;
        case LG_EXTREME:
            if (isnan(at->real = lg_extreme_of(at->pointer, step->first, step->second))) return false;
            break;
        case LG_CALL: if (!machine->call(step->first)) return false; break;
        case LG_LOG: lg_append(step->other, step->first, at->integer); break;
        case LG_DONE: machine->next = step->other; return true;
        default: if (!lg_merge_cells(step)) return false;
        }
        step = holds ? step + 1 : step->other;
    }
    return false;
}
