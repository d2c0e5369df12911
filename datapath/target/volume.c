/*
 * A volume's life. A crash at any step leaves a label that tells the truth: extents are exposed
 * only once they are recorded, and free only once they are zero.
 */
#include "target/volume.h"

#include "spdk/env.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "spdk/thread.h"

#define BUSY "the volume is being created, changed or deleted"

static struct opf_run *copy_runs(const struct opf_label_volume *entry)
{
	size_t size = entry->run_count * sizeof(*entry->runs);
	struct opf_run *runs = malloc(size);

	return runs ? memcpy(runs, entry->runs, size) : NULL;
}

static struct opf_volume *volume_new(struct opf_store *store, struct opf_label_volume *entry)
{
	size_t cores = spdk_env_get_last_core() + 1;
	struct opf_volume *volume = calloc(1, sizeof(*volume) + cores * sizeof(*volume->clears));

	if (!volume || !(volume->runs = copy_runs(entry))) {
		free(volume);
		return NULL;
	}
	for (size_t i = 0; i < cores; i++)
		TAILQ_INIT(&volume->clears[i]);
	volume->store = store;
	volume->entry = entry;
	volume->core = store->core;
	entry->owner = volume;
	store->users++;
	return volume;
}

/* Frees `volume` unless it is in use. Its entry in the label, if any, stays. */
static void volume_release(struct opf_volume *volume)
{
	struct opf_store *store = volume->store;

	if (volume->exposed || volume->busy)
		return;
	if (volume->entry)
		volume->entry->owner = NULL;
	free(volume->runs);
	free(volume);
	opf_store_put(store);
}

static void begin(struct opf_volume *volume, opf_done_fn done, void *argument)
{
	volume->busy = true;
	volume->done = done;
	volume->argument = argument;
}

static void end(struct opf_volume *volume, int rc, const char *why)
{
	volume->done(volume->argument, rc, why);
	volume->busy = volume->deleting = false;
	volume_release(volume);
}

static void commit(struct opf_volume *volume, void (*then)(struct opf_commit *commit, int rc))
{
	volume->commit.done = then;
	opf_store_commit(volume->store, &volume->commit);
}

static struct opf_volume *volume_of(struct opf_commit *commit)
{
	return opf_container_of(commit, struct opf_volume, commit);
}

static void forget(struct opf_volume *volume)
{
	opf_label_remove(&volume->store->label, volume->entry);
	volume->entry = NULL;
}

static struct opf_label_volume *find(struct opf_store *store, const char *name, bool wiping)
{
	struct opf_label_volume *entry;

	TAILQ_FOREACH(entry, &store->label.volumes, link) {
		if (entry->wiping == wiping && strcmp(entry->name, name) == 0)
			break;
	}
	return entry;
}

/* Creating */

/* Until a write succeeds the medium may have the volume, so it stays listed as one to wipe. */
static void creation_undone(struct opf_commit *commit, int rc)
{
	struct opf_volume *volume = volume_of(commit);

	if (!rc)
		forget(volume);
	end(volume, rc ?: -EIO,
	    rc ? "cannot write the label" : "the volume could not be recorded and exposed");
}

static void recorded(struct opf_commit *recording, int rc)
{
	struct opf_volume *volume = volume_of(recording);

	if (!rc && !volume->store->closing && opf_volume_register(volume) == 0)
		return end(volume, 0, NULL);
	volume->entry->wiping = true;
	commit(volume, creation_undone);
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
		return "a volume needs a name of 1 to 95 bytes, and a size of one or more whole blocks";
	default:
		return NULL;
	}
}

void opf_volume_create(struct opf_store *store, const char *name, const struct spdk_uuid *uuid,
		       uint64_t size, const char *note, opf_done_fn done, void *argument)
{
	struct opf_label_volume *entry;
	struct opf_volume *volume;
	int rc;

	if (find(store, name, false) || spdk_bdev_get_by_name(name))
		return done(argument, -EEXIST, "a volume or another bdev has that name");
	rc = opf_label_add(&store->label, name, uuid->u.raw, size, &entry);
	if (rc)
		return done(argument, rc, label_error(rc));
	rc = opf_label_set_note(&store->label, entry, note);
	if (rc || !(volume = volume_new(store, entry))) {
		opf_label_remove(&store->label, entry);
		return done(argument, rc ?: -ENOMEM, label_error(rc));
	}
	begin(volume, done, argument);
	commit(volume, recorded);
}

/* Updating */

static void end_update(struct opf_volume *volume, int rc, const char *why)
{
	struct opf_label *label = &volume->store->label;

	/* No host has seen the new extents, so they are still zero. */
	if (rc) {
		opf_label_resize(label, volume->entry, volume->old_size);
		opf_label_set_note(label, volume->entry, volume->old_note);
	} else if (volume->entry->size != volume->old_size && !volume->withdrawing) {
		spdk_bdev_notify_blockcnt_change(&volume->bdev,
						 volume->entry->size / label->block_size);
	}
	free(volume->old_note);
	free(volume->other_runs);
	volume->other_runs = NULL;
	end(volume, rc, why);
}

static void runs_replaced(struct opf_errand *errand)
{
	end_update(opf_container_of(errand, struct opf_volume, errand), 0, NULL);
}

/* Once an errand has been to every core, none is reading the old runs. */
static void updated(struct opf_commit *commit, int rc)
{
	struct opf_volume *volume = volume_of(commit);

	if (rc)
		return end_update(volume, rc, "cannot write the label");
	volume->other_runs = atomic_exchange(&volume->runs, volume->other_runs);
	volume->errand = (struct opf_errand){.done = runs_replaced};
	opf_errand_start(&volume->errand);
}

void opf_volume_update(struct opf_store *store, const char *name, uint64_t size, const char *note,
		       opf_done_fn done, void *argument)
{
	struct opf_label_volume *entry = find(store, name, false);
	struct opf_volume *volume = entry ? entry->owner : NULL;
	int rc;

	if (!volume)
		return done(argument, -ENOENT, "there is no such volume");
	if (volume->busy)
		return done(argument, -EBUSY, BUSY);
	if (size && size < entry->size)
		return done(argument, -EINVAL, "a volume cannot shrink");
	volume->old_size = entry->size;
	volume->old_note = strdup(entry->note ?: "");
	if (!volume->old_note)
		return done(argument, -ENOMEM, NULL);
	begin(volume, done, argument);
	rc = opf_label_resize(&store->label, entry, size ?: entry->size);
	if (!rc && note)
		rc = opf_label_set_note(&store->label, entry, note);
	if (!rc && !(volume->other_runs = copy_runs(entry)))
		rc = -ENOMEM;
	if (rc)
		end_update(volume, rc, label_error(rc));
	else
		commit(volume, updated);
}

/* Deleting */

static void freed(struct opf_commit *commit, int rc)
{
	end(volume_of(commit), rc, "cannot write the label");
}

static void wipe_flushed(struct spdk_bdev_io *io, bool success, void *volume)
{
	if (io)
		spdk_bdev_free_io(io);
	if (!success)
		return end(volume, -EIO, "cannot wipe the volume");
	forget(volume);
	commit(volume, freed);
}

static void wiped(struct opf_clear *clear, int rc)
{
	struct opf_volume *volume = opf_container_of(clear, struct opf_volume, clear);
	struct opf_store *store = volume->store;

	if (rc || !spdk_bdev_io_type_supported(store->bdev, SPDK_BDEV_IO_TYPE_FLUSH))
		wipe_flushed(NULL, !rc, volume);
	else if (spdk_bdev_flush_blocks(store->desc, store->channel, 0,
					spdk_bdev_get_num_blocks(store->bdev), wipe_flushed,
					volume))
		wipe_flushed(NULL, false, volume);
}

static void marked(struct opf_commit *commit, int rc)
{
	struct opf_volume *volume = volume_of(commit);
	struct opf_store *store = volume->store;

	if (rc)
		return end(volume, rc, "cannot write the label");
	volume->clear = (struct opf_clear){
		.desc = store->desc,
		.channel = store->channel,
		.volume = volume,
		.length = volume->entry->size,
		.cancelled = &store->closing,
		.done = wiped,
	};
	opf_clear_start(&volume->clear);
}

static void mark_for_wiping(struct opf_volume *volume)
{
	volume->entry->wiping = true;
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
	spdk_thread_send_msg(volume->store->thread, after_withdrawal, volume);
}

static void withdraw(struct opf_volume *volume)
{
	if (!volume->withdrawing) {
		volume->withdrawing = true;
		spdk_bdev_unregister(&volume->bdev, NULL, NULL);
	}
}

static void delete_entry(struct opf_store *store, struct opf_label_volume *entry, opf_done_fn done,
			 void *argument)
{
	struct opf_volume *volume = entry->owner ?: volume_new(store, entry);

	if (!volume)
		return done(argument, -ENOMEM, NULL);
	if (volume->busy)
		return done(argument, -EBUSY, BUSY);
	begin(volume, done, argument);
	volume->deleting = true;
	if (volume->exposed)
		withdraw(volume);
	else
		mark_for_wiping(volume);
}

void opf_volume_delete(struct opf_store *store, const char *name, opf_done_fn done, void *argument)
{
	struct opf_label_volume *entry = find(store, name, false) ?: find(store, name, true);

	if (entry)
		delete_entry(store, entry, done, argument);
	else
		done(argument, -ENOENT, "there is no such volume");
}

/* With the store */

static void resumed_wipe_done(void *unused, int rc, const char *why)
{
	(void)unused;
	if (rc)
		SPDK_ERRLOG("A deleted volume's space is not free yet: %s\n",
			    why ?: spdk_strerror(-rc));
}

int opf_volumes_expose(struct opf_store *store)
{
	struct opf_label_volume *entry;

	TAILQ_FOREACH(entry, &store->label.volumes, link) {
		struct opf_volume *volume;
		int rc;

		if (entry->wiping) {
			delete_entry(store, entry, resumed_wipe_done, NULL);
			continue;
		}
		volume = volume_new(store, entry);
		if (!volume)
			return -ENOMEM;
		rc = opf_volume_register(volume);
		if (rc) {
			volume_release(volume);
			return rc;
		}
	}
	return 0;
}

void opf_volumes_withdraw(struct opf_store *store)
{
	struct opf_label_volume *entry;

	TAILQ_FOREACH(entry, &store->label.volumes, link) {
		struct opf_volume *volume = entry->owner;

		if (volume && volume->exposed)
			withdraw(volume);
	}
}
