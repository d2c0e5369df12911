/* Checks a device's health regularly, and tries again whatever has failed on it. */
#include "spdk/log.h"
#include "spdk/string.h"

#include "target/controller/controller.h"
#include "target/volume/volume.h"

#define CHECK_US 100000
#define CHECKS_PER_RETRY 20

static const char *space_problem(int rc)
{
	if (rc == -EOPNOTSUPP)
		return "its filesystem cannot allocate the blocks that its volumes lack";
	if (rc == -ENOSPC || rc == -EDQUOT)
		return "its filesystem has no room for the blocks that its volumes lack, so a write "
		       "may fail. They get them as soon as there is room";
	return rc ? "the blocks of its volumes cannot be allocated" : NULL;
}

struct opf_health opf_device_health(const struct opf_device *device)
{
	struct opf_health health = OPF_GOOD_HEALTH;

	if (device->kind.health)
		device->kind.health(device->bdev, &health);
	if (health.problem || device->label_is_stale)
		health.critical_warning |= OPF_RELIABILITY_DEGRADED;
	if (!health.problem && device->label_is_stale)
		health.problem = "its label cannot be written and flushed. The target keeps trying";
	if (!health.problem && device->wipe_has_failed)
		health.problem = "its free space cannot be wiped. The target keeps trying";
	health.problem = health.problem ?: space_problem(device->space_rc);
	return health;
}

static void label_retried(struct opf_commit *commit, int rc)
{
	struct opf_device *device = opf_container_of(commit, struct opf_device, retry);

	(void)rc;
	opf_device_put(device);
}

static void retry_label(struct opf_device *device)
{
	if (device->committing)
		return;
	device->has_changes_to_record = false;
	device->users++;
	device->retry.done = label_retried;
	opf_device_commit(device, &device->retry);
}

static void space_retried(struct opf_space *space, int rc)
{
	struct opf_device *device = space->device;

	device->space_rc = rc;
	space->device = NULL;
	opf_device_put(device);
}

static void retry_space(struct opf_device *device)
{
	if (device->space.device)
		return;
	device->users++;
	device->space = (struct opf_space){.device = device, .done = space_retried};
	opf_space_restore(&device->space, device->space_rc);
}

/* The label's next write shows whether syncs work again. */
void opf_device_note_failed_sync(struct opf_device *device)
{
	unsigned failed_syncs = opf_device_failed_syncs(device);

	if (!device->file || failed_syncs == device->file->noted_syncs)
		return;
	SPDK_ERRLOG("%s: a sync has failed: %s\n", spdk_bdev_get_name(device->bdev),
		    spdk_strerror(device->file->sync_error));
	opf_volumes_note_failed_sync(device);
	device->file->noted_syncs = failed_syncs;
	device->label_is_stale = true;
	device->has_changes_to_record |= opf_volumes_record_losses(device);
}

static int check(void *argument)
{
	struct opf_device *device = argument;
	uint8_t warning;

	opf_device_note_failed_sync(device);
	if (device->has_changes_to_record)
		retry_label(device);
	warning = opf_device_health(device).critical_warning;
	if (warning & ~device->critical_warning)
		opf_events_warn(device->label.uuid, warning & ~device->critical_warning);
	device->critical_warning = warning;
	if (++device->checks % CHECKS_PER_RETRY)
		return SPDK_POLLER_IDLE;
	device->has_changes_to_record |= opf_volumes_record_losses(device);
	if (device->label_is_stale)
		retry_label(device);
	opf_volumes_resume_wipes(device);
	retry_space(device);
	return SPDK_POLLER_IDLE;
}

void opf_device_monitor_start(struct opf_device *device)
{
	device->monitor = SPDK_POLLER_REGISTER(check, device, CHECK_US);
}

static void last_written(struct opf_commit *commit, int rc)
{
	(void)rc;
	opf_device_put(opf_container_of(commit, struct opf_device, last_commit));
}

void opf_device_monitor_stop(struct opf_device *device)
{
	if (!device->monitor)
		return;
	spdk_poller_unregister(&device->monitor);
	opf_device_note_failed_sync(device);
	if (!opf_volumes_record_losses(device) && !device->has_changes_to_record &&
	    !device->label_is_stale)
		return;
	device->users++;
	device->last_commit.done = last_written;
	opf_device_commit(device, &device->last_commit);
}
