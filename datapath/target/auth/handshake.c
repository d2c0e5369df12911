/*
 * A new link's TLS handshake. Plain and secure hosts share a port, and the first byte tells them
 * apart: it is 0 in an ICReq.
 */
#include "target/transport/transport.h"

#define TLS_HANDSHAKE_RECORD 0x16

/* OpenSSL asks again if the host has to repeat its hello. */
static bool find_psk(void *argument, const struct opf_psk_identity *identity, struct opf_psk *psk)
{
	struct opf_link_auth *auth = argument;

	opf_keys_release(auth->tls_keys);
	auth->tls_keys = opf_keys_hold_for_identity(identity, psk);
	auth->tls_is_for_discovery = strcmp(identity->subnqn, SPDK_NVMF_DISCOVERY_NQN) == 0;
	return auth->tls_keys;
}

static void shake_hands(struct opf_link *link)
{
	struct opf_link_auth *auth = &link->auth;

	auth->tls = auth->tls ?: opf_tls_accept(link->fd, find_psk, auth);
	auth->handshake_why = "out of memory";
	auth->handshake_rc =
		auth->tls ? opf_tls_handshake(auth->tls, &auth->handshake_why) : -ENOMEM;
}

static void fail(struct opf_link *link)
{
	const struct opf_link_auth *auth = &link->auth;
	char why[2 * OPF_NQN_MAX];

	if (auth->tls_keys)
		snprintf(why, sizeof(why), "%s has not proved its TLS key: %s",
			 auth->tls_keys->hostnqn, auth->handshake_why);
	else
		snprintf(why, sizeof(why), "its TLS handshake names no known key: %s",
			 auth->handshake_why);
	opf_link_end(link, why);
}

static void stepped(struct opf_link *link)
{
	struct opf_link_auth *auth = &link->auth;

	if (auth->handshake_rc && auth->handshake_rc != -EAGAIN)
		return fail(link);
	auth->is_established = !auth->handshake_rc;
	/* The host's first PDU may have come together with the end of its handshake. */
	if (auth->is_established || auth->missed_data || link->hung_up)
		opf_link_set_readable(link, true);
	auth->missed_data = false;
}

bool opf_handshake_step(struct opf_link *link)
{
	struct opf_link_auth *auth = &link->auth;
	uint8_t first = 0;

	if (opf_auth_is_busy(auth)) {
		auth->missed_data = true;
		return false;
	}
	if (!auth->tls && recv(link->fd, &first, 1, MSG_PEEK) < 0 && errno == EAGAIN)
		return false;
	if (auth->tls || first == TLS_HANDSHAKE_RECORD)
		opf_auth_submit(link, shake_hands, stepped);
	else
		auth->is_established = true;
	return auth->is_established;
}
