/*
 * The label by which a device describes its volumes (docs/reference/volumes.md), in memory and as
 * bytes.
 */
#ifndef OPF_LABEL_H
#define OPF_LABEL_H

#include "core/format/reservation.h"
#include "core/sched/profile.h"

#define OPF_LABEL_MAGIC "NVMEOPF\n"
#define OPF_LABEL_VERSION 2
/* The size of each of the two copies at the start of a device. */
#define OPF_LABEL_SIZE (4 * OPF_MIB)
#define OPF_LABEL_DATA_START (2 * OPF_LABEL_SIZE)
/* Sizes are multiples of this, and it is a volume's block size unless the volume has another. */
#define OPF_LABEL_BLOCK_SIZE (4 * OPF_KIB)
#define OPF_LABEL_MAX_VOLUMES 4096
#define OPF_VOLUME_NAME_SIZE 96
#define OPF_LABEL_MAX_NOTE (16 * OPF_KIB)
#define OPF_LABEL_NOTE_SPACE (1500 * OPF_KIB) /* For all of a device's notes. */

/* Adjacent extents. */
struct opf_run {
	uint32_t first, count;
};

struct opf_label_volume {
	TAILQ_ENTRY(opf_label_volume) link;
	void *owner; /* Not stored. */
	char name[OPF_VOLUME_NAME_SIZE];
	uint8_t uuid[16];
	uint64_t size;
	uint32_t block_size;
	bool wiping;	  /* Deleted, but its extents may not read as zero yet. */
	bool lost_writes; /* A failed sync has lost writes of it, and no host has been told yet. */
	bool is_incomplete; /* A copy into it has not ended, so it must not be served. */
	bool is_standby;    /* One end of a move, whose other end is on the device `peer`. */
	bool has_ids;	    /* The label stores the next two. */
	/* What tells its data from any that it had before. All 0 stands for the label's UUID. */
	uint8_t origin[16];
	uint8_t peer[16];
	uint32_t run_count;
	struct opf_run *runs;
	char *note;			     /* Text that its owner keeps with it, or NULL. */
	struct opf_reservation *reservation; /* NULL until it has had a registrant. */
};

struct opf_label {
	uint64_t generation;
	uint8_t uuid[16];
	uint32_t block_size, extent_size, extent_count;
	uint32_t free_extents, volume_count, note_bytes;
	struct opf_profile profile; /* Empty if the device has not been measured. */
	bool *used;
	TAILQ_HEAD(, opf_label_volume) volumes;
};

/* An empty label. Returns 0, -ENOSPC if the device is too small, -EINVAL or -ENOMEM. */
int opf_label_init(struct opf_label *label, uint64_t device_size, uint32_t block_size,
		   const uint8_t uuid[16]);
void opf_label_fini(struct opf_label *label);

bool opf_label_has_profile(const struct opf_label *label);

/* Reserves extents for a new volume. Returns 0, -EMFILE, or as opf_label_resize(). */
int opf_label_add(struct opf_label *label, const char *name, const uint8_t uuid[16], uint64_t size,
		  struct opf_label_volume **added);
void opf_label_remove(struct opf_label *label, struct opf_label_volume *volume);

/* The volume of that name that is not deleted, or NULL. */
struct opf_label_volume *opf_label_find(const struct opf_label *label, const char *name);

/*
 * Adds the extents that a device of that size has room for, as a deleted volume. `added` is NULL if
 * there are none. Returns 0, -E2BIG, -EMFILE or -ENOMEM.
 */
int opf_label_grow(struct opf_label *label, uint64_t device_size, struct opf_label_volume **added);

/* Makes room for a volume's `origin` and `peer`. Returns 0 or -E2BIG. */
int opf_label_add_ids(struct opf_label *label, struct opf_label_volume *volume);

/* Reserves or frees extents at the volume's end. 0, -ENOSPC, -EINVAL, -E2BIG or -ENOMEM. */
int opf_label_resize(struct opf_label *label, struct opf_label_volume *volume, uint64_t size);

/* Copies `note`, which may be NULL. Returns 0, -E2BIG or -ENOMEM. */
int opf_label_set_note(struct opf_label *label, struct opf_label_volume *volume, const char *note);

/* Copies `reservation`. Returns 0, -E2BIG or -ENOMEM. */
int opf_label_set_reservation(struct opf_label *label, struct opf_label_volume *volume,
			      const struct opf_reservation *reservation);

/* Where byte `offset` of a volume is on the device, and how many `adjacent` bytes start there. */
uint64_t opf_label_locate(const struct opf_label *label, const struct opf_run *runs,
			  uint64_t offset, uint64_t *adjacent);

/* Writes the label to OPF_LABEL_SIZE bytes at `bytes`. Returns the number used, in whole 4 KiB. */
size_t opf_label_encode(const struct opf_label *label, uint8_t *bytes);

/*
 * Reads a label from OPF_LABEL_SIZE bytes. Returns 0, -ENODATA if there is none, -EBADMSG if it is
 * damaged, -ENOTSUP if it has a later version, or -ENOMEM. Only success needs opf_label_fini().
 */
int opf_label_decode(struct opf_label *label, const uint8_t *bytes);

/*
 * Whether a copy that cannot be decoded holds someone else's data, rather than what an interrupted
 * write of the label leaves. `whole` is the other copy.
 */
bool opf_label_is_foreign(const uint8_t *copy, const uint8_t *whole);

#endif
