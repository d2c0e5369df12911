/* A device that holds volumes: a claimed bdev and its label. Only the main core changes it. */
#ifndef OPF_DEVICE_H
#define OPF_DEVICE_H

#include "spdk/bdev_module.h"

#include "core/format/label.h"
#include "target/bdev/bdev.h"
#include "target/device/clear.h"
#include "target/device/space.h"

/* How a device's I/O queues may be spread over the target's spare cores. */
enum opf_spread {
	OPF_SPREAD_NONE,
	/* Each volume's stay together, since two cores could tear a block in copying it. */
	OPF_SPREAD_VOLUMES,
	OPF_SPREAD_QUEUES,
};

/* What is known of a bdev module. For one that is not known, all is 0. */
struct opf_device_kind {
	const char *module;
	bool fills_reads;      /* It writes every byte of a successful read. */
	bool takes_any_memory; /* It does that, and takes buffers that are not fit for DMA. */
	bool is_memory;
	bool has_fua;	     /* It obeys OPF_TRANSFER_FUA, or has no write cache. */
	bool is_thread_safe; /* Overlapping I/O from two cores is as safe as from one. */
	bool (*has_queue_per_core)(const struct spdk_bdev *bdev); /* NULL if it always has. */
	opf_transfer_fn transfer;
	opf_health_fn health;
};

struct opf_commit {
	STAILQ_ENTRY(opf_commit) link;
	void (*done)(struct opf_commit *commit, int rc);
};

STAILQ_HEAD(opf_commit_list, opf_commit);

struct opf_device {
	TAILQ_ENTRY(opf_device) link;
	struct spdk_bdev *bdev;
	struct spdk_bdev_desc *desc;
	struct spdk_io_channel *channel;
	struct spdk_thread *thread;
	struct opf_device_kind kind;
	uint8_t *memory;	      /* All the data of a memory device, or NULL. */
	struct opf_file_worker *file; /* NULL unless the bdev is a file.  */
	uint32_t core;		      /* Its home, where our transport serves its admin queues. */
	enum opf_spread spread;
	struct opf_label label;
	bool has_label, ready, closing, committing;
	/* Its volumes and operations. A closing device is freed when the last has gone. */
	uint32_t users;

	uint8_t *buffer; /* Room for both copies of the label. */
	size_t label_length;
	unsigned first_copy, step;
	unsigned failed_syncs; /* opf_device_failed_syncs() when the commit began. */
	struct opf_commit_list writing, waiting;

	/* What has failed, and is tried again by monitor.c. */
	bool label_is_stale, wipe_has_failed;
	bool has_changes_to_record;
	int space_rc;
	bool format_is_paused;
	uint8_t critical_warning; /* As hosts were last told. */
	unsigned checks;
	struct spdk_poller *monitor;
	struct opf_commit retry, last_commit;
	struct opf_space space; /* Its `device` is NULL while it is idle. */
};

struct opf_device_options {
	uint32_t core;
	bool spreads; /* Spare cores serve it too. */
	bool format;  /* Erases the device, or goes on with a format that was cut short. */
	/* Wait for the format to end. Otherwise it goes on after the device has opened. */
	bool waits;
	/*
	 * Unless it is 0, the format stops once so many bytes are free, until the device is opened
	 * again.
	 */
	uint64_t format_size;
	bool pauses_format;    /* Do not resume a format that was cut short. */
	bool measures;	       /* Measure the device, if it is not memory and has no profile. */
	bool repair;	       /* Writes over a copy of the label, whatever is in its place. */
	struct spdk_uuid uuid; /* Unless it is all 0, a device with another label is refused. */
};

TAILQ_HEAD(opf_device_list, opf_device);
extern struct opf_device_list opf_devices;

/* open.c */
/* Opens the bdev `name` by its label, and exposes its volumes. */
void opf_device_open(const char *name, const struct opf_device_options *options, opf_done_fn done,
		     void *argument);
/* The entry of a label that stands for the space which a format has yet to wipe. */
struct opf_label_volume *opf_device_unformatted(const struct opf_label *label);

/* grow.c */
/* As opf_label_grow(), for the size that its file has now. A failure may set `why`. */
int opf_device_grow(struct opf_device *device, struct opf_label_volume **added, const char **why);

/* monitor.c */
void opf_device_monitor_start(struct opf_device *device);
/* Call it for a device that is closing, while it still has its volumes. */
void opf_device_monitor_stop(struct opf_device *device);
/* If a sync has failed since the last call, marks the volumes that may have lost writes. */
void opf_device_note_failed_sync(struct opf_device *device);
struct opf_health opf_device_health(const struct opf_device *device);

/* device.c */
/* The first of the cores with the fewest devices. */
uint32_t opf_devices_emptiest_core(void);
/* Whether `core` is the home of no device. From any core. */
bool opf_core_is_spare(uint32_t core);
/* For a device whose kind is known. It has that home until it is closed. */
void opf_device_set_home(struct opf_device *device, const struct opf_device_options *options);

/* The open device on the bdev `name`, or NULL. */
struct opf_device *opf_device_find(const char *name);

/* Makes the label as it is now durable in both copies. The caller must be one of `users`. */
void opf_device_commit(struct opf_device *device, struct opf_commit *commit);

/*
 * If this has changed between a write and its flush, the write may be lost though both succeeded.
 */
static inline unsigned opf_device_failed_syncs(const struct opf_device *device)
{
	return device->file ? device->file->failed_syncs : 0;
}

/* Whether its data ends with the target. */
static inline bool opf_device_is_volatile(const struct opf_device *device)
{
	return device->kind.takes_any_memory && !device->file;
}

/* Makes the range of `clear` read as zero, durably, and gives a file's blocks back. */
void opf_device_erase(struct opf_device *device, struct opf_clear *clear);

/* Drops one of `users`. */
void opf_device_put(struct opf_device *device);

/* Unregisters the device's volumes, and releases the bdev once they are gone. */
void opf_device_close(struct opf_device *device);

#endif
