/* Nodes, buffers, PUT, GET and entries, used as intended. */
#include "check.h"

#include <pthread.h>

static void scatter_lists_move_and_come_back_on(const char *nid) {
    side_t a, b;
    ulnet_event_t event;
    open_pair(&a, &b, nid);
    ulnet_id_t a_id = id_of(a.node), b_id = id_of(b.node);
    ulnet_buffer_t source[] = {buffer_of(a.node, 1), buffer_of(a.node, 70000), buffer_of(a.node, 9)};
    ulnet_buffer_t sink[] = {buffer_of(b.node, 5000), buffer_of(b.node, 65010)};
    ulnet_op_t attached, sent;
    FILL(a.node, source, 3, 0);

    ulnet_entry_t entry = {.size = sizeof entry, .portal = PORTAL, .match_bits = 0x10,
                           .ignore_bits = 0xf, .token = UINT64_MAX, .flags = ULNET_ENTRY_PUT};
    ulnet_put_t put = {.size = sizeof put, .target = b_id, .via = a_id, .portal = PORTAL,
                       .match_bits = 0x17, .header_data = 42, .token = 1ull << 48,
                       .flags = ULNET_PUT_ACK};
    OK(ulnet_attach(b.node, &entry, sink, 2, &attached));
    OK(ulnet_put(a.node, &put, source, 3, &sent));
    NEXT(event, b, a, PUT, ULNET_OK, FINAL);
    CHECK(event.token == UINT64_MAX && event.match_bits == 0x17 && event.header_data == 42);
    CHECK(event.length == 70010 && event.requested == 70010 && event.portal == PORTAL);
    CHECK(event.op.bits == attached.bits && event.buffer_count == 2 && !*event.error);
    CHECK(memcmp(event.buffers, sink, sizeof sink) == 0);
    SAME(event.peer, a_id);
    SAME(event.via, b_id);
    HOLDS(b.node, sink, 2, 0);

    /* An event's list can be given straight back. */
    entry.flags = ULNET_ENTRY_GET | ULNET_ENTRY_REMOTE_OFFSETS | ULNET_ENTRY_TRUNCATE;
    OK(ulnet_attach(b.node, &entry, event.buffers, event.buffer_count, NULL));
    NEXT(event, a, b, SEND, ULNET_OK, 0);
    CHECK(event.buffers == NULL && event.buffer_count == 0);
    EQUAL(ulnet_buffer_free(a.node, source[1]), ULNET_E_IN_USE);
    NEXT(event, a, b, ACK, ULNET_OK, FINAL);
    CHECK(event.op.bits == sent.bits && event.token == put.token && event.buffer_count == 3);

    ulnet_get_t get = {.size = sizeof get, .target = b_id, .portal = PORTAL, .match_bits = 0x10,
                       .offset = 20, .token = 7};
    OK(ulnet_get(a.node, &get, source + 1, 1, NULL));
    NEXT(event, a, b, REPLY, ULNET_OK, FINAL);
    CHECK(event.token == 7 && event.length == 69990 && event.requested == 70000);
    OK(ulnet_buffer_set_range(a.node, source[1], 0, event.length));
    HOLDS(a.node, source + 1, 1, 20);
    NEXT(event, b, a, GET, ULNET_OK, FINAL);
    EQUAL(event.offset, 20);
    close_pair(&a, &b);
}

static void scatter_lists_move_and_come_back(void) {
    scatter_lists_move_and_come_back_on(NULL);
    scatter_lists_move_and_come_back_on("127.0.0.1@tcp");
}

static void a_lazy_portal_fills_a_request_buffer_that_can_be_read_while_attached(void) {
    side_t a, b;
    ulnet_event_t event;
    open_pair(&a, &b, NULL);
    ulnet_buffer_t note = buffer_of(a.node, 4), inbox = buffer_of(b.node, 64);
    ulnet_put_t put = {.size = sizeof put, .target = id_of(b.node), .portal = PORTAL};
    OK(ulnet_portal_set_lazy(b.node, PORTAL, 1));
    for (size_t i = 0; i < 2; i++) {
        FILL(a.node, &note, 1, 4 * i);
        OK(ulnet_put(a.node, &put, &note, 1, NULL));
        NEXT(event, a, b, SEND, ULNET_OK, FINAL);
    }
    EQUAL(ulnet_wait(b.node, 20, &event), 0);

    ulnet_op_t op;
    ulnet_entry_t entry = {.size = sizeof entry, .portal = PORTAL, .max_size = 8,
                           .flags = ULNET_ENTRY_PUT | ULNET_ENTRY_UNLIMITED | ULNET_ENTRY_ANY_PID};
    OK(ulnet_id_parse("localhost@o2ib", &entry.source));
    OK(ulnet_attach(b.node, &entry, &inbox, 1, &op));
    for (size_t i = 0; i < 2; i++) {
        unsigned char copy[4];
        NEXT(event, b, a, PUT, ULNET_OK, 0);
        OK(ulnet_peek(b.node, op, event.offset, copy, sizeof copy));
        CHECK(event.offset == 4 * i && copy[3] == 4 * i + 3);
    }
    OK(ulnet_cancel(b.node, op));
    OK(ulnet_cancel(b.node, op));
    EQUAL(ulnet_buffer_free(b.node, inbox), ULNET_E_IN_USE);
    NEXT(event, b, a, UNLINK, ULNET_OK, FINAL);
    OK(ulnet_buffer_free(b.node, inbox));
    close_pair(&a, &b);
}

static void failures_say_why_and_return_the_buffers(void) {
    side_t a, b;
    ulnet_event_t event;
    char name[ULNET_ID_TEXT];
    open_pair(&a, &b, NULL);
    ulnet_buffer_t buffer = buffer_of(a.node, 8);
    ulnet_get_t get = {.size = sizeof get, .target = id_of(b.node), .portal = PORTAL,
                       .timeout_ms = 30};
    OK(ulnet_get(a.node, &get, &buffer, 1, NULL));
    NEXT(event, a, b, REPLY, ULNET_E_TIMED_OUT, FINAL);
    OK(ulnet_id_format(&get.target, name, sizeof name));
    CHECK(strstr(event.error, name) && event.stage != ULNET_STAGE_NONE);
    SAME(event.failed_at, get.target);

    ulnet_entry_t entry = {.size = sizeof entry, .portal = PORTAL, .timeout_ms = 1,
                           .flags = ULNET_ENTRY_PUT};
    OK(ulnet_attach(a.node, &entry, &buffer, 1, NULL));
    NEXT(event, a, b, UNLINK, ULNET_E_TIMED_OUT, FINAL);

    entry.timeout_ms = 0;
    OK(ulnet_attach(a.node, &entry, &buffer, 1, NULL));
    OK(ulnet_node_shutdown(a.node, 0));
    EQUAL(ulnet_poll(a.node, &event), 1);
    CHECK(event.flags == FINAL && event.buffers[0].bits == buffer.bits);
    EQUAL(ulnet_poll(a.node, &event), 0);
    FAILS(ulnet_get(a.node, &get, &buffer, 1, NULL), ULNET_E_CANCELLED, "shut down");
    OK(ulnet_buffer_free(a.node, buffer));

    ulnet_id_t gone = id_of(a.node);
    ulnet_node_t late = node_on(NULL);
    EQUAL(ulnet_ping(late, &gone, 1000 * PATIENCE_S), ULNET_E_UNREACHABLE);
    EQUAL(ulnet_last_stage(), ULNET_STAGE_NO_LISTENER);
    OK(strcmp(ulnet_stage_name(ulnet_last_stage()), "no_listener"));
    OK(ulnet_node_free(late));
    close_pair(&a, &b);
}

static void count_release(void *count) { ++*(int *)count; }

static void adopted_memory_is_released_with_its_last_part(void) {
    static unsigned char memory[8192];
    ulnet_node_t node = node_on(NULL);
    ulnet_buffer_t front, back;
    int released = 0;
    void *data;
    size_t length;
    OK(ulnet_buffer_adopt(node, memory, sizeof memory, count_release, &released, &front));
    OK(ulnet_buffer_split(node, front, 100, &back));
    OK(ulnet_buffer_join(node, front, back));
    EQUAL(ulnet_buffer_free(node, back), ULNET_E_BAD_HANDLE);
    OK(ulnet_buffer_split(node, front, 5000, &back));
    OK(ulnet_buffer_data(node, back, &data, &length));
    CHECK(data == memory + 5000 && length == 3192);
    OK(ulnet_buffer_free(node, front));
    EQUAL(released, 0);
    OK(ulnet_buffer_free(node, back));
    EQUAL(released, 1);

    FAILS(ulnet_buffer_adopt(node, memory, 0, count_release, &released, &front), ULNET_E_INVALID,
          "no bytes");
    ulnet_entry_t entry = {.size = sizeof entry, .portal = PORTAL, .flags = ULNET_ENTRY_PUT};
    OK(ulnet_buffer_adopt(node, memory, sizeof memory, count_release, &released, &front));
    OK(ulnet_attach(node, &entry, &front, 1, NULL));
    EQUAL(released, 1);
    OK(ulnet_node_free(node));
    EQUAL(released, 2);
}

static void *run_until_woken(void *node) {
    ulnet_event_t event = {.size = sizeof event};
    EQUAL(ulnet_wait(*(ulnet_node_t *)node, -1, &event), 0);
    return NULL;
}

static pthread_t start(ulnet_node_t *node, ulnet_node_options_t options, ulnet_id_t *id) {
    pthread_t thread;
    options.size = sizeof options;
    OK(ulnet_node_new(&options, node));
    *id = id_of(*node);
    OK(pthread_create(&thread, NULL, run_until_woken, node));
    return thread;
}

static void stop(ulnet_node_t node, pthread_t thread) {
    OK(ulnet_wake(node));
    OK(pthread_join(thread, NULL));
    OK(ulnet_node_free(node));
}

static void a_route_leads_through_a_router_to_another_network(void) {
    ulnet_node_t router;
    ulnet_route_t there = {.size = sizeof there, .net = "o2ib2", .hops = 1};
    ulnet_route_t back = {.size = sizeof back, .net = "o2ib1"};
    ulnet_node_options_t options = {.nids = "127.0.0.1@o2ib1  127.0.0.2@o2ib2",
                                    .flags = ULNET_NODE_ROUTING};
    pthread_t thread = start(&router, options, &there.gateway);
    char name[ULNET_ID_TEXT];
    OK(ulnet_id_format(&there.gateway, name, sizeof name));
    strcpy(strchr(name, '-'), "-127.0.0.2@o2ib2");
    OK(ulnet_id_parse(name, &back.gateway));

    side_t a = {.node = node_on("127.0.0.1@o2ib1")}, b = {.node = node_on("127.0.0.3@o2ib2")};
    ulnet_event_t event;
    ulnet_entry_t entry = {.size = sizeof entry, .portal = PORTAL, .flags = ULNET_ENTRY_PUT};
    ulnet_put_t put = {.size = sizeof put, .target = id_of(b.node), .portal = PORTAL};
    OK(ulnet_route_add(a.node, &there));
    OK(ulnet_route_add(b.node, &back));
    OK(ulnet_attach(b.node, &entry, NULL, 0, NULL));
    OK(ulnet_put(a.node, &put, NULL, 0, NULL));
    NEXT(event, a, b, SEND, ULNET_OK, FINAL);
    NEXT(event, b, a, PUT, ULNET_OK, FINAL);
    OK(ulnet_route_remove(a.node, &there));
    FAILS(ulnet_ping(a.node, &put.target, 1000), ULNET_E_UNREACHABLE, "o2ib2");
    close_pair(&a, &b);
    stop(router, thread);
}

static void options_choose_the_port_the_tunables_and_who_may_connect(void) {
    ulnet_node_t server, node;
    ulnet_id_t id;
    ulnet_node_options_t options = {.allow = "127.0.0.[2-3]@o2ib 127.0.0.9@o2ib"};
    pthread_t thread = start(&server, options, &id);
    ulnet_node_t friend = node_on("127.0.0.9@o2ib"), stranger = node_on("127.0.0.4@o2ib");
    OK(ulnet_ping(friend, &id, 1000 * PATIENCE_S));
    EQUAL(ulnet_ping(stranger, &id, 1000 * PATIENCE_S), ULNET_E_REJECTED);
    OK(ulnet_node_free(friend));
    OK(ulnet_node_free(stranger));

    char name[ULNET_ID_TEXT];
    int64_t value;
    OK(ulnet_id_format(&id, name, sizeof name));
    options = (ulnet_node_options_t){.size = sizeof options, .towards = name,
                                     .port = (uint32_t)atoi(name + 1),
                                     .tunables = "peer_credits=32 spin_us=7"};
    EQUAL(ulnet_node_new(&options, &node), ULNET_E_UNAVAILABLE);
    options.port = 0;
    OK(ulnet_node_new(&options, &node));
    OK(ulnet_node_get(node, "peer_credits", &value));
    EQUAL(value, 32);
    OK(ulnet_node_set(node, "spin_us", "9"));
    OK(ulnet_node_get(node, "spin_us", &value));
    EQUAL(value, 9);
    OK(ulnet_node_free(node));
    stop(server, thread);
}

int main(void) {
    RUN(scatter_lists_move_and_come_back);
    RUN(a_lazy_portal_fills_a_request_buffer_that_can_be_read_while_attached);
    RUN(failures_say_why_and_return_the_buffers);
    RUN(adopted_memory_is_released_with_its_last_part);
    RUN(a_route_leads_through_a_router_to_another_network);
    RUN(options_choose_the_port_the_tunables_and_who_may_connect);
    return 0;
}
