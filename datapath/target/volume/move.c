#include "target/volume/move.h"

#include "spdk/log.h"
#include "spdk/thread.h"

#define RECHECK_US 100

#define swap(a, b) \
	do { \
		__auto_type swapped = (a); \
		(a) = (b); \
		(b) = swapped; \
	} while (0)

static struct opf_move *move_of(struct opf_commit *commit)
{
	return opf_container_of(commit, struct opf_move, commit);
}

static void end(void *argument, int rc, const char *why)
{
	struct opf_move *move = argument;

	move->volume->busy = false;
	move->done(move->argument, rc, why);
}

static void commit(struct opf_move *move, struct opf_device *device,
		   void (*then)(struct opf_commit *commit, int rc))
{
	move->commit.done = then;
	opf_device_commit(device, &move->commit);
}

/* The device's monitor tries a failed write again, and until then the old label decides. */
static void arrived(struct opf_commit *commit, int rc)
{
	struct opf_move *move = move_of(commit);

	(void)rc;
	opf_volume_change_channels(move->volume, end, move);
}

static void change_places(struct opf_volume *volume, struct opf_volume *standby)
{
	swap(volume->device, standby->device);
	swap(volume->entry, standby->entry);
	standby->runs = atomic_exchange(&volume->runs, standby->runs);
	volume->entry->owner = volume;
	standby->entry->owner = standby;
	volume->entry->is_standby = false;
	volume->needed_sync = 0;
	opf_volume_describe_device(volume);
	if (volume->device->closing)
		opf_volumes_withdraw(volume->device);
}

static void left(struct opf_commit *leaving, int rc)
{
	struct opf_move *move = move_of(leaving);

	if (rc) {
		move->volume->entry->is_standby = false;
		return end(move, rc, "the label of its source's device cannot be written");
	}
	change_places(move->volume, move->standby);
	commit(move, move->volume->device, arrived);
}

/* Writing that label has flushed the data too. */
static void noted(struct opf_commit *noting, int rc)
{
	struct opf_move *move = move_of(noting);
	struct opf_device *from = move->volume->device, *to = move->standby->device;
	struct opf_label_volume *entry = move->volume->entry;

	if (rc || move->failed_syncs != opf_device_failed_syncs(to))
		return end(move, -EIO, "its destination cannot be flushed");
	if (from->closing || to->closing)
		return end(move, -ENODEV, "a device has been closed");
	/* Memory is another device after a crash, so a standby would wait for it for ever. */
	if (opf_device_is_volatile(to))
		return left(noting, 0);
	if ((rc = opf_label_add_ids(&from->label, entry)))
		return end(move, rc, "the label of its source's device is full");
	entry->is_standby = true;
	memcpy(entry->peer, to->label.uuid, sizeof(entry->peer));
	commit(move, from, left);
}

static int begin(void *argument)
{
	struct opf_move *move = argument;
	const struct opf_label_volume *entry = move->volume->entry;
	struct opf_label_volume *twin = move->standby->entry;
	struct opf_device *to = move->standby->device;
	int rc;

	if (move->volume->busy)
		return SPDK_POLLER_IDLE;
	spdk_poller_unregister(&move->poller);
	move->volume->busy = true;
	twin->lost_writes = move->volume->loss == OPF_LOSS_UNREPORTED;
	rc = opf_label_set_note(&to->label, twin, entry->note);
	if (!rc && entry->reservation)
		rc = opf_label_set_reservation(&to->label, twin, entry->reservation);
	if (rc)
		end(move, rc, "the label of its destination's device is full");
	else
		commit(move, to, noted);
	return SPDK_POLLER_BUSY;
}

/* It waits for a change of the volume's note to end. */
void opf_move_switch(struct opf_move *move)
{
	if (!move->volume->busy)
		begin(move);
	else if (!(move->poller = SPDK_POLLER_REGISTER(begin, move, RECHECK_US)))
		move->done(move->argument, -ENOMEM, NULL);
}

/* Recovery */

static struct opf_device *open_device(const uint8_t uuid[16])
{
	struct opf_device *device;

	TAILQ_FOREACH(device, &opf_devices, link) {
		if (device->ready && memcmp(device->label.uuid, uuid, 16) == 0)
			break;
	}
	return device;
}

/* The outcome follows from the two labels alone, so it is the same if it is never written. */
static void settle(struct opf_device *device, struct opf_label_volume *entry,
		   const struct opf_device *peer)
{
	const struct opf_label_volume *twin = opf_label_find(&peer->label, entry->name);
	bool is_preferred = memcmp(device->label.uuid, peer->label.uuid, 16) < 0;

	device->has_changes_to_record = true;
	if (twin && !(twin->is_standby && is_preferred))
		return opf_volume_mark_discarded(entry);
	entry->is_standby = false;
	if (opf_volume_expose(device, entry))
		SPDK_ERRLOG("The volume %s cannot be exposed\n", entry->name);
}

void opf_moves_recover(void)
{
	const struct opf_device *peer;
	struct opf_label_volume *entry;
	struct opf_device *device;

	TAILQ_FOREACH(device, &opf_devices, link) {
		if (!device->ready)
			continue;
		TAILQ_FOREACH(entry, &device->label.volumes, link) {
			if (entry->is_standby && !entry->owner && (peer = open_device(entry->peer)))
				settle(device, entry, peer);
		}
	}
}
