/* A PUT and a GET between two nodes, over shared memory.
 *
 *     cc hello.c $(pkg-config --cflags --libs ulnet) -o hello
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ulnet.h>

enum { PORTAL = 9, MATCH_BITS = 0xfeed };

static int must(int result) {
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", ulnet_strerror(result), ulnet_last_error());
        exit(1);
    }
    return result;
}

/* The client's next final event. A node moves only while it is polled, so this polls both. */
static ulnet_event_t finish(ulnet_node_t client, ulnet_node_t server) {
    ulnet_event_t event = {.size = sizeof event};
    do {
        must(ulnet_poll(server, &event));
    } while (!must(ulnet_poll(client, &event)) || !(event.flags & ULNET_EVENT_FINAL));
    if (event.status != ULNET_OK) {
        fprintf(stderr, "%s\n", event.error);
        exit(1);
    }
    return event;
}

int main(void) {
    ulnet_node_t server, client;
    ulnet_id_t address;
    must(ulnet_node_new(NULL, &server));
    must(ulnet_node_new(NULL, &client));
    must(ulnet_node_id(server, &address));

    ulnet_buffer_t target;
    ulnet_entry_t entry = {
        .size = sizeof entry,
        .portal = PORTAL,
        .match_bits = MATCH_BITS,
        .threshold = 2,
        .flags = ULNET_ENTRY_PUT | ULNET_ENTRY_GET | ULNET_ENTRY_REMOTE_OFFSETS,
    };
    must(ulnet_buffer_new(server, 64, &target, NULL));
    must(ulnet_attach(server, &entry, &target, 1, NULL));

    ulnet_buffer_t note;
    void *bytes;
    ulnet_put_t put = {
        .size = sizeof put,
        .target = address,
        .portal = PORTAL,
        .match_bits = MATCH_BITS,
        .flags = ULNET_PUT_ACK,
    };
    must(ulnet_buffer_new(client, 12, &note, &bytes));
    memcpy(bytes, "hello, world", 12);
    must(ulnet_put(client, &put, &note, 1, NULL));
    printf("put %zu bytes\n", finish(client, server).length);

    /* The final event has made the buffer ours again. */
    ulnet_get_t get = {
        .size = sizeof get,
        .target = address,
        .portal = PORTAL,
        .match_bits = MATCH_BITS,
        .offset = 7,
    };
    must(ulnet_buffer_set_range(client, note, 0, 5));
    must(ulnet_get(client, &get, &note, 1, NULL));
    int length = (int)finish(client, server).length;
    printf("got back \"%.*s\"\n", length, (const char *)bytes);

    must(ulnet_node_free(client));
    must(ulnet_node_free(server));
    return 0;
}
