/* A link's region, and the rings that stand in for its socket. */
#include <sys/epoll.h>

#include "os/doorbell.h"
#include "os/shm_socket.h"
#include "target/shm/mapping.h"
#include "target/transport/transport.h"

#define HEADER_SIZE sizeof(struct opf_pdu_command)

static void start_polling(struct opf_link *link)
{
	struct opf_shm *shm = &link->shm;

	shm->active_ns = opf_reactor.engine.now_ns;
	if (shm->polled || link->ending)
		return;
	shm->polled = true;
	TAILQ_INSERT_TAIL(&opf_reactor.polled, link, shm.poll_link);
	if (opf_mapping_state(shm->mapping) == OPF_MAPPING_UNSEALED) {
		/* This is the host's first doorbell, so it has mapped the region. */
		opf_mapping_ask(shm->mapping, 0, shm->region.data - shm->region.base);
		opf_mapping_page_in(shm->mapping);
	} else {
		opf_ring_want_doorbell(&shm->region.commands, false);
	}
}

void opf_shm_stop_polling(struct opf_link *link)
{
	if (link->shm.polled)
		TAILQ_REMOVE(&opf_reactor.polled, link, shm.poll_link);
	link->shm.polled = false;
}

/* The bytes are counted first, so that two cores cannot both take the last of the room. */
bool opf_shm_reserve(struct opf_link *link)
{
	link->core_tenant->shared_bytes += link->shm.data_size;
	if ((link->core_tenant->totals->shared_bytes += link->shm.data_size) <=
	    opf_reactor.shm_listener.limit)
		return true;
	opf_shm_unreserve(link);
	return false;
}

void opf_shm_unreserve(struct opf_link *link)
{
	link->core_tenant->shared_bytes -= link->shm.data_size;
	link->core_tenant->totals->shared_bytes -= link->shm.data_size;
}

static void lay_out(struct opf_shm *shm)
{
	shm->region =
		opf_region_at(opf_mapping_base(shm->mapping), shm->offer.ring_size, shm->data_size);
	opf_ring_want_doorbell(&shm->region.commands, true);
}

/* From now on the link's socket is its doorbell. */
static void switch_to_region(struct opf_link *link)
{
	struct epoll_event event = {EPOLLIN | EPOLLRDHUP | EPOLLET, {.ptr = link}};

	opf_conn_share(&link->conn, &link->shm.region, link->shm.direct);
	link->core_tenant->shm_connections++;
	/* It may have been readable on TCP, but its ring must wait for the first doorbell. */
	opf_link_set_readable(link, false);
	if (epoll_ctl(opf_reactor.epoll_fd, EPOLL_CTL_MOD, link->fd, &event))
		opf_link_end(link, "its doorbell cannot be watched");
}

bool opf_shm_begin(struct opf_link *link, int fd)
{
	struct opf_shm *shm = &link->shm;

	if (!opf_shm_reserve(link))
		return false;
	shm->mapping = opf_mapping_create(link->core_tenant->id,
					  opf_region_size(shm->offer.ring_size, shm->data_size));
	if (!shm->mapping) {
		opf_shm_unreserve(link);
		return false;
	}
	/* Its page fault is short, since the host does not have the memory yet. */
	lay_out(shm);
	if (!opf_shm_socket_send(fd, shm->offer.proof, OPF_SECRET_SIZE,
				 opf_mapping_fd(shm->mapping))) {
		opf_shm_end(link);
		return false;
	}
	close(link->fd);
	link->fd = fd;
	switch_to_region(link);
	return true;
}

void opf_shm_begin_in_guest(struct opf_link *link)
{
	if (link->ending || !opf_conn_is_quiet(&link->conn))
		return;
	lay_out(&link->shm);
	switch_to_region(link);
}

void opf_shm_end(struct opf_link *link)
{
	if (!link->shm.mapping)
		return;
	opf_shm_unreserve(link);
	opf_mapping_free(link->shm.mapping);
	link->shm.mapping = NULL;
}

static struct opf_doorbell doorbell_of(const struct opf_link *link)
{
	return (struct opf_doorbell){link->fd, link->shm.in_guest ? link->auth.tls : NULL,
				     opf_reactor.tls_scratch};
}

/* Asks for the pages of a command's data. The engine refuses data that is too long or outside. */
static bool ask_for_data(struct opf_shm *shm, const struct opf_cmd *cmd)
{
	const struct opf_region *region = &shm->region;

	return !cmd->sgl_length || cmd->sgl_length > opf_reactor.engine.config.max_io_size ||
	       !opf_region_holds(region, cmd->sgl_offset, cmd->sgl_length) ||
	       opf_mapping_ask(shm->mapping, region->data - region->base + cmd->sgl_offset,
			       cmd->sgl_length);
}

/*
 * Whether the data of all these commands is in memory. If not, the pager starts on it. Anything but
 * a bare command ends the connection, so the engine finds these same commands in the stream.
 */
static bool have_data(struct opf_shm *shm, const struct opf_pdu_command *commands, size_t count)
{
	bool have = true;

	for (size_t i = 0; i < count; i++)
		have &= ask_for_data(shm, &commands[i].cmd);
	if (!have)
		opf_mapping_page_in(shm->mapping);
	return have;
}

size_t opf_shm_read(struct opf_link *link)
{
	struct opf_shm *shm = &link->shm;
	struct iovec iov[2];
	/* The commands stay in the ring until they can be served. */
	struct opf_ring ring = shm->region.commands;
	ssize_t length;
	size_t first;

	if (opf_mapping_state(shm->mapping) != OPF_MAPPING_READY)
		return 0;
	if ((length = opf_ring_consume(&ring, iov)) < 0) {
		opf_link_end(link, "its ring holds more than it can");
		return 0;
	}
	start_polling(link);
	/* A copy, so that the host cannot name other data once it has been checked. */
	length = opf_min((size_t)length, OPF_SCRATCH_SIZE) / HEADER_SIZE * HEADER_SIZE;
	first = opf_min((size_t)length, iov[0].iov_len);
	memcpy(mempcpy(opf_reactor.scratch, iov[0].iov_base, first), iov[1].iov_base,
	       length - first);
	if (!have_data(shm, (const void *)opf_reactor.scratch, length / HEADER_SIZE))
		return 0;
	shm->region.commands.at += length;
	opf_conn_received(&link->conn, (struct iovec[2]){{opf_reactor.scratch, length}}, length);
	return length;
}

size_t opf_shm_write(struct opf_link *link)
{
	struct opf_ring *responses = &link->shm.region.responses;
	size_t length = opf_ring_produce(responses, &link->conn.writer);

	if (opf_ring_take_doorbell(responses))
		opf_doorbell_ring(doorbell_of(link));
	start_polling(link);
	opf_conn_written(&link->conn, length, false);
	return length;
}

void opf_shm_handle_doorbell(struct opf_link *link)
{
	if (!opf_doorbell_clear(doorbell_of(link)) || link->hung_up)
		opf_link_end(link, NULL);
	start_polling(link);
}

static void poll_ring(struct opf_link *link)
{
	struct opf_ring *commands = &link->shm.region.commands;
	bool quiet = opf_reactor.engine.now_ns - link->shm.active_ns > opf_reactor.spin_ns;

	if (quiet)
		opf_ring_want_doorbell(commands, true);
	if (opf_ring_unread(commands) >= HEADER_SIZE)
		opf_link_set_readable(link, true);
	else if (quiet)
		opf_shm_stop_polling(link);
}

void opf_shm_poll(void)
{
	struct opf_link *link, *next;

	TAILQ_FOREACH_SAFE(link, &opf_reactor.polled, shm.poll_link, next) {
		enum opf_mapping_state state = opf_mapping_state(link->shm.mapping);

		if (state == OPF_MAPPING_REFUSED)
			opf_link_end(link, "its region cannot be sealed");
		else if (state == OPF_MAPPING_READY && !link->readers)
			poll_ring(link);
	}
}
