/*
 * Zeroes a deleted volume from its end. Every few seconds the label records how much is left, so
 * the wiped part is free from then on, and an interrupted wipe resumes where it was.
 */
#ifndef OPF_WIPE_H
#define OPF_WIPE_H

#include "target/device/clear.h"
#include "target/device/device.h"

struct opf_wipe {
	struct opf_volume *volume; /* Marked as `wiping` on the device. */
	uint64_t until;		   /* It stops at this size. At 0 the volume's entry is removed. */
	/* Always fires, with 0 or a negative errno and a sentence about it. */
	void (*done)(struct opf_wipe *wipe, int rc, const char *why);

	uint64_t step, began_ns;
	unsigned failed_syncs; /* opf_device_failed_syncs() when the step began. */
	struct opf_clear clear;
	struct opf_commit commit;
};

void opf_wipe_start(struct opf_wipe *wipe);

#endif
