#include "target/shm/ivshmem_server.h"

#include <uuid/uuid.h>

#include "spdk/log.h"
#include "spdk/string.h"

#include "os/shm_socket.h"
#include "target/thread/worker.h"
#include "target/transport/queue_limits.h"
#include "target/transport/transport.h"

/* Root's other folders are closed to the user that libvirt runs QEMU as. */
#define ROOT_FOLDER "/run/nvmeopf-ivshmem"
/* QEMU drops what it has not read when a connection closes, so the newest ones stay open. */
#define MAX_CONNECTIONS 32
#define RETRY_US 10000

/* The messages of QEMU's ivshmem protocol. Peer 0 could pass for the master of a migration. */
#define PROTOCOL_VERSION 0
#define PEER_ID 1
#define MEMORY_FOLLOWS (-1)

/* Its thread frees it, once the listener has been shut down. */
struct opf_ivshmem_server {
	char subnqn[OPF_NQN_MAX + 1];
	_Atomic uint64_t size;
	unsigned count;
	struct pollfd sockets[1 + MAX_CONNECTIONS]; /* The listener, and then the oldest first. */
};

/* The server's thread */

/* Returns a descriptor, or -1. The size is sealed, since the target would die of a smaller one. */
static int make_memory(const struct opf_ivshmem_server *server, pid_t pid)
{
	const uint64_t start[] = {OPF_IVSHMEM_MAGIC, pid};
	const struct iovec header[] = {opf_bytes(start, sizeof(start)),
				       opf_bytes(server->subnqn, sizeof(server->subnqn))};
	char name[sizeof(OPF_IVSHMEM_NAME) + OPF_NQN_MAX];
	int memory;

	snprintf(name, sizeof(name), OPF_IVSHMEM_NAME "%s", server->subnqn);
	if ((memory = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0)
		return -1;
	if (ftruncate(memory, server->size) == 0 &&
	    pwritev(memory, header, opf_count_of(header), 0) > 0 &&
	    fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
		return memory;
	close(memory);
	return -1;
}

static bool send_number(int socket, int64_t number, int fd)
{
	return opf_shm_socket_send(socket, &number, sizeof(number), fd);
}

static bool send_memory(const struct opf_ivshmem_server *server, int socket)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);
	int memory;
	bool is_sent;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
	    (memory = make_memory(server, peer.pid)) < 0)
		return false;
	is_sent = send_number(socket, PROTOCOL_VERSION, -1) && send_number(socket, PEER_ID, -1) &&
		  send_number(socket, MEMORY_FOLLOWS, memory);
	close(memory);
	return is_sent;
}

static void drop(struct opf_ivshmem_server *server, unsigned index)
{
	close(server->sockets[index].fd);
	memmove(&server->sockets[index], &server->sockets[index + 1],
		(--server->count - index) * sizeof(*server->sockets));
}

static void accept_vm(struct opf_ivshmem_server *server)
{
	int socket = accept4(server->sockets[0].fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (socket < 0) {
		usleep(RETRY_US);
	} else if (opf_descriptor_is_reserved(socket) || !send_memory(server, socket)) {
		close(socket);
	} else {
		if (server->count == opf_count_of(server->sockets))
			drop(server, 1);
		server->sockets[server->count++] = (struct pollfd){.fd = socket};
	}
}

static void *serve(void *argument)
{
	struct opf_ivshmem_server *server = argument;

	for (;;) {
		if (poll(server->sockets, server->count, -1) < 0)
			continue;
		if (server->sockets[0].revents & POLLHUP)
			break;
		for (unsigned i = server->count; --i;) {
			if (server->sockets[i].revents)
				drop(server, i);
		}
		if (server->sockets[0].revents)
			accept_vm(server);
	}
	while (server->count)
		drop(server, server->count - 1);
	free(server);
	return NULL;
}

/* The main core */

/* NULL if there is none. */
static const char *folder(void)
{
	return geteuid() ? opf_reactor.shm_listener.folder : ROOT_FOLDER;
}

static uint64_t socket_id(const char *subnqn)
{
	uuid_t hash;
	uint64_t id;

	uuid_generate_sha1(hash, *uuid_get_template("url"), subnqn, strlen(subnqn));
	memcpy(&id, hash, sizeof(id));
	return id;
}

void opf_ivshmem_server_path(const char *subnqn, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/" OPF_SHM_SOCKET_NAME, folder(), socket_id(subnqn));
}

/* Returns the socket or a negative errno. */
static int listen_for(const char *subnqn)
{
	static bool has_cleaned;

	if (!folder())
		return -ENOENT;
	/* The mode is set apart, since the umask would cut it. */
	if (mkdir(folder(), 0700) == 0)
		chmod(folder(), 0755);
	if (!has_cleaned)
		opf_shm_socket_remove_stale(folder());
	has_cleaned = true;
	return opf_shm_socket_listen(folder(), socket_id(subnqn));
}

static int start(struct opf_ivshmem_server **started, const char *subnqn, uint64_t size)
{
	struct opf_ivshmem_server *server;
	int listener = listen_for(subnqn), rc = -ENOMEM;
	pthread_t thread;

	if (listener < 0)
		return listener;
	if ((server = malloc(sizeof(*server)))) {
		*server = (struct opf_ivshmem_server){
			.size = size, .count = 1, .sockets[0] = {listener, POLLIN, 0}};
		snprintf(server->subnqn, sizeof(server->subnqn), "%s", subnqn);
		rc = opf_worker_start(&thread, serve, server);
	}
	if (rc) {
		close(listener);
		free(server);
		return rc;
	}
	pthread_detach(thread);
	*started = server;
	return 0;
}

void opf_ivshmem_server_set(struct opf_ivshmem_server **server, const char *subnqn, uint64_t size)
{
	int rc;

	if (*server && size) {
		(*server)->size = size;
	} else if (*server) {
		shutdown((*server)->sockets[0].fd, SHUT_RDWR);
		*server = NULL;
		/* A tenant that has moved may have its socket from another target by now. */
		opf_shm_socket_remove_if_stale(folder(), socket_id(subnqn));
	} else if (size && (rc = start(server, subnqn, size))) {
		SPDK_WARNLOG("Cannot serve ivshmem to %s in %s: %s\n", subnqn,
			     folder() ?: "OPF_SHM_FOLDER", spdk_strerror(-rc));
	}
}
