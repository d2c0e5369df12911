/*
 * A store's channel. Through it a volume's reads and writes go straight to the device, past the
 * block layer beneath the volume. All else goes through that layer.
 */
#ifndef OPF_BYPASS_H
#define OPF_BYPASS_H

#include "core/target/engine.h"
#include "target/device/device.h"

struct opf_device_channel {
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
/* Returns whether there were any. Reads may then have loans, for opf_engine_end_zcopy(). */
bool opf_bypass_complete(void);

/*
 * Before a memory device is changed. A completion can start a write, as a fused Compare's does,
 * while earlier reads of its batch have their loans and their digests.
 */
void opf_bypass_end_zcopy(void);

/* The request that is on its way down, or NULL. A memory device lends to it instead of copying. */
void opf_bypass_offer(struct opf_request *req);

/* What the bypass keeps in a volume's request. */
struct opf_memory_io {
	struct opf_request *req; /* NULL if the data was copied. */
	const uint8_t *memory;
	STAILQ_ENTRY(opf_memory_io) link;
};

/* Sets its kind, and makes the store an I/O device of SPDK's, whose channels each hold an
 * opf_device_channel.
 */
void opf_bypass_register(struct opf_device *device);

/* Starts a volume's read or write at byte `at` of the device, or returns false. */
bool opf_bypass_transfer(const struct opf_device *device, struct opf_device_channel *channel,
			 struct spdk_bdev_io *io, uint64_t at);

#endif
