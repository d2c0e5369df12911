/* A drive's health: its state, and the SMART log page that its admin thread reads regularly. */
#include "target/bdev/nvme/drive.h"

#define INTERVAL_NS (10 * OPF_NS_PER_S)
#define ASKED UINT64_MAX

static void log_arrived(void *argument, const struct spdk_nvme_cpl *cpl)
{
	struct opf_drive *drive = argument;
	const struct spdk_nvme_health_information_page *log = &drive->smart_log;

	drive->smart_due_ns = opf_clock_ns() + INTERVAL_NS;
	if (spdk_nvme_cpl_is_error(cpl))
		return;
	drive->power_cycles = log->power_cycles[0];
	drive->smart = (struct opf_smart){
		.known = true,
		.critical_warning = log->critical_warning.raw,
		.temperature_kelvin = log->temperature,
		.available_spare = log->available_spare,
		.available_spare_threshold = log->available_spare_threshold,
		.percentage_used = log->percentage_used,
	};
}

void opf_drive_refresh_smart(struct opf_drive *drive)
{
	if (opf_clock_ns() < drive->smart_due_ns)
		return;
	drive->smart_due_ns = ASKED;
	if (spdk_nvme_ctrlr_cmd_get_log_page(drive->ctrlr, SPDK_NVME_LOG_HEALTH_INFORMATION,
					     SPDK_NVME_GLOBAL_NS_TAG, &drive->smart_log,
					     sizeof(drive->smart_log), 0, log_arrived, drive))
		drive->smart_due_ns = opf_clock_ns() + INTERVAL_NS;
}

void opf_drive_read_smart(struct opf_drive *drive)
{
	drive->smart_due_ns = 0;
	opf_drive_refresh_smart(drive);
	while (drive->smart_due_ns == ASKED &&
	       spdk_nvme_ctrlr_process_admin_completions(drive->ctrlr) >= 0)
		usleep(1000);
}

static const char *problem_of(const struct opf_drive *drive)
{
	switch (drive->state) {
	case OPF_DRIVE_READY:
		return drive->stalled_channels ? "the drive has stalled: a command is overdue" :
						 NULL;
	case OPF_DRIVE_RESETTING:
		return "the drive is being reset";
	case OPF_DRIVE_FAILED:
		return "the drive has failed, and the target keeps trying to reset it";
	default:
		return "the drive has failed";
	}
}

void opf_drive_health(const struct spdk_bdev *bdev, struct opf_health *health)
{
	struct opf_drive *drive = bdev->ctxt;
	struct opf_smart smart = drive->smart;

	health->problem = problem_of(drive) ?: health->problem;
	if (!smart.known)
		return;
	health->has_sensors = true;
	health->critical_warning = smart.critical_warning;
	health->temperature_kelvin = smart.temperature_kelvin;
	health->available_spare = smart.available_spare;
	health->available_spare_threshold = smart.available_spare_threshold;
	health->percentage_used = smart.percentage_used;
}
