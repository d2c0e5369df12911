/*
 * A store's channel. Through it a volume's reads and writes go straight to the device, past the
 * block layer beneath the volume. All else goes through that layer.
 */
#ifndef OPF_BYPASS_H
#define OPF_BYPASS_H

#include "target/store.h"

TAILQ_HEAD(opf_io_list, spdk_bdev_io);

struct opf_way {
	struct spdk_io_channel *block;
	struct spdk_io_channel *own; /* The device's module's, if it has an opf_transfer_fn. */
};

/* From any thread, at any time. */
void opf_bypass_enable(bool enabled);

/*
 * A memory device finishes at once, and SPDK then sends a message for each request and delivers
 * eight in a turn. On an SPDK thread that collects, they wait for opf_bypass_complete() instead.
 */
void opf_bypass_collect(bool collects);
/* Returns whether there were any. */
bool opf_bypass_complete(void);

/* Makes the store an I/O device of SPDK's, whose channels each hold an opf_way. */
void opf_bypass_register(struct opf_store *store);

/* Starts a volume's read or write at byte `at` of the device, or returns false. */
bool opf_bypass_transfer(const struct opf_store *store, struct opf_way *way,
			 struct spdk_bdev_io *io, uint64_t at);

#endif
