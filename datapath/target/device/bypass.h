/*
 * The bypass takes a volume's reads and writes straight to its device's bdev module, past the
 * second pass through SPDK's block layer. All other commands go through that layer.
 */
#ifndef OPF_BYPASS_H
#define OPF_BYPASS_H

#include "core/target/engine.h"
#include "target/device/device.h"

struct opf_device_channel {
	struct spdk_io_channel *block;
	/* The channel of the device's bdev module, if that has an opf_transfer_fn. */
	struct spdk_io_channel *own;
};

/* May be called from any thread, at any time. */
void opf_bypass_enable(bool enabled);

/*
 * A memory device finishes an I/O at once. SPDK would then send a message for each, and deliver
 * only eight between two polls. On an SPDK thread that collects, they wait for
 * opf_bypass_complete() instead.
 */
void opf_bypass_collect(bool collects);
/*
 * Completes the collected I/Os, and returns whether there were any. Reads among them may be
 * zero-copy, so opf_engine_end_zcopy() must follow.
 */
bool opf_bypass_complete(void);

/*
 * Call it before a memory device is changed. A completion can start a write, as a fused Compare's
 * does, while earlier reads of its batch still point to that memory and already have their digests.
 */
void opf_bypass_end_zcopy(void);

/* An I/O on a memory device that has finished. It lives in the bdev I/O's driver context. */
struct opf_memory_io {
	/* The request of a zero-copy read, or NULL if the data was copied. */
	struct opf_request *req;
	const uint8_t *memory;
	STAILQ_ENTRY(opf_memory_io) link;
};

/*
 * Sets the device's kind, and registers it as an I/O device of SPDK's, with an opf_device_channel
 * in each channel.
 */
void opf_bypass_register(struct opf_device *device);

/* Starts a volume's read or write at byte `at` of the device, or returns false. */
bool opf_bypass_transfer(const struct opf_device *device, struct opf_device_channel *channel,
			 struct spdk_bdev_io *io, uint64_t at);

#endif
