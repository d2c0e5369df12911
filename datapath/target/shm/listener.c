/* Offers shared memory over TCP, and waits on a local socket for the host to come for it. */
#include <sys/epoll.h>
#include <sys/random.h>

#include "spdk/log.h"
#include "spdk/string.h"

#include "os/shm_socket.h"
#include "target/transport/queue_limits.h"
#include "target/transport/transport.h"

/* More than a listener's backlog, so that its edge-triggered event leaves nobody waiting. */
#define MAX_ACCEPTS 256

void opf_lobby_init(void)
{
	const char *folder = getenv("OPF_SHM_FOLDER");

	if (folder && *folder && mkdir(folder, 0755) && errno != EEXIST)
		SPDK_WARNLOG("Cannot make %s: %s\n", folder, spdk_strerror(errno));
	else if (folder && *folder)
		opf_core.lobby.folder = folder;
}

static bool watch(int fd)
{
	struct epoll_event event = {EPOLLIN | EPOLLET, {.ptr = &opf_core.lobby}};

	return epoll_ctl(opf_core.epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static void listen_in(struct opf_lobby *lobby, const char *folder)
{
	int fd = opf_meeting_listen(folder, lobby->id);

	if (fd >= 0 && watch(fd)) {
		lobby->listeners[lobby->listener_count++] = fd;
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

static bool open_lobby(struct opf_lobby *lobby)
{
	if (lobby->listener_count || !randomise(&lobby->id, sizeof(lobby->id)))
		return lobby->listener_count;
	listen_in(lobby, NULL);
	if (lobby->folder) {
		opf_meeting_sweep(lobby->folder);
		listen_in(lobby, lobby->folder);
	}
	return lobby->listener_count;
}

static void forget_caller(struct opf_lobby *lobby, unsigned index)
{
	memmove(&lobby->callers[index], &lobby->callers[index + 1],
		(--lobby->caller_count - index) * sizeof(*lobby->callers));
}

void opf_lobby_close(void)
{
	struct opf_lobby *lobby = &opf_core.lobby;

	if (lobby->listener_count && lobby->folder)
		opf_meeting_remove(lobby->folder, lobby->id);
	while (lobby->listener_count)
		close(lobby->listeners[--lobby->listener_count]);
	while (lobby->caller_count)
		close(lobby->callers[--lobby->caller_count]);
}

static bool has_room(const struct opf_seat *seat, uint64_t data_size)
{
	uint64_t limit = opf_core.lobby.limit;

	return data_size <= limit && seat->shared_bytes <= limit - data_size;
}

static enum opf_refusal prepare(struct opf_link *link, uint64_t data_size)
{
	struct opf_offer *offer = &link->shared.offer;

	if (link->seat->channel == OPF_CHANNEL_TCP && !link->shared.required)
		return OPF_REFUSAL_POLICY;
	if (!data_size || data_size % OPF_PAGE || !has_room(link->seat, data_size))
		return OPF_REFUSAL_SIZE;
	if (!open_lobby(&opf_core.lobby) || !randomise(offer->key, sizeof(offer->key)) ||
	    !randomise(offer->proof, sizeof(offer->proof)))
		return OPF_REFUSAL_RESOURCES;
	offer->meeting = opf_core.lobby.id;
	offer->ring_size = opf_ring_size(link->conn.depth);
	link->shared.data_size = data_size;
	return OPF_REFUSAL_NONE;
}

void opf_lobby_offer(struct opf_request *req)
{
	struct opf_link *link = opf_link_of_conn(req->conn);
	struct opf_offer *offer = &link->shared.offer;

	if (link->shared.data_size)
		return opf_request_complete(req, OPF_SC_SEQUENCE, 0);
	if (req->length != sizeof(*offer))
		return opf_request_complete(req, OPF_SC_SGL_LENGTH, 0);
	offer->required = link->shared.required;
	offer->refusal = prepare(link, req->cmd.cdw10 | (uint64_t)req->cmd.cdw11 << 32);
	memcpy(req->data, offer, sizeof(*offer));
	opf_request_complete(req, 0, 0);
}

static struct opf_link *offered(const uint8_t key[OPF_SECRET_SIZE])
{
	struct opf_link *link;

	TAILQ_FOREACH(link, &opf_core.links, link) {
		if (link->shared.data_size && !link->conn.region &&
		    opf_secrets_match(link->shared.offer.key, key))
			break;
	}
	return link;
}

/* Returns false if it has yet to say anything. Otherwise `fd` is a link's, or closed. */
static bool hear(int fd)
{
	uint8_t key[OPF_SECRET_SIZE];
	int rc = opf_meeting_receive(fd, key, NULL);
	struct opf_link *link = rc ? NULL : offered(key);

	if (rc == -EAGAIN)
		return false;
	if (!link || !opf_conn_is_quiet(&link->conn) ||
	    !has_room(link->seat, link->shared.data_size) || !opf_shared_begin(link, fd))
		close(fd);
	return true;
}

static void admit(struct opf_lobby *lobby, int fd)
{
	if (opf_descriptor_is_reserved(fd) || !watch(fd)) {
		close(fd);
		return;
	}
	if (hear(fd))
		return;
	if (lobby->caller_count == OPF_MAX_CALLERS) {
		close(lobby->callers[0]);
		forget_caller(lobby, 0);
	}
	lobby->callers[lobby->caller_count++] = fd;
}

void opf_lobby_serve(void)
{
	struct opf_lobby *lobby = &opf_core.lobby;

	for (unsigned i = lobby->caller_count; i--;) {
		if (hear(lobby->callers[i]))
			forget_caller(lobby, i);
	}
	for (unsigned i = 0; i < lobby->listener_count; i++) {
		for (int count = 0, fd; count < MAX_ACCEPTS; count++) {
			fd = accept4(lobby->listeners[i], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
			if (fd < 0)
				break;
			admit(lobby, fd);
		}
	}
}
