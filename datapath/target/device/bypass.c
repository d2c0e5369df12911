#include "target/device/bypass.h"

#include <stdatomic.h>

#include "spdk/thread.h"
#include "spdk/util.h"

#include "core/wire/region.h"
#include "target/bdev/file.h"
#include "target/bdev/model.h"
#include "target/bdev/nvme/nvme.h"
#include "target/transport/transport.h"

static const struct opf_device_kind kinds[] = {
	{"malloc", .fills_reads = true, .takes_any_memory = true, .is_memory = true},
	{"opf_file", .fills_reads = true, .takes_any_memory = true, .transfer = opf_file_transfer},
	{"opf_model", .fills_reads = true, .takes_any_memory = true,
	 .transfer = opf_model_transfer},
	{"opf_nvme", .fills_reads = true, .transfer = opf_drive_transfer,
	 .health = opf_drive_health},
};

static atomic_bool is_enabled = true;
static __thread struct spdk_thread *collector;
static __thread STAILQ_HEAD(loan_list, opf_loan) finished;
static __thread struct opf_request *offered;

void opf_bypass_enable(bool enabled)
{
	is_enabled = enabled;
}

void opf_bypass_collect(bool collects)
{
	while (opf_bypass_complete())
		continue;
	STAILQ_INIT(&finished);
	collector = collects ? spdk_get_thread() : NULL;
}

bool opf_bypass_complete(void)
{
	struct loan_list batch = STAILQ_HEAD_INITIALIZER(batch);
	struct opf_loan *loan;

	if (STAILQ_EMPTY(&finished))
		return false;
	STAILQ_CONCAT(&batch, &finished);
	while ((loan = STAILQ_FIRST(&batch))) {
		STAILQ_REMOVE_HEAD(&batch, link);
		if (loan->req)
			opf_request_lend(loan->req, loan->memory);
		spdk_bdev_io_complete(spdk_bdev_io_from_ctx(loan), SPDK_BDEV_IO_STATUS_SUCCESS);
	}
	return true;
}

void opf_bypass_recall(void)
{
	if (!LIST_EMPTY(&opf_core.engine.loans))
		opf_engine_recall_loans(&opf_core.engine);
}

void opf_bypass_offer(struct opf_request *req)
{
	offered = req;
}

/* Not for a part of a request, nor for the read behind a Compare. */
static bool can_lend(const struct spdk_bdev_io *io)
{
	const struct iovec *iov = io->u.bdev.iovs;

	return offered && offered->cmd.opcode == OPF_OP_READ && !offered->shared &&
	       iov->iov_base == offered->data && iov->iov_len == offered->length;
}

/* The fetch overlaps the work on the rest of the batch. */
static void prefetch(const uint8_t *memory, size_t length)
{
	for (size_t at = 0; at < length; at += OPF_CACHE_LINE)
		__builtin_prefetch(memory + at, 0, 2);
}

static void use_memory(struct spdk_bdev_io *io, uint8_t *memory)
{
	struct iovec range = {memory, io->u.bdev.num_blocks * io->bdev->blocklen};
	bool collects = collector == spdk_get_thread();
	struct opf_loan *loan = (struct opf_loan *)io->driver_ctx;

	loan->req = collects && can_lend(io) ? offered : NULL;
	loan->memory = memory;
	if (io->type == SPDK_BDEV_IO_TYPE_WRITE)
		spdk_iovcpy(io->u.bdev.iovs, io->u.bdev.iovcnt, &range, 1);
	else if (loan->req)
		prefetch(memory, opf_min(range.iov_len, OPF_PAGE));
	else
		spdk_iovcpy(&range, 1, io->u.bdev.iovs, io->u.bdev.iovcnt);
	if (collects)
		STAILQ_INSERT_TAIL(&finished, loan, link);
	else
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_SUCCESS);
}

bool opf_bypass_transfer(const struct opf_store *store, struct opf_way *way,
			 struct spdk_bdev_io *io, uint64_t at)
{
	if (!atomic_load_explicit(&is_enabled, memory_order_relaxed))
		return false;
	if (store->memory)
		use_memory(io, store->memory + at);
	else if (way->own)
		store->kind.transfer(way->own, io, at);
	return store->memory || way->own;
}

static int way_create(void *argument, void *context)
{
	const struct opf_store *store = argument;
	struct opf_way *way = context;

	*way = (struct opf_way){.block = spdk_bdev_get_io_channel(store->desc)};
	if (!way->block)
		return -ENOMEM;
	if (store->kind.transfer)
		way->own = store->bdev->fn_table->get_io_channel(store->bdev->ctxt);
	return 0;
}

static void way_destroy(void *store, void *context)
{
	struct opf_way *way = context;

	(void)store;
	if (way->own)
		spdk_put_io_channel(way->own);
	spdk_put_io_channel(way->block);
}

void opf_bypass_register(struct opf_store *store)
{
	const struct spdk_bdev *bdev = store->bdev;

	for (size_t i = 0; i < opf_count_of(kinds); i++) {
		if (strcmp(bdev->module->name, kinds[i].module) == 0)
			store->kind = kinds[i];
	}
	spdk_io_device_register(store, way_create, way_destroy, sizeof(struct opf_way), bdev->name);
}
