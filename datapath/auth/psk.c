#include "auth/psk.h"

#include <stdio.h>

#define MAX_CONTEXT 255

/*
 * How the labels of HKDF are encoded. Before its release 1.16, libnvme, and so nvme-cli, departs
 * from RFC 8446: it leaves two lengths out, and has the third in the other byte order.
 */
enum labels {
	RFC_8446,
	LIBNVME_1_15,
};

static enum opf_hash hash_of(const struct opf_key *key)
{
	return key->length == opf_hash_length(OPF_SHA256) ? OPF_SHA256 : OPF_SHA384;
}

/* Replaces `key` with the next in the chain. */
static bool expand(struct opf_key *key, enum labels labels, const char *label, const char *context)
{
	char info[64 + MAX_CONTEXT];
	int length;

	if (strlen(context) > MAX_CONTEXT)
		return false;
	if (labels == RFC_8446)
		length = sprintf(info, "%c%c%c%s%c%s", 0, key->length, (int)strlen(label), label,
				 (int)strlen(context), context);
	else
		length = sprintf(info, "%c%c%s%s", key->length, 0, label, context);
	return opf_hkdf(hash_of(key), opf_bytes(key->secret, key->length), opf_bytes(info, length),
			key->secret);
}

static bool set_digest(struct opf_psk_identity *identity, const struct opf_key *retained)
{
	char text[2 * OPF_NQN_MAX + 32];
	int length = sprintf(text, "%s %s NVMe-over-Fabrics", identity->hostnqn, identity->subnqn);
	uint8_t digest[OPF_MAX_HASH];

	return opf_hmac(identity->hash, opf_bytes(retained->secret, retained->length),
			opf_bytes(text, length), digest) &&
	       opf_ssl.EVP_EncodeBlock((uint8_t *)identity->digest, digest, retained->length);
}

/* Sets the digest of `identity` too, if its version has one. */
static bool derive(struct opf_psk *psk, struct opf_key key, struct opf_psk_identity *identity,
		   enum labels labels)
{
	char context[OPF_PSK_DIGEST_SIZE + 8];
	bool derived = (!key.hash || expand(&key, labels, "tls13 HostNQN", identity->hostnqn)) &&
		       (!identity->version || set_digest(identity, &key));

	sprintf(psk->identity, "NVMe%cR0%c %s %s%s%s", '0' + identity->version,
		'0' + identity->hash, identity->hostnqn, identity->subnqn,
		identity->version ? " " : "", identity->digest);
	sprintf(context, "%02u %s", identity->hash, identity->digest);
	derived = derived && expand(&key, labels, "tls13 nvme-tls-psk",
				    identity->version ? context : psk->identity);
	psk->hash = identity->hash;
	memcpy(psk->secret, key.secret, key.length);
	explicit_bzero(&key, sizeof(key));
	return derived;
}

/* SPDK's target knows only version 0, but that has no room for two long NQNs. */
bool opf_psk_for_host(struct opf_psk *psk, const struct opf_key *key, const char *hostnqn,
		      const char *subnqn)
{
	struct opf_psk_identity identity = {
		.version = strlen("NVMe0R01  ") + strlen(hostnqn) + strlen(subnqn) > MAX_CONTEXT,
		.hash = hash_of(key),
	};

	strcpy(identity.hostnqn, hostnqn);
	strcpy(identity.subnqn, subnqn);
	return derive(psk, *key, &identity, RFC_8446);
}

/* The digest shows which labels the host has used, if its key has a hash. */
bool opf_psk_for_identity(struct opf_psk *psk, const struct opf_key *key,
			  const struct opf_psk_identity *identity)
{
	struct opf_psk_identity own = *identity;

	for (enum labels labels = RFC_8446; labels <= LIBNVME_1_15; labels++) {
		if (identity->hash == hash_of(key) && derive(psk, *key, &own, labels) &&
		    strcmp(own.digest, identity->digest) == 0)
			return true;
	}
	return false;
}

/* Moves the word at the start of `*rest` to `word`. */
static bool take_word(char **rest, char *word, size_t size)
{
	const char *found = strsep(rest, " ");

	return found && *found && memccpy(word, found, 0, size);
}

bool opf_psk_parse_identity(struct opf_psk_identity *identity, struct iovec text)
{
	char copy[OPF_PSK_IDENTITY_SIZE] = "", *rest = copy + strlen("NVMe0R01 ");
	char version[2], hash[2], space[2];

	if (text.iov_len >= sizeof(copy) || memchr(text.iov_base, 0, text.iov_len))
		return false;
	memcpy(copy, text.iov_base, text.iov_len);
	if (sscanf(copy, "NVMe%1[01]R0%1[12]%1[ ]", version, hash, space) != 3)
		return false;
	*identity = (struct opf_psk_identity){.version = *version - '0', .hash = *hash - '0'};
	return take_word(&rest, identity->hostnqn, sizeof(identity->hostnqn)) &&
	       take_word(&rest, identity->subnqn, sizeof(identity->subnqn)) &&
	       (!identity->version ||
		take_word(&rest, identity->digest, sizeof(identity->digest))) &&
	       !rest;
}
