/*
 * The end of a move: a volume changes places with its standby, which is its copy on another device.
 * A crash at any step leaves labels from which opf_moves_recover() makes exactly one volume.
 *
 *     The old label    The new label    After a crash, the volume is on
 *     live             standby          the old device
 *     standby          standby          either, since both have the same data
 *     standby          live             the new device
 *     deleted          live             the new device
 */
#ifndef OPF_MOVE_H
#define OPF_MOVE_H

#include "target/volume/volume.h"

struct opf_move {
	struct opf_volume *volume, *standby;
	unsigned failed_syncs; /* Of the standby's device, when the copy began. */
	opf_done_fn done;
	void *argument;

	struct opf_commit commit;
	struct spdk_poller *poller;
};

/*
 * The volume's hosts must be paused. Whatever the outcome, `standby` then holds the extents that
 * are not needed, and they may go on once opf_volume_discard() of it is done.
 */
void opf_move_switch(struct opf_move *move);

/* Settles each standby whose peer is open. Call it when a device has been opened. */
void opf_moves_recover(void);

#endif
