#include "os/shm_socket.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83
#endif

#define BACKLOG 128

struct address {
	struct sockaddr_un un;
	socklen_t size;
	int folder;
};

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

/*
 * Addresses the socket through the folder's descriptor, since the folder's path may be too long for
 * a socket. Returns 0 or a negative errno.
 */
static int address_open(struct address *address, const char *folder, uint64_t id)
{
	char *path = address->un.sun_path;

	*address = (struct address){.un.sun_family = AF_UNIX, .folder = -1};
	if (folder && (address->folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
		return -errno;
	address->size = offsetof(struct sockaddr_un, sun_path) + 1;
	if (folder)
		address->size +=
			sprintf(path, "/proc/self/fd/%d/" OPF_SHM_SOCKET_NAME, address->folder, id);
	else
		address->size += sprintf(path + 1, OPF_SHM_SOCKET_NAME, id);
	return 0;
}

static void address_close(const struct address *address)
{
	if (address->folder >= 0)
		close(address->folder);
}

static int start_listening(int fd, const struct address *address)
{
	struct address draft = *address;
	char *path = draft.un.sun_path;
	int off = 0;

	/*
	 * Refuse descriptors from hosts, since closing one can block. Linux has had this option
	 * since 6.16.
	 */
	setsockopt(fd, SOL_SOCKET, SO_PASSRIGHTS, &off, sizeof(off));
	if (address->folder < 0)
		return bind(fd, (struct sockaddr *)&draft.un, draft.size) || listen(fd, BACKLOG);
	/*
	 * The socket gets its name only once it listens, or another target could remove it as
	 * stale.
	 */
	strcat(path, "~");
	/* The folder's mode decides who may connect, and the key decides who gets a region. */
	return bind(fd, (struct sockaddr *)&draft.un, draft.size + 1) || chmod(path, 0666) ||
	       listen(fd, BACKLOG) || rename(path, address->un.sun_path);
}

static int start_connecting(int fd, const struct address *address)
{
	return connect(fd, (const struct sockaddr *)&address->un, address->size);
}

static int open_socket(const char *folder, uint64_t id,
		       int (*start)(int fd, const struct address *address))
{
	struct address address;
	int fd, rc = address_open(&address, folder, id);

	if (rc)
		return rc;
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	rc = fd < 0 || start(fd, &address) ? -errno : fd;
	if (rc < 0 && fd >= 0)
		close(fd);
	address_close(&address);
	return rc;
}

int opf_shm_socket_listen(const char *folder, uint64_t id)
{
	return open_socket(folder, id, start_listening);
}

int opf_shm_socket_connect(const char *folder, uint64_t id)
{
	return open_socket(folder, id, start_connecting);
}

void opf_shm_socket_remove(const char *folder, uint64_t id)
{
	struct address address;

	if (address_open(&address, folder, id) == 0)
		unlink(address.un.sun_path);
	address_close(&address);
}

void opf_shm_socket_remove_if_stale(const char *folder, uint64_t id)
{
	int fd = opf_shm_socket_connect(folder, id);

	if (fd == -ECONNREFUSED)
		opf_shm_socket_remove(folder, id);
	else if (fd >= 0)
		close(fd);
}

void opf_shm_socket_remove_stale(const char *folder)
{
	DIR *listing = opendir(folder);
	const struct dirent *entry;
	uint64_t id;

	while (listing && (entry = readdir(listing))) {
		if (sscanf(entry->d_name, "nvmeopf-%16" SCNx64, &id) == 1)
			opf_shm_socket_remove_if_stale(folder, id);
	}
	if (listing)
		closedir(listing);
}

bool opf_shm_socket_send(int socket, const void *bytes, size_t length, int fd)
{
	struct iovec iov = {(void *)bytes, length};
	struct msghdr message = {.msg_iov = &iov, .msg_iovlen = 1};
	union control control = {0};

	if (fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return sendmsg(socket, &message, MSG_NOSIGNAL) == (ssize_t)length;
}

int opf_shm_socket_receive(int socket, uint8_t secret[OPF_SECRET_SIZE], int *fd)
{
	struct iovec iov = {secret, OPF_SECRET_SIZE};
	union control control = {0};
	struct msghdr message = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = fd ? &control : NULL,
		.msg_controllen = fd ? CMSG_LEN(sizeof(*fd)) : 0,
	};
	ssize_t length = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);

	if (fd)
		*fd = -1;
	if (length < 0)
		return -errno;
	if (fd && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	return length == OPF_SECRET_SIZE ? 0 : -ECONNRESET;
}

bool opf_secrets_match(const uint8_t a[OPF_SECRET_SIZE], const uint8_t b[OPF_SECRET_SIZE])
{
	volatile uint8_t differences = 0;

	for (int i = 0; i < OPF_SECRET_SIZE; i++)
		differences |= a[i] ^ b[i];
	return !differences;
}
