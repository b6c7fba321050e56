// A stand-in for libibverbs and librdmacm: one RC device, which one thread of one process polls.
//
// It has only what ulnet calls. Posted work waits for card_run(), so nothing depends on time.
// Whatever a card would fail or stall on ends the process.
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition, what) \
  ((condition) ? (void)0 : (fprintf(stderr, "the stand-in card found %s\n", what), exit(1)))

// As `Tally` in card.rs.
struct card_tally {
  uint64_t doorbells, requests, signalled, receive_posts, kernel_calls;
};
extern struct card_tally card_tally;

// Carries out all the work that has been posted.
void card_run(void);

// Between verbs.c and cm.c.
struct ibv_context *card_context(void);
void card_join(uint32_t one_qp, uint32_t other_qp);
void *card_zeroes(size_t count, size_t size);
