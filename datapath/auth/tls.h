/*
 * TLS 1.3 with a pre-shared key, on a socket that does not block.
 *
 * The kernel makes the records where it and OpenSSL can (kTLS). Elsewhere OpenSSL makes them in
 * memory, so that one system call still moves many. No plain text is ever left inside: the socket
 * alone tells whether there is more to read.
 */
#ifndef OPF_TLS_H
#define OPF_TLS_H

#include <sys/socket.h>

#include "auth/psk.h"

#define OPF_TLS_RECORD (16 * OPF_KIB)
/* The most that one system call moves. With its records' headers, it fills two TCP segments. */
#define OPF_TLS_CHUNK (127 * OPF_KIB)

/* Room for the calls below. Connections of one thread share it, so that it stays in the cache. */
struct opf_tls_scratch {
	uint8_t plain[OPF_TLS_CHUNK + 2 * OPF_TLS_RECORD]; /* What was received. */
	uint8_t cipher[OPF_TLS_CHUNK + OPF_TLS_RECORD];
	uint8_t record[OPF_TLS_RECORD];
};

/* Sets `psk` and returns true, if the identity is known. */
typedef bool opf_tls_find_psk(void *argument, const struct opf_psk_identity *identity,
			      struct opf_psk *psk);

struct opf_tls {
	SSL *ssl;
	int fd;
	int error; /* The errno with which receiving has failed. */
	bool kernel_sends, kernel_receives;

	/* For the handshake: a host has the first, and a target the others. */
	const struct opf_psk *psk;
	opf_tls_find_psk *find_psk;
	void *argument;

	/* During a call, the records that OpenSSL has yet to read, and the room for new ones. */
	struct iovec unread, room;
	unsigned handshake_steps;
	/* The records that the socket has not taken, and the memory that holds them. */
	struct iovec unsent;
	void *backlog;
};

/* tls_handshake.c. Each returns NULL if OpenSSL fails. `psk` must last through the handshake. */
struct opf_tls *opf_tls_connect(int fd, const struct opf_psk *psk);
struct opf_tls *opf_tls_accept(int fd, opf_tls_find_psk *find_psk, void *argument);

/*
 * Goes on with the handshake. Returns 0 once it is done, and -EAGAIN until the socket is readable.
 * Otherwise it sets `why`, and returns -EACCES if either end has refused, or -ECONNRESET.
 */
int opf_tls_handshake(struct opf_tls *tls, const char **why);

/* `tls` may be NULL. The socket stays open. */
void opf_tls_free(struct opf_tls *tls);

/* tls_records.c */
/* The end of the handshake calls this. Returns false without memory. */
bool opf_tls_begin_records(struct opf_tls *tls);

/*
 * As recv() of about `size` bytes into `scratch->plain`. It fails with EAGAIN if no whole record
 * has come. `has_more` tells whether to call again without waiting for the socket.
 */
ssize_t opf_tls_receive(struct opf_tls *tls, struct opf_tls_scratch *scratch, size_t size,
			bool *has_more);

/* As sendmsg(). What it has taken may still be unsent. It leaves `scratch->plain` alone. */
ssize_t opf_tls_send(struct opf_tls *tls, struct opf_tls_scratch *scratch,
		     const struct msghdr *message);

/* If so, the socket is full, and opf_tls_flush() is due when it has room. `tls` may be NULL. */
static inline bool opf_tls_has_unsent(const struct opf_tls *tls)
{
	return tls && tls->unsent.iov_len;
}

/* Returns false, with errno set, if some records are still unsent. */
bool opf_tls_flush(struct opf_tls *tls);

#endif
