/* How a device is, for `status` and for its tenants' SMART / Health Information log page. */
#ifndef OPF_HEALTH_H
#define OPF_HEALTH_H

#include "spdk/bdev.h"

/* Bits of the critical warning. */
#define OPF_SPARE_BELOW_THRESHOLD 0x1
#define OPF_TEMPERATURE_EXCEEDED 0x2
#define OPF_RELIABILITY_DEGRADED 0x4

struct opf_health {
	/* A sentence of static storage about what is wrong now, or NULL. */
	const char *problem;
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

#endif
