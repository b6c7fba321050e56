/* Counts the allocations of a steady load, by standing in for the C library's functions. */
#include "../c/check.h"

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

static long allocations;

void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }

int main(void) {
    side_t a, b;
    ulnet_event_t event;
    ulnet_client_t client;
    ulnet_server_t server;
    ulnet_server_options_t service = {.size = sizeof service, .portal = PORTAL + 1};
    open_pair(&a, &b, NULL);
    OK(ulnet_client_open(a.node, NULL, &client));
    OK(ulnet_server_open(b.node, &service, &server));
    ulnet_buffer_t list[] = {buffer_of(a.node, 8192), buffer_of(a.node, 100)};
    ulnet_buffer_t sink = buffer_of(b.node, 8292);
    ulnet_entry_t entry = {.size = sizeof entry, .portal = PORTAL, .flags = ULNET_ENTRY_PUT};
    ulnet_put_t put = {.size = sizeof put, .target = id_of(b.node), .portal = PORTAL};
    ulnet_call_t call = {.size = sizeof call, .server = put.target, .portal = service.portal,
                         .body = "ping", .body_length = 4, .direction = ULNET_BULK_WRITE};
    CHECK(allocations > 0);

    /* A table may still grow late, when a slow turn lets more be in progress at once. */
    int rounds_that_allocate = 0;
    for (int round = 0; round < 300; round++) {
        allocations = 0;
        OK(ulnet_attach(b.node, &entry, &sink, 1, NULL));
        OK(ulnet_put(a.node, &put, list, 2, NULL));
        NEXT(event, b, a, PUT, ULNET_OK, FINAL);
        NEXT(event, a, b, SEND, ULNET_OK, FINAL);
        OK(ulnet_call(a.node, client, &call, list, 1, NULL));
        NEXT(event, b, a, REQUEST, ULNET_OK, 0);
        OK(ulnet_buffer_set_range(b.node, sink, 0, 8192));
        OK(ulnet_transfer(b.node, event.request, &sink, 1, 0));
        NEXT(event, b, a, MOVED, ULNET_OK, FINAL);
        OK(ulnet_buffer_set_range(b.node, sink, 0, 8292));
        OK(ulnet_reply(b.node, event.request, 0, "pong", 4));
        NEXT(event, a, b, DONE, ULNET_OK, FINAL);
        rounds_that_allocate += allocations > 0;
    }
    close_pair(&a, &b);
    printf("%d\n", rounds_that_allocate);
    return 0;
}
