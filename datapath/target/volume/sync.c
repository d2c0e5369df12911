/*
 * Tracks which volumes have lost writes to a failed sync of their file, so that no later flush
 * hides the loss.
 */
#include "spdk/env.h"
#include "spdk/log.h"

#include "core/atomic.h"
#include "target/volume/volume.h"

/* The number only rises, or a core that was slow to store an old one would hide a newer write. */
void opf_volume_note_io(const struct spdk_bdev_io *io)
{
	struct opf_volume *volume = opf_volume_of(io->bdev);

	if (volume && volume->device->file && io->type != SPDK_BDEV_IO_TYPE_READ &&
	    io->type != SPDK_BDEV_IO_TYPE_FLUSH)
		opf_atomic_advance(&volume->needed_sync, volume->device->file->last_started + 1, 0);
}

static bool has_unsynced_writes(const struct opf_volume *volume)
{
	return volume->needed_sync > volume->device->file->last_synced;
}

uint16_t opf_volume_report_loss(struct opf_volume *volume)
{
	volume->loss = OPF_LOSS_REPORTED;
	return OPF_SC_WRITE_FAULT;
}

uint16_t opf_volume_flushed(struct opf_volume *volume, uint16_t status)
{
	const struct opf_file_worker *file = volume->device->file;

	if (!file)
		return status;
	/* Read them in this order, since the main core sets `loss` and then notes the failure. */
	if ((opf_file_has_unnoted_failure(file) && has_unsynced_writes(volume)) || volume->loss)
		return opf_volume_report_loss(volume);
	return has_unsynced_writes(volume) ? status : 0;
}

/*
 * A loss is left for the flush to report. So is a write that may find the filesystem full, since a
 * FUA write that fails counts as a failed sync, which costs other volumes their writes. A file
 * tracks its FUA writes on one channel, so those of other cores are followed by a flush.
 */
bool opf_volume_has_fua(const struct opf_volume *volume)
{
	const struct opf_device *device = volume->device;

	if (!device->file)
		return device->kind.has_fua;
	return opf_file_has_fua(device->file) && device->core == spdk_env_get_current_core() &&
	       !device->space_rc && !opf_file_has_unnoted_failure(device->file) && !volume->loss;
}

void opf_volume_flush_undelivered(struct opf_volume *volume)
{
	enum opf_loss reported = OPF_LOSS_REPORTED;

	atomic_compare_exchange_strong(&volume->loss, &reported, OPF_LOSS_UNREPORTED);
}

void opf_volumes_note_failed_sync(struct opf_device *device)
{
	struct opf_label_volume *entry;

	TAILQ_FOREACH(entry, &device->label.volumes, link) {
		struct opf_volume *volume = entry->owner;
		enum opf_loss none = OPF_LOSS_NONE;

		if (!volume || !has_unsynced_writes(volume))
			continue;
		SPDK_ERRLOG("The volume %s may have lost writes\n", entry->name);
		atomic_compare_exchange_strong(&volume->loss, &none, OPF_LOSS_UNREPORTED);
	}
}

void opf_volume_hosts_gone(struct opf_volume *volume)
{
	opf_device_note_failed_sync(volume->device);
	if (volume->loss == OPF_LOSS_REPORTED)
		volume->loss = OPF_LOSS_NONE;
}

bool opf_volumes_record_losses(struct opf_device *device)
{
	struct opf_label_volume *entry;
	bool changed = false;

	TAILQ_FOREACH(entry, &device->label.volumes, link) {
		const struct opf_volume *volume = entry->owner;
		bool is_unreported = volume && volume->loss == OPF_LOSS_UNREPORTED;

		changed |= entry->lost_writes != is_unreported;
		entry->lost_writes = is_unreported;
	}
	return changed;
}
