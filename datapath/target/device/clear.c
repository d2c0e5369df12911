#include "target/device/clear.h"

#include "spdk/nvme_spec.h"

#include "target/thread/sleep.h"
#include "target/volume/volume.h"

#define FIRST_STEP OPF_MIB
#define MAX_STEP (1024 * OPF_MIB)
/* A memory device does the work inside the call. Steps grow while the call stays this short. */
#define SHORT_CALL_NS (50 * OPF_NS_PER_US)

static void next_step(struct opf_clear *clear);

static void step_done(struct spdk_bdev_io *io, bool success, void *argument)
{
	struct opf_clear *clear = argument;
	uint32_t cdw0;
	int sct, sc;

	spdk_bdev_io_get_nvme_status(io, &cdw0, &sct, &sc);
	spdk_bdev_free_io(io);
	if (success)
		next_step(clear);
	else
		clear->done(clear, sct == SPDK_NVME_SCT_PATH ? -ENOLINK : -EIO);
}

static void finish(struct opf_clear *clear)
{
	struct spdk_bdev *bdev = spdk_bdev_desc_get_bdev(clear->desc);
	int rc;

	if (!clear->flushes || !spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH))
		return clear->done(clear, 0);
	clear->flushes = false;
	rc = spdk_bdev_flush_blocks(clear->desc, clear->channel, 0, spdk_bdev_get_num_blocks(bdev),
				    step_done, clear);
	if (rc)
		clear->done(clear, rc);
}

static void next_step(struct opf_clear *clear)
{
	uint64_t at = clear->offset, length = clear->length, began = opf_clock_ns(), ended;
	int rc;

	if (!clear->length)
		return finish(clear);
	if (clear->cancelled && *clear->cancelled)
		return clear->done(clear, -ECANCELED);
	if (clear->volume)
		at = opf_volume_locate(clear->volume, clear->offset, &length);
	length = opf_min(length, opf_min(clear->length, clear->step));
	clear->offset += length;
	clear->length -= length;
	rc = (clear->deallocate ? spdk_bdev_unmap : spdk_bdev_write_zeroes)(
		clear->desc, clear->channel, at, length, step_done, clear);
	if (rc)
		return clear->done(clear, rc);
	ended = opf_clock_ns();
	opf_stay_awake(ended + OPF_STEP_NS);
	if (clear->step < MAX_STEP && ended - began < SHORT_CALL_NS)
		clear->step *= 2;
}

void opf_clear_start(struct opf_clear *clear)
{
	clear->step = FIRST_STEP;
	next_step(clear);
}
