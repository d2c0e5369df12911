/* A link's region, and the rings that stand in for its socket. */
#include <sys/epoll.h>

#include "os/shm_socket.h"
#include "target/thread/worker.h"
#include "target/transport/transport.h"

static size_t size_of(const struct opf_shared *shared)
{
	return opf_region_size(shared->offer.ring_size, shared->data_size);
}

/* It has no name, and its size is sealed: if it could shrink, touching it would kill the target. */
static int make_memory(size_t size)
{
	int fd = memfd_create("nvmeopf-region", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 && (ftruncate(fd, size) ||
			fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))) {
		close(fd);
		return -1;
	}
	return fd;
}

static void start_polling(struct opf_link *link)
{
	struct opf_shared *shared = &link->shared;

	shared->heard_ns = opf_core.engine.now_ns;
	if (shared->polled || link->ending)
		return;
	shared->polled = true;
	TAILQ_INSERT_TAIL(&opf_core.polled, link, shared.poll_link);
	opf_ring_want_bell(&shared->region.commands, false);
}

void opf_shared_stop_polling(struct opf_link *link)
{
	if (link->shared.polled)
		TAILQ_REMOVE(&opf_core.polled, link, shared.poll_link);
	link->shared.polled = false;
}

static void change_over(struct opf_link *link, uint8_t *base, int fd)
{
	struct epoll_event event = {EPOLLIN | EPOLLRDHUP | EPOLLET, {.ptr = link}};
	struct opf_shared *shared = &link->shared;

	madvise(base, size_of(shared), MADV_DONTDUMP);
	shared->region = opf_region_at(base, shared->offer.ring_size, shared->data_size);
	opf_conn_share(&link->conn, &shared->region, shared->direct);
	link->seat->shared_bytes += shared->data_size;
	link->seat->shm_connections++;
	close(link->fd);
	link->fd = fd;
	start_polling(link);
	if (epoll_ctl(opf_core.epoll_fd, EPOLL_CTL_MOD, fd, &event))
		opf_link_end(link, "its bell cannot be watched");
}

bool opf_shared_begin(struct opf_link *link, int fd)
{
	size_t size = size_of(&link->shared);
	int memory = make_memory(size);
	void *base;
	bool sent;

	if (memory < 0)
		return false;
	base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	sent = base != MAP_FAILED && opf_meeting_send(fd, link->shared.offer.proof, memory);
	close(memory);
	if (sent)
		change_over(link, base, fd);
	else if (base != MAP_FAILED)
		munmap(base, size);
	return sent;
}

static void *unmap(void *argument)
{
	struct iovec *mapping = argument;

	munmap(mapping->iov_base, mapping->iov_len);
	free(mapping);
	return NULL;
}

/* To free a large region's pages takes long enough to hold up other tenants. */
void opf_shared_end(struct opf_link *link)
{
	struct opf_shared *shared = &link->shared;
	struct iovec *mapping;
	pthread_t thread;

	if (!shared->region.base)
		return;
	link->seat->shared_bytes -= shared->data_size;
	if ((mapping = malloc(sizeof(*mapping)))) {
		*mapping = (struct iovec){shared->region.base, size_of(shared)};
		if (!opf_worker_start(&thread, unmap, mapping)) {
			pthread_detach(thread);
			return;
		}
	}
	munmap(shared->region.base, size_of(shared));
	free(mapping);
}

size_t opf_shared_read(struct opf_link *link)
{
	struct iovec iov[2];
	ssize_t length = opf_ring_consume(&link->shared.region.commands, iov);

	if (length < 0) {
		opf_link_end(link, "its ring holds more than it can");
		return 0;
	}
	start_polling(link);
	opf_conn_received(&link->conn, iov, length);
	return length;
}

size_t opf_shared_write(struct opf_link *link)
{
	struct opf_ring *responses = &link->shared.region.responses;
	size_t length = opf_ring_produce(responses, &link->conn.writer);

	if (opf_ring_take_bell(responses))
		opf_bell_ring(link->fd);
	start_polling(link);
	opf_conn_written(&link->conn, length, false);
	return length;
}

void opf_shared_rung(struct opf_link *link)
{
	if (!opf_bell_clear(link->fd) || link->hung_up)
		opf_link_end(link, NULL);
	start_polling(link);
}

void opf_shared_poll(void)
{
	struct opf_link *link, *next;

	TAILQ_FOREACH_SAFE(link, &opf_core.polled, shared.poll_link, next) {
		struct opf_ring *commands = &link->shared.region.commands;
		bool quiet = opf_core.engine.now_ns - link->shared.heard_ns > opf_core.spin_ns;

		if (link->readers)
			continue;
		if (quiet)
			opf_ring_want_bell(commands, true);
		if (opf_ring_has_more(commands))
			opf_link_set_readable(link, true);
		else if (quiet)
			opf_shared_stop_polling(link);
	}
}
