/* A volume: a bdev that maps a list of extents onto a store's device. */
#ifndef OPF_VOLUME_H
#define OPF_VOLUME_H

#include "target/clear.h"
#include "target/store.h"

struct opf_volume {
	struct spdk_bdev bdev;
	struct opf_store *store;
	struct opf_label_volume *entry;
	bool exposed; /* `bdev` is registered. */
	bool withdrawing;
	bool fills_reads;
	TAILQ_HEAD(, spdk_bdev_io) clears; /* The first is under way. */

	/* The one operation in progress: creation, an update, or deletion and its wipe. */
	bool busy, deleting;
	uint64_t old_size; /* What an update that fails goes back to. */
	char *old_note;
	struct opf_commit commit;
	struct opf_clear clear;
	opf_done_fn done;
	void *argument;
};

/* volume.c */
void opf_volume_create(struct opf_store *store, const char *name, const struct spdk_uuid *uuid,
		       uint64_t size, const char *note, opf_done_fn done, void *argument);
/* Grows it unless `size` is 0, and replaces its note unless `note` is NULL: both, or neither. */
void opf_volume_update(struct opf_store *store, const char *name, uint64_t size, const char *note,
		       opf_done_fn done, void *argument);
/* `done` fires once the extents are wiped and free. If that fails, call it again. */
void opf_volume_delete(struct opf_store *store, const char *name, opf_done_fn done, void *argument);
/* Registers the volumes of a store just opened, and resumes its wipes. */
int opf_volumes_expose(struct opf_store *store);
void opf_volumes_withdraw(struct opf_store *store);
/* SPDK has finished with the volume's bdev. */
void opf_volume_withdrawn(struct opf_volume *volume);

/* volume_bdev.c */
extern struct spdk_bdev_module opf_volume_module;
int opf_volume_register(struct opf_volume *volume);
/* The bdev beneath `bdev` if that is a volume, or else `bdev`. */
struct spdk_bdev *opf_volume_device(struct spdk_bdev *bdev);
/* Whether `bdev` is a volume on a device known to write every byte of a successful read. */
bool opf_volume_fills_reads(const struct spdk_bdev *bdev);

#endif
