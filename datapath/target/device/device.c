#include "target/device/device.h"

#include "spdk/env.h"
#include "spdk/thread.h"

#include "target/volume/volume.h"

struct opf_store_list opf_stores = TAILQ_HEAD_INITIALIZER(opf_stores);

struct opf_store *opf_store_find(const char *name)
{
	struct opf_store *store;

	TAILQ_FOREACH(store, &opf_stores, link) {
		if (store->ready && strcmp(spdk_bdev_get_name(store->bdev), name) == 0)
			break;
	}
	return store;
}

static unsigned count_on(uint32_t core)
{
	const struct opf_store *store;
	unsigned count = 0;

	TAILQ_FOREACH(store, &opf_stores, link)
		count += store->core == core && !store->closing;
	return count;
}

uint32_t opf_stores_emptiest_core(void)
{
	uint32_t best = spdk_env_get_first_core(), core;

	SPDK_ENV_FOREACH_CORE(core) {
		if (count_on(core) < count_on(best))
			best = core;
	}
	return best;
}

void opf_store_put(struct opf_store *store)
{
	if (--store->users || !store->closing)
		return;
	TAILQ_REMOVE(&opf_stores, store, link);
	if (store->has_label)
		opf_label_fini(&store->label);
	if (store->channel)
		spdk_put_io_channel(store->channel);
	spdk_bdev_module_release_bdev(store->bdev);
	spdk_bdev_close(store->desc);
	spdk_dma_free(store->buffer);
	spdk_io_device_unregister(store, free);
}

void opf_store_close(struct opf_store *store)
{
	if (store->closing)
		return;
	store->users++;
	store->closing = true;
	store->ready = false;
	opf_store_stop_watching(store);
	if (store->has_label)
		opf_volumes_withdraw(store);
	opf_store_put(store);
}

void opf_store_erase(struct opf_store *store, struct opf_clear *clear)
{
	clear->desc = store->desc;
	clear->channel = store->channel;
	/* What a drive leaves after Deallocate is its own affair. */
	clear->deallocate = store->file;
	clear->flushes = true;
	clear->cancelled = &store->closing;
	opf_clear_start(clear);
}

/* Writing the label */

static void commit_begin(struct opf_store *store);

static void commit_end(struct opf_store *store, int rc)
{
	struct opf_commit *commit;

	store->users++;
	store->label_is_stale = rc;
	while ((commit = STAILQ_FIRST(&store->writing))) {
		STAILQ_REMOVE_HEAD(&store->writing, link);
		commit->done(commit, rc);
	}
	store->committing = false;
	commit_begin(store);
	opf_store_put(store);
}

/* Each copy is written and flushed before the other is touched, so one is always whole. */
static void commit_step(struct spdk_bdev_io *io, bool success, void *argument)
{
	struct opf_store *store = argument;
	unsigned step = store->step++;
	uint64_t at = (store->first_copy ^ step / 2) * OPF_LABEL_SIZE;
	int rc;

	if (io)
		spdk_bdev_free_io(io);
	if (!success || store->failed_syncs != opf_store_failed_syncs(store)) {
		/* The copy that failed may be torn, so the other must not be the next to be
		 * written. */
		store->first_copy ^= step ? (step - 1) / 2 : 0;
		return commit_end(store, -EIO);
	}
	if (step == 4)
		return commit_end(store, 0);
	if (step % 2 == 0)
		rc = spdk_bdev_write(store->desc, store->channel, store->buffer, at,
				     store->label_length, commit_step, store);
	else if (spdk_bdev_io_type_supported(store->bdev, SPDK_BDEV_IO_TYPE_FLUSH))
		rc = spdk_bdev_flush(store->desc, store->channel, at, store->label_length,
				     commit_step, store);
	else
		return commit_step(NULL, true, store);
	if (rc)
		commit_step(NULL, false, store);
}

static void commit_begin(struct opf_store *store)
{
	if (store->committing || STAILQ_EMPTY(&store->waiting))
		return;
	store->committing = true;
	STAILQ_CONCAT(&store->writing, &store->waiting);
	store->label.generation++;
	store->label_length = opf_label_encode(&store->label, store->buffer);
	store->step = 0;
	store->failed_syncs = opf_store_failed_syncs(store);
	commit_step(NULL, true, store);
}

void opf_store_commit(struct opf_store *store, struct opf_commit *commit)
{
	STAILQ_INSERT_TAIL(&store->waiting, commit, link);
	commit_begin(store);
}
