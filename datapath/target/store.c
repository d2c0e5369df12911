#include "target/store.h"

#include "spdk/env.h"
#include "spdk/thread.h"

#include "target/clear.h"
#include "target/release.h"
#include "target/volume.h"

struct opening {
	struct opf_store *store;
	struct opf_clear clear;
	struct opf_commit commit;
	bool erases;
	unsigned copy;
	int read_rc[2];
	opf_done_fn done;
	void *argument;
};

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
	if (store->has_label)
		opf_volumes_withdraw(store);
	opf_store_put(store);
}

/* Writing the label */

static void commit_begin(struct opf_store *store);

static void commit_end(struct opf_store *store, int rc)
{
	struct opf_commit *commit;

	store->users++;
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
	if (!success) {
		/* The copy that failed may be torn, so the other must not be the next to be
		 * written. */
		store->first_copy ^= (step - 1) / 2;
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
	commit_step(NULL, true, store);
}

void opf_store_commit(struct opf_store *store, struct opf_commit *commit)
{
	STAILQ_INSERT_TAIL(&store->waiting, commit, link);
	commit_begin(store);
}

/* Opening */

static void open_end(struct opening *opening, int rc, const char *why)
{
	struct opf_store *store = opening->store;

	if (!rc && store->closing)
		rc = -ENODEV;
	if (!rc && (rc = opf_volumes_expose(store)) == -EEXIST)
		why = "a volume on the device has the name of another bdev";
	if (rc)
		opf_store_close(store);
	else
		store->ready = true;
	opf_store_put(store);
	opening->done(opening->argument, rc, why);
	free(opening);
}

static void label_written(struct opf_commit *commit, int rc)
{
	open_end(opf_container_of(commit, struct opening, commit), rc,
		 rc ? "cannot write the label" : NULL);
}

static void write_label(struct opening *opening)
{
	opening->commit.done = label_written;
	opf_store_commit(opening->store, &opening->commit);
}

static uint64_t device_size(const struct spdk_bdev *bdev)
{
	return spdk_bdev_get_num_blocks(bdev) * spdk_bdev_get_block_size(bdev);
}

static void erase_flushed(struct spdk_bdev_io *io, bool success, void *opening)
{
	spdk_bdev_free_io(io);
	if (success)
		write_label(opening);
	else
		open_end(opening, -EIO, "cannot erase the device");
}

/* The zeros must be durable before a label calls that space free. */
static void erased(struct opf_clear *clear, int rc)
{
	struct opening *opening = opf_container_of(clear, struct opening, clear);
	struct opf_store *store = opening->store;

	if (!rc && !spdk_bdev_io_type_supported(store->bdev, SPDK_BDEV_IO_TYPE_FLUSH))
		return write_label(opening);
	rc = rc	   ?:
		     spdk_bdev_flush(store->desc, store->channel, 0, device_size(store->bdev),
				     erase_flushed, opening);
	if (rc)
		open_end(opening, rc, "cannot erase the device");
}

static void format(struct opening *opening)
{
	struct opf_store *store = opening->store;
	struct spdk_uuid uuid;
	int rc;

	spdk_uuid_generate(&uuid);
	rc = opf_label_init(&store->label, device_size(store->bdev),
			    spdk_bdev_get_block_size(store->bdev), uuid.u.raw);
	if (rc)
		return open_end(
			opening, rc,
			"a device needs 9 MiB or more, in blocks of a power of two up to 4 KiB");
	store->has_label = true;
	opening->clear = (struct opf_clear){
		.desc = store->desc,
		.channel = store->channel,
		.length = device_size(store->bdev),
		.cancelled = &store->closing,
		.done = erased,
	};
	opf_clear_start(&opening->clear);
}

static const char *label_error(int rc)
{
	switch (rc) {
	case -ENODATA:
		return "the device has no label";
	case -EBADMSG:
		return "both copies of the device's label are damaged";
	case -ENOTSUP:
		return "the device's label is of a later version";
	default:
		return NULL;
	}
}

/* Takes the newer of the whole copies as the store's label, and has the other written first. */
static int choose_copy(struct opf_store *store, const int read_rc[2])
{
	uint64_t generation[2] = {0};
	int rc[2];

	for (unsigned i = 0; i < 2; i++) {
		struct opf_label label;

		rc[i] = read_rc[i] ?: opf_label_decode(&label, store->buffer + i * OPF_LABEL_SIZE);
		if (rc[i] == -ENOTSUP || rc[i] == -ENOMEM)
			return rc[i];
		if (!rc[i]) {
			generation[i] = label.generation;
			opf_label_fini(&label);
		}
	}
	if (rc[0] && rc[1])
		return rc[0] == -ENODATA ? rc[1] : rc[0];
	store->first_copy = generation[0] > generation[1];
	return opf_label_decode(&store->label, store->buffer + !store->first_copy * OPF_LABEL_SIZE);
}

static void copies_read(struct opening *opening)
{
	struct opf_store *store = opening->store;
	const struct opf_label *label = &store->label;
	int rc = choose_copy(store, opening->read_rc);

	if (rc)
		return open_end(opening, rc, label_error(rc));
	store->has_label = true;
	if (label->block_size != spdk_bdev_get_block_size(store->bdev) ||
	    OPF_LABEL_DATA_START + (uint64_t)label->extent_count * label->extent_size >
		    device_size(store->bdev))
		return open_end(opening, -EINVAL,
				"the device is smaller than its label says, or has other blocks");
	/* Mends a copy that is stale or damaged. */
	write_label(opening);
}

static void read_copy(struct opening *opening);

static void copy_read(struct spdk_bdev_io *io, bool success, void *argument)
{
	struct opening *opening = argument;

	spdk_bdev_free_io(io);
	opening->read_rc[opening->copy++] = success ? 0 : -EIO;
	if (opening->copy < 2)
		read_copy(opening);
	else
		copies_read(opening);
}

static void read_copy(struct opening *opening)
{
	struct opf_store *store = opening->store;
	uint64_t at = opening->copy * OPF_LABEL_SIZE;
	int rc = spdk_bdev_read(store->desc, store->channel, store->buffer + at, at, OPF_LABEL_SIZE,
				copy_read, opening);

	if (rc)
		open_end(opening, rc, rc == -EINVAL ? label_error(-ENODATA) : NULL);
}

static void begin_opening(struct opening *opening)
{
	if (opening->erases)
		format(opening);
	else
		read_copy(opening);
}

/* SPDK's memory device is one buffer that never moves, and what it lends need not be returned. */
static void memory_lent(struct spdk_bdev_io *io, bool success, void *argument)
{
	struct opening *opening = argument;

	if (success && io->u.bdev.iovcnt == 1)
		opening->store->memory = io->u.bdev.iovs->iov_base;
	spdk_bdev_free_io(io);
	begin_opening(opening);
}

static bool borrow_memory(struct opening *opening)
{
	const struct opf_store *store = opening->store;

	return store->kind.is_memory &&
	       opf_release_bdev_borrow(store->desc, store->channel, store->bdev->blockcnt,
				       memory_lent, opening) == 0;
}

static void bdev_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *store)
{
	(void)bdev;
	if (type == SPDK_BDEV_EVENT_REMOVE)
		opf_store_close(store);
}

static int claim(struct opf_store *store, const char *name)
{
	int rc;

	if (!spdk_bdev_get_by_name(name))
		return -ENODEV;
	if (spdk_bdev_open_ext(name, true, bdev_event, store, &store->desc))
		return -EBUSY;
	store->bdev = spdk_bdev_desc_get_bdev(store->desc);
	rc = spdk_bdev_module_claim_bdev(store->bdev, store->desc, &opf_volume_module);
	if (rc)
		spdk_bdev_close(store->desc);
	return rc ? -EBUSY : 0;
}

void opf_store_open(const char *name, bool format_it, uint32_t core, opf_done_fn done,
		    void *argument)
{
	struct opening *opening = calloc(1, sizeof(*opening));
	struct opf_store *store = calloc(1, sizeof(*store));
	int rc = opening && store ? claim(store, name) : -ENOMEM;

	if (rc) {
		free(opening);
		free(store);
		return done(argument, rc, rc == -EBUSY ? "the device is in use" : NULL);
	}
	*opening = (struct opening){.store = store, .done = done, .argument = argument};
	opening->erases = format_it;
	store->users = 1;
	store->core = core;
	store->thread = spdk_get_thread();
	STAILQ_INIT(&store->writing);
	STAILQ_INIT(&store->waiting);
	TAILQ_INSERT_TAIL(&opf_stores, store, link);
	opf_bypass_register(store);
	store->channel = spdk_bdev_get_io_channel(store->desc);
	store->buffer = spdk_dma_zmalloc(OPF_LABEL_DATA_START, 4 * OPF_KIB, NULL);
	if (!store->channel || !store->buffer)
		open_end(opening, -ENOMEM, NULL);
	else if (!borrow_memory(opening))
		begin_opening(opening);
}
