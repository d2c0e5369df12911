/* A volume's I/O path. It touches no metadata. */
#include "spdk/env.h"
#include "spdk/thread.h"

#include "target/compat/compat.h"
#include "target/copy/copier.h"
#include "target/tenant/core_tenant.h"

/* A volume has channels of its own, so that its device can change beneath them. */
struct volume_channel {
	struct opf_device_channel device; /* A copy of what is in `holder`. */
	struct spdk_io_channel *holder;
};

static struct opf_volume *volume_of(const struct spdk_bdev_io *io)
{
	return io->bdev->ctxt;
}

static struct opf_clear_list *clears_beside(const struct spdk_bdev_io *io)
{
	return &volume_of(io)->clears[spdk_env_get_current_core()];
}

static struct spdk_io_channel *block_channel(struct spdk_io_channel *channel)
{
	return ((struct opf_device_channel *)spdk_io_channel_get_ctx(channel))->block;
}

static void fail(struct spdk_bdev_io *io, int rc)
{
	if (rc == -ENOLINK)
		return spdk_bdev_io_complete_nvme_status(io, 0, SPDK_NVME_SCT_PATH,
							 SPDK_NVME_SC_INTERNAL_PATH_ERROR);
	spdk_bdev_io_complete(io, rc == -ENOMEM ? SPDK_BDEV_IO_STATUS_NOMEM :
						  SPDK_BDEV_IO_STATUS_FAILED);
}

static void complete(struct spdk_bdev_io *io, int rc, uint16_t status)
{
	if (rc)
		fail(io, rc);
	else
		spdk_bdev_io_complete_nvme_status(io, 0, status >> 8, status & 0xff);
}

/* The volume's copier if it has one in that mode, and `io` changes data. */
static struct opf_copier *copier_for(const struct spdk_bdev_io *io, enum opf_copy_mode mode)
{
	struct opf_copier *copier =
		atomic_load_explicit(&volume_of(io)->copier, memory_order_acquire);

	return copier && copier->map.mode == mode && io->type != SPDK_BDEV_IO_TYPE_READ &&
			       io->type != SPDK_BDEV_IO_TYPE_FLUSH ?
		       copier :
		       NULL;
}

static void mirrored(void *argument)
{
	struct opf_held_io *held = argument;

	complete(spdk_bdev_io_from_ctx(held), held->rc, held->status);
}

/* A write that has failed may have changed data too. */
static void mirror_and_complete(struct spdk_bdev_io *io, int rc, uint16_t status)
{
	struct opf_copier *copier = copier_for(io, OPF_COPY_MIRROR);
	struct opf_held_io *held = (struct opf_held_io *)io->driver_ctx;

	held->rc = rc;
	held->status = status;
	if (!copier || !opf_copier_hold(copier, io, mirrored))
		complete(io, rc, status);
}

static void child_done(struct spdk_bdev_io *child, bool success, void *argument)
{
	struct spdk_bdev_io *io = argument;
	uint16_t status = 0;
	uint32_t cdw0;
	int sct, sc;

	if (!success) {
		spdk_bdev_io_get_nvme_status(child, &cdw0, &sct, &sc);
		status = sct << 8 | sc;
	}
	spdk_bdev_free_io(child);
	opf_volume_note_io(io);
	if (io->type == SPDK_BDEV_IO_TYPE_FLUSH)
		status = opf_volume_flushed(volume_of(io), status);
	mirror_and_complete(io, 0, status);
}

/* The bdev layer has split the request at extent boundaries. */
static void transfer(struct spdk_io_channel *channel, struct spdk_bdev_io *io, bool has_buffer)
{
	const struct opf_volume *volume = volume_of(io);
	uint64_t length = opf_bdev_io_length(io), buffer = 0, adjacent;
	uint64_t at = opf_volume_locate(volume, opf_bdev_io_offset(io), &adjacent);
	int rc;

	for (int i = 0; i < io->u.bdev.iovcnt; i++)
		buffer += io->u.bdev.iovs[i].iov_len;
	/* A memory device would copy all of a longer buffer, into the next volume if need be. */
	if (!has_buffer || buffer != length || length > adjacent)
		return fail(io, -EINVAL);
	/* A mirror must hear of the end of each write. */
	if (!copier_for(io, OPF_COPY_MIRROR) &&
	    opf_bypass_transfer(volume->device, spdk_io_channel_get_ctx(channel), io, at))
		return;
	opf_volume_note_io(io);
	rc = (io->type == SPDK_BDEV_IO_TYPE_READ ? spdk_bdev_readv : spdk_bdev_writev)(
		volume->device->desc, block_channel(channel), io->u.bdev.iovs, io->u.bdev.iovcnt,
		at, length, child_done, io);
	if (rc)
		fail(io, rc);
}

/* A Deallocate has up to 256 ranges, which SPDK submits at once. They run one after another. */
static void cleared(struct opf_clear *clear, int rc)
{
	struct spdk_bdev_io *io = spdk_bdev_io_from_ctx(clear);
	struct opf_clear *next = TAILQ_NEXT(clear, link);

	opf_volume_note_io(io);
	TAILQ_REMOVE(clears_beside(io), clear, link);
	if (next)
		opf_clear_start(next);
	mirror_and_complete(io, rc, 0);
}

static void clear_range(struct spdk_io_channel *channel, struct spdk_bdev_io *io)
{
	struct opf_clear *clear = (struct opf_clear *)io->driver_ctx;
	struct opf_clear_list *clears = clears_beside(io);
	struct opf_volume *volume = volume_of(io);

	*clear = (struct opf_clear){
		.desc = volume->device->desc,
		.channel = block_channel(channel),
		.volume = volume,
		.tenant = opf_core_tenants_submitting(),
		.offset = opf_bdev_io_offset(io),
		.length = opf_bdev_io_length(io),
		/* Not where that would give up blocks that the volume was promised. */
		.deallocate = io->type == SPDK_BDEV_IO_TYPE_UNMAP &&
			      !opf_space_is_allocated(volume->device) &&
			      spdk_bdev_io_type_supported(volume->device->bdev, io->type),
		.done = cleared,
	};
	opf_volume_note_io(io);
	TAILQ_INSERT_TAIL(clears, clear, link);
	if (TAILQ_FIRST(clears) == clear)
		opf_clear_start(clear);
}

static void start(struct spdk_io_channel *channel, struct spdk_bdev_io *io)
{
	const struct opf_device *device = volume_of(io)->device;
	int rc;

	if (io->type == SPDK_BDEV_IO_TYPE_READ)
		return spdk_bdev_io_get_buf(io, transfer, opf_bdev_io_length(io));
	if (device->memory)
		opf_bypass_end_zcopy();
	switch (io->type) {
	case SPDK_BDEV_IO_TYPE_WRITE:
		return transfer(channel, io, true);
	case SPDK_BDEV_IO_TYPE_UNMAP:
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
		return clear_range(channel, io);
	case SPDK_BDEV_IO_TYPE_FLUSH:
		rc = spdk_bdev_flush_blocks(device->desc, block_channel(channel), 0,
					    spdk_bdev_get_num_blocks(device->bdev), child_done, io);
		break;
	default:
		return spdk_bdev_io_complete_nvme_status(io, 0, SPDK_NVME_SCT_GENERIC,
							 SPDK_NVME_SC_INVALID_OPCODE);
	}
	if (rc)
		fail(io, rc);
}

static void old_data_saved(void *held)
{
	struct spdk_bdev_io *io = spdk_bdev_io_from_ctx(held);

	start(spdk_bdev_io_get_io_channel(io), io);
}

static void submit(struct spdk_io_channel *channel, struct spdk_bdev_io *io)
{
	struct opf_copier *copier = copier_for(io, OPF_COPY_INSTANT);

	if (!block_channel(channel))
		fail(io, -EIO);
	else if (!copier || !opf_copier_hold(copier, io, old_data_saved))
		start(channel, io);
}

/* Not Reset: one tenant must not reset the device under the others. */
static bool supports(void *context, enum spdk_bdev_io_type type)
{
	const struct opf_volume *volume = context;

	return opf_bdev_supports(NULL, type) &&
	       spdk_bdev_io_type_supported(volume->device->bdev, type);
}

static int channel_create(void *argument, void *context)
{
	const struct opf_volume *volume = argument;
	struct volume_channel *channel = context;

	*channel = (struct volume_channel){.holder = spdk_get_io_channel(volume->device)};
	if (!channel->holder)
		return -ENOMEM;
	channel->device = *(struct opf_device_channel *)spdk_io_channel_get_ctx(channel->holder);
	return 0;
}

static void channel_destroy(void *volume, void *context)
{
	struct volume_channel *channel = context;

	(void)volume;
	if (channel->holder)
		spdk_put_io_channel(channel->holder);
}

static void change_channel(struct spdk_io_channel_iter *iter)
{
	struct opf_volume *volume = spdk_io_channel_iter_get_io_device(iter);
	void *channel = spdk_io_channel_get_ctx(spdk_io_channel_iter_get_channel(iter));

	channel_destroy(volume, channel);
	channel_create(volume, channel);
	spdk_for_each_channel_continue(iter, 0);
}

static void channels_changed(struct spdk_io_channel_iter *iter, int status)
{
	struct opf_volume *volume = spdk_io_channel_iter_get_ctx(iter);

	(void)status;
	volume->done(volume->argument, 0, NULL);
}

void opf_volume_change_channels(struct opf_volume *volume, opf_done_fn done, void *argument)
{
	volume->done = done;
	volume->argument = argument;
	spdk_for_each_channel(volume, change_channel, volume, channels_changed);
}

static int destruct(void *volume)
{
	opf_volume_withdrawn(volume);
	return 0;
}

static const struct spdk_bdev_fn_table functions = {
	.destruct = destruct,
	.submit_request = submit,
	.io_type_supported = supports,
	.get_io_channel = spdk_get_io_channel,
};

/* A host that has found a write cache goes on flushing it. */
void opf_volume_describe_device(struct opf_volume *volume)
{
	volume->bdev.write_cache |= volume->device->bdev->write_cache;
	volume->bdev.optimal_io_boundary =
		volume->device->label.extent_size / volume->bdev.blocklen;
}

static int claim(struct opf_volume *volume)
{
	if (!volume->is_claimed)
		volume->is_claimed =
			!spdk_bdev_module_claim_bdev(&volume->bdev, NULL, &opf_volume_module);
	return volume->is_claimed ? 0 : -EBUSY;
}

void opf_volume_unclaim(struct opf_volume *volume)
{
	if (volume->is_claimed)
		spdk_bdev_module_release_bdev(&volume->bdev);
	volume->is_claimed = false;
}

int opf_volume_set_incomplete(struct opf_volume *volume, const char **why)
{
	if (opf_label_add_ids(&volume->device->label, volume->entry))
		return *why = "the label of the destination's device is full", -E2BIG;
	if (claim(volume))
		return *why = "a subsystem has the destination", -EBUSY;
	volume->entry->is_incomplete = true;
	return 0;
}

int opf_volume_register(struct opf_volume *volume)
{
	struct spdk_bdev *bdev = &volume->bdev;
	int rc;

	bdev->ctxt = volume;
	bdev->name = strcpy(volume->name, volume->entry->name);
	bdev->product_name = "nvmeopf volume";
	bdev->module = &opf_volume_module;
	bdev->fn_table = &functions;
	bdev->blocklen = volume->entry->block_size;
	bdev->blockcnt = volume->entry->size / bdev->blocklen;
	bdev->acwu = OPF_LABEL_BLOCK_SIZE / bdev->blocklen;
	bdev->split_on_optimal_io_boundary = true;
	opf_volume_describe_device(volume);
	memcpy(&bdev->uuid, volume->entry->uuid, sizeof(bdev->uuid));
	spdk_io_device_register(volume, channel_create, channel_destroy,
				sizeof(struct volume_channel), bdev->name);
	volume->has_channels = true;
	rc = spdk_bdev_register(bdev);
	volume->exposed = rc == 0;
	if (volume->exposed && volume->entry->is_incomplete)
		claim(volume);
	return rc;
}

struct spdk_bdev *opf_volume_device(struct spdk_bdev *bdev)
{
	const struct opf_volume *volume = bdev->ctxt;

	return bdev->module == &opf_volume_module ? volume->device->bdev : bdev;
}

const uint8_t *opf_volume_origin(const struct spdk_bdev *bdev)
{
	const struct opf_volume *volume = opf_volume_of(bdev);

	if (!volume)
		return bdev->uuid.u.raw;
	return opf_id_is_set(volume->entry->origin) ? volume->entry->origin :
						      volume->device->label.uuid;
}

bool opf_volume_fills_reads(const struct spdk_bdev *bdev)
{
	const struct opf_volume *volume = bdev->ctxt;

	return bdev->module == &opf_volume_module && volume->device->kind.fills_reads;
}

static bool has_no_devices(void)
{
	return TAILQ_EMPTY(&opf_devices);
}

static int module_init(void)
{
	opf_compat_bdev_module_awaits(&opf_volume_module, has_no_devices);
	return 0;
}

static void module_fini_start(void)
{
	struct opf_device *device, *next;

	TAILQ_FOREACH_SAFE(device, &opf_devices, link, next)
		opf_device_close(device);
}

static int context_size(void)
{
	return sizeof(union {
		struct opf_clear clear;
		struct opf_memory_io memory;
		struct opf_held_io held;
	});
}

/*
 * The module has no examine callback. A device opens only when asked to, whatever a tenant's data
 * looks like.
 */
struct spdk_bdev_module opf_volume_module = {
	.name = "opf_volume",
	.module_init = module_init,
	.fini_start = module_fini_start,
	.get_ctx_size = context_size,
};

SPDK_BDEV_MODULE_REGISTER(opf_volume, &opf_volume_module)
