/* A link's region, and the rings that stand in for its socket. */
#include <sys/epoll.h>

#include "os/shm_socket.h"
#include "target/thread/worker.h"
#include "target/transport/transport.h"

static size_t size_of(const struct opf_shm *shm)
{
	return opf_region_size(shm->offer.ring_size, shm->data_size);
}

/*
 * The memory has no name, and its size is sealed. If a host could shrink it, touching it would kill
 * the target.
 */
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
	struct opf_shm *shm = &link->shm;

	shm->active_ns = opf_reactor.engine.now_ns;
	if (shm->polled || link->ending)
		return;
	shm->polled = true;
	TAILQ_INSERT_TAIL(&opf_reactor.polled, link, shm.poll_link);
	opf_ring_want_doorbell(&shm->region.commands, false);
}

void opf_shm_stop_polling(struct opf_link *link)
{
	if (link->shm.polled)
		TAILQ_REMOVE(&opf_reactor.polled, link, shm.poll_link);
	link->shm.polled = false;
}

static void switch_to_region(struct opf_link *link, uint8_t *base, int fd)
{
	struct epoll_event event = {EPOLLIN | EPOLLRDHUP | EPOLLET, {.ptr = link}};
	struct opf_shm *shm = &link->shm;

	madvise(base, size_of(shm), MADV_DONTDUMP);
	shm->region = opf_region_at(base, shm->offer.ring_size, shm->data_size);
	opf_conn_share(&link->conn, &shm->region, shm->direct);
	link->core_tenant->shared_bytes += shm->data_size;
	link->core_tenant->shm_connections++;
	close(link->fd);
	link->fd = fd;
	start_polling(link);
	if (epoll_ctl(opf_reactor.epoll_fd, EPOLL_CTL_MOD, fd, &event))
		opf_link_end(link, "its doorbell cannot be watched");
}

bool opf_shm_begin(struct opf_link *link, int fd)
{
	size_t size = size_of(&link->shm);
	int memory = make_memory(size);
	void *base;
	bool sent;

	if (memory < 0)
		return false;
	base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	sent = base != MAP_FAILED && opf_shm_socket_send(fd, link->shm.offer.proof, memory);
	close(memory);
	if (sent)
		switch_to_region(link, base, fd);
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

/*
 * A worker unmaps the region, since freeing a large one takes long enough to hold up other tenants.
 */
void opf_shm_end(struct opf_link *link)
{
	struct opf_shm *shm = &link->shm;
	struct iovec *mapping;
	pthread_t thread;

	if (!shm->region.base)
		return;
	link->core_tenant->shared_bytes -= shm->data_size;
	if ((mapping = malloc(sizeof(*mapping)))) {
		*mapping = (struct iovec){shm->region.base, size_of(shm)};
		if (!opf_worker_start(&thread, unmap, mapping)) {
			pthread_detach(thread);
			return;
		}
	}
	munmap(shm->region.base, size_of(shm));
	free(mapping);
}

size_t opf_shm_read(struct opf_link *link)
{
	struct iovec iov[2];
	ssize_t length = opf_ring_consume(&link->shm.region.commands, iov);

	if (length < 0) {
		opf_link_end(link, "its ring holds more than it can");
		return 0;
	}
	start_polling(link);
	opf_conn_received(&link->conn, iov, length);
	return length;
}

size_t opf_shm_write(struct opf_link *link)
{
	struct opf_ring *responses = &link->shm.region.responses;
	size_t length = opf_ring_produce(responses, &link->conn.writer);

	if (opf_ring_take_doorbell(responses))
		opf_doorbell_ring(link->fd);
	start_polling(link);
	opf_conn_written(&link->conn, length, false);
	return length;
}

void opf_shm_handle_doorbell(struct opf_link *link)
{
	if (!opf_doorbell_clear(link->fd) || link->hung_up)
		opf_link_end(link, NULL);
	start_polling(link);
}

void opf_shm_poll(void)
{
	struct opf_link *link, *next;

	TAILQ_FOREACH_SAFE(link, &opf_reactor.polled, shm.poll_link, next) {
		struct opf_ring *commands = &link->shm.region.commands;
		bool quiet = opf_reactor.engine.now_ns - link->shm.active_ns > opf_reactor.spin_ns;

		if (link->readers)
			continue;
		if (quiet)
			opf_ring_want_doorbell(commands, true);
		if (opf_ring_has_more(commands))
			opf_link_set_readable(link, true);
		else if (quiet)
			opf_shm_stop_polling(link);
	}
}
