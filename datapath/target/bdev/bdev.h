/* What our bdev modules (file, model and NVMe drive) have in common. */
#ifndef OPF_BDEV_H
#define OPF_BDEV_H

#include "spdk/bdev_module.h"
#include "spdk/thread.h"

/* Fires exactly once, with 0 or a negative errno. `why` is a sentence about a failure, or NULL. */
typedef void (*opf_done_fn)(void *argument, int rc, const char *why);

enum opf_transfer_flag {
	/* The request is LS, so it goes ahead of those that are not. */
	OPF_TRANSFER_URGENT = 1 << 0,
	/*
	 * Force Unit Access: the write is durable when it succeeds. Only a module whose kind
	 * `has_fua` gets it.
	 */
	OPF_TRANSFER_FUA = 1 << 1,
};

/*
 * Starts a read or write at byte `at` of the module's bdev, on the module's own channel. `io` has
 * its buffers, and may belong to a volume on that bdev: see target/device/bypass.h. It must not end
 * with SPDK_BDEV_IO_STATUS_NOMEM, since SPDK would submit it again without its flags.
 */
typedef void (*opf_transfer_fn)(struct spdk_io_channel *own, struct spdk_bdev_io *io, uint64_t at,
				unsigned flags);

/* Bits of the critical warning. */
#define OPF_SPARE_BELOW_THRESHOLD 0x1
#define OPF_TEMPERATURE_EXCEEDED 0x2
#define OPF_RELIABILITY_DEGRADED 0x4

/* A device's health, for `status` and for its tenants' SMART / Health Information log page. */
struct opf_health {
	/* A sentence of static storage about what is wrong now, or NULL. */
	const char *problem;
	bool has_sensors; /* The rest comes from a drive. */
	/* As in that log page. */
	uint8_t critical_warning;
	uint16_t temperature_kelvin;
	uint8_t available_spare, available_spare_threshold, percentage_used;
};

/* For a device without sensors: 25 degrees Celsius, and no wear. */
#define OPF_GOOD_HEALTH \
	((struct opf_health){.temperature_kelvin = 298, \
			     .available_spare = 100, \
			     .available_spare_threshold = 10})

/*
 * Overwrites those fields that a bdev module knows about `bdev`. Any thread may call it while the
 * bdev is open, so it never waits for the device.
 */
typedef void (*opf_health_fn)(const struct spdk_bdev *bdev, struct opf_health *health);

/* In bytes, as are the next two. */
static inline uint64_t opf_bdev_size(const struct spdk_bdev *bdev)
{
	return bdev->blockcnt * bdev->blocklen;
}

static inline uint64_t opf_bdev_io_offset(const struct spdk_bdev_io *io)
{
	return io->u.bdev.offset_blocks * io->bdev->blocklen;
}

static inline uint64_t opf_bdev_io_length(const struct spdk_bdev_io *io)
{
	return io->u.bdev.num_blocks * io->bdev->blocklen;
}

/*
 * Registers `bdev->ctxt` as an I/O device with such channels, and then the bdev. Returns 0, or a
 * negative errno after it has called the bdev's destructor.
 */
int opf_bdev_register(struct spdk_bdev *bdev, spdk_io_channel_create_cb create,
		      spdk_io_channel_destroy_cb destroy, uint32_t channel_size);
/* Removes the bdev `name`. `done` fires exactly once, with -ENODEV if `module` has no such bdev. */
void opf_bdev_unregister(const struct spdk_bdev_module *module, const char *name,
			 spdk_bdev_unregister_cb done, void *argument);
/* An io_type_supported() for Read, Write, Flush, Unmap and Write Zeroes. It ignores `context`. */
bool opf_bdev_supports(void *context, enum spdk_bdev_io_type type);
/* The module_init() of a module that has nothing to set up. */
int opf_bdev_module_init(void);

#endif
