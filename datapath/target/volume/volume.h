/* A volume: a bdev that maps a list of extents onto a device. */
#ifndef OPF_VOLUME_H
#define OPF_VOLUME_H

#include <stdatomic.h>

#include "target/device/bypass.h"
#include "target/thread/cores.h"
#include "target/volume/wipe.h"

/* Whether a failed sync has cost a volume writes. While it has, every flush of the volume fails. */
enum opf_loss {
	OPF_LOSS_NONE,
	OPF_LOSS_UNREPORTED,
	/* A flush has reported the loss. This state ends when the last host has gone. */
	OPF_LOSS_REPORTED,
};

struct opf_volume {
	struct spdk_bdev bdev;
	struct opf_device *device;
	struct opf_label_volume *entry;
	bool exposed; /* `bdev` is registered. */
	bool withdrawing;
	bool has_channels; /* It is an I/O device of SPDK's. */
	/* The copier that its writes concern, or NULL. It is set while its hosts are paused. */
	struct opf_copier *_Atomic copier;
	struct opf_copy *copy; /* The one that it is an end of. It stays until that is over. */
	bool is_paused;
	bool is_claimed; /* By our own module, since it is incomplete. */
	bool is_blank;	 /* It is incomplete, and still all zeros. */
	/*
	 * Where its admin queues are, and how its I/O queues may spread. Those are its device's,
	 * but after a move they stay as they were until its hosts have all gone.
	 */
	uint32_t core;
	enum opf_spread spread;
	char name[OPF_VOLUME_NAME_SIZE];
	/*
	 * A copy of the entry's runs, for all cores to read. Growth replaces the array, and never
	 * changes it in place.
	 */
	struct opf_run *_Atomic runs;
	/* On a file: the number of the first sync that covers all of its writes. */
	_Atomic uint64_t needed_sync;
	_Atomic enum opf_loss loss;

	/* The one operation in progress: creation, an update, or deletion and its wipe. */
	bool busy, deleting;
	uint64_t old_size; /* What an update that fails goes back to. */
	char *old_note;
	/* During an update: the new `runs` until the label is written, and then the old ones. */
	struct opf_run *other_runs;
	struct opf_core_iter iter;
	struct opf_commit commit;
	struct opf_space space;
	struct opf_wipe wipe;
	int rc; /* Why it is being undone. */
	char why[96];
	opf_done_fn done;
	void *argument;

	/*
	 * A list for each core, since several may use the volume. The
	 * first of each list is under way.
	 */
	struct opf_clear_list clears[];
};

/* volume.c */
/* `wanted` has the name, UUID, size, block size and note, and says whether it is incomplete. */
void opf_volume_create(struct opf_device *device, const struct opf_label_volume *wanted,
		       opf_done_fn done, void *argument);
/* Makes room on `device` for `source` to move to. On success, `standby` is an end of `copy`. */
void opf_volume_create_standby(struct opf_device *device, const struct opf_volume *source,
			       struct opf_copy *copy, struct opf_volume **standby, opf_done_fn done,
			       void *argument);
/* Grows it unless `size` is 0, and replaces its note unless `note` is NULL: both, or neither. */
void opf_volume_update(struct opf_device *device, const char *name, uint64_t size, const char *note,
		       opf_done_fn done, void *argument);
/* `done` fires once the extents are wiped and free. If that fails, it is tried again. */
void opf_volume_delete(struct opf_device *device, const char *name, opf_done_fn done,
		       void *argument);
/* As opf_volume_delete(), but for an entry, and only down to the size `until`. */
void opf_volume_wipe(struct opf_device *device, struct opf_label_volume *entry, uint64_t until,
		     opf_done_fn done, void *argument);
/* Marks an entry as deleted, under a name that no volume has. The label has yet to be written. */
void opf_volume_mark_discarded(struct opf_label_volume *entry);
/* Does that for a standby, and writes the label. It is wiped once it has left its copy. */
void opf_volume_discard(struct opf_volume *standby, opf_done_fn done, void *argument);
/* `volume` may be NULL. */
void opf_volume_leave_copy(struct opf_volume *volume);
/* Returns 0 or a negative errno. */
int opf_volume_expose(struct opf_device *device, struct opf_label_volume *entry);
/* Registers the volumes of a device that was just opened. A failure may set `why`. */
int opf_volumes_expose(struct opf_device *device, const char **why);
void opf_volumes_resume_wipes(struct opf_device *device);
void opf_volumes_withdraw(struct opf_device *device);
/* SPDK has finished with the volume's bdev. */
void opf_volume_withdrawn(struct opf_volume *volume);

/* sync.c */
/*
 * Call it from any core, when a request starts and when it ends. It ignores those of other bdevs.
 * A FUA write needs no later sync, and so no call.
 */
void opf_volume_note_io(const struct spdk_bdev_io *io);
/* From any core, when a flush of its device has ended. Returns the status for its host. */
uint16_t opf_volume_flushed(struct opf_volume *volume, uint16_t status);
/* From any core, when a FUA write may be lost. Returns the status for its host. */
uint16_t opf_volume_report_loss(struct opf_volume *volume);
/* Whether its device can take a write with OPF_TRANSFER_FUA from this core, now. */
bool opf_volume_has_fua(const struct opf_volume *volume);
/* From any core: the host of a flush that has failed is gone. */
void opf_volume_flush_undelivered(struct opf_volume *volume);
void opf_volumes_note_failed_sync(struct opf_device *device);
void opf_volume_hosts_gone(struct opf_volume *volume);
/* Returns whether the label has changed. */
bool opf_volumes_record_losses(struct opf_device *device);

/* io.c */
extern struct spdk_bdev_module opf_volume_module;
int opf_volume_register(struct opf_volume *volume);
/* These two follow a change of its device, while it has no I/O. */
void opf_volume_describe_device(struct opf_volume *volume);
void opf_volume_change_channels(struct opf_volume *volume, opf_done_fn done, void *argument);
/*
 * No subsystem can take an incomplete volume. The first returns 0, or a negative errno and `why`,
 * and leaves the label to be written. The second is for one that is whole again, or is withdrawn.
 */
int opf_volume_set_incomplete(struct opf_volume *volume, const char **why);
void opf_volume_unclaim(struct opf_volume *volume);
/* The bdev beneath `bdev` if that is a volume, or else `bdev`. */
struct spdk_bdev *opf_volume_device(struct spdk_bdev *bdev);
/* What tells its data from any that it had before, if `bdev` is a volume, or else its UUID. */
const uint8_t *opf_volume_origin(const struct spdk_bdev *bdev);
/* Whether `bdev` is a volume on a device known to write every byte of a successful read. */
bool opf_volume_fills_reads(const struct spdk_bdev *bdev);

/* NULL unless `bdev` is a volume. */
static inline struct opf_volume *opf_volume_of(const struct spdk_bdev *bdev)
{
	return bdev && bdev->module == &opf_volume_module ? bdev->ctxt : NULL;
}

/* Whether only its device's home core serves it. */
static inline bool opf_volume_is_at_home(const struct opf_volume *volume)
{
	return volume->core == volume->device->core && !volume->spread;
}

/* The core of its admin queues if `bdev` is a volume, or else `otherwise`. */
static inline uint32_t opf_volume_core(const struct spdk_bdev *bdev, uint32_t otherwise)
{
	const struct opf_volume *volume = opf_volume_of(bdev);

	return volume ? volume->core : otherwise;
}

/* As opf_label_locate(), from any core. */
static inline uint64_t opf_volume_locate(const struct opf_volume *volume, uint64_t offset,
					 uint64_t *adjacent)
{
	const struct opf_run *runs = atomic_load_explicit(&volume->runs, memory_order_acquire);

	return opf_label_locate(&volume->device->label, runs, offset, adjacent);
}

#endif
