/* Zeroes or deallocates a range of a bdev in steps, so that the reactor is never held for long. */
#ifndef OPF_CLEAR_H
#define OPF_CLEAR_H

#include "spdk/bdev.h"

struct opf_volume;

struct opf_clear {
	struct spdk_bdev_desc *desc;
	struct spdk_io_channel *channel;
	/* If set, the range is of this volume's bytes; otherwise of the bdev's. */
	const struct opf_volume *volume;
	uint64_t offset, length;
	bool deallocate;
	bool flushes;	       /* Flush the bdev at the end. */
	const bool *cancelled; /* May be NULL. */
	/* Always fires, with 0 or a negative errno. That is -ENOLINK for a path error. */
	void (*done)(struct opf_clear *clear, int rc);

	uint64_t step;
	TAILQ_ENTRY(opf_clear) link; /* The owner's. */
};

TAILQ_HEAD(opf_clear_list, opf_clear);

void opf_clear_start(struct opf_clear *clear);

#endif
