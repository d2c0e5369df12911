/* Which volumes a failed sync of their file has cost writes, so that no later flush hides it. */
#include "spdk/log.h"

#include "target/volume/volume.h"

void opf_volume_note_io(const struct spdk_bdev_io *io)
{
	struct opf_volume *volume = opf_volume_of(io->bdev);

	if (volume && volume->store->file && io->type != SPDK_BDEV_IO_TYPE_READ &&
	    io->type != SPDK_BDEV_IO_TYPE_FLUSH)
		volume->needed_sync = volume->store->file->last_started + 1;
}

static bool has_unsynced_writes(const struct opf_volume *volume)
{
	return volume->needed_sync > volume->store->file->last_synced;
}

uint16_t opf_volume_flushed(struct opf_volume *volume, uint16_t status)
{
	if (!volume->store->file)
		return status;
	/* In this order, since the main core sets `loss` and then clears the error. */
	if ((volume->store->file->sync_error && has_unsynced_writes(volume)) || volume->loss) {
		volume->loss = OPF_LOSS_TOLD;
		return OPF_SC_WRITE_FAULT;
	}
	return has_unsynced_writes(volume) ? status : 0;
}

void opf_volume_flush_unheard(struct opf_volume *volume)
{
	enum opf_loss told = OPF_LOSS_TOLD;

	atomic_compare_exchange_strong(&volume->loss, &told, OPF_LOSS_UNTOLD);
}

void opf_volumes_note_failed_sync(struct opf_store *store)
{
	struct opf_label_volume *entry;

	TAILQ_FOREACH(entry, &store->label.volumes, link) {
		struct opf_volume *volume = entry->owner;
		enum opf_loss none = OPF_LOSS_NONE;

		if (!volume || !has_unsynced_writes(volume))
			continue;
		SPDK_ERRLOG("The volume %s may have lost writes\n", entry->name);
		atomic_compare_exchange_strong(&volume->loss, &none, OPF_LOSS_UNTOLD);
	}
}

void opf_volume_hosts_gone(struct opf_volume *volume)
{
	opf_store_note_failed_sync(volume->store);
	if (volume->loss == OPF_LOSS_TOLD)
		volume->loss = OPF_LOSS_NONE;
}

bool opf_volumes_record_losses(struct opf_store *store)
{
	struct opf_label_volume *entry;
	bool changed = false;

	TAILQ_FOREACH(entry, &store->label.volumes, link) {
		const struct opf_volume *volume = entry->owner;
		bool is_untold = volume && volume->loss == OPF_LOSS_UNTOLD;

		changed |= entry->lost_writes != is_untold;
		entry->lost_writes = is_untold;
	}
	return changed;
}
