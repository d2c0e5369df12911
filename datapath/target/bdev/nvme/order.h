/*
 * Keeps an old write from landing after a newer one.
 *
 * A host that times out connects again, repeats its write, and goes on to write other data to the
 * same blocks. The first write may still be in the drive, or about to be sent to it again. So a
 * write that is taking long is listed, and later writes to its blocks wait until it has ended. A
 * Write Zeroes or a Deallocate counts as a write. Any thread may make these calls.
 */
#ifndef OPF_NVME_ORDER_H
#define OPF_NVME_ORDER_H

#include <pthread.h>
#include <stdatomic.h>

#include "core/util.h"

struct opf_write {
	uint64_t at, length; /* In bytes. */
	bool listed;
	TAILQ_ENTRY(opf_write) link;
};

struct opf_order {
	atomic_uint count;
	atomic_uint ended; /* How many have left the list. It changes when a wait may be over. */
	pthread_mutex_t lock;
	TAILQ_HEAD(, opf_write) slow; /* The oldest first. */
};

void opf_order_init(struct opf_order *order);
void opf_order_list(struct opf_order *order, struct opf_write *write);
void opf_order_unlist(struct opf_order *order, struct opf_write *write);
/* Whether an older write on the list has any of the same blocks. */
bool opf_order_must_wait(struct opf_order *order, const struct opf_write *write);

#endif
