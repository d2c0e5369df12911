/*
 * The shared-memory listener. It offers a region over TCP, and waits on a Unix socket for the host
 * to claim it.
 */
#include <sys/epoll.h>
#include <sys/random.h>

#include "spdk/log.h"
#include "spdk/string.h"

#include "os/shm_socket.h"
#include "target/transport/queue_limits.h"
#include "target/transport/transport.h"

/* More than a listener's backlog, so that its edge-triggered event leaves nobody waiting. */
#define MAX_ACCEPTS 256

void opf_shm_listener_init(void)
{
	const char *folder = getenv("OPF_SHM_FOLDER");

	if (folder && *folder && mkdir(folder, 0755) && errno != EEXIST)
		SPDK_WARNLOG("Cannot make %s: %s\n", folder, spdk_strerror(errno));
	else if (folder && *folder)
		opf_reactor.shm_listener.folder = folder;
}

static bool watch(int fd)
{
	struct epoll_event event = {EPOLLIN | EPOLLET, {.ptr = &opf_reactor.shm_listener}};

	return epoll_ctl(opf_reactor.epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void listen_in(struct opf_shm_listener *shm_listener, const char *folder)
{
	int fd = opf_shm_socket_listen(folder, shm_listener->id);

	if (fd >= 0 && watch(fd)) {
		shm_listener->listeners[shm_listener->listener_count++] = fd;
		return;
	}
	SPDK_WARNLOG("Cannot offer shared memory in %s: %s\n", folder ?: "this network namespace",
		     spdk_strerror(fd < 0 ? -fd : errno));
	if (fd >= 0)
		close(fd);
}

static bool randomise(void *bytes, size_t length)
{
	return getrandom(bytes, length, GRND_NONBLOCK) == (ssize_t)length;
}

static bool start_listening(struct opf_shm_listener *shm_listener)
{
	if (shm_listener->listener_count || !randomise(&shm_listener->id, sizeof(shm_listener->id)))
		return shm_listener->listener_count;
	listen_in(shm_listener, NULL);
	if (shm_listener->folder) {
		opf_shm_socket_remove_stale(shm_listener->folder);
		listen_in(shm_listener, shm_listener->folder);
	}
	return shm_listener->listener_count;
}

static void remove_pending(struct opf_shm_listener *shm_listener, unsigned index)
{
	memmove(&shm_listener->pending[index], &shm_listener->pending[index + 1],
		(--shm_listener->pending_count - index) * sizeof(*shm_listener->pending));
}

void opf_shm_listener_close(void)
{
	struct opf_shm_listener *shm_listener = &opf_reactor.shm_listener;

	if (shm_listener->listener_count && shm_listener->folder)
		opf_shm_socket_remove(shm_listener->folder, shm_listener->id);
	while (shm_listener->listener_count)
		close(shm_listener->listeners[--shm_listener->listener_count]);
	while (shm_listener->pending_count)
		close(shm_listener->pending[--shm_listener->pending_count]);
}

static bool has_room(const struct opf_core_tenant *core_tenant, uint64_t data_size)
{
	uint64_t limit = opf_reactor.shm_listener.limit;

	return data_size <= limit && core_tenant->totals->shared_bytes <= limit - data_size;
}

static enum opf_refusal prepare(struct opf_link *link, uint64_t data_size)
{
	struct opf_offer *offer = &link->shm.offer;

	if (link->core_tenant->channel == OPF_CHANNEL_TCP && !link->shm.required)
		return OPF_REFUSAL_POLICY;
	if (!data_size || data_size % OPF_PAGE || !has_room(link->core_tenant, data_size))
		return OPF_REFUSAL_SIZE;
	if (!start_listening(&opf_reactor.shm_listener) ||
	    !randomise(offer->key, sizeof(offer->key)) ||
	    !randomise(offer->proof, sizeof(offer->proof)))
		return OPF_REFUSAL_RESOURCES;
	offer->socket_id = opf_reactor.shm_listener.id;
	offer->ring_size = opf_ring_size(link->conn.depth);
	link->shm.data_size = data_size;
	return OPF_REFUSAL_NONE;
}

void opf_shm_offer(struct opf_request *req)
{
	struct opf_link *link = opf_link_of_conn(req->conn);
	struct opf_offer *offer = &link->shm.offer;

	if (link->shm.data_size)
		return opf_request_complete(req, OPF_SC_SEQUENCE, 0);
	if (req->length != sizeof(*offer))
		return opf_request_complete(req, OPF_SC_SGL_LENGTH, 0);
	offer->required = link->shm.required;
	offer->refusal = prepare(link, req->cmd.cdw10 | (uint64_t)req->cmd.cdw11 << 32);
	memcpy(req->data, offer, sizeof(*offer));
	opf_request_complete(req, 0, 0);
}

static struct opf_link *find_by_key(const uint8_t key[OPF_SECRET_SIZE])
{
	struct opf_link *link;

	TAILQ_FOREACH(link, &opf_reactor.links, link) {
		if (link->shm.data_size && !link->shm.mapping &&
		    opf_secrets_match(link->shm.offer.key, key))
			break;
	}
	return link;
}

/*
 * Returns false if the host has not sent its key yet. Otherwise `fd` now belongs to a link, or is
 * closed.
 */
static bool receive_key(int fd)
{
	uint8_t key[OPF_SECRET_SIZE];
	int rc = opf_shm_socket_receive(fd, key, NULL);
	struct opf_link *link = rc ? NULL : find_by_key(key);

	if (rc == -EAGAIN)
		return false;
	if (!link || !opf_conn_is_quiet(&link->conn) || !opf_shm_begin(link, fd))
		close(fd);
	return true;
}

static void admit(struct opf_shm_listener *shm_listener, int fd)
{
	if (opf_descriptor_is_reserved(fd) || !watch(fd)) {
		close(fd);
		return;
	}
	if (receive_key(fd))
		return;
	if (shm_listener->pending_count == OPF_SHM_MAX_PENDING) {
		close(shm_listener->pending[0]);
		remove_pending(shm_listener, 0);
	}
	shm_listener->pending[shm_listener->pending_count++] = fd;
}

void opf_shm_listener_serve(void)
{
	struct opf_shm_listener *shm_listener = &opf_reactor.shm_listener;

	for (unsigned i = shm_listener->pending_count; i--;) {
		if (receive_key(shm_listener->pending[i]))
			remove_pending(shm_listener, i);
	}
	for (unsigned i = 0; i < shm_listener->listener_count; i++) {
		for (int count = 0, fd; count < MAX_ACCEPTS; count++) {
			fd = accept4(shm_listener->listeners[i], NULL, NULL,
				     SOCK_NONBLOCK | SOCK_CLOEXEC);
			if (fd < 0)
				break;
			admit(shm_listener, fd);
		}
	}
}
