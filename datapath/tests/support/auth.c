#include "tests/support/auth.h"

#include <unistd.h>

static const struct opf_connect_data identity = {.hostnqn = HOSTNQN, .subnqn = SUBNQN};

__attribute__((constructor)) static void load_openssl(void)
{
	if (!opf_openssl_load())
		abort();
}

struct opf_key test_key(uint8_t byte, enum opf_hash hash)
{
	struct opf_key key = {.length = opf_hash_length(hash ?: OPF_SHA256), .hash = hash};

	memset(key.secret, byte, key.length);
	return key;
}

void dhchap_ends_init(struct dhchap_ends *ends)
{
	const struct opf_dhchap_keys keys = {test_key(1, OPF_HASH_NONE), test_key(2, OPF_SHA384)};

	*ends = (struct dhchap_ends){
		.host_keys = keys,
		.controller_keys = keys,
		.accepted = &ends->controller_keys,
		.host = {.key = &ends->host_keys.host, .ctrl_key = &ends->host_keys.ctrl},
		.controller = {.keys = &ends->accepted, .key_count = 1},
	};
	ends->host.transaction.identity = ends->controller.transaction.identity = &identity;
}

static void disturb(struct opf_dhchap_message *message, struct iovec noise)
{
	for (size_t i = 0; i < opf_min(noise.iov_len, sizeof(*message)); i++)
		((uint8_t *)message)[i] ^= ((uint8_t *)noise.iov_base)[i];
}

int dhchap_ends_run(struct dhchap_ends *ends, unsigned noisy, struct iovec noise)
{
	struct opf_dhchap_message ours, theirs;
	int length = opf_dhchap_negotiate(&ends->host, &ours);

	for (unsigned number = 0; length > 0; number += 2) {
		if (number == noisy)
			disturb(&ours, noise);
		opf_dhchap_take(&ends->controller, &ours, length);
		if (number == 4)
			return 0;
		memset(&theirs, 0, sizeof(theirs));
		assert_true(opf_dhchap_answer(&ends->controller, &theirs, sizeof(theirs)));
		if (number + 1 == noisy)
			disturb(&theirs, noise);
		length = (number ? opf_dhchap_conclude : opf_dhchap_reply)(&ends->host, &theirs,
									   &ours);
	}
	return length;
}

static bool find_psk(void *key, const struct opf_psk_identity *offered, struct opf_psk *psk)
{
	return opf_psk_for_identity(psk, key, offered);
}

bool tls_ends_shake_hands(struct tls_ends *ends, struct opf_key host_key, struct opf_key target_key)
{
	int host_rc = -EAGAIN, target_rc = -EAGAIN;
	struct opf_psk psk;
	const char *why;

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends->sockets), 0);
	assert_true(opf_psk_for_host(&psk, &host_key, HOSTNQN, SUBNQN));
	ends->host = opf_tls_connect(ends->sockets[0], &psk);
	ends->target = opf_tls_accept(ends->sockets[1], find_psk, &target_key);
	for (int flight = 0; flight < 3; flight++) {
		host_rc = host_rc == -EAGAIN ? opf_tls_handshake(ends->host, &why) : host_rc;
		target_rc =
			target_rc == -EAGAIN ? opf_tls_handshake(ends->target, &why) : target_rc;
	}
	assert_int_equal(host_rc, target_rc);
	return !host_rc;
}

void tls_ends_close(struct tls_ends *ends)
{
	opf_tls_free(ends->host);
	opf_tls_free(ends->target);
	close(ends->sockets[0]);
	close(ends->sockets[1]);
}
