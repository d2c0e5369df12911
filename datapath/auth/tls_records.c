/* Moves a TLS connection's records between OpenSSL and the socket. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "auth/tls.h"

/*
 * After the handshake a peer may send a few session tickets and key updates. One that sends nothing
 * else could keep this thread for milliseconds.
 */
#define MAX_HANDSHAKE_STEPS 32

static void advance(struct iovec *iov, size_t length)
{
	iov->iov_base = (uint8_t *)iov->iov_base + length;
	iov->iov_len -= length;
}

/* OpenSSL's way to the records in memory, which it calls a BIO. */

static int read_records(BIO *bio, char *to, int size)
{
	struct opf_tls *tls = opf_ssl.BIO_get_data(bio);
	size_t length = opf_min((size_t)size, tls->unread.iov_len);

	opf_ssl.BIO_clear_flags(bio, BIO_FLAGS_RWS | BIO_FLAGS_SHOULD_RETRY);
	if (tls->handshake_steps > MAX_HANDSHAKE_STEPS)
		return -1;
	if (!length) {
		opf_ssl.BIO_set_flags(bio, BIO_FLAGS_READ | BIO_FLAGS_SHOULD_RETRY);
		return -1;
	}
	memcpy(to, tls->unread.iov_base, length);
	advance(&tls->unread, length);
	return length;
}

/* Outside a send there is no room. All that OpenSSL writes then is the alert of a fatal error. */
static int write_records(BIO *bio, const char *from, int size)
{
	struct opf_tls *tls = opf_ssl.BIO_get_data(bio);

	if ((size_t)size > tls->room.iov_len)
		return -1;
	memcpy(tls->room.iov_base, from, size);
	advance(&tls->room, size);
	return size;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
	(void)bio;
	(void)number;
	(void)pointer;
	return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *method;

static void make_method(void)
{
	if (!(method = opf_ssl.BIO_meth_new(BIO_TYPE_SOURCE_SINK, "opf records")))
		return;
	opf_ssl.BIO_meth_set_read(method, read_records);
	opf_ssl.BIO_meth_set_write(method, write_records);
	opf_ssl.BIO_meth_set_ctrl(method, control);
}

static bool replace_bio(struct opf_tls *tls, void (*set)(SSL *ssl, BIO *bio))
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	BIO *bio;

	pthread_once(&once, make_method);
	if (!method || !(bio = opf_ssl.BIO_new(method)))
		return false;
	opf_ssl.BIO_set_data(bio, tls);
	set(tls->ssl, bio);
	return true;
}

static void count_step(const SSL *ssl, int where, int value)
{
	struct opf_tls *tls = opf_ssl.BIO_get_data(opf_ssl.SSL_get_wbio(ssl));

	(void)where;
	(void)value;
	tls->handshake_steps++;
}

bool opf_tls_begin_records(struct opf_tls *tls)
{
	BIO *socket = opf_ssl.SSL_get_rbio(tls->ssl);

	tls->kernel_sends = opf_ssl.BIO_ctrl(socket, BIO_CTRL_GET_KTLS_SEND, 0, NULL) > 0;
	tls->kernel_receives = opf_ssl.BIO_ctrl(socket, BIO_CTRL_GET_KTLS_RECV, 0, NULL) > 0;
	if (!replace_bio(tls, opf_ssl.SSL_set0_wbio))
		return false;
	opf_ssl.SSL_set_info_callback(tls->ssl, count_step);
	return tls->kernel_receives || replace_bio(tls, opf_ssl.SSL_set0_rbio);
}

/* Receiving */

/* Reads whole records until it has `size` bytes or there is no other. Returns the bytes. */
static size_t decrypt(struct opf_tls *tls, uint8_t *plain, size_t size)
{
	size_t total = 0, length;

	tls->handshake_steps = 0;
	while (total < size &&
	       opf_ssl.SSL_read_ex(tls->ssl, plain + total, OPF_TLS_RECORD, &length))
		total += length;
	if (total < size &&
	    (opf_ssl.SSL_want(tls->ssl) != SSL_READING ||
	     !opf_ssl.BIO_test_flags(opf_ssl.SSL_get_rbio(tls->ssl), BIO_FLAGS_SHOULD_RETRY))) {
		tls->error = ECONNRESET;
		opf_ssl.ERR_clear_error();
	}
	return total;
}

ssize_t opf_tls_receive(struct opf_tls *tls, struct opf_tls_scratch *scratch, size_t size,
			bool *has_more)
{
	ssize_t moved = 0;
	size_t total = 0;

	size = opf_min(size, OPF_TLS_CHUNK);
	*has_more = false;
	if (!tls->error && tls->kernel_receives) {
		moved = total = decrypt(tls, scratch->plain, size);
	} else if (!tls->error) {
		if ((moved = recv(tls->fd, scratch->cipher, size, 0)) <= 0)
			return moved;
		tls->unread = opf_bytes(scratch->cipher, moved);
		/* With the start of the first record, which came earlier, they hold less than this.
		 */
		total = decrypt(tls, scratch->plain, size + OPF_TLS_RECORD);
		tls->unread.iov_len = 0;
	}
	*has_more = (size_t)moved >= size || tls->error;
	errno = tls->error ?: EAGAIN;
	return total ? (ssize_t)total : -1;
}

/* Sending */

/* What is left of the vectors of one send. */
struct cursor {
	struct iovec current;
	const struct iovec *next, *end;
};

static bool has_bytes(struct cursor *from)
{
	while (!from->current.iov_len && from->next < from->end)
		from->current = *from->next++;
	return from->current.iov_len;
}

/* Takes up to `size` bytes for one record. Small pieces are first copied together, in `room`. */
static struct iovec gather(struct cursor *from, size_t size, uint8_t *room)
{
	struct iovec record = {from->current.iov_base, size};

	if (from->current.iov_len >= size) {
		advance(&from->current, size);
		return record;
	}
	for (record = opf_bytes(room, 0); record.iov_len < size && has_bytes(from);) {
		size_t length = opf_min(from->current.iov_len, size - record.iov_len);

		memcpy(room + record.iov_len, from->current.iov_base, length);
		record.iov_len += length;
		advance(&from->current, length);
	}
	return record;
}

/* Makes one chunk's records the unsent ones. Returns the bytes that they hold, or -1. */
static ssize_t encrypt(struct opf_tls *tls, struct opf_tls_scratch *scratch, struct cursor *from)
{
	size_t total = 0, length;
	bool is_sound = true;

	tls->room = opf_bytes(scratch->cipher, sizeof(scratch->cipher));
	while (is_sound && total < OPF_TLS_CHUNK && has_bytes(from)) {
		struct iovec record = gather(from, opf_min(OPF_TLS_CHUNK - total, OPF_TLS_RECORD),
					     scratch->record);

		is_sound = opf_ssl.SSL_write_ex(tls->ssl, record.iov_base, record.iov_len, &length);
		total += record.iov_len;
	}
	length = sizeof(scratch->cipher) - tls->room.iov_len;
	tls->room.iov_len = 0;
	if (is_sound) {
		tls->unsent = opf_bytes(scratch->cipher, length);
		return total;
	}
	opf_ssl.ERR_clear_error();
	errno = EPROTO;
	return -1;
}

bool opf_tls_flush(struct opf_tls *tls)
{
	struct iovec *unsent = &tls->unsent;
	ssize_t length;

	if (!unsent->iov_len)
		return true;
	if ((length = send(tls->fd, unsent->iov_base, unsent->iov_len, MSG_NOSIGNAL)) < 0)
		return false;
	advance(unsent, length);
	if (unsent->iov_len) {
		errno = EAGAIN;
		return false;
	}
	free(tls->backlog);
	tls->backlog = NULL;
	return true;
}

/* Moves the unsent records out of the scratch, after a flush that has failed. */
static bool keep_unsent(struct opf_tls *tls)
{
	struct iovec *unsent = &tls->unsent;

	if ((errno != EAGAIN && errno != EINTR) || !(tls->backlog = malloc(unsent->iov_len))) {
		unsent->iov_len = 0;
		return false;
	}
	unsent->iov_base = memcpy(tls->backlog, unsent->iov_base, unsent->iov_len);
	return true;
}

ssize_t opf_tls_send(struct opf_tls *tls, struct opf_tls_scratch *scratch,
		     const struct msghdr *message)
{
	struct cursor from = {.next = message->msg_iov,
			      .end = message->msg_iov + message->msg_iovlen};
	ssize_t total = 0, length;

	if (tls->kernel_sends)
		return sendmsg(tls->fd, message, MSG_NOSIGNAL);
	if (!opf_tls_flush(tls))
		return -1;
	while (has_bytes(&from)) {
		if ((length = encrypt(tls, scratch, &from)) < 0)
			return -1;
		total += length;
		if (!opf_tls_flush(tls))
			return keep_unsent(tls) ? total : -1;
	}
	return total;
}
