/* The C side of c_api.rs, which it follows step for step. Prints MiB/s.
 *
 *     bandwidth CLIENT_CPU SERVER_CPU SECONDS WINDOW WARM_UP
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <ulnet.h>

enum { PORTAL = 9 };

static int server_cpu, window;
static atomic_bool is_over;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static int must(int result) {
    if (result < 0)
        fail(ulnet_last_error());
    return result;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void pin(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        fail("cannot run on that CPU");
}

static ulnet_buffer_t filled(ulnet_node_t node) {
    ulnet_buffer_t buffer;
    void *bytes;
    must(ulnet_buffer_new(node, ULNET_MAX_PAYLOAD, &buffer, &bytes));
    memset(bytes, 7, ULNET_MAX_PAYLOAD);
    return buffer;
}

static void *serve(void *argument) {
    ulnet_node_t node = *(ulnet_node_t *)argument;
    ulnet_entry_t entry = {.size = sizeof entry, .portal = PORTAL, .flags = ULNET_ENTRY_PUT};
    ulnet_event_t event = {.size = sizeof event};
    pin(server_cpu);
    must(ulnet_portal_set_lazy(node, PORTAL, 1));
    for (int i = 0; i < window; i++) {
        ulnet_buffer_t buffer = filled(node);
        must(ulnet_attach(node, &entry, &buffer, 1, NULL));
    }
    while (!atomic_load_explicit(&is_over, memory_order_relaxed))
        if (must(ulnet_poll(node, &event)) && event.flags & ULNET_EVENT_FINAL)
            must(ulnet_attach(node, &entry, event.buffers, event.buffer_count, NULL));
    return NULL;
}

static double send_for(ulnet_node_t node, const ulnet_put_t *put, double seconds, long warm_up) {
    ulnet_event_t event = {.size = sizeof event};
    for (int i = 0; i < window; i++) {
        ulnet_buffer_t buffer = filled(node);
        must(ulnet_put(node, put, &buffer, 1, NULL));
    }
    long acks = 0;
    size_t bytes = 0;
    for (double started = now();;) {
        if (!must(ulnet_poll(node, &event)))
            continue;
        if (event.status != ULNET_OK)
            fail(event.error);
        if (!(event.flags & ULNET_EVENT_FINAL))
            continue;
        bytes += event.length;
        if (++acks == warm_up) {
            bytes = 0;
            started = now();
        }
        double elapsed = now() - started;
        if (acks > warm_up && elapsed >= seconds)
            return bytes / 1048576.0 / elapsed;
        must(ulnet_put(node, put, event.buffers, event.buffer_count, NULL));
    }
}

int main(int argc, char **argv) {
    if (argc != 6)
        fail("usage: bandwidth CLIENT_CPU SERVER_CPU SECONDS WINDOW WARM_UP");
    server_cpu = atoi(argv[2]);
    window = atoi(argv[4]);

    ulnet_node_t server, client;
    ulnet_put_t put = {.size = sizeof put, .portal = PORTAL, .flags = ULNET_PUT_ACK};
    pthread_t thread;
    must(ulnet_node_new(NULL, &server));
    must(ulnet_node_new(NULL, &client));
    must(ulnet_node_id(server, &put.target));
    if (pthread_create(&thread, NULL, serve, &server) != 0)
        fail("cannot start a thread");
    pin(atoi(argv[1]));
    printf("%f\n", send_for(client, &put, atof(argv[3]), atol(argv[5])));
    must(ulnet_node_free(client));
    atomic_store(&is_over, 1);
    pthread_join(thread, NULL);
    must(ulnet_node_free(server));
    return 0;
}
