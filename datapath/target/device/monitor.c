/* What is wrong with a device, and trying again until it is not. */
#include "spdk/log.h"
#include "spdk/string.h"

#include "target/controller/events.h"
#include "target/volume/volume.h"

#define LOOK_US 100000
#define LOOKS_PER_RETRY 20

static const char *space_problem(int rc)
{
	if (rc == -EOPNOTSUPP)
		return "its filesystem cannot allocate the blocks that its volumes lack";
	if (rc == -ENOSPC || rc == -EDQUOT)
		return "its filesystem has no room for the blocks that its volumes lack, so a write "
		       "may fail. They get them as soon as there is room";
	return rc ? "the blocks of its volumes cannot be allocated" : NULL;
}

struct opf_health opf_store_health(const struct opf_store *store)
{
	struct opf_health health = OPF_GOOD_HEALTH;

	if (store->kind.health)
		store->kind.health(store->bdev, &health);
	if (health.problem || store->label_is_stale)
		health.critical_warning |= OPF_RELIABILITY_DEGRADED;
	if (!health.problem && store->label_is_stale)
		health.problem = "its label cannot be written and flushed. The target keeps trying";
	if (!health.problem && store->wipe_has_failed)
		health.problem = "its free space cannot be wiped. The target keeps trying";
	health.problem = health.problem ?: space_problem(store->space_rc);
	return health;
}

static void label_retried(struct opf_commit *commit, int rc)
{
	struct opf_store *store = opf_container_of(commit, struct opf_store, retry);

	(void)rc;
	opf_store_put(store);
}

static void retry_label(struct opf_store *store)
{
	if (store->committing)
		return;
	store->has_losses_to_record = false;
	store->users++;
	store->retry.done = label_retried;
	opf_store_commit(store, &store->retry);
}

static void space_retried(struct opf_space *space, int rc)
{
	struct opf_store *store = space->store;

	store->space_rc = rc;
	space->store = NULL;
	opf_store_put(store);
}

static void retry_space(struct opf_store *store)
{
	if (store->space.store)
		return;
	store->users++;
	store->space = (struct opf_space){.store = store, .done = space_retried};
	opf_space_restore(&store->space, store->space_rc);
}

/* The label's next write shows whether syncs work again. */
void opf_store_note_failed_sync(struct opf_store *store)
{
	if (!store->file || !store->file->sync_error)
		return;
	SPDK_ERRLOG("%s: a sync has failed: %s\n", spdk_bdev_get_name(store->bdev),
		    spdk_strerror(store->file->sync_error));
	opf_volumes_note_failed_sync(store);
	store->file->sync_error = 0;
	store->label_is_stale = true;
	store->has_losses_to_record |= opf_volumes_record_losses(store);
}

static int look(void *argument)
{
	struct opf_store *store = argument;
	uint8_t warning;

	opf_store_note_failed_sync(store);
	if (store->has_losses_to_record)
		retry_label(store);
	warning = opf_store_health(store).critical_warning;
	if (warning & ~store->critical_warning)
		opf_events_warn(store->label.uuid, warning & ~store->critical_warning);
	store->critical_warning = warning;
	if (++store->looks % LOOKS_PER_RETRY)
		return SPDK_POLLER_IDLE;
	store->has_losses_to_record |= opf_volumes_record_losses(store);
	if (store->label_is_stale)
		retry_label(store);
	opf_volumes_resume_wipes(store);
	retry_space(store);
	return SPDK_POLLER_IDLE;
}

void opf_store_watch(struct opf_store *store)
{
	store->watch = SPDK_POLLER_REGISTER(look, store, LOOK_US);
}

static void last_written(struct opf_commit *commit, int rc)
{
	(void)rc;
	opf_store_put(opf_container_of(commit, struct opf_store, last_commit));
}

void opf_store_stop_watching(struct opf_store *store)
{
	if (!store->watch)
		return;
	spdk_poller_unregister(&store->watch);
	opf_store_note_failed_sync(store);
	if (!opf_volumes_record_losses(store) && !store->has_losses_to_record &&
	    !store->label_is_stale)
		return;
	store->users++;
	store->last_commit.done = last_written;
	opf_store_commit(store, &store->last_commit);
}
