#include "spdk/log.h"
#include "spdk/string.h"

#include "target/transport/queue_limits.h"
#include "target/transport/transport.h"

#define SECURITY_TLS_1_3 2

struct listener {
	LIST_ENTRY(listener) link;
	struct spdk_nvme_transport_id trid;
	int fd;
};

static LIST_HEAD(, listener) listeners;

static int open_socket(const struct spdk_nvme_transport_id *trid)
{
	const struct addrinfo hints = {
		.ai_family = trid->adrfam == SPDK_NVMF_ADRFAM_IPV6 ? AF_INET6 : AF_INET,
		.ai_socktype = SOCK_STREAM,
		.ai_flags = AI_PASSIVE | AI_NUMERICHOST | AI_NUMERICSERV,
	};
	long port = spdk_strtol(trid->trsvcid, 10);
	struct addrinfo *address;
	int on = 1, fd;

	if (port < 1 || port > UINT16_MAX ||
	    getaddrinfo(trid->traddr, trid->trsvcid, &hints, &address))
		return -EINVAL;
	fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0) {
		fd = -errno;
	} else if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
		   setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
		   (address->ai_family == AF_INET6 &&
		    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on))) ||
		   bind(fd, address->ai_addr, address->ai_addrlen) || listen(fd, SOMAXCONN)) {
		int error = errno;

		close(fd);
		fd = -error;
	}
	freeaddrinfo(address);
	return fd;
}

int opf_listener_add(struct spdk_nvmf_transport *transport,
		     const struct spdk_nvme_transport_id *trid)
{
	struct listener *listener = calloc(1, sizeof(*listener));
	int fd = listener ? open_socket(trid) : -ENOMEM;

	(void)transport;
	if (fd < 0) {
		SPDK_ERRLOG("Cannot listen on %s port %s: %s\n", trid->traddr, trid->trsvcid,
			    spdk_strerror(-fd));
		free(listener);
		return fd;
	}
	listener->trid = *trid;
	listener->fd = fd;
	LIST_INSERT_HEAD(&listeners, listener, link);
	return 0;
}

void opf_listener_describe(const struct spdk_nvme_transport_id *trid,
			   struct spdk_nvmf_discovery_log_page_entry *entry)
{
	bool has_tls = opf_auth_requires_tls((const char *)entry->subnqn);

	entry->trtype = SPDK_NVMF_TRTYPE_TCP;
	entry->adrfam = trid->adrfam;
	/* "Not required" would mean that TLS is on offer, and nvme-cli would ask Linux for it. */
	entry->treq.secure_channel = has_tls ? SPDK_NVMF_TREQ_SECURE_CHANNEL_REQUIRED :
					       SPDK_NVMF_TREQ_SECURE_CHANNEL_NOT_SPECIFIED;
	entry->tsas.tcp.sectype = has_tls ? SECURITY_TLS_1_3 : SPDK_NVME_TCP_SECURITY_NONE;
	spdk_strcpy_pad(entry->trsvcid, trid->trsvcid, sizeof(entry->trsvcid), ' ');
	spdk_strcpy_pad(entry->traddr, trid->traddr, sizeof(entry->traddr), ' ');
}

static void listener_close(struct listener *listener)
{
	LIST_REMOVE(listener, link);
	close(listener->fd);
	free(listener);
}

void opf_listener_remove(struct spdk_nvmf_transport *transport,
			 const struct spdk_nvme_transport_id *trid)
{
	struct listener *listener;

	(void)transport;
	LIST_FOREACH(listener, &listeners, link) {
		if (spdk_nvme_transport_id_compare(&listener->trid, trid) == 0)
			return listener_close(listener);
	}
}

void opf_listeners_close(void)
{
	struct listener *listener, *next;

	LIST_FOREACH_SAFE(listener, &listeners, link, next)
		listener_close(listener);
}

/*
 * Closes a link that never connected, and moves the socket to its descriptor. If there is no such
 * link, it closes the socket and returns -1.
 */
static int leave_reserve(int fd)
{
	int lower = opf_links_make_room() ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;

	close(fd);
	return lower;
}

void opf_listeners_schedule_accept(void)
{
	opf_reactor.should_accept = true;
}

bool opf_listeners_accept_one(void)
{
	struct listener *listener;
	bool any = false;

	LIST_FOREACH(listener, &listeners, link) {
		int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		any |= fd >= 0;
		if (fd >= 0 && opf_descriptor_is_reserved(fd))
			fd = leave_reserve(fd);
		if (fd >= 0)
			opf_link_accept(fd, &listener->trid);
	}
	return any;
}
