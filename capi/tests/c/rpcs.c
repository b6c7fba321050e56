/* RPC clients and servers, and the ways in which their requests end. */
#include "check.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

static side_t near, far;
static ulnet_client_t client;
static ulnet_server_t server;
static ulnet_call_t call;
static ulnet_event_t event;

static void set_up(void) {
    ulnet_client_options_t ours = {.size = sizeof ours, .max_pages_per_rpc = 4,
                                   .max_rpcs_in_flight = 1, .max_queued = 1, .max_attempts = 1};
    ulnet_server_options_t theirs = {.size = sizeof theirs, .portal = PORTAL, .token = 5};
    open_pair(&near, &far, NULL);
    OK(ulnet_client_open(near.node, &ours, &client));
    OK(ulnet_server_open(far.node, &theirs, &server));
    call = (ulnet_call_t){.size = sizeof call, .server = id_of(far.node), .portal = PORTAL,
                          .token = UINT64_MAX};
}

static void a_call_has_a_body_a_code_and_a_reply(void) {
    static char body[ULNET_MAX_BODY + 1] = "ping";
    ulnet_op_t op;
    set_up();
    ulnet_id_t caller = id_of(near.node);
    call.body = body;
    call.body_length = sizeof body;
    FAILS(ulnet_call(near.node, client, &call, NULL, 0, &op), ULNET_E_INVALID, "3585");
    call.body_length--;
    OK(ulnet_call(near.node, client, &call, NULL, 0, &op));
    NEXT(event, far, near, REQUEST, ULNET_OK, 0);
    ulnet_request_t request = event.request;
    CHECK(event.token == 5 && event.portal == PORTAL && event.direction == ULNET_BULK_NONE);
    CHECK(event.timeout_ms > 0 && event.timeout_ms <= 50000);
    SAME(event.peer, caller);
    EQUAL(ulnet_request_is_awaited(far.node, request), 1);
    FAILS(ulnet_transfer(far.node, request, NULL, 0, 0), ULNET_E_INVALID, "no bulk");
    char *huge = calloc(ULNET_MAX_REPLY + 1, 1);
    FAILS(ulnet_reply(far.node, request, 0, huge, ULNET_MAX_REPLY + 1), ULNET_E_INVALID, "67108865");
    free(huge);
    OK(ulnet_reply(far.node, request, 17, event.body, event.body_length));
    EQUAL(ulnet_reply(far.node, request, 0, NULL, 0), ULNET_E_BAD_HANDLE);
    NEXT(event, near, far, DONE, ULNET_OK, FINAL);
    CHECK(event.op.bits == op.bits && event.token == UINT64_MAX && event.code == 17);
    CHECK(event.body_length == ULNET_MAX_BODY && memcmp(event.body, body, ULNET_MAX_BODY) == 0);
    close_pair(&near, &far);
}

static void a_long_write_is_split_and_its_buffers_come_back_as_given(void) {
    set_up();
    ulnet_buffer_t source[] = {buffer_of(near.node, 4096), buffer_of(near.node, 30000)};
    ulnet_buffer_t sink = buffer_of(far.node, 16384);
    FILL(near.node, source, 2, 0);
    call.direction = ULNET_BULK_WRITE;
    OK(ulnet_call(near.node, client, &call, source, 2, NULL));
    int rpcs = 0;
    for (size_t offset = 0; offset < 34096; offset += event.length, rpcs++) {
        NEXT(event, far, near, REQUEST, ULNET_OK, 0);
        CHECK(event.offset == offset && event.requested == 34096);
        EQUAL(event.direction, ULNET_BULK_WRITE);
        OK(ulnet_buffer_set_range(far.node, sink, 0, 1));
        EQUAL(ulnet_transfer(far.node, event.request, &sink, 1, 0), ULNET_E_INVALID);
        OK(ulnet_buffer_set_range(far.node, sink, 0, event.length));
        OK(ulnet_transfer(far.node, event.request, &sink, 1, 77));
        EQUAL(ulnet_reply(far.node, event.request, 0, NULL, 0), ULNET_E_IN_USE);
        EQUAL(ulnet_buffer_free(far.node, sink), ULNET_E_IN_USE);
        NEXT(event, far, near, MOVED, ULNET_OK, FINAL);
        CHECK(event.token == 77 && event.offset == offset && event.buffers[0].bits == sink.bits);
        HOLDS(far.node, &sink, 1, offset);
        OK(ulnet_reply(far.node, event.request, 0, NULL, 0));
    }
    EQUAL(rpcs, 3);
    NEXT(event, near, far, DONE, ULNET_OK, FINAL);
    CHECK(event.length == 34096 && event.buffer_count == 2);
    CHECK(memcmp(event.buffers, source, sizeof source) == 0);
    HOLDS(near.node, source, 2, 0);
    close_pair(&near, &far);
}

static void a_short_read_goes_on_after_both_ends_are_closed(void) {
    set_up();
    ulnet_buffer_t sink = buffer_of(near.node, 9000), source = buffer_of(far.node, 5000);
    FILL(far.node, &source, 1, 3);
    call.direction = ULNET_BULK_READ;
    OK(ulnet_call(near.node, client, &call, &sink, 1, NULL));
    OK(ulnet_client_close(near.node, client));
    EQUAL(ulnet_call(near.node, client, &call, NULL, 0, NULL), ULNET_E_BAD_HANDLE);
    NEXT(event, far, near, REQUEST, ULNET_OK, 0);

    ulnet_server_options_t again = {.size = sizeof again, .portal = PORTAL};
    FAILS(ulnet_server_open(far.node, &again, &server), ULNET_E_INVALID, "has a server");
    OK(ulnet_server_close(far.node, server));
    EQUAL(ulnet_server_close(far.node, server), ULNET_E_BAD_HANDLE);
    OK(ulnet_server_open(far.node, &again, &server));
    OK(ulnet_transfer(far.node, event.request, &source, 1, 0));
    NEXT(event, far, near, MOVED, ULNET_OK, FINAL);
    OK(ulnet_reply(far.node, event.request, 0, NULL, 0));
    NEXT(event, near, far, DONE, ULNET_OK, FINAL);
    CHECK(event.length == 5000 && event.requested == 9000 && event.direction == ULNET_BULK_READ);
    OK(ulnet_buffer_set_range(near.node, sink, 0, 5000));
    HOLDS(near.node, &sink, 1, 3);
    close_pair(&near, &far);
}

static void a_cancelled_call_fails_its_transfer_which_ends_the_request(void) {
    set_up();
    ulnet_buffer_t source = buffer_of(near.node, 9000), sink = buffer_of(far.node, 9000);
    ulnet_op_t op;
    call.direction = ULNET_BULK_WRITE;
    OK(ulnet_call(near.node, client, &call, &source, 1, &op));
    NEXT(event, far, near, REQUEST, ULNET_OK, 0);
    ulnet_request_t request = event.request;
    FAILS(ulnet_peek(near.node, op, 0, NULL, 0), ULNET_E_INVALID, "a call");
    OK(ulnet_cancel(near.node, op));
    NEXT(event, near, far, DONE, ULNET_E_CANCELLED, FINAL);
    EQUAL(ulnet_cancel(near.node, op), ULNET_E_BAD_HANDLE);
    OK(ulnet_buffer_free(near.node, source));
    for (time_t started = time(NULL); ulnet_request_is_awaited(far.node, request) == 1;) {
        turn(&near);
        turn(&far);
        CHECK(time(NULL) - started < PATIENCE_S);
    }
    OK(ulnet_server_close(far.node, server));
    OK(ulnet_transfer(far.node, request, &sink, 1, 0));
    EQUAL(ulnet_node_arm(far.node), 0);
    EQUAL(ulnet_reply(far.node, request, 0, NULL, 0), ULNET_E_IN_USE);
    NEXT(event, far, near, MOVED, ULNET_E_CANCELLED, FINAL);
    EQUAL(ulnet_reply(far.node, request, 0, NULL, 0), ULNET_E_BAD_HANDLE);
    OK(ulnet_buffer_free(far.node, sink));
    close_pair(&near, &far);
}

static void a_full_queue_refuses_and_a_shutdown_ends_every_call(void) {
    set_up();
    ulnet_buffer_t buffers[3];
    call.direction = ULNET_BULK_WRITE;
    for (int i = 0; i < 3; i++) {
        buffers[i] = buffer_of(near.node, 100);
        EQUAL(ulnet_call(near.node, client, &call, buffers + i, 1, NULL),
              i < 2 ? ULNET_OK : ULNET_E_EXHAUSTED);
    }
    OK(ulnet_node_shutdown(near.node, 0));
    int ended = 0;
    for (; ulnet_poll(near.node, &event) == 1; ended++)
        CHECK(event.kind == ULNET_EVENT_DONE && event.status < 0);
    EQUAL(ended, 2);
    for (int i = 0; i < 3; i++)
        OK(ulnet_buffer_free(near.node, buffers[i]));
    close_pair(&near, &far);
}

static void a_call_times_out_and_nodes_are_freed_with_work_in_progress(void) {
    set_up();
    ulnet_buffer_t source = buffer_of(near.node, 9000), sink = buffer_of(far.node, 9000);
    call.direction = ULNET_BULK_WRITE;
    call.timeout_ms = 20;
    OK(ulnet_call(near.node, client, &call, &source, 1, NULL));
    NEXT(event, near, near, DONE, ULNET_E_TIMED_OUT, FINAL | ULNET_EVENT_DID_NOT_RUN);
    call.timeout_ms = 0;
    OK(ulnet_call(near.node, client, &call, &source, 1, NULL));
    NEXT(event, far, near, REQUEST, ULNET_OK, 0);
    OK(ulnet_transfer(far.node, event.request, &sink, 1, 0));
    close_pair(&far, &near);
}

/* Fails two requests, and sleeps only in epoll. */
static void *serve_from_epoll(void *sleeps) {
    ulnet_event_t request = {.size = sizeof request};
    struct epoll_event watch = {.events = EPOLLIN | EPOLLET};
    int set = epoll_create1(0), served = 0;
    OK(epoll_ctl(set, EPOLL_CTL_ADD, ulnet_node_fd(far.node), &watch));
    while (served < 2) {
        int timeout_ms = ulnet_node_arm(far.node);
        CHECK(timeout_ms >= 0);
        *(int *)sleeps += timeout_ms > 0;
        CHECK(epoll_wait(set, &watch, 1, timeout_ms) >= 0);
        for (; ulnet_poll(far.node, &request) == 1; served++)
            OK(ulnet_fail(far.node, request.request, "the disk is on fire"));
    }
    close(set);
    return NULL;
}

static void a_server_sleeps_in_its_own_loop(void) {
    pthread_t thread;
    int sleeps = 0;
    set_up();
    OK(pthread_create(&thread, NULL, serve_from_epoll, &sleeps));
    for (int i = 0; i < 2; i++) {
        EQUAL(ulnet_wait(near.node, 30, &event), 0);
        OK(ulnet_call(near.node, client, &call, NULL, 0, NULL));
        EQUAL(ulnet_wait(near.node, -1, &event), 1);
        CHECK(event.status == ULNET_E_REMOTE && strstr(event.error, "on fire"));
    }
    OK(pthread_join(thread, NULL));
    CHECK(sleeps > 0);
    close_pair(&near, &far);
}

int main(void) {
    RUN(a_call_has_a_body_a_code_and_a_reply);
    RUN(a_long_write_is_split_and_its_buffers_come_back_as_given);
    RUN(a_short_read_goes_on_after_both_ends_are_closed);
    RUN(a_cancelled_call_fails_its_transfer_which_ends_the_request);
    RUN(a_full_queue_refuses_and_a_shutdown_ends_every_call);
    RUN(a_call_times_out_and_nodes_are_freed_with_work_in_progress);
    RUN(a_server_sleeps_in_its_own_loop);
    return 0;
}
