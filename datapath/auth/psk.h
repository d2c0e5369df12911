/*
 * Pre-shared keys (PSKs) as NVMe/TCP has them. A host is configured with a key. From that come a
 * retained key, which is bound to the host's NQN, and then the PSK of TLS, which is bound to an
 * identity that has the subsystem's NQN too:
 *
 *     NVMe0R01 HOSTNQN SUBNQN           in version 0, where 01 is the hash
 *     NVMe1R01 HOSTNQN SUBNQN DIGEST    in version 1, with a digest of the retained key
 */
#ifndef OPF_PSK_H
#define OPF_PSK_H

#include "auth/key.h"
#include "core/wire/nvme.h"

#define OPF_PSK_DIGEST_SIZE 65 /* SHA-384 in base64, and a zero. */
#define OPF_PSK_IDENTITY_SIZE (sizeof("NVMe1R01") + 2 * (OPF_NQN_MAX + 1) + OPF_PSK_DIGEST_SIZE)

struct opf_psk_identity {
	uint8_t version, hash;
	char hostnqn[OPF_NQN_MAX + 1], subnqn[OPF_NQN_MAX + 1];
	char digest[OPF_PSK_DIGEST_SIZE];
};

/* What a handshake needs. The hash gives the secret's length, and the cipher suite. */
struct opf_psk {
	char identity[OPF_PSK_IDENTITY_SIZE];
	uint8_t hash;
	uint8_t secret[OPF_MAX_HASH];
};

/* Returns false unless `text`, which comes from a peer, is the identity of a retained key. */
bool opf_psk_parse_identity(struct opf_psk_identity *identity, struct iovec text);

/* Derives the PSK that a host offers. Returns false if OpenSSL fails. */
bool opf_psk_for_host(struct opf_psk *psk, const struct opf_key *key, const char *hostnqn,
		      const char *subnqn);

/* Derives the PSK of an identity that a host has offered. False if `key` cannot be the one meant.
 */
bool opf_psk_for_identity(struct opf_psk *psk, const struct opf_key *key,
			  const struct opf_psk_identity *identity);

#endif
