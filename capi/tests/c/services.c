/* What a service relies on with the default options: calls run at most once, and are answered. */
#include "check.h"

#include <stddef.h>

#define DID_NOT_RUN (FINAL | ULNET_EVENT_DID_NOT_RUN)
#define UNTIL(condition)                                                                           \
    for (time_t started = time(NULL); !(condition); CHECK(time(NULL) - started < PATIENCE_S))      \
        turn(&near), turn(&far)

static const char *nids;
static side_t near, far;
static ulnet_client_t client;
static ulnet_server_t server;
static ulnet_server_options_t service = {.size = sizeof service, .portal = PORTAL};
static ulnet_call_t call;
static ulnet_event_t event;

static void set_up(void) {
    open_pair(&near, &far, nids);
    OK(ulnet_client_open(near.node, NULL, &client));
    OK(ulnet_server_open(far.node, &service, &server));
    call = (ulnet_call_t){.size = sizeof call, .server = id_of(far.node), .portal = PORTAL};
}

/* Makes the call, and leaves its request in `event`. */
static ulnet_request_t request_of(const ulnet_buffer_t *buffer, ulnet_op_t *op) {
    OK(ulnet_call(near.node, client, &call, buffer, buffer != NULL, op));
    NEXT(event, far, near, REQUEST, ULNET_OK, 0);
    return event.request;
}

static ulnet_node_stats_t node_stats(ulnet_node_t node) {
    ulnet_node_stats_t stats = {.size = sizeof stats};
    OK(ulnet_node_stats(node, &stats));
    return stats;
}

static ulnet_server_stats_t server_stats(void) {
    ulnet_server_stats_t stats = {.size = sizeof stats};
    OK(ulnet_server_stats(far.node, server, &stats));
    return stats;
}

static void silence_is_answered_by_a_copy_that_no_handler_sees(void) {
    ulnet_client_stats_t ours = {.size = sizeof ours};
    set_up();
    ulnet_request_t request = request_of(NULL, NULL);
    UNTIL(server_stats().repeats > 0);
    OK(ulnet_reply(far.node, request, 0, NULL, 0));
    NEXT(event, near, far, DONE, ULNET_OK, FINAL);
    CHECK(!far.has_event && server_stats().requests == 1);
    OK(ulnet_client_stats(near.node, client, &ours));
    CHECK(ours.rpcs == 1 && ours.resends > 0 && ours.replays == 0);
    ulnet_node_stats_t theirs = node_stats(far.node);
    CHECK(theirs.connections_opened > 0 && theirs.messages_received > 2);
    close_pair(&near, &far);
}

static void a_refusal_says_that_the_call_did_not_run(void) {
    set_up();
    OK(ulnet_busy(far.node, request_of(NULL, NULL)));
    NEXT(event, near, far, DONE, ULNET_E_SERVER_BUSY, DID_NOT_RUN);
    EQUAL(server_stats().busy, 1);
    OK(ulnet_fail(far.node, request_of(NULL, NULL), "no"));
    NEXT(event, near, far, DONE, ULNET_E_REMOTE, FINAL);

    ulnet_request_t last = request_of(NULL, NULL);
    OK(ulnet_server_close(far.node, server));
    OK(ulnet_call(near.node, client, &call, NULL, 0, NULL));
    NEXT(event, near, far, DONE, ULNET_E_DRAINING, DID_NOT_RUN);
    OK(ulnet_reply(far.node, last, 0, NULL, 0));
    NEXT(event, near, far, DONE, ULNET_OK, FINAL);
    OK(ulnet_call(near.node, client, &call, NULL, 0, NULL));
    NEXT(event, near, far, DONE, ULNET_E_NO_SERVICE, DID_NOT_RUN);
    close_pair(&near, &far);
}

static void after_a_restart_only_an_idempotent_call_runs_again(void) {
    char id[ULNET_ID_TEXT];
    ulnet_node_options_t same = {.size = sizeof same, .nids = nids};
    set_up();
    OK(ulnet_id_format(&call.server, id, sizeof id));
    same.port = atoi(id + 1);
    request_of(NULL, NULL);
    call.flags = ULNET_CALL_IDEMPOTENT;
    call.token = 1;
    request_of(NULL, NULL);

    OK(ulnet_node_free(far.node));
    OK(ulnet_node_new(&same, &far.node));
    OK(ulnet_server_open(far.node, &service, &server));
    NEXT(event, near, far, DONE, ULNET_E_OUTCOME_UNKNOWN, FINAL);
    EQUAL(event.token, 0);
    NEXT(event, far, near, REQUEST, ULNET_OK, ULNET_EVENT_REPLAY);
    OK(ulnet_reply(far.node, event.request, 0, NULL, 0));
    NEXT(event, near, far, DONE, ULNET_OK, FINAL);
    CHECK(event.token == 1 && server_stats().requests == 1);
    close_pair(&near, &far);
}

/* The server has room for one request, and calls itself until the chain is as long as it may be. */
static void a_call_on_behalf_of_a_request_has_room_and_its_deadline(void) {
    ulnet_request_t chain[ULNET_MAX_DEPTH];
    ulnet_client_t own;
    service.max_requests = 1;
    set_up();
    service.max_requests = 0;
    OK(ulnet_client_open(far.node, NULL, &own));
    call.timeout_ms = 30000;
    chain[0] = request_of(NULL, NULL);
    call.timeout_ms = 0;
    int depth = 0;
    for (;;) {
        call.on_behalf_of = chain[depth];
        if (ulnet_call(far.node, own, &call, NULL, 0, NULL) != ULNET_OK)
            break;
        CHECK(++depth < ULNET_MAX_DEPTH);
        NEXT(event, far, near, REQUEST, ULNET_OK, 0);
        CHECK(event.timeout_ms < 31000);
        chain[depth] = event.request;
    }
    CHECK(depth == ULNET_MAX_DEPTH - 1 && strstr(ulnet_last_error(), "at most 16 servers"));
    for (; depth > 0; depth--) {
        OK(ulnet_reply(far.node, chain[depth], 0, NULL, 0));
        NEXT(event, far, near, DONE, ULNET_OK, FINAL);
    }
    OK(ulnet_reply(far.node, chain[0], 0, NULL, 0));
    NEXT(event, near, far, DONE, ULNET_OK, FINAL);
    close_pair(&near, &far);
}

static void a_long_write_is_one_request_that_moves_in_ranges(void) {
    enum { PARTS = 3, PART = 1500000 };
    ulnet_buffer_t sinks[PARTS];
    set_up();
    ulnet_buffer_t source = buffer_of(near.node, PARTS * PART), spare = buffer_of(far.node, 2);
    FILL(near.node, &source, 1, 0);
    call.direction = ULNET_BULK_WRITE;
    ulnet_request_t request = request_of(&source, NULL);
    uint64_t call_id = event.call_id;
    CHECK(event.offset == 0 && event.length == PARTS * PART);
    for (int i = PARTS; i--;) {
        sinks[i] = buffer_of(far.node, PART);
        OK(ulnet_transfer_range(far.node, request, i * PART, sinks + i, 1, i));
    }
    FAILS(ulnet_transfer_range(far.node, request, PART, &spare, 1, 0), ULNET_E_IN_USE, "1500000");
    FAILS(ulnet_transfer_range(far.node, request, PARTS * PART - 1, &spare, 1, 0), ULNET_E_INVALID,
          "outside");
    for (int i = 0; i < PARTS; i++) {
        EQUAL(ulnet_reply(far.node, request, 0, NULL, 0), ULNET_E_IN_USE);
        NEXT(event, far, near, MOVED, ULNET_OK, FINAL);
        CHECK(event.offset == event.token * PART && event.length == PART);
        CHECK(event.buffers[0].bits == sinks[event.token].bits && event.call_id == call_id);
    }
    HOLDS(far.node, sinks, PARTS, 0);
    OK(ulnet_reply(far.node, request, 0, NULL, 0));
    NEXT(event, near, far, DONE, ULNET_OK, FINAL);
    EQUAL(event.length, PARTS * PART);
    request_of(&source, NULL);
    CHECK(event.call_id != call_id);
    close_pair(&near, &far);
}

static void a_request_whose_ranges_fail_ends_with_the_last(void) {
    ulnet_op_t op;
    set_up();
    ulnet_buffer_t source = buffer_of(near.node, 200000);
    ulnet_buffer_t sinks[] = {buffer_of(far.node, 100000), buffer_of(far.node, 100000)};
    call.direction = ULNET_BULK_WRITE;
    ulnet_request_t request = request_of(&source, &op);
    OK(ulnet_cancel(near.node, op));
    for (int i = 0; i < 2; i++)
        OK(ulnet_transfer_range(far.node, request, i * 100000, sinks + i, 1, i));
    OK(ulnet_server_close(far.node, server));
    for (int i = 0; i < 2; i++) {
        CHECK(ulnet_request_is_awaited(far.node, request) >= 0);
        event = next_event(&far, &near);
        CHECK(event.kind == ULNET_EVENT_MOVED && event.status < 0);
        OK(ulnet_buffer_free(far.node, sinks[event.token]));
    }
    EQUAL(ulnet_request_is_awaited(far.node, request), ULNET_E_BAD_HANDLE);
    close_pair(&near, &far);
}

static void a_long_reply_comes_to_a_call_that_allows_one(void) {
    static char body[1500000];
    set_up();
    for (size_t i = 0; i < sizeof body; i++)
        body[i] = i % 127;
    OK(ulnet_reply(far.node, request_of(NULL, NULL), 0, body, ULNET_MAX_BODY + 1));
    NEXT(event, near, far, DONE, ULNET_E_INVALID, FINAL | ULNET_EVENT_PERMANENT);
    CHECK(event.body_length == 0 && strstr(event.error, "ULNET_CALL_LONG_REPLY"));
    call.flags = ULNET_CALL_LONG_REPLY;
    OK(ulnet_reply(far.node, request_of(NULL, NULL), 7, body, sizeof body));
    NEXT(event, near, far, DONE, ULNET_OK, FINAL);
    CHECK(event.code == 7 && event.body_length == sizeof body);
    CHECK(memcmp(event.body, body, sizeof body) == 0);
    close_pair(&near, &far);
}

static void a_handler_hears_that_its_client_has_gone(void) {
    set_up();
    ulnet_request_t request = request_of(NULL, NULL);
    OK(ulnet_request_watch(far.node, request, 33));
    EQUAL(ulnet_request_is_awaited(far.node, request), 1);
    OK(ulnet_node_free(near.node));
    NEXT(event, far, far, ABANDONED, ULNET_OK, 0);
    CHECK(event.token == 33 && event.request.bits == request.bits);
    EQUAL(ulnet_request_is_awaited(far.node, request), 0);
    OK(ulnet_reply(far.node, request, 0, NULL, 0));
    OK(ulnet_node_free(far.node));
}

/* A server that works through a backlog still hears from the network. */
static void requests_that_are_cancelled_in_a_backlog_are_not_shown(void) {
    enum { CALLS = 500 };
    static ulnet_op_t ops[CALLS];
    ulnet_client_options_t many = {.size = sizeof many, .max_rpcs_in_flight = CALLS};
    service.max_requests = 1;
    set_up();
    service.max_requests = 0;
    OK(ulnet_client_open(near.node, &many, &client));
    ulnet_request_t first = request_of(NULL, ops);
    for (int i = 1; i < CALLS; i++)
        OK(ulnet_call(near.node, client, &call, NULL, 0, ops + i));
    UNTIL(server_stats().waited == CALLS - 1);
    for (int i = CALLS; i--;)
        OK(ulnet_cancel(near.node, ops[i]));
    while (ulnet_poll(near.node, &event) == 1)
        EQUAL(event.status, ULNET_E_CANCELLED);

    OK(ulnet_reply(far.node, first, 0, NULL, 0));
    int shown = 1;
    for (; ulnet_poll(far.node, &event) == 1; shown++) {
        OK(ulnet_reply(far.node, event.request, 0, NULL, 0));
        turn(&near);
    }
    CHECK(shown < CALLS && server_stats().abandoned > 0);
    EQUAL(server_stats().requests, shown);
    close_pair(&near, &far);
}

static void closed_clients_and_servers_leave_nothing_on_their_nodes(void) {
    set_up();
    OK(ulnet_server_close(far.node, server));
    for (int i = 0; i < 20; i++) {
        OK(ulnet_client_open(near.node, NULL, &client));
        OK(ulnet_server_open(far.node, &service, &server));
        ulnet_request_t request = request_of(NULL, NULL);
        OK(ulnet_client_close(near.node, client));
        OK(ulnet_server_close(far.node, server));
        OK(ulnet_reply(far.node, request, 0, NULL, 0));
        NEXT(event, near, far, DONE, ULNET_OK, FINAL);
    }
    UNTIL(node_stats(near.node).handles + node_stats(far.node).handles == 0);
    CHECK(!near.has_event && !far.has_event);
    close_pair(&near, &far);
}

/* Its structs end before the fields that came later, and other things of its own follow them. */
static void a_program_of_the_first_release_has_only_its_own_fields_used(void) {
    set_up();
    call.size = offsetof(ulnet_call_t, on_behalf_of);
    call.on_behalf_of.bits = 99;
    OK(ulnet_call(near.node, client, &call, NULL, 0, NULL));
    ulnet_event_t old = {.size = offsetof(ulnet_event_t, call_id), .call_id = 99};
    for (time_t started = time(NULL); ulnet_poll(far.node, &old) == 0; turn(&near))
        CHECK(time(NULL) - started < PATIENCE_S);
    CHECK(old.kind == ULNET_EVENT_REQUEST && old.call_id == 99);
    close_pair(&near, &far);
}

int main(void) {
    const char *networks[] = {"127.0.0.1@o2ib", "127.0.0.1@tcp"};
    for (int i = 0; i < 2; i++) {
        nids = networks[i];
        RUN(silence_is_answered_by_a_copy_that_no_handler_sees);
        RUN(a_refusal_says_that_the_call_did_not_run);
        RUN(after_a_restart_only_an_idempotent_call_runs_again);
        RUN(a_call_on_behalf_of_a_request_has_room_and_its_deadline);
        RUN(a_long_write_is_one_request_that_moves_in_ranges);
        RUN(a_request_whose_ranges_fail_ends_with_the_last);
        RUN(a_long_reply_comes_to_a_call_that_allows_one);
        RUN(a_handler_hears_that_its_client_has_gone);
        RUN(requests_that_are_cancelled_in_a_backlog_are_not_shown);
        RUN(closed_clients_and_servers_leave_nothing_on_their_nodes);
        RUN(a_program_of_the_first_release_has_only_its_own_fields_used);
    }
    return 0;
}
