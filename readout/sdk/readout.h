/* Engines in C (99 or later) and C++ for the `readout` appliance. There is nothing to link.
 *
 * A `process` actor starts the program. Each batch is columns in shared memory, which the program edits in place.
 *
 *     readout_batch batch = readout_open();
 *     while (readout_next(&batch))
 *         for (size_t i = 0; i < batch.hits.count; i++) batch.hits.keep[i] = batch.hits.charge[i] >= 100;
 *
 * Version 1 of the protocol, for other languages. Standard input is a Unix socket, whose first byte brings the memory's
 * descriptor. The program writes a byte whenever it is ready for a batch, and reads one when there is one; the
 * socket's end is the stream's. The memory starts with 512 native int64_t: the fields that are listed below, then
 * from 32 the byte offset of each column of hits and from 64 of each column of events, in the order of their
 * structs. The variable READOUT_COLUMNS lists the columns that engines have added to events, as NAME:integer or
 * NAME:real with spaces between. From 128 is the byte offset of each, and from 256 its missing value. Each of `params`
 * is JSON in the variable READOUT_PARAM_<name>, and each of `secrets` is text in READOUT_SECRET_<name>. Later versions
 * add, but move nothing.
 */
#ifndef READOUT_H
#define READOUT_H

#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* FADC250 hits: frame by frame, and within a frame in no order of time. The members of events come event by event,
 * in time order. An engine that gives hits may change `charge` and `keep`. One that adds events may change `event`,
 * and an event then owns the hits that name its row. */
typedef struct {
    size_t count;
    const int64_t *time_ns;
    int32_t *charge; /* from 0 to 8191 */
    const int32_t *roc;
    const int16_t *port, *slot, *channel;
    int32_t *event; /* the row of the hit's event in this batch's events, or -1 if it has none */
    uint8_t *keep;
} readout_hits;

/* Events, in time order. An engine that gives events may change any column. */
typedef struct {
    size_t count;
    int64_t *start_ns, *end_ns, *charge;
    int32_t *hits, *flags;
    float *energy_gev, *x, *y;
    int32_t *multiplicity;
    char (*state)[16]; /* a C string; see readout_set_state */
    uint8_t *keep;
} readout_events;

/* The hits or events of one interval of time. */
typedef struct {
    readout_hits hits;
    readout_events events;
    int64_t from_ns, to_ns;
    int64_t run;   /* counts the runs that this process has seen, from 1 */
    bool ends_run; /* true for the empty batch that follows a run's last batch of data */
    int64_t *header_;
    int64_t window_ns; /* the actor's setting. If not 0, other batches have no hit this close to a hit of this one */
} readout_batch;

/* Names that end in an underscore are private. */
enum {
    READOUT_MAGIC_, /* "readout\0", little-endian */
    READOUT_VERSION_,
    READOUT_BYTES_,
    READOUT_RUN_,
    READOUT_RUN_ENDED_,
    READOUT_FROM_NS_,
    READOUT_TO_NS_,
    READOUT_HITS_,
    READOUT_EVENTS_,
    READOUT_EVENT_ROOM_, /* how many events there may be, once the program has added its own */
    READOUT_WINDOW_NS_,
    READOUT_MODULES_AT_,    /* the byte offset at which the program may list its files, as NUL-ended paths */
    READOUT_MODULES_BYTES_, /* how many bytes of its list of files the program has written */
    READOUT_ADDED_COLUMNS_,
    READOUT_ADDED_OFFSETS_ = 128,
    READOUT_ADDED_MISSING_ = 256
};

static inline void readout_require_(bool condition, const char *why, const char *what) {
    if (condition) return;
    fprintf(stderr, "%s%s\n", why, what);
    exit(1);
}

/* Returns the environment variable named `prefix` + `name`. Exits if it is not set. */
static inline const char *readout_variable_(const char *prefix, const char *name, const char *message) {
    char variable[256];
    snprintf(variable, sizeof variable, "%s%s", prefix, name);
    const char *text = getenv(variable);
    readout_require_(text != NULL, message, name);
    return text;
}

/* Returns one of the actor's `params`, as JSON. Exits if it is missing. */
static inline const char *readout_param_json(const char *name) {
    return readout_variable_("READOUT_PARAM_", name, "`params` lacks ");
}

/* Returns one of the actor's `params`. Exits if it is missing or is not a number. */
static inline double readout_param(const char *name) {
    const char *text = readout_param_json(name);
    char *end;
    double value = strtod(text, &end);
    readout_require_(end != text && *end == '\0', "`params` must give a number for ", name);
    return value;
}

/* Returns one of the actor's `secrets`, or exits if it is missing. If the program prints it, the log has `[secret]`. */
static inline const char *readout_secret(const char *name) {
    return readout_variable_("READOUT_SECRET_", name, "`secrets` lacks ");
}

static inline int readout_descriptor_(void) {
    union {
        size_t alignment;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control;
    char byte;
    struct iovec data = {&byte, 1};
    struct msghdr message;
    memset(&message, 0, sizeof message);
    message.msg_iov = &data;
    message.msg_iovlen = 1;
    message.msg_control = control.bytes;
    message.msg_controllen = sizeof control.bytes;
    int descriptor = -1;
    if (recvmsg(0, &message, 0) == 1 && CMSG_FIRSTHDR(&message))
        memcpy(&descriptor, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof descriptor);
    return descriptor;
}

/* Connects to the appliance, or prints the reason and exits. Call it once. */
static inline readout_batch readout_open(void) {
    int descriptor = readout_descriptor_();
    struct stat about;
    readout_require_(fstat(descriptor, &about) == 0, "this program is an engine: ",
                     "name it in the `command` of a `process` actor, and run the graph");
    void *memory = mmap(NULL, (size_t)about.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    readout_require_(memory != MAP_FAILED, "cannot map the batches: ", strerror(errno));
    close(descriptor);
    int64_t *header = (int64_t *)memory;
    readout_require_(header[READOUT_MAGIC_] == 0x74756f64616572 && header[READOUT_VERSION_] == 1,
                     "the appliance shares batches in another version than ", "readout.h's");
#define READOUT_AT_(type, place) (type)(void *)((char *)memory + header[place])
    readout_batch batch = {
        {0, READOUT_AT_(int64_t *, 32), READOUT_AT_(int32_t *, 33), READOUT_AT_(int32_t *, 34),
         READOUT_AT_(int16_t *, 35), READOUT_AT_(int16_t *, 36), READOUT_AT_(int16_t *, 37),
         READOUT_AT_(int32_t *, 38), READOUT_AT_(uint8_t *, 39)},
        {0, READOUT_AT_(int64_t *, 64), READOUT_AT_(int64_t *, 65), READOUT_AT_(int64_t *, 66),
         READOUT_AT_(int32_t *, 67), READOUT_AT_(int32_t *, 68), READOUT_AT_(float *, 69),
         READOUT_AT_(float *, 70), READOUT_AT_(float *, 71), READOUT_AT_(int32_t *, 72),
         READOUT_AT_(char (*)[16], 73), READOUT_AT_(uint8_t *, 74)},
        0, 0, 0, false, header, header[READOUT_WINDOW_NS_]};
#undef READOUT_AT_
    return batch;
}

/* Hands the current batch back to the appliance, and waits for the next. Returns false if there is none. */
static inline bool readout_next(readout_batch *batch) {
    char byte = 'r';
    ssize_t moved;
    fflush(stdout);
    while ((moved = send(0, &byte, 1, MSG_NOSIGNAL)) < 0 && errno == EINTR) {}
    if (moved == 1)
        while ((moved = recv(0, &byte, 1, 0)) < 0 && errno == EINTR) {}
    if (moved != 1) return false;
    const int64_t *header = batch->header_;
    batch->hits.count = (size_t)header[READOUT_HITS_];
    batch->events.count = (size_t)header[READOUT_EVENTS_];
    batch->from_ns = header[READOUT_FROM_NS_];
    batch->to_ns = header[READOUT_TO_NS_];
    batch->run = header[READOUT_RUN_];
    batch->ends_run = header[READOUT_RUN_ENDED_] != 0;
    return true;
}

/* A missing value in a column of integers. In a column of reals it is NAN. */
#define READOUT_MISSING INT64_MIN

static inline void *readout_column_(const readout_batch *batch, const char *name, const char *kind) {
    char wanted[128];
    size_t length = (size_t)snprintf(wanted, sizeof wanted, "%s:%s", name, kind);
    const char *entry = readout_variable_("READOUT_", "COLUMNS", "the appliance has not listed its ");
    for (int index = 0; *entry; index++) {
        size_t found = strcspn(entry, " ");
        if (found == length && strncmp(entry, wanted, length) == 0)
            return (char *)batch->header_ + batch->header_[READOUT_ADDED_OFFSETS_ + index];
        entry += found + (entry[found] == ' ');
    }
    readout_require_(false, "neither the input nor the actor's `columns` has ", wanted);
    return NULL;
}

/* These return an added column of the events, or exit if there is none of that name and kind. The pointer stays
 * valid from batch to batch. */
static inline int64_t *readout_integer_column(const readout_batch *batch, const char *name) {
    return (int64_t *)readout_column_(batch, name, "integer");
}

static inline double *readout_real_column(const readout_batch *batch, const char *name) {
    return (double *)readout_column_(batch, name, "real");
}

/* Puts an event in one of the actor's `states`. */
static inline void readout_set_state(readout_batch *batch, size_t event, const char *state) {
    size_t length = strlen(state);
    readout_require_(length < 16, "a state has at most 15 characters: ", state);
    memcpy(batch->events.state[event], state, length + 1);
}

/* Adds an event that starts within this batch, for an engine that takes hits and gives events, or that has
 * `adds_events`. Returns its row. */
static inline size_t readout_add_event(readout_batch *batch, int64_t start_ns, int64_t end_ns, int32_t hits,
                                       int64_t charge) {
    readout_events *events = &batch->events;
    size_t row = events->count++;
    readout_require_((int64_t)row < batch->header_[READOUT_EVENT_ROOM_], "this batch has no room for a new event; ",
                     "is `gives = \"events\"` or `adds_events` set?");
    batch->header_[READOUT_EVENTS_] = (int64_t)events->count;
    events->start_ns[row] = start_ns;
    events->end_ns[row] = end_ns;
    events->hits[row] = hits;
    events->charge[row] = charge;
    events->flags[row] = events->multiplicity[row] = 0;
    events->energy_gev[row] = events->x[row] = events->y[row] = NAN;
    events->keep[row] = 1;
    readout_set_state(batch, row, "none");
    for (int64_t index = 0; index < batch->header_[READOUT_ADDED_COLUMNS_]; index++)
        memcpy((char *)batch->header_ + batch->header_[READOUT_ADDED_OFFSETS_ + index] + 8 * row,
               &batch->header_[READOUT_ADDED_MISSING_ + index], 8);
    return row;
}

#endif
