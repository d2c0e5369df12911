/* Turns the API's requests into NVMe commands. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "host/lib/host.h"

#define MAX_BLOCKS 65536
#define DATASET_DEALLOCATE 0x4
#define PRIORITY_FLAGS (OPF_LS | OPF_TC | OPF_TC_HIGH | OPF_TC_LOW)

void opf_get_info(const struct opf_host *host, struct opf_info *info, size_t size)
{
	const struct opf_queue *queue = &host->io->queue;
	uint64_t headroom = queue->credit ? queue->headroom : 0;
	const struct opf_info all = {
		.size = host->controller->size,
		.completions = queue->completions,
		.block_size = 1u << host->controller->block_shift,
		.max_io_size = host->controller->max_io_size,
		.depth = queue->depth,
		.outstanding = queue->active,
		.window = opf_queue_window(queue),
		.has_opf = queue->opf,
		.credit = queue->credit,
		.read_headroom = (headroom & UINT16_MAX) * OPF_HEADROOM_UNIT,
		.write_headroom = (headroom >> OPF_HEADROOM_BITS) * OPF_HEADROOM_UNIT,
		.has_shm = queue->region != NULL,
		.copies = queue->copies,
		.why_tcp = host->io->why_tcp,
		.reconnects = host->reconnects,
		.has_tls = host->controller->has_tls,
		.is_reconnecting = opf_queue_is_holding(queue),
		.session = host->session,
	};

	memset(info, 0, size);
	memcpy(info, &all, opf_min(size, sizeof(all)));
}

void *opf_alloc(struct opf_host *host, size_t size)
{
	return opf_buffers_alloc(host->io, size);
}

void opf_free(struct opf_host *host, void *buffer)
{
	opf_buffers_free(host->io, buffer);
}

int opf_set_window(struct opf_host *host, uint32_t window)
{
	if (window > OPF_MAX_DEPTH)
		return -EINVAL;
	host->io->queue.window = window;
	return 0;
}

/* Whether `places` more commands with these flags can be queued: 0 or a negative errno. */
static int check_queue(const struct opf_host *host, unsigned flags, unsigned places)
{
	const struct opf_queue *queue = &host->io->queue;

	if (flags & ~(PRIORITY_FLAGS | OPF_FUA) || __builtin_popcount(flags & PRIORITY_FLAGS) > 1)
		return -EINVAL;
	return opf_host_error(host) ?: queue->active + places > queue->depth ? -EAGAIN : 0;
}

static int check_range(const struct opf_host *host, uint64_t offset, uint64_t length, uint64_t max)
{
	if (!length || (offset | length) & ((1u << host->controller->block_shift) - 1))
		return -EINVAL;
	return length > max ? -E2BIG : 0;
}

static struct opf_cmd block_command(const struct opf_host *host, uint8_t opcode, uint64_t offset,
				    uint64_t length, unsigned flags)
{
	uint64_t block = offset >> host->controller->block_shift;

	return (struct opf_cmd){
		.opcode = opcode,
		.nsid = host->nsid,
		.cdw10 = block,
		.cdw11 = block >> 32,
		.cdw12 = ((length >> host->controller->block_shift) - 1) |
			 (flags & OPF_FUA ? OPF_CDW12_FUA : 0),
	};
}

/* The caller has checked the queue. */
static int submit(struct opf_host *host, const struct opf_cmd *cmd, const void *data,
		  uint32_t length, unsigned flags, opf_callback callback, void *argument)
{
	static const enum opf_priority priorities[] = {
		[0] = OPF_PRIORITY_TENANT,	 [OPF_LS] = OPF_PRIORITY_LS,
		[OPF_TC] = OPF_PRIORITY_TC,	 [OPF_TC_HIGH] = OPF_PRIORITY_HIGH,
		[OPF_TC_LOW] = OPF_PRIORITY_LOW,
	};
	struct opf_command *command = opf_queue_submit(&host->io->queue, cmd, (void *)data, length,
						       priorities[flags & PRIORITY_FLAGS]);

	host->writing = cmd->opcode != OPF_OP_READ;
	command->callback = callback;
	command->argument = argument;
	command->mark = host->written;
	return command->cid;
}

static int transfer(struct opf_host *host, uint8_t opcode, const void *buffer, uint64_t offset,
		    size_t length, unsigned flags, opf_callback callback, void *argument)
{
	struct opf_cmd cmd = block_command(host, opcode, offset, length, flags);
	int rc =
		buffer ? check_range(host, offset, length, host->controller->max_io_size) : -EINVAL;

	rc = rc ?: check_queue(host, flags, 1);
	return rc ?: submit(host, &cmd, buffer, length, flags, callback, argument);
}

int opf_read(struct opf_host *host, void *buffer, uint64_t offset, size_t length, unsigned flags,
	     opf_callback callback, void *argument)
{
	return transfer(host, OPF_OP_READ, buffer, offset, length, flags, callback, argument);
}

int opf_write(struct opf_host *host, const void *buffer, uint64_t offset, size_t length,
	      unsigned flags, opf_callback callback, void *argument)
{
	return transfer(host, OPF_OP_WRITE, buffer, offset, length, flags, callback, argument);
}

int opf_flush(struct opf_host *host, unsigned flags, opf_callback callback, void *argument)
{
	struct opf_cmd cmd = {.opcode = OPF_OP_FLUSH, .nsid = host->nsid};

	return check_queue(host, flags, 1) ?:
					     submit(host, &cmd, NULL, 0, flags, callback, argument);
}

int opf_write_zeroes(struct opf_host *host, uint64_t offset, uint64_t length, unsigned flags,
		     opf_callback callback, void *argument)
{
	struct opf_cmd cmd = block_command(host, OPF_OP_WRITE_ZEROES, offset, length, flags);
	int rc = check_range(host, offset, length,
			     (uint64_t)MAX_BLOCKS << host->controller->block_shift);

	rc = rc ?: check_queue(host, flags, 1);
	return rc ?: submit(host, &cmd, NULL, 0, flags, callback, argument);
}

int opf_deallocate(struct opf_host *host, uint64_t offset, uint64_t length, unsigned flags,
		   opf_callback callback, void *argument)
{
	struct opf_cmd cmd = {
		.opcode = OPF_OP_DATASET, .nsid = host->nsid, .cdw11 = DATASET_DEALLOCATE};
	int rc = check_range(host, offset, length,
			     (uint64_t)UINT32_MAX << host->controller->block_shift);
	struct opf_dataset_range *range;

	rc = rc ?: check_queue(host, flags, 1);
	if (rc)
		return rc;
	range = &host->ranges[opf_queue_next_slot(&host->io->queue)];
	range->blocks = length >> host->controller->block_shift;
	range->first_block = offset >> host->controller->block_shift;
	return submit(host, &cmd, range, sizeof(*range), flags, callback, argument);
}

struct fused {
	opf_callback callback;
	void *argument;
	int status, finished;
};

static void fused_half_done(void *argument, int status)
{
	struct fused *fused = argument;

	/* Report the half that failed, and not the one that fell with it. */
	if (status && (!fused->status || fused->status == OPF_SC_FUSED_FAILED))
		fused->status = status;
	if (++fused->finished < 2)
		return;
	if (fused->callback)
		fused->callback(fused->argument, fused->status);
	free(fused);
}

int opf_compare_and_write(struct opf_host *host, const void *expected, const void *buffer,
			  uint64_t offset, size_t length, unsigned flags, opf_callback callback,
			  void *argument)
{
	struct opf_cmd compare = block_command(host, OPF_OP_COMPARE, offset, length, 0);
	struct opf_cmd write = block_command(host, OPF_OP_WRITE, offset, length, flags);
	int rc = expected && buffer ?
			 check_range(host, offset, length, host->controller->max_io_size) :
			 -EINVAL;
	struct fused *fused;

	rc = rc ?: check_queue(host, flags, 2);
	if (rc)
		return rc;
	fused = malloc(sizeof(*fused));
	if (!fused)
		return -ENOMEM;
	*fused = (struct fused){.callback = callback, .argument = argument};
	compare.flags = OPF_CMD_FUSE_FIRST;
	write.flags = OPF_CMD_FUSE_SECOND;
	rc = submit(host, &compare, expected, length, flags, fused_half_done, fused);
	submit(host, &write, buffer, length, flags, fused_half_done, fused);
	return rc;
}

int opf_abort(struct opf_host *host, int ticket)
{
	struct opf_cmd cmd = {.opcode = OPF_OP_ABORT, .cdw10 = 1 | (uint32_t)ticket << 16};
	int rc;

	if (opf_queue_is_holding(&host->io->queue))
		return -EAGAIN;
	if (ticket < 0 || ticket > UINT16_MAX || !opf_queue_pending(&host->io->queue, ticket))
		return -ENOENT;
	rc = opf_push(host);
	if (rc)
		return rc;
	opf_host_serve_admin(host);
	if (opf_host_submit_admin(host, &cmd, NULL, 0, NULL, NULL))
		return opf_host_error(host) ?: -EAGAIN;
	opf_channel_send(host->admin);
	return 0;
}
