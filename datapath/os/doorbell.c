#include "os/doorbell.h"

#include <errno.h>

/* If the socket is full, the peer has enough doorbells to wake it. */
void opf_doorbell_ring(struct opf_doorbell doorbell)
{
	struct iovec byte = {"", 1};
	const struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1};

	if (doorbell.tls)
		opf_tls_send(doorbell.tls, doorbell.scratch, &message);
	else
		sendmsg(doorbell.socket, &message, MSG_NOSIGNAL);
}

bool opf_doorbell_clear(struct opf_doorbell doorbell)
{
	char bytes[1024];
	ssize_t length;
	bool has_more;

	if (doorbell.tls)
		length = opf_tls_receive(doorbell.tls, doorbell.scratch, sizeof(bytes), &has_more);
	else
		length = recv(doorbell.socket, bytes, sizeof(bytes), 0);
	return length > 0 || (length < 0 && (errno == EAGAIN || errno == EINTR));
}
