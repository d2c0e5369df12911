#include "target/bypass.h"

#include <stdatomic.h>

#include "spdk/thread.h"

#include "target/file.h"
#include "target/model.h"
#include "target/nvme.h"

static const struct {
	const char *module;
	opf_transfer_fn transfer;
} devices[] = {
	{"opf_file", opf_file_transfer},
	{"opf_model", opf_model_transfer},
	{"opf_nvme", opf_drive_transfer},
};

static atomic_bool is_enabled = true;

void opf_bypass_enable(bool enabled)
{
	is_enabled = enabled;
}

/* A completion inside a submission would cost a message, and SPDK delivers few in a turn. */
static int complete_copied(void *argument)
{
	struct opf_io_list copied = TAILQ_HEAD_INITIALIZER(copied);
	struct opf_way *way = argument;
	struct spdk_bdev_io *io;

	if (TAILQ_EMPTY(&way->copied))
		return 0;
	TAILQ_CONCAT(&copied, &way->copied, module_link);
	while ((io = TAILQ_FIRST(&copied))) {
		TAILQ_REMOVE(&copied, io, module_link);
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_SUCCESS);
	}
	return 1;
}

static void copy(struct opf_way *way, struct spdk_bdev_io *io, uint8_t *memory)
{
	const struct iovec *iov = io->u.bdev.iovs, *end = iov + io->u.bdev.iovcnt;

	for (; iov < end; memory += iov++->iov_len) {
		if (io->type == SPDK_BDEV_IO_TYPE_READ)
			memcpy(iov->iov_base, memory, iov->iov_len);
		else
			memcpy(memory, iov->iov_base, iov->iov_len);
	}
	TAILQ_INSERT_TAIL(&way->copied, io, module_link);
}

bool opf_bypass_transfer(const struct opf_store *store, struct opf_way *way,
			 struct spdk_bdev_io *io, uint64_t at)
{
	if (!atomic_load_explicit(&is_enabled, memory_order_relaxed))
		return false;
	if (way->poller)
		copy(way, io, store->memory + at);
	else if (way->own)
		store->transfer(way->own, io, at);
	return way->poller || way->own;
}

static int way_create(void *argument, void *context)
{
	const struct opf_store *store = argument;
	struct opf_way *way = context;

	*way = (struct opf_way){.block = spdk_bdev_get_io_channel(store->desc)};
	if (!way->block)
		return -ENOMEM;
	TAILQ_INIT(&way->copied);
	if (store->memory)
		way->poller = SPDK_POLLER_REGISTER(complete_copied, way, 0);
	else if (store->transfer)
		way->own = store->bdev->fn_table->get_io_channel(store->bdev->ctxt);
	return 0;
}

static void way_destroy(void *store, void *context)
{
	struct opf_way *way = context;

	(void)store;
	spdk_poller_unregister(&way->poller);
	if (way->own)
		spdk_put_io_channel(way->own);
	spdk_put_io_channel(way->block);
}

void opf_bypass_register(struct opf_store *store)
{
	const struct spdk_bdev *bdev = store->bdev;

	for (size_t i = 0; i < opf_count_of(devices); i++) {
		if (strcmp(bdev->module->name, devices[i].module) == 0)
			store->transfer = devices[i].transfer;
	}
	spdk_io_device_register(store, way_create, way_destroy, sizeof(struct opf_way), bdev->name);
}
