/*
 * ulnet: Lustre's LNet in userspace. One-sided PUT and GET with portal matching, and RPCs with
 * bulk data, over RDMA verbs, TCP or shared memory.
 *
 *     cc app.c $(pkg-config --cflags --libs ulnet)
 *
 * Results. A function returns a negative ULNET_E_ code if it failed, and ulnet_last_error() then
 * has the cause. A function that fails has started nothing and taken no buffer.
 *
 * Handles. Each is checked at every use. One that is zero, has ended, is of another type or
 * belongs to another node gives ULNET_E_BAD_HANDLE.
 *
 * Buffers. An operation borrows its buffers from the moment that it starts. They are yours again
 * when you take its final event, which lists them, and not before: not at a cancel, a timeout or
 * a ULNET_EVENT_SEND that is not final. Until then, neither read nor write their bytes.
 *
 * Threads. A node moves only inside your calls. It starts threads only on verbs, for the calls to
 * the card that can block. Any thread may use it, one at a time: a call that overlaps another on
 * the same node gives ULNET_E_BUSY. Only ulnet_wake may overlap. The messages of different nodes
 * share no lock. After fork, the parent's handles are bad in the child.
 *
 * Structs. Zero one, set `size` to its sizeof, and set the fields that you need: zero is the
 * default everywhere. New fields come at the end, so programs and libraries of different ages
 * work together. A field or flag that the library is too old for gives ULNET_E_UNSUPPORTED.
 *
 * Pointers. None may be NULL unless its description says so. The library keeps none after it
 * returns, except in ulnet_buffer_adopt.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef ULNET_H
#define ULNET_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors. Later versions may add codes. ---- */

#define ULNET_OK 0
#define ULNET_E_INVALID (-1)         /* an argument is NULL, malformed or out of range */
#define ULNET_E_UNAVAILABLE (-2)     /* this host lacks a device, library, port or permission */
#define ULNET_E_EXHAUSTED (-3)       /* a limit on memory or outstanding work was reached */
#define ULNET_E_UNREACHABLE (-4)     /* the peer could not be reached, or nobody listens there */
#define ULNET_E_REJECTED (-5)        /* the peer refused the connection */
#define ULNET_E_DISCONNECTED (-6)    /* the connection broke; a PUT may have been delivered */
#define ULNET_E_TIMED_OUT (-7)       /* the deadline passed; a PUT may have been delivered */
#define ULNET_E_CANCELLED (-8)       /* it was cancelled, or the node has shut down */
#define ULNET_E_NO_MATCH (-9)        /* the peer had no entry for a GET */
#define ULNET_E_REMOTE (-10)         /* the peer could not do its part of a transfer */
#define ULNET_E_PROTOCOL (-11)       /* the peer broke the protocol */
#define ULNET_E_TOO_FRAGMENTED (-12) /* the layout needs more fragments than a peer allows */
#define ULNET_E_OTHER (-13)          /* none of these: see the text */
#define ULNET_E_BAD_HANDLE (-14)     /* zero, ended, of another type, or another node's */
#define ULNET_E_IN_USE (-15)         /* an operation has it until its final event */
#define ULNET_E_BUSY (-16)           /* another call on this node has not returned */
#define ULNET_E_UNSUPPORTED (-17)    /* a field or flag is newer than the library */
#define ULNET_E_INTERNAL (-18)       /* a bug in the library; the node can only be freed */
#define ULNET_E_NO_SERVICE (-19)     /* the peer has no RPC server on that portal */
#define ULNET_E_DRAINING (-20)       /* the server has been closed, and takes no new calls */
#define ULNET_E_SERVER_BUSY (-21)    /* the server turned the call away, as with ulnet_busy */
#define ULNET_E_OUTCOME_UNKNOWN (-22) /* the server has restarted, and the call may have run */

/* How far an operation had come when it failed. Later versions may add stages. */
#define ULNET_STAGE_NONE 0        /* the network had no part, as in a bad argument or a cancel */
#define ULNET_STAGE_SELECTION 1   /* no interface or gateway leads to the peer */
#define ULNET_STAGE_ADDRESS 2     /* resolving the peer's IP address to a device's */
#define ULNET_STAGE_ROUTE 3       /* resolving the path to that device */
#define ULNET_STAGE_CONNECT 4     /* the connection request got no answer */
#define ULNET_STAGE_NO_LISTENER 5 /* nothing listens on the port */
#define ULNET_STAGE_REJECTED 6    /* the listener refused, or is not the node that was meant */
#define ULNET_STAGE_WAITING 7     /* waiting for a credit, a pool, or room at the peer */
#define ULNET_STAGE_TRANSFER 8    /* moving a message on an established connection */
#define ULNET_STAGE_SILENT 9      /* the peer's hello, ACK or reply did not come */

/* A constant description of any code. */
const char *ulnet_strerror(int code);
/* One line on the last call of this thread that failed, or "". Valid until the next one fails. */
const char *ulnet_last_error(void);
/* The stage of that failure. */
uint32_t ulnet_last_stage(void);
/* A stage's constant name, as in logs: "no_listener". */
const char *ulnet_stage_name(uint32_t stage);
/* The library's version, such as "0.1.0". */
const char *ulnet_version(void);

/* ---- Limits ---- */

#define ULNET_MAX_PAYLOAD 1048576 /* bytes in one PUT or GET */
#define ULNET_MAX_FRAGMENTS 256   /* buffers in one PUT or GET */
#define ULNET_PORTALS 64          /* portals are 1 to 63, and RPC clients use 60 and 61 */
#define ULNET_MAX_BULK 67108864   /* bulk bytes in one call */
#define ULNET_MAX_BODY 3584       /* bytes in the body of a request, or of a reply that is not long */
#define ULNET_MAX_REPLY 67108864  /* bytes in a long reply: see ULNET_CALL_LONG_REPLY */
#define ULNET_MAX_DEPTH 16        /* servers in a chain of calls on behalf of one another */
#define ULNET_MAX_NODES 1024      /* nodes in one process */
#define ULNET_ID_TEXT 96          /* room for any id as text, with its NUL */

/* ---- Handles. Copy them freely. Zero is never one. ---- */

typedef struct ulnet_node_t { uint64_t bits; } ulnet_node_t;
typedef struct ulnet_buffer_t { uint64_t bits; } ulnet_buffer_t;
/* A PUT, GET, entry or call. It ends when its final event is taken. */
typedef struct ulnet_op_t { uint64_t bits; } ulnet_op_t;
typedef struct ulnet_client_t { uint64_t bits; } ulnet_client_t;
typedef struct ulnet_server_t { uint64_t bits; } ulnet_server_t;
/* One RPC at a server. It ends with ulnet_reply, ulnet_fail or ulnet_busy. If a transfer of it
 * fails, it ends with its last MOVED event. */
typedef struct ulnet_request_t { uint64_t bits; } ulnet_request_t;

/* ---- Ids ---- */

/* One process on one NID. Compare them with memcmp, and store or send them as text. All zeros is
 * "any". */
typedef struct ulnet_id_t { uint64_t opaque[4]; } ulnet_id_t;

/* Reads "192.0.2.1@o2ib" (PID 12345, as a kernel has), "U4000-192.0.2.1@o2ib" or "2001:db8::1@tcp".
 * A host name, as in "oss1@o2ib", is looked up, which can block for seconds; if that fails, it is
 * ULNET_E_UNREACHABLE. */
int ulnet_id_parse(const char *text, ulnet_id_t *id);
/* Writes an id, with a NUL. It fails if `capacity` is too small, which ULNET_ID_TEXT never is. */
int ulnet_id_format(const ulnet_id_t *id, char *text, size_t capacity);

/* ---- Nodes ---- */

#define ULNET_NODE_SERVICE_PORT 1 /* be PID 12345, on port 987 or 988, instead of on `port` */
#define ULNET_NODE_ROUTING 2      /* forward messages between the node's networks */

/* Each text is a list of words with spaces between them, or NULL. An empty list is an error.
 * A NID may have a host name, as in ulnet_id_parse. */
typedef struct ulnet_node_options_t {
    size_t size;
    const char *nids;     /* the interfaces; by default "127.0.0.1@o2ib", which is shared memory */
    const char *towards;  /* peers' NIDs: for each, add the interface that routes to it */
    const char *allow;    /* who may connect, like "192.0.2.[1-9]@o2ib"; by default all */
    const char *tunables; /* like "peer_credits=32 spin_us=0" */
    uint32_t port;        /* by default, any free one */
    uint32_t flags;       /* ULNET_NODE_ */
} ulnet_node_options_t;

/* Opens the devices and starts listening. `options` may be NULL. */
int ulnet_node_new(const ulnet_node_options_t *options, ulnet_node_t *node);
/* Unlinks every entry, blocks for up to `timeout_ms` while PUTs, GETs and transfers end, fails the
 * rest, and closes the port. ulnet_poll then has every final event. */
int ulnet_node_shutdown(ulnet_node_t node, uint32_t timeout_ms);
/* Sends what is left, unless its peers take nothing for a second. Then it shuts down, and frees the
 * node and ALL its buffers, lent or not. Every handle of it ends, and every pointer to its buffers'
 * bytes or from its events dangles. */
int ulnet_node_free(ulnet_node_t node);
/* What peers call the node. */
int ulnet_node_id(ulnet_node_t node, ulnet_id_t *id);
/* Changes a tunable, to a number or the name of a choice. */
int ulnet_node_set(ulnet_node_t node, const char *name, const char *value);
/* A tunable's value in force. A choice is given by its number. */
int ulnet_node_get(ulnet_node_t node, const char *name, int64_t *value);
/* Blocks until a peer has answered a ping. Events that arrive meanwhile are kept. */
int ulnet_ping(ulnet_node_t node, const ulnet_id_t *peer, uint32_t timeout_ms);

typedef struct ulnet_route_t {
    size_t size;
    const char *net;    /* the remote network, like "o2ib2" */
    ulnet_id_t gateway; /* the router, on a local network */
    uint32_t hops;      /* 1 to 255; by default unknown */
    uint32_t priority;  /* lower is better */
} ulnet_route_t;

int ulnet_route_add(ulnet_node_t node, const ulnet_route_t *route);
/* Only `net` and `gateway` count. */
int ulnet_route_remove(ulnet_node_t node, const ulnet_route_t *route);

/* ---- Buffers. While an operation has one, each of these gives ULNET_E_IN_USE for it. ---- */

/* Makes a zeroed buffer, under 4 GiB, that is registered already. Its bytes never move, and start
 * on a 4096-byte boundary, or a 64-byte one if they are fewer than 4096. This can be slow, so reuse
 * buffers. `data` may be NULL. */
int ulnet_buffer_new(ulnet_node_t node, size_t length, ulnet_buffer_t *buffer, void **data);

/* Must return normally. A call that it makes on the same node fails. */
typedef void (*ulnet_release_t)(void *context);

/* Makes a buffer of your own writable memory, which no other buffer may overlap. Keep that mapped
 * until `release` is called: once, by the ulnet_ call that frees the last part of the buffer, and
 * never if this fails or the memory is lost (ULNET_EVENT_LOST). `release` may be NULL. */
int ulnet_buffer_adopt(ulnet_node_t node, void *data, size_t length, ulnet_release_t release,
                       void *context, ulnet_buffer_t *buffer);
int ulnet_buffer_free(ulnet_node_t node, ulnet_buffer_t buffer);
/* The bytes in use. `data` and `length` may be NULL. */
int ulnet_buffer_data(ulnet_node_t node, ulnet_buffer_t buffer, void **data, size_t *length);
/* Uses only these of the buffer's bytes, counted from the first that it owns. No byte changes. */
int ulnet_buffer_set_range(ulnet_node_t node, ulnet_buffer_t buffer, size_t offset, size_t length);
/* Keeps the first `at` bytes in use, and makes a buffer of those after them, without a copy. */
int ulnet_buffer_split(ulnet_node_t node, ulnet_buffer_t buffer, size_t at, ulnet_buffer_t *rest);
/* Undoes a split. The handle `rest` ends. */
int ulnet_buffer_join(ulnet_node_t node, ulnet_buffer_t buffer, ulnet_buffer_t rest);

/* ---- PUT, GET and entries ----
 *
 * `buffers` is a scatter list that counts as one run of bytes. It may be NULL if `count` is 0, and
 * `op` may be NULL. A `token` is any number of yours, which the events repeat.
 */

#define ULNET_PUT_ACK 1 /* ask for an ACK, the only proof that an entry took the bytes */

typedef struct ulnet_put_t {
    size_t size;
    ulnet_id_t target;
    ulnet_id_t via; /* the local interface to leave by; by default the best */
    uint64_t match_bits;
    uint64_t header_data; /* for the receiver's event */
    uint64_t token;
    uint32_t portal;
    uint32_t offset;     /* in the entry, if it has ULNET_ENTRY_REMOTE_OFFSETS */
    uint32_t timeout_ms; /* by default the tunable lnet_transaction_timeout */
    uint32_t flags;      /* ULNET_PUT_ */
} ulnet_put_t;

/* Starts sending. Its events are SEND and then, if it asked and SEND did not fail, ACK. */
int ulnet_put(ulnet_node_t node, const ulnet_put_t *put, const ulnet_buffer_t *buffers,
              size_t count, ulnet_op_t *op);

#define ULNET_GET_EXACT 1 /* promise that the entry fills all the buffers */

typedef struct ulnet_get_t {
    size_t size;
    ulnet_id_t target;
    ulnet_id_t via;
    uint64_t match_bits;
    uint64_t token;
    uint32_t portal;
    uint32_t offset;
    uint32_t timeout_ms;
    uint32_t flags; /* ULNET_GET_ */
} ulnet_get_t;

/* Starts filling the buffers from a peer's entry. Its one event is REPLY. */
int ulnet_get(ulnet_node_t node, const ulnet_get_t *get, const ulnet_buffer_t *buffers,
              size_t count, ulnet_op_t *op);

#define ULNET_ENTRY_PUT 1                /* peers may PUT to it; give this, GET or both */
#define ULNET_ENTRY_GET 2                /* peers may GET from it */
#define ULNET_ENTRY_UNLIMITED 4          /* take any number of messages */
#define ULNET_ENTRY_REMOTE_OFFSETS 8     /* senders choose offsets; else each follows the last */
#define ULNET_ENTRY_TRUNCATE 16          /* cut a message that is too long; else it is dropped */
#define ULNET_ENTRY_NO_ACK 32            /* send no ACK, even when asked */
#define ULNET_ENTRY_MANUAL_UNLINK 64     /* when exhausted, keep the buffers until ulnet_cancel */
#define ULNET_ENTRY_AT_HEAD 128          /* go before the other entries of its kind */
#define ULNET_ENTRY_FAIL_WITH_SOURCE 256 /* end as soon as `source` is lost */
#define ULNET_ENTRY_ANY_PID 512          /* take every process on the NID of `source` */

typedef struct ulnet_entry_t {
    size_t size;
    ulnet_id_t source; /* whose messages it takes; by default anyone's */
    uint64_t match_bits;
    uint64_t ignore_bits; /* match bits in these positions are not compared */
    uint64_t token;
    uint32_t portal;
    uint32_t threshold;  /* how many messages it takes; by default 1 */
    uint32_t max_size;   /* the most for one message; it ends when fewer bytes remain */
    uint32_t timeout_ms; /* by default it stays */
    uint64_t flags;      /* ULNET_ENTRY_ */
} ulnet_entry_t;

/* Lets peers reach the buffers. It has a PUT or GET event for each message. The last of those may
 * be its final event; otherwise UNLINK is. */
int ulnet_attach(ulnet_node_t node, const ulnet_entry_t *entry, const ulnet_buffer_t *buffers,
                 size_t count, ulnet_op_t *op);
/* Copies bytes out of an entry that has not had its final event, such as those of a PUT event. */
int ulnet_peek(ulnet_node_t node, ulnet_op_t op, size_t offset, void *target, size_t length);
/* If `lazy` is not 0, PUTs that match no entry on the portal wait for one, and are not dropped. */
int ulnet_portal_set_lazy(ulnet_node_t node, uint32_t portal, int lazy);
/* Asks a PUT, GET, entry or call to end. It keeps its buffers until its final event, which still
 * follows, and may be a success. It costs no other operation anything. */
int ulnet_cancel(ulnet_node_t node, ulnet_op_t op);

/* ---- RPC clients ----
 *
 * A request is sent again when its connection breaks or it has no answer, but its handler runs at
 * most once, unless the call is idempotent.
 */

typedef struct ulnet_client_options_t {
    size_t size;
    uint32_t max_pages_per_rpc;  /* split a call after so many: 1 to 16384; by default never */
    uint32_t max_rpcs_in_flight; /* to one server: 1 to 4096; by default 64 */
    uint32_t max_queued;         /* calls that may wait for one server; by default 1024 */
    uint32_t max_attempts;       /* failures of the network in a row that end a call; by default 6 */
    uint32_t timeout_ms;         /* for a call that names none; by default 50 s */
    uint32_t replay_after_ms;    /* send a request again after this much silence; by default 250 */
} ulnet_client_options_t;

/* `options` may be NULL. */
int ulnet_client_open(ulnet_node_t node, const ulnet_client_options_t *options,
                      ulnet_client_t *client);
/* Ends the handle. Calls in progress go on to their events. */
int ulnet_client_close(ulnet_node_t node, ulnet_client_t client);

#define ULNET_BULK_NONE 0
#define ULNET_BULK_WRITE 1 /* to the server */
#define ULNET_BULK_READ 2  /* to the client */

/* Running it twice does no harm, so make it again if its server restarts or its transfer fails. */
#define ULNET_CALL_IDEMPOTENT 1
/* Take a reply of up to ULNET_MAX_REPLY. Otherwise one over ULNET_MAX_BODY is ULNET_E_INVALID. */
#define ULNET_CALL_LONG_REPLY 2

typedef struct ulnet_call_t {
    size_t size;
    ulnet_id_t server;
    const void *body; /* copied; each RPC of the call has it. May be NULL if `body_length` is 0 */
    size_t body_length;
    uint64_t token;
    uint32_t portal;
    uint32_t direction;  /* ULNET_BULK_: which way the buffers go */
    uint32_t timeout_ms; /* for everything, queueing and resends included */
    uint32_t flags;      /* ULNET_CALL_ */
    /* A request of this node whose handler waits for the call. The call inherits its deadline, and
     * has room of its own at both ends, so that no load can deadlock a chain of servers. */
    ulnet_request_t on_behalf_of;
} ulnet_call_t;

/* Starts a call, with the buffers as its bulk data; none may be empty. Its one event is DONE. */
int ulnet_call(ulnet_node_t node, ulnet_client_t client, const ulnet_call_t *call,
               const ulnet_buffer_t *buffers, size_t count, ulnet_op_t *op);

/* ---- RPC servers ---- */

typedef struct ulnet_server_options_t {
    size_t size;
    uint64_t token;        /* for its REQUEST events */
    size_t max_bulk_bytes; /* of the requests in progress; by default 1 GiB */
    uint32_t portal;       /* the server's alone */
    uint32_t max_requests; /* in progress; by default 2048. Past a limit, requests wait */
    uint32_t timeout_ms;   /* the most for one transfer or reply; by default 50 s */
    uint32_t flags;        /* none yet */
} ulnet_server_options_t;

/* Each RPC to it is a REQUEST event. Keep requests as long as you like, and answer in any order. */
int ulnet_server_open(ulnet_node_t node, const ulnet_server_options_t *options,
                      ulnet_server_t *server);
/* Ends the handle, and takes no more requests. Those that it has admitted go on. Until they end,
 * other calls get ULNET_E_DRAINING, and then ULNET_E_NO_SERVICE. */
int ulnet_server_close(ulnet_node_t node, ulnet_server_t server);
/* Starts moving a request's bulk data, once. Its one event is MOVED. For a write the buffers are
 * as long as the request's `length`; for a read they may be shorter, which makes a short read. */
int ulnet_transfer(ulnet_node_t node, ulnet_request_t request, const ulnet_buffer_t *buffers,
                   size_t count, uint64_t token);
/* The same for as much of the data as the buffers have, from `offset` in the request's on. A request
 * may have many of these, in any order, and at once if their offsets differ. Those of a read must
 * not overlap. The client counts the bytes up to the first gap. */
int ulnet_transfer_range(ulnet_node_t node, ulnet_request_t request, size_t offset,
                         const ulnet_buffer_t *buffers, size_t count, uint64_t token);
/* Ends a request. A `code` other than 0 is your own error number, and stops a split call. `body`,
 * of up to ULNET_MAX_REPLY bytes, is copied, and may be NULL if `length` is 0. */
int ulnet_reply(ulnet_node_t node, ulnet_request_t request, uint32_t code, const void *body,
                size_t length);
/* Ends a request that you cannot answer. Its call gets ULNET_E_REMOTE with this text. */
int ulnet_fail(ulnet_node_t node, ulnet_request_t request, const char *why);
/* Ends a request that you have not acted on. Its call gets ULNET_E_SERVER_BUSY, or ULNET_E_DRAINING
 * if the server is closed, with ULNET_EVENT_DID_NOT_RUN. */
int ulnet_busy(ulnet_node_t node, ulnet_request_t request);
/* 1, or 0 if the client has cancelled, has gone or is out of time, as of the last poll or wait. You
 * must end the request either way. */
int ulnet_request_is_awaited(ulnet_node_t node, ulnet_request_t request);
/* Asks for one ABANDONED event, if the request stops being awaited before it ends. */
int ulnet_request_watch(ulnet_node_t node, ulnet_request_t request, uint64_t token);

/* ---- Statistics. Set only `size`. Counters start when their owner is made. ---- */

typedef struct ulnet_node_stats_t {
    size_t size;
    uint64_t messages_sent;
    uint64_t bytes_sent; /* of payload, as are the other bytes */
    uint64_t messages_received;
    uint64_t bytes_received;
    uint64_t messages_dropped; /* no entry, too long, late, or past a limit */
    uint64_t bytes_dropped;
    uint64_t messages_failed; /* in transfer, in either direction */
    uint64_t messages_resent; /* by another rail or gateway */
    uint64_t credit_waits;    /* sends that waited for a peer or NI credit */
    uint64_t timeouts;        /* operations and entries that reached their deadline */
    uint64_t connections_opened;
    uint64_t connections_closed;
    uint64_t connect_failures;
    uint64_t connections_rejected; /* by this node */
    uint64_t malformed;            /* connections that were ended for a peer's bad bytes */
    uint64_t handles;              /* now: operations and entries, with those of RPCs */
    uint64_t messages;             /* now: queued, in transfer or parked */
    uint64_t peak_messages;        /* the most of those at once */
    uint64_t parked;               /* now: PUTs that wait on lazy portals */
    uint64_t buffer_bytes;         /* now: in buffers, with their padding */
} ulnet_node_stats_t;

typedef struct ulnet_client_stats_t {
    size_t size;
    uint64_t rpcs;    /* started, not counting resends */
    uint64_t replays; /* tries after a failure of the network or a restart of the server */
    uint64_t busy;    /* requests sent again because the server had no room for them to wait */
    uint64_t resends; /* requests sent again because they had no answer yet */
} ulnet_client_stats_t;

typedef struct ulnet_server_stats_t {
    size_t size;
    uint64_t requests;  /* REQUEST events */
    uint64_t repeats;   /* copies of a request, which made no event */
    uint64_t busy;      /* requests turned away, by ulnet_busy or because too many waited */
    uint64_t malformed; /* messages that were no request of this version */
    uint64_t abandoned; /* requests in progress that their client gave up, outlived or left */
    uint64_t failed_transfers;
    uint64_t lost_replies; /* replies that could not be sent */
    uint64_t waited;       /* requests that had to wait for room */
} ulnet_server_stats_t;

int ulnet_node_stats(ulnet_node_t node, ulnet_node_stats_t *stats);
int ulnet_client_stats(ulnet_node_t node, ulnet_client_t client, ulnet_client_stats_t *stats);
int ulnet_server_stats(ulnet_node_t node, ulnet_server_t server, ulnet_server_stats_t *stats);

/* ---- Events ---- */

#define ULNET_EVENT_SEND 1    /* our PUT has left, or failed to */
#define ULNET_EVENT_ACK 2     /* our PUT was stored, or its ACK did not come */
#define ULNET_EVENT_REPLY 3   /* our GET has ended */
#define ULNET_EVENT_PUT 4     /* a peer's PUT to our entry has ended */
#define ULNET_EVENT_GET 5     /* a peer's GET from our entry has ended */
#define ULNET_EVENT_UNLINK 6  /* our idle entry has ended */
#define ULNET_EVENT_DONE 7    /* our call has ended */
#define ULNET_EVENT_REQUEST 8 /* our server has a new request */
#define ULNET_EVENT_MOVED 9   /* our transfer has ended; if it failed, so has its request */
#define ULNET_EVENT_ABANDONED 10 /* a request that we watch is no longer awaited */

/* The operation's last event: no peer or device can reach its buffers, and they are yours. */
#define ULNET_EVENT_FINAL 1
/* With FINAL: a device would not let go of some of the memory, which is leaked. The handles of all
 * the operation's buffers have ended, and none is listed. */
#define ULNET_EVENT_LOST 2
#define ULNET_EVENT_REPLAY 4    /* REQUEST: of an idempotent call that may have run before */
#define ULNET_EVENT_PERMANENT 8 /* it failed, and would fail in the same way again */
/* DONE: it failed, and no handler has acted on it or ever will. Any other call may have run. */
#define ULNET_EVENT_DID_NOT_RUN 16

/* Set only `size`. A field that does not apply is zero. Its pointers are valid until the node's
 * next ulnet_poll, ulnet_wait or ulnet_node_free, and may be given to the node's other functions. */
typedef struct ulnet_event_t {
    size_t size;
    uint32_t kind;     /* ULNET_EVENT_SEND to ULNET_EVENT_ABANDONED */
    uint32_t flags;    /* ULNET_EVENT_FINAL to ULNET_EVENT_DID_NOT_RUN */
    int32_t status;    /* ULNET_OK or an error. After an error, bytes received are unspecified */
    uint32_t code;     /* DONE: the code that the server gave to ulnet_reply */
    const char *error; /* one line on the cause, or "" */
    uint64_t token;
    ulnet_op_t op;                 /* those that have no `request` */
    ulnet_request_t request;       /* REQUEST, MOVED and ABANDONED */
    const ulnet_buffer_t *buffers; /* in a final event: the buffers, as they were given */
    size_t buffer_count;
    ulnet_id_t peer; /* the other side; for UNLINK, the entry's source */
    ulnet_id_t via;  /* the local interface, by which an answer should go; not for DONE */
    uint64_t match_bits;
    uint64_t header_data;
    size_t offset;    /* PUT, GET: in the entry. REQUEST, MOVED: in the call's bulk data */
    size_t length;    /* bytes moved. SEND: offered. REQUEST: this RPC's bulk bytes */
    size_t requested; /* bytes offered or asked for; in an RPC, by the whole call */
    const void *body; /* REQUEST: the call's body. DONE: the reply's */
    size_t body_length;
    uint32_t portal;
    uint32_t direction;  /* DONE, REQUEST, MOVED: ULNET_BULK_ */
    uint32_t timeout_ms; /* REQUEST: how long the client would still wait, at its admission */
    uint32_t stage;      /* ULNET_STAGE_: how far it had come when it failed */
    ulnet_id_t failed_at; /* with whom that stage failed: the peer, or a gateway on the way */
    uint64_t call_id;     /* with `request`: the same for the pieces of one call, and for no other */
} ulnet_event_t;

/* Makes what progress it can without waiting. Returns 1 with an event, or 0. Work that starts
 * together is batched, so poll until 0 before leaving a node alone. */
int ulnet_poll(ulnet_node_t node, ulnet_event_t *event);
/* Blocks: spins for the tunable spin_us, then sleeps. Returns 1 with an event, or 0 after
 * `timeout_ms` or a wake. A negative `timeout_ms` is for ever. A signal does not end it. */
int ulnet_wait(ulnet_node_t node, int timeout_ms, ulnet_event_t *event);
/* Ends the node's current wait, or else the next that finds no event. Safe from any thread or
 * signal handler, even while the node is being freed. It does not set ulnet_last_error(). */
int ulnet_wake(ulnet_node_t node);

/* For an event loop of your own: returns a descriptor that becomes readable when the armed node
 * needs polling, or at a wake. It is the same until the node is freed. Never read or close it. */
int ulnet_node_fd(ulnet_node_t node);
/* Returns the milliseconds that you may sleep on that descriptor: 0 if there is work already. Make
 * it your last call on the node before each sleep, and poll again however the sleep ends. */
int ulnet_node_arm(ulnet_node_t node);

#ifdef __cplusplus
}
#endif

#endif
