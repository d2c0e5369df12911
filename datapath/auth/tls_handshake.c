/* Setting up a TLS connection. There are no certificates and no session tickets. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "auth/tls.h"

#define AES_128 "TLS_AES_128_GCM_SHA256"
#define AES_256 "TLS_AES_256_GCM_SHA384"
#define APP_DATA 0

/* The one cipher suite that NVMe/TCP allows with each hash. */
static const struct {
	const char *name;
	uint8_t id[2];
} suites[] = {
	[OPF_SHA256] = {AES_128, {0x13, 0x01}},
	[OPF_SHA384] = {AES_256, {0x13, 0x02}},
};

static SSL_CTX *context;

/* That is how OpenSSL takes a PSK. Returns NULL if it fails. */
static SSL_SESSION *session_of(SSL *ssl, const struct opf_psk *psk)
{
	SSL_SESSION *session = opf_ssl.SSL_SESSION_new();
	const SSL_CIPHER *cipher = opf_ssl.SSL_CIPHER_find(ssl, suites[psk->hash].id);

	if (session && cipher && opf_ssl.SSL_SESSION_set_cipher(session, cipher) &&
	    opf_ssl.SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) &&
	    opf_ssl.SSL_SESSION_set1_master_key(session, psk->secret, opf_hash_length(psk->hash)))
		return session;
	opf_ssl.SSL_SESSION_free(session);
	return NULL;
}

static int offer_psk(SSL *ssl, const EVP_MD *hash, const uint8_t **identity, size_t *length,
		     SSL_SESSION **session)
{
	const struct opf_tls *tls = opf_ssl.SSL_get_ex_data(ssl, APP_DATA);

	(void)hash;
	*identity = (const uint8_t *)tls->psk->identity;
	*length = strlen(tls->psk->identity);
	*session = session_of(ssl, tls->psk);
	return *session != NULL;
}

/*
 * An unknown identity ends the handshake. OpenSSL would otherwise go on to the host's next one, and
 * the key that was found last need not be the one that was proved.
 */
static int find_psk(SSL *ssl, const uint8_t *text, size_t length, SSL_SESSION **session)
{
	const struct opf_tls *tls = opf_ssl.SSL_get_ex_data(ssl, APP_DATA);
	struct opf_psk_identity identity;
	struct opf_psk psk;

	*session = opf_psk_parse_identity(&identity, opf_bytes(text, length)) &&
				   tls->find_psk(tls->argument, &identity, &psk) ?
			   session_of(ssl, &psk) :
			   NULL;
	explicit_bzero(&psk, sizeof(psk));
	return *session != NULL;
}

static void make_context(void)
{
	SSL_CTX *made = opf_ssl.SSL_CTX_new(opf_ssl.TLS_method());

	if (!made ||
	    !opf_ssl.SSL_CTX_ctrl(made, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_3_VERSION, NULL) ||
	    !opf_ssl.SSL_CTX_set_ciphersuites(made, AES_128 ":" AES_256) ||
	    !opf_ssl.SSL_CTX_set_num_tickets(made, 0))
		return;
	opf_ssl.SSL_CTX_set_options(made, SSL_OP_ENABLE_KTLS | SSL_OP_CIPHER_SERVER_PREFERENCE);
	opf_ssl.SSL_CTX_set_psk_use_session_callback(made, offer_psk);
	opf_ssl.SSL_CTX_set_psk_find_session_callback(made, find_psk);
	context = made;
}

void opf_tls_free(struct opf_tls *tls)
{
	if (!tls)
		return;
	opf_ssl.SSL_free(tls->ssl);
	free(tls->backlog);
	free(tls);
}

static struct opf_tls *tls_new(int fd)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct opf_tls *tls = calloc(1, sizeof(*tls));

	pthread_once(&once, make_context);
	if (!tls || !context || !(tls->ssl = opf_ssl.SSL_new(context)) ||
	    !opf_ssl.SSL_set_fd(tls->ssl, fd) ||
	    !opf_ssl.SSL_set_ex_data(tls->ssl, APP_DATA, tls)) {
		opf_tls_free(tls);
		return NULL;
	}
	tls->fd = fd;
	return tls;
}

struct opf_tls *opf_tls_connect(int fd, const struct opf_psk *psk)
{
	struct opf_tls *tls = tls_new(fd);

	if (!tls || !opf_ssl.SSL_set_ciphersuites(tls->ssl, suites[psk->hash].name)) {
		opf_tls_free(tls);
		return NULL;
	}
	tls->psk = psk;
	/* We trust no authority, so a server that shows a certificate in place of the key fails. */
	opf_ssl.SSL_set_verify(tls->ssl, SSL_VERIFY_PEER, NULL);
	opf_ssl.SSL_set_connect_state(tls->ssl);
	return tls;
}

struct opf_tls *opf_tls_accept(int fd, opf_tls_find_psk *find, void *argument)
{
	struct opf_tls *tls = tls_new(fd);

	if (!tls)
		return NULL;
	tls->find_psk = find;
	tls->argument = argument;
	opf_ssl.SSL_set_accept_state(tls->ssl);
	return tls;
}

/* OpenSSL writes to the socket with write(), whose SIGPIPE would end the program. */
static bool step_without_sigpipe(SSL *ssl)
{
	sigset_t sigpipe, before;
	bool is_done;

	sigemptyset(&sigpipe);
	sigaddset(&sigpipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
	is_done = opf_ssl.SSL_do_handshake(ssl) == 1;
	if (!sigismember(&before, SIGPIPE))
		sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return is_done;
}

static int explain_failure(const char **why)
{
	unsigned long error = opf_ssl.ERR_peek_last_error();
	bool is_refusal = error && ERR_GET_REASON(error) != SSL_R_UNEXPECTED_EOF_WHILE_READING;

	*why = is_refusal ? opf_ssl.ERR_reason_error_string(error) ?: "an error of OpenSSL's" :
			    "the connection was closed";
	opf_ssl.ERR_clear_error();
	return is_refusal ? -EACCES : -ECONNRESET;
}

/* A new socket has room for all that a handshake writes, so it only ever waits to read. */
int opf_tls_handshake(struct opf_tls *tls, const char **why)
{
	opf_ssl.ERR_clear_error();
	if (!step_without_sigpipe(tls->ssl)) {
		bool waits = opf_ssl.SSL_want(tls->ssl) == SSL_READING &&
			     opf_ssl.BIO_test_flags(opf_ssl.SSL_get_rbio(tls->ssl),
						    BIO_FLAGS_SHOULD_RETRY);

		return waits ? -EAGAIN : explain_failure(why);
	}
	if (!opf_ssl.SSL_session_reused(tls->ssl)) {
		*why = "the peer has not proved the key";
		return -EACCES;
	}
	*why = "out of memory";
	return opf_tls_begin_records(tls) ? 0 : -ENOMEM;
}
