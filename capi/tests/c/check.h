/* What the C tests share. Include it first. */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <ulnet.h>

#define PORTAL 9
/* Long enough for a loaded machine under valgrind. */
#define PATIENCE_S 60

static inline void expect(long long got, long long wanted, const char *text, const char *test,
                          int line) {
    if (got == wanted)
        return;
    fprintf(stderr, "%s, line %d: %s is %lld, not %lld\nlast error: %s\n", test, line, text, got,
            wanted, ulnet_last_error());
    exit(1);
}

#define EQUAL(got, wanted) expect((long long)(got), (long long)(wanted), #got, __func__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, ULNET_OK)
/* Fails with this code, and with these words in the text. */
#define FAILS(call, code, words) (EQUAL(call, code), CHECK(strstr(ulnet_last_error(), words)))
#define SAME(a, b) CHECK(memcmp(&(a), &(b), sizeof(a)) == 0)
#define RUN(test) (test(), printf("ok %s\n", #test), fflush(stdout))

static inline ulnet_node_t node_on(const char *nids) {
    ulnet_node_options_t options = {.size = sizeof options, .nids = nids};
    ulnet_node_t node;
    OK(ulnet_node_new(&options, &node));
    return node;
}

static inline ulnet_id_t id_of(ulnet_node_t node) {
    ulnet_id_t id;
    OK(ulnet_node_id(node, &id));
    return id;
}

static inline ulnet_buffer_t buffer_of(ulnet_node_t node, size_t length) {
    ulnet_buffer_t buffer;
    OK(ulnet_buffer_new(node, length, &buffer, NULL));
    return buffer;
}

/* Fills a scatter list with a pattern that begins at `start`, or counts the bytes that differ. */
static inline size_t pattern(ulnet_node_t node, const ulnet_buffer_t *buffers, size_t count,
                             size_t start, int fill) {
    size_t wrong = 0, length;
    for (size_t i = 0; i < count; i++) {
        void *data;
        OK(ulnet_buffer_data(node, buffers[i], &data, &length));
        unsigned char *byte = data;
        for (; length--; byte++, start++) {
            if (fill)
                *byte = start % 251;
            wrong += *byte != start % 251;
        }
    }
    return wrong;
}
#define FILL(node, buffers, count, start) pattern(node, buffers, count, start, 1)
#define HOLDS(node, buffers, count, start) EQUAL(pattern(node, buffers, count, start, 0), 0)

/* A node and the event that it has had but the test has not asked for. */
typedef struct {
    ulnet_node_t node;
    ulnet_event_t event;
    int has_event;
} side_t;

static inline void turn(side_t *side) {
    side->event.size = sizeof side->event;
    if (!side->has_event)
        side->has_event = ulnet_poll(side->node, &side->event);
    CHECK(side->has_event >= 0);
}

/* The next event of `side`, while `other` moves too. */
static inline ulnet_event_t next_event(side_t *side, side_t *other) {
    time_t started = time(NULL);
    for (turn(side); !side->has_event; turn(side)) {
        turn(other);
        CHECK(time(NULL) - started < PATIENCE_S);
    }
    side->has_event = 0;
    return side->event;
}

#define NEXT(target, side, other, wanted_kind, wanted_status, wanted_flags)                        \
    ((target) = next_event(&(side), &(other)), EQUAL((target).kind, ULNET_EVENT_##wanted_kind),    \
     EQUAL((target).status, wanted_status), EQUAL((target).flags, wanted_flags))
#define FINAL ULNET_EVENT_FINAL

/* Each side's node, on `nids`. */
static inline void open_pair(side_t *a, side_t *b, const char *nids) {
    *a = (side_t){.node = node_on(nids)};
    *b = (side_t){.node = node_on(nids)};
}

static inline void close_pair(side_t *a, side_t *b) {
    OK(ulnet_node_free(a->node));
    OK(ulnet_node_free(b->node));
}
