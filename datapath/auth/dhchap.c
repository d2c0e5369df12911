/* The arithmetic that both ends do. */
#include "auth/dhchap.h"

#include <stdio.h>

bool opf_dhchap_new_challenge(struct opf_dhchap_challenge *challenge)
{
	bool is_random =
		opf_ssl.RAND_bytes(challenge->value, sizeof(challenge->value)) > 0 &&
		opf_ssl.RAND_bytes((void *)&challenge->sequence, sizeof(challenge->sequence)) > 0;

	/* 0 would say that there is no challenge. */
	challenge->sequence = challenge->sequence ?: 1;
	return is_random;
}

bool opf_dhchap_agree(struct opf_dhchap_transaction *transaction, EVP_PKEY *own,
		      const uint8_t *peer)
{
	size_t length = opf_dh_length(transaction->group);
	uint8_t secret[OPF_MAX_DH];
	bool agreed =
		opf_dh_derive(own, opf_bytes(peer, length), secret) &&
		opf_digest(transaction->hash, opf_bytes(secret, length), transaction->session_key);

	explicit_bzero(secret, sizeof(secret));
	return agreed;
}

/* Binds a key to its owner's NQN, if its text asks for that. */
static bool transform(struct opf_key *used, const struct opf_key *key, const char *nqn)
{
	char label[sizeof(struct opf_connect_data)];
	size_t length = sprintf(label, "%sNVMe-over-Fabrics", nqn);

	*used = *key;
	if (!key->hash)
		return true;
	used->length = opf_hash_length(key->hash);
	return opf_hmac(key->hash, opf_bytes(key->secret, key->length), opf_bytes(label, length),
			used->secret);
}

/* Binds a challenge to the secret that only the two ends have, if there is one. */
static bool augment(const struct opf_dhchap_transaction *transaction, const uint8_t *value,
		    uint8_t *augmented)
{
	size_t length = opf_hash_length(transaction->hash);

	memcpy(augmented, value, length);
	return !transaction->group ||
	       opf_hmac(transaction->hash, opf_bytes(transaction->session_key, length),
			opf_bytes(value, length), augmented);
}

bool opf_dhchap_respond(const struct opf_dhchap_transaction *transaction,
			const struct opf_dhchap_challenge *challenge, const struct opf_key *key,
			uint8_t *response)
{
	const struct opf_connect_data *identity = transaction->identity;
	bool is_host = challenge->direction == OPF_DHCHAP_TO_HOST;
	const char *own = is_host ? identity->hostnqn : identity->subnqn;
	const char *other = is_host ? identity->subnqn : identity->hostnqn;
	uint8_t text[sizeof(*identity)];
	uint8_t *end = text + opf_hash_length(transaction->hash);
	struct opf_key used;
	bool responded;

	end = mempcpy(end, &challenge->sequence, sizeof(challenge->sequence));
	end = mempcpy(end, &transaction->id, sizeof(transaction->id));
	/* The first zero asks for no secure channel. */
	end += sprintf((char *)end, "%c%s%s%c%s", 0, is_host ? "HostHost" : "Controller", own, 0,
		       other);
	responded = augment(transaction, challenge->value, text) && transform(&used, key, own) &&
		    opf_hmac(transaction->hash, opf_bytes(used.secret, used.length),
			     opf_bytes(text, end - text), response);
	explicit_bzero(&used, sizeof(used));
	return responded;
}

bool opf_dhchap_verify(const struct opf_dhchap_transaction *transaction,
		       const struct opf_dhchap_challenge *challenge, const struct opf_key *key,
		       const uint8_t *response)
{
	uint8_t expected[OPF_MAX_HASH];

	return opf_dhchap_respond(transaction, challenge, key, expected) &&
	       opf_ssl.CRYPTO_memcmp(expected, response, opf_hash_length(transaction->hash)) == 0;
}
