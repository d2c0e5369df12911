/* A link's socket, from accept to free. */
#include <sys/epoll.h>

#include "spdk/log.h"
#include "spdk/string.h"

#include "os/receive_buffer.h"
#include "target/transport/transport.h"

/*
 * Megabytes that wait in a socket leave the CPU's cache, and are sent by whichever core takes the
 * acknowledgements. On loopback that is the host's, and it is what limits a plain host. With our
 * own hosts, so low a limit costs a single connection about a tenth.
 */
#define PLAIN_MOST_UNSENT (256 * OPF_KIB)
#define MAX_VECTORS 512
#define QUIET_NS (400 * OPF_NS_PER_MS)

void opf_link_accept(int fd, const struct spdk_nvme_transport_id *listener)
{
	struct opf_link *link = opf_reactor.group ? calloc(1, sizeof(*link)) : NULL;
	socklen_t local = sizeof(link->local), peer = sizeof(link->peer);

	if (!link || getsockname(fd, (struct sockaddr *)&link->local, &local) ||
	    getpeername(fd, (struct sockaddr *)&link->peer, &peer)) {
		close(fd);
		return free(link);
	}
	opf_receive_buffer_widen(fd);
	link->fd = fd;
	link->listener = *listener;
	link->qpair.transport = opf_reactor.group->transport;
	opf_reactor.engine.now_ns = opf_clock_ns();
	opf_conn_init(&link->conn, &opf_reactor.engine);
	opf_link_attach(link);
}

void opf_link_attach(struct opf_link *link)
{
	/*
	 * Edge-triggered, so that a link which is already listed as readable adds nothing to the
	 * cost of a poll.
	 */
	struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.ptr = link}};

	opf_reactor.engine.now_ns = opf_clock_ns();
	opf_conn_join(&link->conn, &opf_reactor.engine);
	TAILQ_INSERT_TAIL(&opf_reactor.links, link, link);
	if (opf_reactor.group && epoll_ctl(opf_reactor.epoll_fd, EPOLL_CTL_ADD, link->fd, &event))
		opf_link_end(link, spdk_strerror(errno));
}

void opf_link_leave_group(struct opf_link *link)
{
	if (!link->qpair.group)
		return;
	link->moving = true;
	opf_compat_qpair_leave(&link->qpair);
	link->qpair.state = SPDK_NVMF_QPAIR_UNINITIALIZED;
	link->moving = false;
}

void opf_link_detach(struct opf_link *link)
{
	opf_link_leave_group(link);
	epoll_ctl(opf_reactor.epoll_fd, EPOLL_CTL_DEL, link->fd, NULL);
	opf_link_set_readable(link, false);
	TAILQ_REMOVE(&opf_reactor.links, link, link);
	opf_conn_leave(&link->conn);
}

int opf_address_to_trid(const struct sockaddr_storage *address, struct spdk_nvme_transport_id *trid)
{
	memset(trid, 0, sizeof(*trid));
	spdk_nvme_trid_populate_transport(trid, SPDK_NVME_TRANSPORT_TCP);
	trid->adrfam =
		address->ss_family == AF_INET6 ? SPDK_NVMF_ADRFAM_IPV6 : SPDK_NVMF_ADRFAM_IPV4;
	if (getnameinfo((const struct sockaddr *)address, sizeof(*address), trid->traddr,
			sizeof(trid->traddr), trid->trsvcid, sizeof(trid->trsvcid),
			NI_NUMERICHOST | NI_NUMERICSERV))
		return -EINVAL;
	return 0;
}

static struct opf_link_list *readers_for(const struct opf_link *link)
{
	if (!link->conn.tenant)
		return &opf_reactor.control_readers;
	if (opf_conn_must_pause(&link->conn) && !link->hung_up)
		return &opf_reactor.paused_readers;
	return opf_conn_is_urgent(&link->conn) ? &opf_reactor.urgent_readers :
						 &opf_reactor.bulk_readers;
}

/* It goes before busy admin queues and new connections, so that a Keep Alive is never late. */
static bool is_quiet_admin_queue(const struct opf_link *link)
{
	return !link->conn.tenant && link->conn.state == OPF_CONN_CONNECTED && !link->hung_up &&
	       opf_reactor.engine.now_ns - link->conn.read_ns > QUIET_NS;
}

void opf_link_set_readable(struct opf_link *link, bool readable)
{
	struct opf_link_list *list = readable && !link->ending ? readers_for(link) : NULL;

	if (list == link->readers)
		return;
	if (link->readers)
		TAILQ_REMOVE(link->readers, link, read_link);
	else
		link->conn.empty_ns = opf_max(link->conn.read_ns, opf_reactor.looked_ns);
	if (list)
		link->conn.was_quiet = is_quiet_admin_queue(link);
	if (list && link->conn.was_quiet)
		TAILQ_INSERT_HEAD(list, link, read_link);
	else if (list)
		TAILQ_INSERT_TAIL(list, link, read_link);
	link->readers = list;
	opf_conn_set_paused(&link->conn, list == &opf_reactor.paused_readers);
}

/* As recvmsg(). `iov` tells where the bytes are, and `has_more` whether more may be waiting. */
static ssize_t receive(struct opf_link *link, size_t size, struct iovec iov[2], bool *has_more)
{
	struct opf_tls_scratch *scratch = opf_reactor.tls_scratch;
	struct msghdr message = {.msg_iov = iov};
	ssize_t length;

	if (link->auth.tls) {
		iov[0] = opf_bytes(scratch->plain, sizeof(scratch->plain));
		return opf_tls_receive(link->auth.tls, scratch, size, has_more);
	}
	message.msg_iovlen = opf_reader_vectors(&link->conn.reader, opf_reactor.scratch, size, iov);
	length = recvmsg(link->fd, &message, 0);
	*has_more = (size_t)length == iov[0].iov_len + iov[1].iov_len;
	return length;
}

size_t opf_link_read(struct opf_link *link, size_t size)
{
	struct iovec iov[2] = {0};
	uint64_t empty_ns = opf_max(link->conn.empty_ns, link->conn.read_ns);
	ssize_t length;
	bool has_more;

	opf_link_set_readable(link, false);
	if (link->conn.region)
		return opf_shm_read(link);
	if (opf_conn_must_pause(&link->conn)) {
		if (link->hung_up)
			opf_link_end(link, NULL);
		opf_link_set_readable(link, true);
		return 0;
	}
	if (!link->auth.is_established && !opf_handshake_step(link))
		return 0;
	length = receive(link, size, iov, &has_more);
	if (length > 0) {
		opf_reactor.engine.now_ns = opf_clock_ns();
		opf_conn_received(&link->conn, iov, length);
	} else if (length == 0 || errno != EAGAIN) {
		opf_link_end(link, NULL);
	}
	if (link->hung_up || has_more) {
		opf_link_set_readable(link, true);
		/* What is left has waited as long as what was read. */
		link->conn.empty_ns = empty_ns;
	}
	return opf_max(length, 0);
}

size_t opf_link_write(struct opf_link *link, size_t size)
{
	struct iovec iov[MAX_VECTORS];
	struct msghdr message = {.msg_iov = iov};
	ssize_t length;

	if (link->conn.region)
		return opf_shm_write(link);
	if (opf_reactor.engine.slice.length_ns && !link->conn.urgent_pdus)
		message.msg_iovlen = opf_writer_step(&link->conn.writer, iov, MAX_VECTORS, &size);
	else
		message.msg_iovlen =
			opf_writer_vectors(&link->conn.writer, iov, MAX_VECTORS, &size);
	if (link->auth.tls)
		length = opf_tls_send(link->auth.tls, opf_reactor.tls_scratch, &message);
	else
		length = sendmsg(link->fd, &message, MSG_NOSIGNAL);
	if (length < 0) {
		if (errno != EAGAIN)
			opf_link_end(link, NULL);
		length = 0;
	}
	opf_reactor.engine.now_ns = opf_clock_ns();
	if (!opf_reactor.engine.config.chunk_size)
		opf_link_rate_update(&link->rate, link->fd, &link->conn.writer,
				     link->conn.opf ? 0 : PLAIN_MOST_UNSENT);
	opf_conn_written(&link->conn, length,
			 (size_t)length < size || opf_tls_has_unsent(link->auth.tls));
	if (link->shm.in_guest)
		opf_shm_begin_in_guest(link);
	return length;
}

void opf_link_resume_writing(struct opf_link *link)
{
	if (!link->auth.tls || opf_tls_flush(link->auth.tls))
		opf_conn_written(&link->conn, 0, false);
	else if (errno != EAGAIN)
		opf_link_end(link, NULL);
}

/* Control work does not count: a few hundred idle hosts would never let the target sleep. */
static void note_traffic(const struct opf_link *link)
{
	opf_reactor_stay_awake();
	opf_reactor.io_ns = opf_reactor.engine.now_ns;
	if (!link->conn.region)
		opf_reactor.tcp_ns = opf_reactor.engine.now_ns;
}

/* What one of its bytes counts for. With TLS it takes the core about twice as long. */
static size_t byte_cost(const struct opf_link *link)
{
	return link->auth.tls && !link->conn.region ? 2 : 1;
}

/* A budget counts data, so each call gets room for the headers too. */
size_t opf_links_read(struct opf_link_list *list, size_t budget)
{
	struct opf_link *link, *last = TAILQ_LAST(list, opf_link_list);
	size_t cost = 0;

	while (cost < budget && (link = TAILQ_FIRST(list))) {
		size_t size = opf_min(budget + budget / 56, OPF_SCRATCH_SIZE) / byte_cost(link);

		note_traffic(link);
		cost += OPF_CALL_COST + byte_cost(link) * opf_link_read(link, size);
		if (link == last)
			break;
	}
	return cost;
}

size_t opf_links_write(struct opf_conn_list *list, size_t budget)
{
	struct opf_conn *conn;
	size_t cost = 0;

	while (cost < budget && (conn = TAILQ_FIRST(list))) {
		struct opf_link *link = opf_link_of_conn(conn);
		size_t size = (budget + budget / 192) / byte_cost(link);

		note_traffic(link);
		cost += OPF_CALL_COST + byte_cost(link) * opf_link_write(link, size);
	}
	return cost;
}

void opf_link_end(struct opf_link *link, const char *why)
{
	struct spdk_nvme_transport_id peer;

	if (link->ending)
		return;
	if (why && opf_address_to_trid(&link->peer, &peer) == 0)
		SPDK_WARNLOG("Ending the connection from %s port %s: %s\n", peer.traddr,
			     peer.trsvcid, why);
	link->ending = true;
	opf_shm_stop_polling(link);
	opf_link_set_readable(link, false);
	TAILQ_REMOVE(&opf_reactor.links, link, link);
	TAILQ_INSERT_TAIL(&opf_reactor.ending, link, link);
}

static void shut(struct opf_link *link)
{
	if (link->conn.state == OPF_CONN_FAILED && !opf_writer_empty(&link->conn.writer))
		opf_link_write(link, OPF_CONTROL_WRITE);
	close(link->fd);
	link->fd = -1;
	opf_conn_close(&link->conn);
	opf_events_fail_all(link, OPF_SC_QUEUE_DELETED);
	opf_connect_release_limit(link);
	if (link->conn.tenant)
		link->core_tenant->connections--;
	if (link->conn.region)
		link->core_tenant->shm_connections--;
	if (link->io_queues)
		opf_io_queues_end(link);
}

bool opf_links_make_room(void)
{
	struct opf_link *link;

	TAILQ_FOREACH(link, &opf_reactor.links, link) {
		if (!link->limit && !opf_auth_is_busy(&link->auth))
			break;
	}
	if (!link)
		return false;
	opf_link_end(link, "it has not connected, and descriptors are short");
	shut(link);
	return true;
}

void opf_link_drop_references(struct opf_link *link)
{
	if (link->admin)
		opf_io_queue_release_admin(link);
	if (link->placement)
		opf_placement_release(link->placement);
	if (link->core_tenant)
		opf_core_tenant_release(link->core_tenant);
	opf_connect_release_limit(link);
	link->admin = NULL;
	link->placement = NULL;
	link->core_tenant = NULL;
}

static void disconnect(struct opf_link *link)
{
	link->disconnecting = true;
	if (link->qpair.state == SPDK_NVMF_QPAIR_UNINITIALIZED)
		link->released = true;
	else
		opf_compat_qpair_disconnect(&link->qpair);
}

static void destroy(struct opf_link *link)
{
	opf_session_log_remove(link);
	opf_shm_end(link);
	opf_auth_fini(link);
	opf_link_drop_references(link);
	TAILQ_REMOVE(&opf_reactor.ending, link, link);
	free(link);
}

void opf_links_reap(void)
{
	struct opf_link *link, *next;

	TAILQ_FOREACH(link, &opf_reactor.ending, link) {
		if (link->fd >= 0 && !opf_auth_is_busy(&link->auth))
			shut(link);
	}
	TAILQ_FOREACH_SAFE(link, &opf_reactor.ending, link, next) {
		/*
		 * SPDK would be left with a dangling pointer if it lost a queue during its Connect,
		 * or an admin queue while an I/O queue joins it. A Connect that only waits for its
		 * subsystem is not outstanding, and may wait for ever.
		 */
		if ((link->connecting && !TAILQ_EMPTY(&link->qpair.outstanding)) ||
		    link->io_queues || link->fd >= 0)
			continue;
		if (!link->disconnecting)
			disconnect(link);
		if (link->released && !link->conn.executing)
			destroy(link);
	}
}

void opf_links_close(void)
{
	while (!TAILQ_EMPTY(&opf_reactor.links))
		opf_link_end(TAILQ_FIRST(&opf_reactor.links), NULL);
	opf_commands_resume();
	opf_reservations_resume();
	opf_links_reap();
}
