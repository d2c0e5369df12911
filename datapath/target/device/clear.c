#include "target/device/clear.h"

#include "spdk/nvme_spec.h"

#include "target/thread/sleep.h"
#include "target/transport/transport.h"
#include "target/volume/volume.h"

#define LEAST_STEP (64 * OPF_KIB)
/*
 * A filesystem clears holes at once, so steps grow over them. The largest must not take long when
 * it then meets scattered data.
 */
#define MAX_FILE_STEP (16 * OPF_MIB)
#define MAX_STEP (1024 * OPF_MIB)
/* How long a step should take, on a device that is otherwise idle and on one that is shared. */
#define STEP_NS OPF_NS_PER_MS
#define SHARED_STEP_NS (250 * OPF_NS_PER_US)
/* A device in memory does the work inside the call. */
#define CALL_NS (50 * OPF_NS_PER_US)

static void next_step(struct opf_clear *clear);

/* There the file device splits each step itself, by the extents that it meets. */
static bool has_fixed_steps(const struct opf_clear *clear)
{
	const struct opf_file_worker *file = clear->volume ? clear->volume->device->file : NULL;

	return file && file->is_known_filesystem;
}

static uint64_t file_paused_ns(const struct opf_clear *clear)
{
	return clear->volume && clear->volume->device->file ?
		       clear->volume->device->file->paused_ns :
		       0;
}

static bool is_in_memory(const struct opf_clear *clear)
{
	return clear->volume && opf_device_is_volatile(clear->volume->device);
}

/* Whatever every step takes, however small, is no reason to make them smaller. */
static void size_next_step(struct opf_clear *clear)
{
	uint64_t most = clear->volume && clear->volume->device->file ? MAX_FILE_STEP : MAX_STEP;
	uint64_t goal_ns = clear->pause_ns ? SHARED_STEP_NS : STEP_NS;
	uint64_t call_ns = is_in_memory(clear) ? clear->call_ns : 0;

	clear->shortest_ns = opf_min(clear->shortest_ns, clear->step_ns);
	goal_ns = opf_max(goal_ns, 3 * clear->shortest_ns);
	if (clear->step_ns > goal_ns || call_ns > CALL_NS)
		clear->step = opf_max(clear->step / 2, LEAST_STEP);
	else if (clear->step_ns < goal_ns / 2 && call_ns < CALL_NS / 2)
		clear->step = opf_min(clear->step * 2, most);
}

static int pause_ended(void *argument)
{
	struct opf_clear *clear = argument;

	spdk_poller_unregister(&clear->timer);
	next_step(clear);
	return SPDK_POLLER_BUSY;
}

static void charged(void *argument)
{
	struct opf_clear *clear = argument;

	if (!has_fixed_steps(clear))
		size_next_step(clear);
	if (clear->pause_ns) {
		opf_stay_awake(opf_clock_ns() + opf_min(clear->pause_ns, STEP_NS) + OPF_STEP_NS);
		clear->timer =
			SPDK_POLLER_REGISTER(pause_ended, clear, clear->pause_ns / OPF_NS_PER_US);
	}
	if (!clear->timer)
		next_step(clear);
}

/* On the core of the tenant that pays, or else on the device's home. */
static void charge(struct opf_clear *clear)
{
	const struct opf_device *device = clear->volume->device;
	struct opf_scheduler *scheduler = opf_schedulers_get(spdk_bdev_get_name(device->bdev));
	struct opf_core_tenant *payer = clear->tenant ? opf_core_tenants_find(clear->tenant) : NULL;

	clear->pause_ns = 0;
	if (scheduler)
		clear->pause_ns = opf_sched_charge_step(
			scheduler,
			payer && payer->tenant.scheduler == scheduler ? &payer->tenant : NULL,
			device->memory ? clear->call_ns : clear->step_ns, opf_clock_ns());
}

static void charge_and_return(void *argument)
{
	struct opf_clear *clear = argument;

	charge(clear);
	while (spdk_thread_send_msg(clear->thread, charged, clear) == -ENOMEM)
		continue;
}

/* SPDK's own transport has no scheduler. */
static void pay_for_step(struct opf_clear *clear)
{
	bool is_scheduled = clear->volume && opf_reactor.group;
	uint64_t took_ns = opf_clock_ns() - clear->began_ns;

	/* The file's own pauses left the device to others. */
	clear->step_ns = took_ns - opf_min(file_paused_ns(clear) - clear->file_paused_ns, took_ns);
	if (is_scheduled && !clear->tenant && clear->volume->device->core != opf_reactor.id)
		return opf_cores_send(clear->volume->device->core, charge_and_return, clear);
	if (is_scheduled)
		charge(clear);
	charged(clear);
}

/* Frees `io`. Returns 0 or a negative errno. */
static int outcome(struct spdk_bdev_io *io, bool success)
{
	uint32_t cdw0;
	int sct, sc;

	spdk_bdev_io_get_nvme_status(io, &cdw0, &sct, &sc);
	spdk_bdev_free_io(io);
	if (success)
		return 0;
	return sct == SPDK_NVME_SCT_PATH ? -ENOLINK : -EIO;
}

static void step_done(struct spdk_bdev_io *io, bool success, void *argument)
{
	struct opf_clear *clear = argument;
	int rc = outcome(io, success);

	if (rc)
		clear->done(clear, rc);
	else
		pay_for_step(clear);
}

static void flushed(struct spdk_bdev_io *io, bool success, void *argument)
{
	struct opf_clear *clear = argument;

	clear->done(clear, outcome(io, success));
}

static void finish(struct opf_clear *clear)
{
	struct spdk_bdev *bdev = spdk_bdev_desc_get_bdev(clear->desc);
	int rc;

	if (!clear->flushes || !spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_FLUSH))
		return clear->done(clear, 0);
	rc = spdk_bdev_flush_blocks(clear->desc, clear->channel, 0, spdk_bdev_get_num_blocks(bdev),
				    flushed, clear);
	if (rc)
		clear->done(clear, rc);
}

static void next_step(struct opf_clear *clear)
{
	uint64_t at = clear->offset, length = clear->length;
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
	clear->file_paused_ns = file_paused_ns(clear);
	clear->began_ns = opf_clock_ns();
	rc = (clear->deallocate ? spdk_bdev_unmap : spdk_bdev_write_zeroes)(
		clear->desc, clear->channel, at, length, step_done, clear);
	if (rc)
		return clear->done(clear, rc);
	clear->call_ns = opf_clock_ns() - clear->began_ns;
	opf_stay_awake(clear->began_ns + clear->call_ns + OPF_STEP_NS);
}

void opf_clear_start(struct opf_clear *clear)
{
	clear->step = has_fixed_steps(clear) ? MAX_FILE_STEP : LEAST_STEP;
	clear->shortest_ns = OPF_NS_PER_S;
	clear->thread = spdk_get_thread();
	next_step(clear);
}
