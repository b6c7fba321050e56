/* Each mistake gives an error code, and leaves the node as it was. */
#include "check.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define BAD(call) EQUAL(call, ULNET_E_BAD_HANDLE)
#define INVALID(call, words) FAILS(call, ULNET_E_INVALID, words)

enum { NODE, BUFFER, OP, CLIENT, SERVER, REQUEST, TYPES };

/* A node with one live handle of each type, and good arguments for it. */
typedef struct {
    side_t side;
    ulnet_node_t node;
    ulnet_buffer_t buffer;
    ulnet_op_t op;
    ulnet_client_t client;
    ulnet_server_t server;
    ulnet_request_t request;
    ulnet_id_t id;
    ulnet_put_t put;
    ulnet_get_t get;
    ulnet_entry_t entry;
    ulnet_call_t call;
    ulnet_route_t route;
    ulnet_server_options_t service;
    ulnet_event_t event;
} world_t;

static world_t new_world(void) {
    world_t w = {.node = node_on(NULL)};
    w.side.node = w.node;
    w.id = id_of(w.node);
    w.put = (ulnet_put_t){.size = sizeof w.put, .target = w.id, .portal = 1};
    w.get = (ulnet_get_t){.size = sizeof w.get, .target = w.id, .portal = 1};
    w.entry = (ulnet_entry_t){.size = sizeof w.entry, .portal = 2, .flags = ULNET_ENTRY_PUT};
    w.call = (ulnet_call_t){.size = sizeof w.call, .server = w.id, .portal = PORTAL,
                            .direction = ULNET_BULK_WRITE};
    w.route = (ulnet_route_t){.size = sizeof w.route, .net = "o2ib7", .gateway = w.id};
    w.service = (ulnet_server_options_t){.size = sizeof w.service, .portal = PORTAL};
    w.buffer = buffer_of(w.node, 100);
    OK(ulnet_client_open(w.node, NULL, &w.client));
    OK(ulnet_server_open(w.node, &w.service, &w.server));
    OK(ulnet_call(w.node, w.client, &w.call, NULL, 0, &w.op));
    NEXT(w.event, w.side, w.side, REQUEST, ULNET_OK, 0);
    w.request = w.event.request;
    return w;
}

/* Ends each handle but the node, which shows that it was still good. */
static void end_handles(world_t *w) {
    OK(ulnet_reply(w->node, w->request, 0, NULL, 0));
    NEXT(w->event, w->side, w->side, DONE, ULNET_OK, FINAL);
    OK(ulnet_buffer_free(w->node, w->buffer));
    OK(ulnet_client_close(w->node, w->client));
    OK(ulnet_server_close(w->node, w->server));
}

static void end_world(world_t *w) {
    end_handles(w);
    OK(ulnet_node_free(w->node));
}

static uint64_t handle_of(const world_t *w, int type) {
    uint64_t all[TYPES] = {w->node.bits,   w->buffer.bits, w->op.bits,
                           w->client.bits, w->server.bits, w->request.bits};
    return all[type];
}

/* Every function that takes a node, except ulnet_wake. */
static void every_call_gives(int code, ulnet_node_t node, world_t w) {
    int64_t value;
    EQUAL(ulnet_node_shutdown(node, 0), code);
    EQUAL(ulnet_node_free(node), code);
    EQUAL(ulnet_node_id(node, &w.id), code);
    EQUAL(ulnet_node_set(node, "spin_us", "1"), code);
    EQUAL(ulnet_node_get(node, "spin_us", &value), code);
    EQUAL(ulnet_ping(node, &w.id, 1), code);
    EQUAL(ulnet_route_add(node, &w.route), code);
    EQUAL(ulnet_route_remove(node, &w.route), code);
    EQUAL(ulnet_buffer_new(node, 1, &w.buffer, NULL), code);
    EQUAL(ulnet_buffer_adopt(node, &value, 1, NULL, NULL, &w.buffer), code);
    EQUAL(ulnet_buffer_free(node, w.buffer), code);
    EQUAL(ulnet_buffer_data(node, w.buffer, NULL, NULL), code);
    EQUAL(ulnet_buffer_set_range(node, w.buffer, 0, 1), code);
    EQUAL(ulnet_buffer_split(node, w.buffer, 1, &w.buffer), code);
    EQUAL(ulnet_buffer_join(node, w.buffer, w.buffer), code);
    EQUAL(ulnet_put(node, &w.put, NULL, 0, NULL), code);
    EQUAL(ulnet_get(node, &w.get, NULL, 0, NULL), code);
    EQUAL(ulnet_attach(node, &w.entry, NULL, 0, NULL), code);
    EQUAL(ulnet_peek(node, w.op, 0, NULL, 0), code);
    EQUAL(ulnet_portal_set_lazy(node, 1, 1), code);
    EQUAL(ulnet_cancel(node, w.op), code);
    EQUAL(ulnet_client_open(node, NULL, &w.client), code);
    EQUAL(ulnet_client_close(node, w.client), code);
    EQUAL(ulnet_call(node, w.client, &w.call, NULL, 0, NULL), code);
    EQUAL(ulnet_server_open(node, &w.service, &w.server), code);
    EQUAL(ulnet_server_close(node, w.server), code);
    EQUAL(ulnet_transfer(node, w.request, NULL, 0, 0), code);
    EQUAL(ulnet_reply(node, w.request, 0, NULL, 0), code);
    EQUAL(ulnet_fail(node, w.request, ""), code);
    EQUAL(ulnet_request_is_awaited(node, w.request), code);
    EQUAL(ulnet_transfer_range(node, w.request, 0, NULL, 0, 0), code);
    EQUAL(ulnet_busy(node, w.request), code);
    EQUAL(ulnet_request_watch(node, w.request, 0), code);
    EQUAL(ulnet_node_stats(node, NULL), code);
    EQUAL(ulnet_client_stats(node, w.client, NULL), code);
    EQUAL(ulnet_server_stats(node, w.server, NULL), code);
    EQUAL(ulnet_poll(node, &w.event), code);
    EQUAL(ulnet_wait(node, -1, &w.event), code);
    EQUAL(ulnet_node_fd(node), code);
    EQUAL(ulnet_node_arm(node), code);
}

static void every_use_of_a_buffer_gives(int code, ulnet_buffer_t buffer, world_t w) {
    ulnet_buffer_t list[] = {w.buffer, buffer};
    EQUAL(ulnet_buffer_free(w.node, buffer), code);
    EQUAL(ulnet_buffer_data(w.node, buffer, NULL, NULL), code);
    EQUAL(ulnet_buffer_set_range(w.node, buffer, 0, 1), code);
    EQUAL(ulnet_buffer_split(w.node, buffer, 1, list), code);
    EQUAL(ulnet_buffer_join(w.node, buffer, w.buffer), code);
    EQUAL(ulnet_buffer_join(w.node, w.buffer, buffer), code);
    EQUAL(ulnet_put(w.node, &w.put, &buffer, 1, NULL), code);
    EQUAL(ulnet_get(w.node, &w.get, list, 2, NULL), code);
    EQUAL(ulnet_attach(w.node, &w.entry, list, 2, NULL), code);
    EQUAL(ulnet_call(w.node, w.client, &w.call, list, 2, NULL), code);
    EQUAL(ulnet_transfer(w.node, w.request, list, 2, 0), code);
    EQUAL(ulnet_transfer_range(w.node, w.request, 0, list, 2, 0), code);
}

/* Gives `bits` to every function that takes a handle of that type. */
static void is_bad_as(int type, uint64_t bits, world_t w) {
    switch (type) {
    case NODE:
        every_call_gives(ULNET_E_BAD_HANDLE, (ulnet_node_t){bits}, w);
        BAD(ulnet_wake((ulnet_node_t){bits}));
        break;
    case BUFFER:
        every_use_of_a_buffer_gives(ULNET_E_BAD_HANDLE, (ulnet_buffer_t){bits}, w);
        break;
    case OP:
        BAD(ulnet_cancel(w.node, (ulnet_op_t){bits}));
        BAD(ulnet_peek(w.node, (ulnet_op_t){bits}, 0, NULL, 0));
        break;
    case CLIENT:
        BAD(ulnet_call(w.node, (ulnet_client_t){bits}, &w.call, &w.buffer, 1, NULL));
        BAD(ulnet_client_close(w.node, (ulnet_client_t){bits}));
        BAD(ulnet_client_stats(w.node, (ulnet_client_t){bits}, NULL));
        break;
    case SERVER:
        BAD(ulnet_server_close(w.node, (ulnet_server_t){bits}));
        BAD(ulnet_server_stats(w.node, (ulnet_server_t){bits}, NULL));
        break;
    default:
        BAD(ulnet_transfer(w.node, (ulnet_request_t){bits}, &w.buffer, 1, 0));
        BAD(ulnet_reply(w.node, (ulnet_request_t){bits}, 0, NULL, 0));
        BAD(ulnet_fail(w.node, (ulnet_request_t){bits}, ""));
        BAD(ulnet_request_is_awaited(w.node, (ulnet_request_t){bits}));
        BAD(ulnet_transfer_range(w.node, (ulnet_request_t){bits}, 0, &w.buffer, 1, 0));
        BAD(ulnet_busy(w.node, (ulnet_request_t){bits}));
        BAD(ulnet_request_watch(w.node, (ulnet_request_t){bits}, 0));
        w.call.on_behalf_of.bits = bits;
        if (bits != 0)
            BAD(ulnet_call(w.node, w.client, &w.call, &w.buffer, 1, NULL));
    }
}

static void zero_wild_mistyped_and_foreign_handles_are_bad(void) {
    world_t freed = new_world();
    OK(ulnet_node_free(freed.node));
    world_t w = new_world(), other = new_world();
    for (int type = 0; type < TYPES; type++) {
        uint64_t wild[] = {0, 1, UINT64_MAX, 0xdeadbeefdeadbeef, handle_of(&freed, type)};
        for (size_t i = 0; i < sizeof wild / sizeof *wild; i++)
            is_bad_as(type, wild[i], w);
        for (int actual = 0; actual < TYPES; actual++)
            if (actual != type)
                is_bad_as(type, handle_of(&w, actual), w);
        if (type != NODE)
            is_bad_as(type, handle_of(&other, type), w);
    }
    end_world(&w);
    end_world(&other);
}

static void an_ended_handle_stays_bad_when_its_place_is_used_again(void) {
    world_t old = new_world(), w = old;
    end_handles(&old);
    EQUAL(ulnet_wait(w.node, 10, &w.event), 0);
    w.buffer = buffer_of(w.node, 100);
    OK(ulnet_server_open(w.node, &w.service, &w.server));
    OK(ulnet_client_open(w.node, NULL, &w.client));
    OK(ulnet_call(w.node, w.client, &w.call, NULL, 0, &w.op));
    NEXT(w.event, w.side, w.side, REQUEST, ULNET_OK, 0);
    w.request = w.event.request;
    for (int type = BUFFER; type < TYPES; type++)
        is_bad_as(type, handle_of(&old, type), w);
    end_world(&w);
    FAILS(ulnet_node_free(w.node), ULNET_E_BAD_HANDLE, "node handle has ended");
}

static void a_lent_buffer_cannot_be_touched_and_a_refusal_lends_nothing(void) {
    world_t w = new_world();
    ulnet_buffer_t lent = buffer_of(w.node, 8), twice[] = {w.buffer, w.buffer};
    OK(ulnet_attach(w.node, &w.entry, &lent, 1, NULL));
    every_use_of_a_buffer_gives(ULNET_E_IN_USE, lent, w);
    FAILS(ulnet_put(w.node, &w.put, twice, 2, NULL), ULNET_E_IN_USE, "twice");

    ulnet_buffer_t many[ULNET_MAX_FRAGMENTS + 1], big = buffer_of(w.node, ULNET_MAX_PAYLOAD + 1);
    for (size_t i = 0; i <= ULNET_MAX_FRAGMENTS; i++)
        many[i] = buffer_of(w.node, 1);
    INVALID(ulnet_put(w.node, &w.put, many, ULNET_MAX_FRAGMENTS + 1, NULL), "257");
    INVALID(ulnet_put(w.node, &w.put, &big, 1, NULL), "1048577");
    for (size_t i = 0; i <= ULNET_MAX_FRAGMENTS; i++)
        OK(ulnet_buffer_free(w.node, many[i]));
    OK(ulnet_buffer_free(w.node, big));
    end_world(&w);
}

static void null_pointers_are_named(void) {
    world_t w = new_world();
    char text[ULNET_ID_TEXT];
    INVALID(ulnet_id_parse(NULL, &w.id), "text is NULL");
    INVALID(ulnet_id_parse("0@lo", NULL), "id is NULL");
    INVALID(ulnet_id_format(NULL, text, sizeof text), "id is NULL");
    INVALID(ulnet_id_format(&w.id, NULL, sizeof text), "text is NULL");
    INVALID(ulnet_node_new(NULL, NULL), "node is NULL");
    INVALID(ulnet_node_id(w.node, NULL), "id is NULL");
    INVALID(ulnet_node_set(w.node, NULL, "1"), "name is NULL");
    INVALID(ulnet_node_set(w.node, "spin_us", NULL), "value is NULL");
    INVALID(ulnet_node_get(w.node, "spin_us", NULL), "value is NULL");
    INVALID(ulnet_ping(w.node, NULL, 1), "peer is NULL");
    INVALID(ulnet_route_add(w.node, NULL), "route is NULL");
    w.route.net = NULL;
    INVALID(ulnet_route_remove(w.node, &w.route), "net is NULL");
    INVALID(ulnet_buffer_new(w.node, 1, NULL, NULL), "buffer is NULL");
    INVALID(ulnet_buffer_adopt(w.node, NULL, 1, NULL, NULL, &w.buffer), "data is NULL");
    INVALID(ulnet_buffer_split(w.node, w.buffer, 1, NULL), "rest is NULL");
    INVALID(ulnet_put(w.node, NULL, NULL, 0, NULL), "put is NULL");
    INVALID(ulnet_put(w.node, &w.put, NULL, 1, NULL), "buffers is NULL");
    INVALID(ulnet_get(w.node, NULL, NULL, 0, NULL), "get is NULL");
    INVALID(ulnet_attach(w.node, NULL, NULL, 0, NULL), "entry is NULL");
    INVALID(ulnet_client_open(w.node, NULL, NULL), "client is NULL");
    INVALID(ulnet_call(w.node, w.client, NULL, NULL, 0, NULL), "call is NULL");
    w.call.body_length = 1;
    INVALID(ulnet_call(w.node, w.client, &w.call, NULL, 0, NULL), "body is NULL");
    INVALID(ulnet_server_open(w.node, NULL, &w.server), "options is NULL");
    INVALID(ulnet_reply(w.node, w.request, 0, NULL, 1), "body is NULL");
    INVALID(ulnet_fail(w.node, w.request, NULL), "why is NULL");
    INVALID(ulnet_node_stats(w.node, NULL), "stats is NULL");
    INVALID(ulnet_client_stats(w.node, w.client, NULL), "stats is NULL");
    INVALID(ulnet_server_stats(w.node, w.server, NULL), "stats is NULL");
    INVALID(ulnet_poll(w.node, NULL), "event is NULL");
    INVALID(ulnet_wait(w.node, -1, NULL), "event is NULL");
    end_world(&w);
}

#define NEW_NODE(...)                                                                              \
    ulnet_node_new(&(ulnet_node_options_t){.size = sizeof(ulnet_node_options_t), __VA_ARGS__}, &node)

static void bad_values_are_named(void) {
    world_t w = new_world();
    ulnet_node_t node;
    static char text[5000];
    INVALID(NEW_NODE(.nids = "nonsense"), "nonsense");
    INVALID(NEW_NODE(.nids = "\xff"), "UTF-8");
    INVALID(NEW_NODE(.allow = " "), "allow is empty");
    INVALID(NEW_NODE(.tunables = "spin_us"), "NAME=VALUE");
    INVALID(NEW_NODE(.tunables = "spin=1"), "\"spin\"");
    INVALID(NEW_NODE(.tunables = "spin_us=-1"), "must be 0 to");
    INVALID(NEW_NODE(.port = 65536), "65536");
    INVALID(NEW_NODE(.port = 1, .flags = ULNET_NODE_SERVICE_PORT), "not both");
    const char *longest = "U65535-2001:db8:1111:2222:3333:4444:5555:6666@tcp65535";
    OK(ulnet_id_parse(longest, &w.id));
    OK(ulnet_id_format(&w.id, text, ULNET_ID_TEXT));
    CHECK(strcmp(text, longest) == 0);
    INVALID(ulnet_id_format(&w.id, text, 5), "capacity is 5");
    memset(text, 'x', sizeof text - 1);
    EQUAL(ulnet_id_parse(text, &w.id), ULNET_E_INVALID);
    EQUAL(strlen(ulnet_last_error()), 1023);

    INVALID(ulnet_buffer_new(w.node, SIZE_MAX, &w.buffer, NULL), "4 GiB");
    INVALID(ulnet_buffer_set_range(w.node, w.buffer, 1, SIZE_MAX), "outside");
    INVALID(ulnet_buffer_split(w.node, w.buffer, 0, &w.buffer), "none");
    INVALID(ulnet_buffer_split(w.node, w.buffer, 100, &w.buffer), "none");
    INVALID(ulnet_buffer_join(w.node, w.buffer, w.buffer), "itself");
    INVALID(ulnet_buffer_join(w.node, buffer_of(w.node, 1), w.buffer), "follow");
    INVALID(ulnet_put(w.node, &w.put, &w.buffer, SIZE_MAX, NULL), "past every limit");
    w.put.portal = ULNET_PORTALS;
    INVALID(ulnet_put(w.node, &w.put, &w.buffer, 1, NULL), "64");
    memset(&w.put.target, 0, sizeof w.id);
    INVALID(ulnet_put(w.node, &w.put, &w.buffer, 1, NULL), "target is not set");
    memset(&w.put.target, 1, sizeof w.id);
    INVALID(ulnet_put(w.node, &w.put, &w.buffer, 1, NULL), "target is not an id");
    w.entry.flags = 0;
    INVALID(ulnet_attach(w.node, &w.entry, &w.buffer, 1, NULL), "ULNET_ENTRY_PUT");
    w.call.direction = ULNET_BULK_NONE;
    INVALID(ulnet_call(w.node, w.client, &w.call, &w.buffer, 1, NULL), "direction is 0");
    w.route.hops = 256;
    INVALID(ulnet_route_add(w.node, &w.route), "256");
    w.service.portal = 60;
    INVALID(ulnet_server_open(w.node, &w.service, &w.server), "clients'");
    end_world(&w);

    for (int code = ULNET_OK; code >= ULNET_E_OUTCOME_UNKNOWN; code--)
        for (int lower = code - 1; lower >= ULNET_E_OUTCOME_UNKNOWN - 1; lower--)
            CHECK(strcmp(ulnet_strerror(code), ulnet_strerror(lower)) != 0);
}

static void a_newer_program_works_until_it_uses_what_the_library_lacks(void) {
    world_t w = new_world();
    struct { ulnet_put_t put; uint64_t newer; } put = {w.put, 1};
    struct { ulnet_event_t event; uint64_t newer, beyond; } got = {w.event, 1, 2};
    put.put.size = 0;
    INVALID(ulnet_put(w.node, &put.put, NULL, 0, NULL), "put->size is 0");
    put.put.size = sizeof put;
    EQUAL(ulnet_put(w.node, &put.put, NULL, 0, NULL), ULNET_E_UNSUPPORTED);
    put.newer = 0;
    put.put.flags = 1u << 31;
    FAILS(ulnet_put(w.node, &put.put, NULL, 0, NULL), ULNET_E_UNSUPPORTED, "0x80000000");
    put.put.flags = 0;
    OK(ulnet_put(w.node, &put.put, NULL, 0, NULL));

    got.event.size = SIZE_MAX;
    INVALID(ulnet_poll(w.node, &got.event), "event->size");
    size_t size = got.event.size = sizeof got.event + sizeof got.newer;
    EQUAL(ulnet_wait(w.node, 1000 * PATIENCE_S, &got.event), 1);
    CHECK(got.event.kind == ULNET_EVENT_SEND && got.event.size == size);
    CHECK(got.newer == 0 && got.beyond == 2);
    end_world(&w);
}

static world_t shared;

static void *wait_for_ever(void *unused) {
    ulnet_event_t event = {.size = sizeof event};
    int result;
    while ((result = ulnet_wait(shared.node, -1, &event)) == ULNET_E_BUSY)
        sched_yield();
    EQUAL(result, 0);
    return unused;
}

static void wake_on_signal(int number) {
    (void)number;
    ulnet_wake(shared.node);
}

static void a_second_thread_is_turned_away_but_can_wake(void) {
    pthread_t thread;
    ulnet_id_t id;
    shared = new_world();
    OK(pthread_create(&thread, NULL, wait_for_ever, NULL));
    while (ulnet_node_id(shared.node, &id) == ULNET_OK)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    every_call_gives(ULNET_E_BUSY, shared.node, shared);
    OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = wake_on_signal}, NULL));
    OK(pthread_kill(thread, SIGUSR1));
    OK(pthread_join(thread, NULL));
    end_world(&shared);
}

/* Uses the node, and in the end frees it unless another thread has. Counts its frees. */
static void *race(void *frees) {
    for (int round = 0;; round++) {
        ulnet_buffer_t buffer;
        int result = round < 300 ? ulnet_buffer_new(shared.node, 64, &buffer, NULL)
                                 : ulnet_node_free(shared.node);
        *(int *)frees += round >= 300 && result == ULNET_OK;
        int woken = ulnet_wake(shared.node);
        CHECK(woken == ULNET_OK || woken == ULNET_E_BAD_HANDLE);
        if (result == ULNET_E_BAD_HANDLE)
            return NULL;
        CHECK(result == ULNET_OK || result == ULNET_E_BUSY);
        if (result == ULNET_E_BUSY)
            sched_yield();
    }
}

static void threads_that_race_free_a_node_once(void) {
    for (int round = 0; round < 10; round++) {
        pthread_t threads[3];
        int frees[3] = {0};
        shared.node = node_on(NULL);
        for (int i = 0; i < 3; i++)
            OK(pthread_create(threads + i, NULL, race, frees + i));
        for (int i = 0; i < 3; i++)
            OK(pthread_join(threads[i], NULL));
        EQUAL(frees[0] + frees[1] + frees[2], 1);
    }
}

static void reenter(void *result) { *(int *)result = ulnet_node_free(shared.node); }

static void a_release_callback_cannot_reenter_its_node(void) {
    int result = 0;
    shared.node = node_on(NULL);
    for (int round = 0; round < 2; round++) {
        OK(ulnet_buffer_adopt(shared.node, &shared.id, 8, reenter, &result, &shared.buffer));
        OK(round ? ulnet_node_free(shared.node) : ulnet_buffer_free(shared.node, shared.buffer));
        EQUAL(result, round ? ULNET_E_BAD_HANDLE : ULNET_E_BUSY);
    }
}

static void a_child_has_nodes_of_its_own_only(void) {
    world_t w = new_world();
    int status;
    pid_t child = fork();
    if (child == 0) {
        is_bad_as(NODE, w.node.bits, w);
        world_t own = new_world();
        end_world(&own);
        /* A leak checker would count the parent's node against a plain exit. */
        execlp("true", "true", (char *)NULL);
        _exit(1);
    }
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(status, 0);
    end_world(&w);
}

int main(void) {
    RUN(zero_wild_mistyped_and_foreign_handles_are_bad);
    RUN(an_ended_handle_stays_bad_when_its_place_is_used_again);
    RUN(a_lent_buffer_cannot_be_touched_and_a_refusal_lends_nothing);
    RUN(null_pointers_are_named);
    RUN(bad_values_are_named);
    RUN(a_newer_program_works_until_it_uses_what_the_library_lacks);
    RUN(a_second_thread_is_turned_away_but_can_wake);
    RUN(threads_that_race_free_a_node_once);
    RUN(a_release_callback_cannot_reenter_its_node);
    RUN(a_child_has_nodes_of_its_own_only);
    return 0;
}
