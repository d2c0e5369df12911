/* A connection's socket, and its life from accept to free. */
#include <sys/epoll.h>

#include "spdk/log.h"

#include "target/tenants.h"
#include "target/transport.h"

#define MAX_VECTORS 512
#define SCRATCH_SIZE (OPF_MIB + 64 * OPF_KIB)

struct opf_link *opf_link_create(int fd, const struct spdk_nvme_transport_id *listener)
{
	struct opf_link *link = calloc(1, sizeof(*link));
	socklen_t local = sizeof(link->local), peer = sizeof(link->peer);

	if (!link || getsockname(fd, (struct sockaddr *)&link->local, &local) ||
	    getpeername(fd, (struct sockaddr *)&link->peer, &peer)) {
		close(fd);
		free(link);
		return NULL;
	}
	link->fd = fd;
	link->listener = *listener;
	opf_target.engine.now_ns = opf_clock_ns();
	opf_conn_init(&link->conn, &opf_target.engine);
	TAILQ_INSERT_TAIL(&opf_target.links, link, link);
	return link;
}

int opf_link_attach(struct opf_link *link)
{
	/* Edge-triggered, so that a poll costs nothing per link that already waits its turn. */
	struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.ptr = link}};

	return epoll_ctl(opf_target.epoll_fd, EPOLL_CTL_ADD, link->fd, &event) ? -errno : 0;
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

void opf_link_set_readable(struct opf_link *link, bool readable)
{
	struct opf_link_list *list = NULL;

	if (readable && !link->ending)
		list = opf_conn_is_urgent(&link->conn) ? &opf_target.urgent_readers :
							 &opf_target.bulk_readers;
	if (list == link->readers)
		return;
	if (link->readers)
		TAILQ_REMOVE(link->readers, link, read_link);
	if (list)
		TAILQ_INSERT_TAIL(list, link, read_link);
	link->readers = list;
}

size_t opf_link_read(struct opf_link *link)
{
	/* One for all links, so that it stays in the cache. */
	static uint8_t scratch[SCRATCH_SIZE];
	struct iovec iov[2] = {0};
	struct msghdr message = {.msg_iov = iov};
	/* A batch is of data; leave room for its headers. */
	size_t size = opf_min(opf_target.batch + opf_target.batch / 56, sizeof(scratch));
	ssize_t length;

	opf_link_set_readable(link, false);
	message.msg_iovlen = opf_reader_vectors(&link->conn.reader, scratch, size, iov);
	length = recvmsg(link->fd, &message, 0);
	if (length <= 0) {
		if (length == 0 || errno != EAGAIN)
			opf_link_end(link, NULL);
		return 0;
	}
	opf_conn_received(&link->conn, iov, length);
	if (link->hung_up || (size_t)length == iov[0].iov_len + iov[1].iov_len)
		opf_link_set_readable(link, true);
	return length;
}

size_t opf_link_write(struct opf_link *link)
{
	struct iovec iov[MAX_VECTORS];
	struct msghdr message = {.msg_iov = iov};
	size_t size = opf_target.batch;
	ssize_t length;

	message.msg_iovlen = opf_writer_vectors(&link->conn.writer, iov, MAX_VECTORS, &size);
	length = sendmsg(link->fd, &message, MSG_NOSIGNAL);
	if (length < 0) {
		if (errno != EAGAIN)
			opf_link_end(link, NULL);
		length = 0;
	}
	opf_target.engine.now_ns = opf_clock_ns();
	opf_conn_written(&link->conn, length, (size_t)length < size);
	return length;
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
	opf_link_set_readable(link, false);
	TAILQ_REMOVE(&opf_target.links, link, link);
	TAILQ_INSERT_TAIL(&opf_target.ending, link, link);
}

static void shut(struct opf_link *link)
{
	struct opf_link *other, *next;

	if (link->conn.state == OPF_CONN_FAILED && !opf_writer_empty(&link->conn.writer))
		opf_link_write(link);
	close(link->fd);
	link->fd = -1;
	opf_conn_close(&link->conn);
	if (link->tenant)
		link->tenant->connections--;
	/* A controller's I/O queues end with its admin queue. */
	for (other = TAILQ_FIRST(&opf_target.links); other && link->io_queues; other = next) {
		next = TAILQ_NEXT(other, link);
		if (other->admin == link)
			opf_link_end(other, NULL);
	}
}

static void destroy(struct opf_link *link)
{
	if (link->admin)
		link->admin->io_queues--;
	if (link->tenant)
		opf_tenants_release(link->tenant);
	TAILQ_REMOVE(&opf_target.ending, link, link);
	free(link);
}

void opf_links_reap(void)
{
	struct opf_link *link, *next;

	TAILQ_FOREACH(link, &opf_target.ending, link) {
		if (link->fd >= 0)
			shut(link);
	}
	TAILQ_FOREACH_SAFE(link, &opf_target.ending, link, next) {
		/*
		 * SPDK would be left with a dangling pointer if it lost a queue during its Connect,
		 * or an admin queue while an I/O queue joins it.
		 */
		if (link->connecting || link->io_queues)
			continue;
		if (!link->disconnecting) {
			link->disconnecting = true;
			spdk_nvmf_qpair_disconnect(&link->qpair, NULL, NULL);
		}
		if (link->released && !link->conn.executing)
			destroy(link);
	}
}
