/* Keys, and the two ends of DH-HMAC-CHAP and of TLS, for tests and fuzzers. */
#ifndef OPF_TEST_AUTH_H
#define OPF_TEST_AUTH_H

#include "auth/dhchap_controller.h"
#include "auth/dhchap_host.h"
#include "auth/tls.h"
#include "tests/support/test.h"

#define HOSTNQN "nqn.2026-01.org.example:host"
#define SUBNQN "nqn.2026-01.org.example:volume"

/* All its bytes are `byte`. */
struct opf_key test_key(uint8_t byte, enum opf_hash hash);

struct dhchap_ends {
	struct opf_dhchap_keys host_keys, controller_keys;
	const struct opf_dhchap_keys *accepted;
	struct opf_dhchap_host host;
	struct opf_dhchap_controller controller;
};

/* With the same two keys at both ends. */
void dhchap_ends_init(struct dhchap_ends *ends);

/*
 * Runs a transaction, and returns the host's result. The bytes of `noise` are laid by exclusive or
 * over the start of message number `noisy`, of the five.
 */
int dhchap_ends_run(struct dhchap_ends *ends, unsigned noisy, struct iovec noise);

struct tls_ends {
	int sockets[2];
	struct opf_tls *host, *target;
};

/* Returns whether both ends have succeeded. */
bool tls_ends_shake_hands(struct tls_ends *ends, struct opf_key host_key,
			  struct opf_key target_key);
void tls_ends_close(struct tls_ends *ends);

#endif
