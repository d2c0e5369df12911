#include "target/copy/channel.h"

#include "target/thread/sleep.h"
#include "target/transport/transport.h"

/* A copy pays so many times what its I/O costs, so it has a quarter of the lowest weight. */
#define SURCHARGE 4
/* Work that a host waits for goes ahead of the TC work that waits for the same ceiling. */
#define CEILING_LEAD_NS OPF_NS_PER_MS

static __thread LIST_HEAD(, opf_copy_channel) channels;

void opf_copy_channel_init(struct opf_copy_channel *channel, const struct opf_volume *volume)
{
	*channel = (struct opf_copy_channel){.volume = volume};
	opf_tenant_init(&channel->tenant, NULL);
	channel->tenant.surcharge = SURCHARGE;
	TAILQ_INIT(&channel->urgent);
}

static void call_done(void *argument)
{
	struct opf_copy_io *io = argument;

	io->done(io);
}

static void end(struct opf_copy_io *io, int rc)
{
	io->rc = rc;
	opf_cores_call(io->origin, call_done, io);
}

static void put_block_channel(struct opf_copy_channel *channel)
{
	if (channel->block)
		spdk_put_io_channel(channel->block);
	channel->block = NULL;
}

static void complete(struct opf_copy_io *io, int rc)
{
	opf_local_complete(&io->local, !rc && io->length);
	if (!--io->channel->executing && !opf_reactor.group)
		put_block_channel(io->channel);
	end(io, rc);
}

static void transferred(struct spdk_bdev_io *child, bool success, void *io)
{
	spdk_bdev_free_io(child);
	opf_reactor.engine.now_ns = opf_clock_ns();
	complete(io, success ? 0 : -EIO);
}

/* Only the poll loop calls this, so the block channel is of the poll group's thread. */
static void execute(struct opf_local_io *local)
{
	struct opf_copy_io *io = opf_container_of(local, struct opf_copy_io, local);
	struct opf_copy_channel *channel = io->channel;
	struct spdk_bdev_desc *desc = channel->volume->device->desc;
	uint64_t adjacent;
	int rc;

	channel->executing++;
	channel->thread = spdk_get_thread();
	if (io->begin)
		io->begin(io);
	if (!io->length)
		return complete(io, 0);
	if (!channel->block && !(channel->block = spdk_bdev_get_io_channel(desc)))
		return complete(io, -ENOMEM);
	rc = (io->kind == OPF_KIND_READ ? spdk_bdev_read : spdk_bdev_write)(
		desc, channel->block, io->buffer,
		opf_volume_locate(channel->volume, io->offset, &adjacent), io->length, transferred,
		io);
	if (rc)
		complete(io, rc);
}

static bool join_scheduler(struct opf_copy_channel *channel)
{
	struct opf_tenant *tenant = &channel->tenant;

	tenant->scheduler = opf_schedulers_get(spdk_bdev_get_name(channel->volume->device->bdev));
	if (tenant->scheduler && opf_sched_connect(tenant))
		LIST_INSERT_HEAD(&channels, channel, link);
	else
		tenant->scheduler = NULL;
	return tenant->scheduler;
}

static void arrive(void *argument)
{
	struct opf_copy_io *io = argument;
	struct opf_copy_channel *channel = io->channel;

	if (!opf_reactor.group)
		return end(io, -ESHUTDOWN);
	if (!channel->tenant.scheduler && !join_scheduler(channel))
		return end(io, -ENOMEM);
	io->local.engine = &opf_reactor.engine;
	io->local.tenant = &channel->tenant;
	io->local.execute = execute;
	opf_local_prepare(&io->local, io->kind, io->buffer, io->length);
	if (io->urgency == OPF_COPY_IN_TURN)
		opf_local_enqueue(&io->local);
	else
		TAILQ_INSERT_TAIL(&channel->urgent, io, link);
	opf_reactor_stay_awake();
}

void opf_copy_channel_submit(struct opf_copy_channel *channel, struct opf_copy_io *io)
{
	io->channel = channel;
	opf_cores_call(channel->volume->device->core, arrive, io);
}

void opf_copy_channels_poll(void)
{
	struct opf_copy_channel *channel;
	struct opf_copy_io *io, *next;

	LIST_FOREACH(channel, &channels, link) {
		TAILQ_FOREACH_SAFE(io, &channel->urgent, link, next) {
			if (io->urgency == OPF_COPY_UNDER_CEILING &&
			    !opf_ceiling_admits(&channel->tenant.scheduler->ceiling,
						opf_reactor.engine.now_ns, CEILING_LEAD_NS))
				continue;
			TAILQ_REMOVE(&channel->urgent, io, link);
			opf_local_start_now(&io->local);
		}
	}
}

void opf_copy_channels_shut(void)
{
	struct opf_copy_channel *channel;
	struct opf_request *req;
	struct opf_copy_io *io;

	LIST_FOREACH(channel, &channels, link) {
		while ((req = opf_sched_first(&channel->tenant))) {
			opf_sched_remove(&channel->tenant, req);
			end(opf_container_of(req, struct opf_copy_io, local.req), -ESHUTDOWN);
		}
		while ((io = TAILQ_FIRST(&channel->urgent))) {
			TAILQ_REMOVE(&channel->urgent, io, link);
			end(io, -ESHUTDOWN);
		}
		if (!channel->executing)
			put_block_channel(channel);
	}
}

static void put_channel(void *block)
{
	spdk_put_io_channel(block);
}

static void close_here(void *argument)
{
	struct opf_copy_channel *channel = argument;

	if (channel->tenant.scheduler) {
		opf_sched_disconnect(&channel->tenant);
		LIST_REMOVE(channel, link);
	}
	if (channel->block)
		opf_worker_send(channel->thread, put_channel, channel->block);
	opf_cores_send(opf_main_core, channel->closed, channel->argument);
}

void opf_copy_channel_close(struct opf_copy_channel *channel, void (*closed)(void *argument),
			    void *argument)
{
	channel->closed = closed;
	channel->argument = argument;
	opf_cores_send(channel->volume->device->core, close_here, channel);
}
