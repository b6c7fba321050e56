/* A server thread that keeps one object in memory, and a client that writes it and reads it back.
 *
 *     cc -pthread store.c $(pkg-config --cflags --libs ulnet) -o store
 *     ./store [NID]
 */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ulnet.h>

enum { PORTAL = 28, OBJECT_BYTES = 6000000 };

static unsigned char object[OBJECT_BYTES];

static int must(int result) {
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", ulnet_strerror(result), ulnet_last_error());
        exit(1);
    }
    return result;
}

/* A call is one request, whose offset is 0 unless its client has set max_pages_per_rpc. */
static void begin(ulnet_node_t node, const ulnet_event_t *request) {
    ulnet_buffer_t buffer;
    void *bytes;
    if (request->direction == ULNET_BULK_NONE || request->offset + request->length > OBJECT_BYTES) {
        must(ulnet_reply(node, request->request, EINVAL, NULL, 0));
    } else if (ulnet_buffer_new(node, request->length, &buffer, &bytes) < 0) {
        must(ulnet_reply(node, request->request, ENOMEM, NULL, 0));
    } else {
        if (request->direction == ULNET_BULK_READ)
            memcpy(bytes, object + request->offset, request->length);
        must(ulnet_transfer(node, request->request, &buffer, 1, 0));
    }
}

/* After a failure the client has been told, and decides whether to try again. */
static void end(ulnet_node_t node, const ulnet_event_t *moved) {
    if (moved->status == ULNET_OK) {
        void *bytes;
        must(ulnet_buffer_data(node, moved->buffers[0], &bytes, NULL));
        if (moved->direction == ULNET_BULK_WRITE)
            memcpy(object + moved->offset, bytes, moved->length);
        must(ulnet_reply(node, moved->request, 0, NULL, 0));
    }
    for (size_t i = 0; i < moved->buffer_count; i++)
        must(ulnet_buffer_free(node, moved->buffers[i]));
}

/* Runs until it is woken. */
static void *serve(void *argument) {
    ulnet_node_t node = *(ulnet_node_t *)argument;
    ulnet_event_t event = {.size = sizeof event};
    while (must(ulnet_wait(node, -1, &event))) {
        if (event.kind == ULNET_EVENT_REQUEST)
            begin(node, &event);
        else if (event.kind == ULNET_EVENT_MOVED)
            end(node, &event);
    }
    return NULL;
}

static size_t await_call(ulnet_node_t node) {
    ulnet_event_t done = {.size = sizeof done};
    must(ulnet_wait(node, -1, &done));
    if (done.status != ULNET_OK || done.code != 0) {
        fprintf(stderr, "%s\n", done.code ? strerror((int)done.code) : done.error);
        exit(1);
    }
    return done.length;
}

int main(int argc, char **argv) {
    ulnet_node_options_t where = {.size = sizeof where, .nids = argc > 1 ? argv[1] : NULL};
    ulnet_server_options_t service = {.size = sizeof service, .portal = PORTAL};
    ulnet_call_t call = {.size = sizeof call, .portal = PORTAL};

    ulnet_node_t far;
    ulnet_server_t server;
    pthread_t thread;
    must(ulnet_node_new(&where, &far));
    must(ulnet_server_open(far, &service, &server));
    must(ulnet_node_id(far, &call.server));
    if (pthread_create(&thread, NULL, serve, &far) != 0)
        return 1;

    ulnet_node_t node;
    ulnet_client_t client;
    ulnet_buffer_t buffer;
    void *data;
    must(ulnet_node_new(&where, &node));
    must(ulnet_client_open(node, NULL, &client));
    must(ulnet_buffer_new(node, OBJECT_BYTES, &buffer, &data));
    unsigned char *bytes = data;

    for (size_t i = 0; i < OBJECT_BYTES; i++)
        bytes[i] = i % 251;
    call.direction = ULNET_BULK_WRITE;
    must(ulnet_call(node, client, &call, &buffer, 1, NULL));
    printf("wrote %zu bytes\n", await_call(node));

    memset(bytes, 0, OBJECT_BYTES);
    call.direction = ULNET_BULK_READ;
    must(ulnet_call(node, client, &call, &buffer, 1, NULL));
    size_t length = await_call(node), wrong = 0;
    for (size_t i = 0; i < OBJECT_BYTES; i++)
        wrong += bytes[i] != i % 251;
    printf("read %zu bytes back, %zu wrong\n", length, wrong);

    must(ulnet_wake(far));
    pthread_join(thread, NULL);
    must(ulnet_node_free(node));
    must(ulnet_node_free(far));
    return wrong != 0;
}
