/* A drive's I/O path. A request is a task, which goes to the drive as one command or several. */
#include "spdk/env.h"
#include "spdk/log.h"

#include "target/nvme_drive.h"
#include "target/sleep.h"

/* What one task may have in the drive at once. */
#define MAX_COMMANDS 8
/* As much as Write Zeroes can name in blocks of 512 bytes. */
#define MAX_ZEROING (32 * OPF_MIB)
#define MAX_DEALLOCATION (1024 * OPF_MIB)

struct task {
	struct channel *channel;
	TAILQ_ENTRY(task) link, waiting_link;
	bool waiting;
	uint64_t at, length, sent; /* In bytes. */
	unsigned commands;	   /* In the drive. */
	uint32_t progressed;	   /* The channel's `seconds` when one last began or ended. */
	enum opf_zeroing zeroing;
	struct spdk_nvme_status status; /* The first failure. */
};

struct channel {
	struct opf_drive *drive;
	/* Taken at the first request, since SPDK makes channels on threads that never have one. */
	struct spdk_nvme_qpair *queue;
	struct spdk_poller *poller, *clock;
	/* Counted and not read from a clock, so that a target that was paused blames no drive. */
	uint32_t seconds;
	TAILQ_HEAD(, task) tasks, waiting; /* All; and those that found the queue full. */
};

static void advance_or_wait(struct task *task);

static bool has_failed(const struct task *task)
{
	return task->status.sct || task->status.sc;
}

static void fail(struct task *task, uint8_t code)
{
	if (!has_failed(task))
		task->status.sc = code;
}

/* Commands */

static void command_done(void *argument, const struct spdk_nvme_cpl *cpl)
{
	struct task *task = argument;

	task->commands--;
	task->progressed = task->channel->seconds;
	if (spdk_nvme_cpl_is_error(cpl) && !has_failed(task))
		task->status = cpl->status;
	if (!task->waiting)
		advance_or_wait(task);
}

/* The task's buffer from where it has got to, with `*length` cut to what follows there. */
static void *next_buffer(const struct task *task, const struct spdk_bdev_io *io, uint64_t *length)
{
	const struct iovec *iov = io->u.bdev.iovs, *end = iov + io->u.bdev.iovcnt;
	uint64_t skip = task->sent;

	for (; iov < end && skip >= iov->iov_len; iov++)
		skip -= iov->iov_len;
	if (iov == end)
		return NULL;
	*length = opf_min(*length, iov->iov_len - skip);
	return (char *)iov->iov_base + skip;
}

static int send_transfer(struct task *task, uint64_t sector, uint64_t *length)
{
	const struct spdk_bdev_io *io = spdk_bdev_io_from_ctx(task);
	const struct opf_drive *drive = task->channel->drive;
	void *buffer;

	*length = opf_min(*length, drive->max_transfer);
	buffer = next_buffer(task, io, length);
	/* The driver would both complete and refuse a command with such a buffer. */
	if (!buffer || (uintptr_t)buffer % 4 || *length % drive->sector_size ||
	    spdk_vtophys(buffer, NULL) == SPDK_VTOPHYS_ERROR)
		return -EINVAL;
	return (io->type == SPDK_BDEV_IO_TYPE_READ ? spdk_nvme_ns_cmd_read :
						     spdk_nvme_ns_cmd_write)(
		drive->ns, task->channel->queue, buffer, sector, *length / drive->sector_size,
		command_done, task, 0);
}

/* Never by Deallocate, which a drive is free to ignore. */
static int send_zeroing(struct task *task, uint64_t sector, uint64_t *length)
{
	const struct opf_drive *drive = task->channel->drive;
	uint32_t count;

	*length = opf_min(*length,
			  task->zeroing == OPF_ZEROING_LARGE ? MAX_ZEROING : drive->max_transfer);
	count = *length / drive->sector_size;
	if (task->zeroing == OPF_ZEROING_WRITE)
		return spdk_nvme_ns_cmd_write(drive->ns, task->channel->queue, drive->zeros, sector,
					      count, command_done, task, 0);
	return spdk_nvme_ns_cmd_write_zeroes(drive->ns, task->channel->queue, sector, count,
					     command_done, task, drive->zeroing_flags);
}

static int send_deallocation(struct task *task, uint64_t sector, uint64_t *length)
{
	const struct opf_drive *drive = task->channel->drive;
	struct spdk_nvme_dsm_range range = {.starting_lba = sector};

	*length = opf_min(*length, MAX_DEALLOCATION);
	range.length = *length / drive->sector_size;
	return spdk_nvme_ns_cmd_dataset_management(drive->ns, task->channel->queue,
						   SPDK_NVME_DSM_ATTR_DEALLOCATE, &range, 1,
						   command_done, task);
}

/* Sends a command for up to `*length` bytes, and leaves there how many it covers. */
static int send_command(struct task *task, uint64_t *length)
{
	const struct spdk_bdev_io *io = spdk_bdev_io_from_ctx(task);
	const struct opf_drive *drive = task->channel->drive;
	uint64_t sector = (task->at + task->sent) / drive->sector_size;

	if (drive->cut_off || !task->channel->queue)
		return -ENXIO;
	switch (io->type) {
	case SPDK_BDEV_IO_TYPE_FLUSH:
		return spdk_nvme_ns_cmd_flush(drive->ns, task->channel->queue, command_done, task);
	case SPDK_BDEV_IO_TYPE_UNMAP:
		return send_deallocation(task, sector, length);
	case SPDK_BDEV_IO_TYPE_WRITE_ZEROES:
		return send_zeroing(task, sector, length);
	default:
		return send_transfer(task, sector, length);
	}
}

/* Tasks */

/* Drives limit Write Zeroes in a place that this SPDK does not read, so we find out by trying. */
static void try_next_zeroing(struct task *task)
{
	struct opf_drive *drive = task->channel->drive;

	if (spdk_bdev_io_from_ctx(task)->type != SPDK_BDEV_IO_TYPE_WRITE_ZEROES ||
	    task->zeroing == OPF_ZEROING_WRITE || task->status.sct != SPDK_NVME_SCT_GENERIC ||
	    (task->status.sc != SPDK_NVME_SC_INVALID_FIELD &&
	     task->status.sc != SPDK_NVME_SC_INVALID_OPCODE))
		return;
	drive->zeroing = ++task->zeroing;
	task->status = (struct spdk_nvme_status){0};
	task->sent = 0;
}

static void finish(struct task *task)
{
	struct spdk_bdev_io *io = spdk_bdev_io_from_ctx(task);
	struct spdk_nvme_status status = task->status;

	TAILQ_REMOVE(&task->channel->tasks, task, link);
	if (has_failed(task) && task->channel->drive->cut_off)
		status = (struct spdk_nvme_status){.sc = SPDK_NVME_SC_INTERNAL_DEVICE_ERROR};
	else if (has_failed(task))
		SPDK_ERRLOG("%s: %s at block %" PRIu64 "\n", task->channel->drive->bdev.name,
			    spdk_nvme_cpl_get_status_string(&status), task->at / OPF_DRIVE_BLOCK);
	spdk_bdev_io_complete_nvme_status(io, 0, status.sct, status.sc);
}

/* Sends what the task may send, or finishes it. False if the queue is full. */
static bool advance(struct task *task)
{
	if (!task->commands)
		try_next_zeroing(task);
	while (task->sent < task->length && task->commands < MAX_COMMANDS && !has_failed(task)) {
		uint64_t length = task->length - task->sent;
		int rc = send_command(task, &length);

		if (rc == -ENOMEM)
			return false;
		if (rc) {
			fail(task, rc == -EINVAL ? SPDK_NVME_SC_INVALID_FIELD :
						   SPDK_NVME_SC_INTERNAL_DEVICE_ERROR);
			break;
		}
		task->sent += length;
		task->commands++;
		task->progressed = task->channel->seconds;
	}
	if (!task->commands)
		finish(task);
	return true;
}

static void advance_or_wait(struct task *task)
{
	struct channel *channel = task->channel;
	bool others_first = !TAILQ_EMPTY(&channel->waiting) && task->sent < task->length;

	if (others_first || !advance(task)) {
		task->waiting = true;
		TAILQ_INSERT_TAIL(&channel->waiting, task, waiting_link);
	}
}

/* Channels */

static void resume_waiting(struct channel *channel)
{
	struct task *task;

	while ((task = TAILQ_FIRST(&channel->waiting))) {
		TAILQ_REMOVE(&channel->waiting, task, waiting_link);
		task->waiting = false;
		if (!advance(task)) {
			task->waiting = true;
			TAILQ_INSERT_HEAD(&channel->waiting, task, waiting_link);
			return;
		}
	}
}

static int channel_poll(void *argument)
{
	struct channel *channel = argument;
	struct spdk_nvme_qpair *queue = channel->queue;
	int reaped = 0;

	if (TAILQ_EMPTY(&channel->tasks))
		return 0;
	if (channel->drive->cut_off) {
		/* This fails its commands. */
		channel->queue = NULL;
		spdk_nvme_ctrlr_free_io_qpair(queue);
	} else {
		reaped = spdk_nvme_qpair_process_completions(queue, 0);
	}
	resume_waiting(channel);
	/* Nothing would wake the reactor for the drive's answer. */
	opf_stay_awake(opf_clock_ns() + OPF_STEP_NS);
	return reaped > 0;
}

static int channel_tick(void *argument)
{
	struct channel *channel = argument;
	const struct task *task;

	channel->seconds++;
	TAILQ_FOREACH(task, &channel->tasks, link) {
		if (task->commands &&
		    channel->seconds - task->progressed > channel->drive->options.timeout_seconds)
			channel->drive->timed_out = true;
	}
	return 0;
}

static void channel_start(struct channel *channel)
{
	channel->queue = opf_keeper_lend_queue(channel->drive);
	if (!channel->queue) {
		SPDK_ERRLOG("%s has fewer I/O queues than the target has cores that use it\n",
			    channel->drive->bdev.name);
		return;
	}
	channel->poller = SPDK_POLLER_REGISTER(channel_poll, channel, 0);
	channel->clock = SPDK_POLLER_REGISTER(channel_tick, channel, SPDK_SEC_TO_USEC);
}

static int channel_create(void *drive, void *context)
{
	struct channel *channel = context;

	*channel = (struct channel){.drive = drive};
	TAILQ_INIT(&channel->tasks);
	TAILQ_INIT(&channel->waiting);
	return 0;
}

static void channel_destroy(void *drive, void *context)
{
	struct channel *channel = context;

	spdk_poller_unregister(&channel->poller);
	spdk_poller_unregister(&channel->clock);
	if (channel->queue)
		opf_keeper_return_queue(drive, channel->queue);
}

void opf_drive_register_channels(struct opf_drive *drive)
{
	spdk_io_device_register(drive, channel_create, channel_destroy, sizeof(struct channel),
				drive->bdev.name);
}

/* Requests */

void opf_drive_transfer(struct spdk_io_channel *own, struct spdk_bdev_io *io, uint64_t at)
{
	struct channel *channel = spdk_io_channel_get_ctx(own);
	struct task *task = (struct task *)io->driver_ctx;

	if (!channel->poller && !channel->drive->cut_off)
		channel_start(channel);
	if (TAILQ_EMPTY(&channel->tasks))
		opf_stay_awake(opf_clock_ns() + OPF_STEP_NS);
	*task = (struct task){
		.channel = channel,
		.at = at,
		/* A Flush is one command, whatever its range. */
		.length = io->type == SPDK_BDEV_IO_TYPE_FLUSH ?
				  1 :
				  io->u.bdev.num_blocks * OPF_DRIVE_BLOCK,
		.zeroing = channel->drive->zeroing,
	};
	TAILQ_INSERT_TAIL(&channel->tasks, task, link);
	advance_or_wait(task);
}

static void begin(struct spdk_io_channel *channel, struct spdk_bdev_io *io, bool has_buffer)
{
	if (has_buffer)
		opf_drive_transfer(channel, io, io->u.bdev.offset_blocks * OPF_DRIVE_BLOCK);
	else
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_FAILED);
}

void opf_drive_submit(struct spdk_io_channel *channel, struct spdk_bdev_io *io)
{
	if (io->type == SPDK_BDEV_IO_TYPE_READ)
		spdk_bdev_io_get_buf(io, begin, io->u.bdev.num_blocks * OPF_DRIVE_BLOCK);
	else if (opf_drive_supports(io->bdev->ctxt, io->type))
		begin(channel, io, true);
	else
		spdk_bdev_io_complete_nvme_status(io, 0, SPDK_NVME_SCT_GENERIC,
						  SPDK_NVME_SC_INVALID_OPCODE);
}

bool opf_drive_supports(void *drive, enum spdk_bdev_io_type type)
{
	return type == SPDK_BDEV_IO_TYPE_READ || type == SPDK_BDEV_IO_TYPE_WRITE ||
	       type == SPDK_BDEV_IO_TYPE_FLUSH || type == SPDK_BDEV_IO_TYPE_WRITE_ZEROES ||
	       (type == SPDK_BDEV_IO_TYPE_UNMAP && ((struct opf_drive *)drive)->deallocates);
}

int opf_drive_task_size(void)
{
	return sizeof(struct task);
}
