/*
 * Creating, updating and deleting volumes. A crash at any step leaves a correct label: extents are
 * exposed only once they are allocated and recorded, and are free only once they are zero.
 */
#include "target/volume/volume.h"

#include "spdk/env.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "spdk/thread.h"

#include "target/copy/copy.h"

#define BUSY "the volume is being created, changed, copied or deleted"
#define LARGE_SECTORS "the device has sectors of 4096 bytes, and cannot hold smaller blocks"

static struct opf_run *copy_runs(const struct opf_label_volume *entry)
{
	size_t size = entry->run_count * sizeof(*entry->runs);
	struct opf_run *runs = malloc(size);

	return runs ? memcpy(runs, entry->runs, size) : NULL;
}

static struct opf_volume *volume_new(struct opf_device *device, struct opf_label_volume *entry)
{
	size_t cores = spdk_env_get_last_core() + 1;
	struct opf_volume *volume = calloc(1, sizeof(*volume) + cores * sizeof(*volume->clears));

	if (!volume || !(volume->runs = copy_runs(entry))) {
		free(volume);
		return NULL;
	}
	for (size_t i = 0; i < cores; i++)
		TAILQ_INIT(&volume->clears[i]);
	volume->device = device;
	volume->entry = entry;
	volume->core = device->core;
	volume->spread = device->spread;
	volume->loss = entry->lost_writes ? OPF_LOSS_UNREPORTED : OPF_LOSS_NONE;
	entry->owner = volume;
	device->users++;
	return volume;
}

/* Frees `volume` unless it is in use. Its entry in the label, if any, stays. */
static void volume_release(struct opf_volume *volume)
{
	struct opf_device *device = volume->device;

	if (volume->exposed || volume->busy || volume->copy)
		return;
	if (volume->entry)
		volume->entry->owner = NULL;
	free(volume->runs);
	if (volume->has_channels)
		spdk_io_device_unregister(volume, free);
	else
		free(volume);
	opf_device_put(device);
}

static void begin(struct opf_volume *volume, opf_done_fn done, void *argument)
{
	volume->busy = true;
	volume->done = done;
	volume->argument = argument;
}

/* `done` may begin the next operation on a volume that stays. */
static void end(struct opf_volume *volume, int rc, const char *why)
{
	struct opf_device *device = volume->device;
	opf_done_fn done = volume->done;
	void *argument = volume->argument;
	char text[sizeof(volume->why)];

	snprintf(text, sizeof(text), "%s", why ?: "");
	device->users++;
	volume->busy = volume->deleting = false;
	volume_release(volume);
	done(argument, rc, why ? text : NULL);
	opf_device_put(device);
}

static void commit(struct opf_volume *volume, void (*then)(struct opf_commit *commit, int rc))
{
	volume->commit.done = then;
	opf_device_commit(volume->device, &volume->commit);
}

static struct opf_volume *volume_of(struct opf_commit *commit)
{
	return opf_container_of(commit, struct opf_volume, commit);
}

static struct opf_label_volume *find_deleted(struct opf_device *device, const char *name)
{
	struct opf_label_volume *entry;

	TAILQ_FOREACH(entry, &device->label.volumes, link) {
		if (entry->wiping && strcmp(entry->name, name) == 0)
			break;
	}
	return entry;
}

/* What creating and growing share: allocating blocks, and giving them back after a failure. */

static void recorded(struct opf_commit *recording, int rc);
static void updated(struct opf_commit *commit, int rc);
static void revert_update(struct opf_volume *volume);

static bool is_new(const struct opf_volume *volume)
{
	return !volume->old_size;
}

static void undone(struct opf_commit *commit, int rc)
{
	struct opf_volume *volume = volume_of(commit);

	(void)rc;
	end(volume, volume->rc, volume->why);
}

/*
 * Another operation's write of the label may have recorded the change, so the label is written
 * again.
 */
static void released(struct opf_space *space, int rc)
{
	struct opf_volume *volume = opf_container_of(space, struct opf_volume, space);

	(void)rc;
	if (is_new(volume)) {
		opf_label_remove(&volume->device->label, volume->entry);
		volume->entry = NULL;
	} else {
		revert_update(volume);
	}
	commit(volume, undone);
}

static void undo(struct opf_volume *volume, int rc, const char *why)
{
	volume->rc = rc;
	snprintf(volume->why, sizeof(volume->why), "%s", why);
	volume->space.done = released;
	opf_space_release(&volume->space);
}

static void allocated(struct opf_space *space, int rc)
{
	struct opf_volume *volume = opf_container_of(space, struct opf_volume, space);
	char why[sizeof(volume->why)];

	if (!rc)
		return commit(volume, is_new(volume) ? recorded : updated);
	if (rc == -ENOSPC && volume->device->space_rc)
		snprintf(why, sizeof(why),
			 "the device's filesystem lacks room even for the volumes that it has");
	else if (rc == -ENOSPC)
		snprintf(why, sizeof(why),
			 "the device's filesystem has room for only %" PRIu64 " MiB more",
			 opf_space_left(space) / OPF_MIB);
	else
		snprintf(why, sizeof(why), "cannot allocate its blocks: %s", spdk_strerror(-rc));
	undo(volume, rc, why);
}

static void allocate(struct opf_volume *volume)
{
	volume->space = (struct opf_space){
		.device = volume->device,
		.entry = volume->entry,
		.from = volume->old_size,
		.done = allocated,
	};
	opf_space_allocate(&volume->space);
}

/* Creating */

static void recorded(struct opf_commit *recording, int rc)
{
	struct opf_volume *volume = volume_of(recording);

	if (rc)
		undo(volume, rc, "cannot write the label");
	else if (volume->device->closing ||
		 (!volume->entry->is_standby && opf_volume_register(volume)))
		undo(volume, -EIO, "the volume could not be exposed");
	else
		end(volume, 0, NULL);
}

static const char *label_error(int rc)
{
	switch (rc) {
	case -ENOSPC:
		return "the device has too little free space";
	case -EMFILE:
		return "the device has as many volumes as its label can hold";
	case -E2BIG:
		return "the note is too long, or the device's label has no room for it";
	case -EINVAL:
		return "a volume needs a name of 1 to 95 bytes, and a size that is a multiple of 4 KiB";
	default:
		return NULL;
	}
}

/* Returns NULL, once it has called `done`, if the label has no room. */
static struct opf_volume *add(struct opf_device *device, const struct opf_label_volume *wanted,
			      opf_done_fn done, void *argument)
{
	struct opf_label *label = &device->label;
	struct opf_label_volume *entry;
	struct opf_volume *volume;
	int rc;

	if (wanted->block_size < spdk_bdev_get_block_size(device->bdev))
		return done(argument, -ENOTSUP, LARGE_SECTORS), NULL;
	if ((rc = opf_label_add(label, wanted->name, wanted->uuid, wanted->size, &entry)))
		return done(argument, rc, label_error(rc)), NULL;
	entry->block_size = wanted->block_size;
	entry->is_incomplete = wanted->is_incomplete;
	entry->is_standby = wanted->is_standby;
	memcpy(entry->origin, wanted->origin, sizeof(entry->origin));
	memcpy(entry->peer, wanted->peer, sizeof(entry->peer));
	rc = opf_label_set_note(label, entry, wanted->note);
	if (!rc && entry->is_standby)
		rc = opf_label_add_ids(label, entry);
	if (rc || !(volume = volume_new(device, entry))) {
		opf_label_remove(label, entry);
		return done(argument, rc ?: -ENOMEM, label_error(rc)), NULL;
	}
	volume->is_blank = entry->is_incomplete;
	begin(volume, done, argument);
	return volume;
}

void opf_volume_create(struct opf_device *device, const struct opf_label_volume *wanted,
		       opf_done_fn done, void *argument)
{
	struct opf_volume *volume;

	if (opf_label_find(&device->label, wanted->name) || spdk_bdev_get_by_name(wanted->name))
		done(argument, -EEXIST, "a volume or another bdev has that name");
	else if ((volume = add(device, wanted, done, argument)))
		allocate(volume);
}

void opf_volume_create_standby(struct opf_device *device, const struct opf_volume *source,
			       struct opf_copy *copy, struct opf_volume **standby, opf_done_fn done,
			       void *argument)
{
	struct opf_label_volume wanted = *source->entry;
	struct opf_volume *volume;

	wanted.is_standby = true;
	memcpy(wanted.origin, opf_volume_origin(&source->bdev), sizeof(wanted.origin));
	memcpy(wanted.peer, source->device->label.uuid, sizeof(wanted.peer));
	if (opf_label_find(&device->label, wanted.name))
		return done(argument, -EEXIST, "that device has a volume of its name");
	if (!(volume = add(device, &wanted, done, argument)))
		return;
	volume->copy = copy;
	*standby = volume;
	allocate(volume);
}

/* Updating */

static void forget_old_state(struct opf_volume *volume)
{
	free(volume->old_note);
	free(volume->other_runs);
	volume->other_runs = NULL;
}

/* No host has seen the new extents, so they are still zero. */
static void revert_update(struct opf_volume *volume)
{
	opf_label_resize(&volume->device->label, volume->entry, volume->old_size);
	opf_label_set_note(&volume->device->label, volume->entry, volume->old_note);
	forget_old_state(volume);
}

static void runs_replaced(struct opf_core_iter *iter)
{
	struct opf_volume *volume = opf_container_of(iter, struct opf_volume, iter);

	if (volume->entry->size != volume->old_size && !volume->withdrawing)
		spdk_bdev_notify_blockcnt_change(&volume->bdev,
						 volume->entry->size / volume->bdev.blocklen);
	forget_old_state(volume);
	end(volume, 0, NULL);
}

/* Once every core has been visited, none is still reading the old runs. */
static void updated(struct opf_commit *commit, int rc)
{
	struct opf_volume *volume = volume_of(commit);

	if (rc)
		return undo(volume, rc, "cannot write the label");
	volume->other_runs = atomic_exchange(&volume->runs, volume->other_runs);
	volume->iter = (struct opf_core_iter){.done = runs_replaced};
	opf_for_each_core(&volume->iter);
}

void opf_volume_update(struct opf_device *device, const char *name, uint64_t size, const char *note,
		       opf_done_fn done, void *argument)
{
	struct opf_label_volume *entry = opf_label_find(&device->label, name);
	struct opf_volume *volume = entry ? entry->owner : NULL;
	int rc;

	if (!volume || entry->is_standby)
		return done(argument, volume ? -EBUSY : -ENOENT,
			    volume ? BUSY : "there is no such volume");
	if (volume->busy || (volume->copy && size && size != entry->size))
		return done(argument, -EBUSY, BUSY);
	if (size && size < entry->size)
		return done(argument, -EINVAL, "a volume cannot shrink");
	volume->old_size = entry->size;
	volume->old_note = strdup(entry->note ?: "");
	if (!volume->old_note)
		return done(argument, -ENOMEM, NULL);
	begin(volume, done, argument);
	rc = opf_label_resize(&device->label, entry, size ?: entry->size);
	if (!rc && note)
		rc = opf_label_set_note(&device->label, entry, note);
	if (!rc && !(volume->other_runs = copy_runs(entry)))
		rc = -ENOMEM;
	if (!rc)
		return allocate(volume);
	revert_update(volume);
	end(volume, rc, label_error(rc));
}

/* Deleting */

static void wiped(struct opf_wipe *wipe, int rc, const char *why)
{
	end(wipe->volume, rc, why);
}

static void marked(struct opf_commit *commit, int rc)
{
	struct opf_volume *volume = volume_of(commit);

	if (rc)
		end(volume, rc, "cannot write the label");
	else
		opf_wipe_start(&volume->wipe);
}

static void mark_for_wiping(struct opf_volume *volume)
{
	if (volume->entry->wiping && !volume->device->label_is_stale)
		return marked(&volume->commit, 0);
	volume->entry->wiping = true;
	volume->entry->is_standby = false;
	commit(volume, marked);
}

/* SPDK still touches the bdev after its destructor, so this runs as a message. */
static void after_withdrawal(void *argument)
{
	struct opf_volume *volume = argument;

	volume->exposed = false;
	if (volume->deleting)
		mark_for_wiping(volume);
	else
		volume_release(volume);
}

void opf_volume_withdrawn(struct opf_volume *volume)
{
	spdk_thread_send_msg(volume->device->thread, after_withdrawal, volume);
}

static void withdraw(struct opf_volume *volume)
{
	if (!volume->withdrawing) {
		volume->withdrawing = true;
		opf_volume_unclaim(volume);
		spdk_bdev_unregister(&volume->bdev, NULL, NULL);
	}
}

void opf_volume_wipe(struct opf_device *device, struct opf_label_volume *entry, uint64_t until,
		     opf_done_fn done, void *argument)
{
	struct opf_volume *volume = entry->owner ?: volume_new(device, entry);

	if (!volume)
		return done(argument, -ENOMEM, NULL);
	if (volume->busy || volume->copy)
		return done(argument, -EBUSY, BUSY);
	begin(volume, done, argument);
	volume->deleting = true;
	volume->wipe = (struct opf_wipe){.volume = volume, .until = until, .done = wiped};
	if (volume->exposed)
		withdraw(volume);
	else
		mark_for_wiping(volume);
}

void opf_volume_delete(struct opf_device *device, const char *name, opf_done_fn done,
		       void *argument)
{
	struct opf_label_volume *entry =
		opf_label_find(&device->label, name) ?: find_deleted(device, name);

	if (entry)
		opf_volume_wipe(device, entry, 0, done, argument);
	else if (device->label_is_stale) /* The label on the medium may still list it. */
		done(argument, -EIO, "cannot write the label");
	else
		done(argument, -ENOENT, "there is no such volume");
}

void opf_volume_mark_discarded(struct opf_label_volume *entry)
{
	strcpy(entry->name, ":moved");
	entry->wiping = true;
	entry->is_standby = false;
}

/* The device's monitor tries a failed write again, and the wipe waits for that. */
static void discarded(struct opf_commit *commit, int rc)
{
	(void)rc;
	end(volume_of(commit), 0, NULL);
}

void opf_volume_discard(struct opf_volume *standby, opf_done_fn done, void *argument)
{
	if (!standby->entry)
		return done(argument, 0, NULL);
	opf_volume_mark_discarded(standby->entry);
	begin(standby, done, argument);
	commit(standby, discarded);
}

void opf_volume_leave_copy(struct opf_volume *volume)
{
	struct opf_device *device = volume ? volume->device : NULL;

	if (!volume)
		return;
	device->users++;
	volume->copy = NULL;
	volume_release(volume);
	if (device->ready)
		opf_volumes_resume_wipes(device);
	opf_device_put(device);
}

/* Opening and closing a device's volumes */

static void resumed_wipe_done(void *unused, int rc, const char *why)
{
	(void)unused;
	if (rc)
		SPDK_ERRLOG("A deleted volume's space is not free yet: %s\n",
			    why ?: spdk_strerror(-rc));
}

void opf_volumes_resume_wipes(struct opf_device *device)
{
	const struct opf_label_volume *paused =
		device->format_is_paused ? opf_device_unformatted(&device->label) : NULL;
	struct opf_label_volume *entry, *next;

	TAILQ_FOREACH_SAFE(entry, &device->label.volumes, link, next) {
		if (entry->wiping && !entry->owner && entry != paused)
			opf_volume_wipe(device, entry, 0, resumed_wipe_done, NULL);
	}
}

int opf_volume_expose(struct opf_device *device, struct opf_label_volume *entry)
{
	struct opf_volume *volume = volume_new(device, entry);
	int rc;

	if (!volume)
		return -ENOMEM;
	/* An earlier target may have left writes of it unsynced. */
	if (device->file)
		volume->needed_sync = device->file->last_started + 1;
	if ((rc = opf_volume_register(volume)))
		volume_release(volume);
	return rc;
}

int opf_volumes_expose(struct opf_device *device, const char **why)
{
	struct opf_label_volume *entry;

	TAILQ_FOREACH(entry, &device->label.volumes, link) {
		int rc;

		if (entry->wiping || entry->is_standby)
			continue;
		if (entry->block_size < spdk_bdev_get_block_size(device->bdev)) {
			*why = LARGE_SECTORS;
			return -ENOTSUP;
		}
		if ((rc = opf_volume_expose(device, entry)) == -EEXIST)
			*why = "a volume on the device has the name of another bdev";
		if (rc)
			return rc;
	}
	return 0;
}

void opf_volumes_withdraw(struct opf_device *device)
{
	struct opf_label_volume *entry;

	TAILQ_FOREACH(entry, &device->label.volumes, link) {
		struct opf_volume *volume = entry->owner;

		if (volume && volume->copy)
			opf_copy_fail(volume->copy, -ENODEV, "a device has been closed");
		if (volume && volume->exposed)
			withdraw(volume);
	}
}
