#include "auth/dhchap_host.h"

#include <errno.h>

#define TRANSACTION 1

static int fail(struct opf_dhchap_host *host, int error, const char *why)
{
	host->why = why;
	return -error;
}

static void begin(struct opf_dhchap_message *message, enum opf_dhchap_kind kind)
{
	memset(message, 0, sizeof(*message));
	message->kind = kind;
	message->transaction = TRANSACTION;
}

static bool is(const struct opf_dhchap_message *message, enum opf_dhchap_kind kind)
{
	return message->kind == kind && message->transaction == TRANSACTION;
}

int opf_dhchap_negotiate(struct opf_dhchap_host *host, struct opf_dhchap_message *message)
{
	struct opf_dhchap_descriptor *offer = message->negotiate.descriptors;

	begin(message, OPF_DHCHAP_NEGOTIATE);
	host->transaction.id = TRANSACTION;
	message->negotiate.count = 1;
	offer->auth_id = OPF_DHCHAP_AUTH_ID;
	for (enum opf_hash hash = OPF_SHA256; hash < OPF_HASHES; hash++)
		offer->hashes[offer->hash_count++] = hash;
	for (enum opf_dh_group group = OPF_DH_NONE; group < OPF_DH_GROUPS; group++)
		offer->groups[offer->group_count++] = group;
	return OPF_DHCHAP_SHORT_SIZE + sizeof(*offer);
}

static bool is_challenge(const struct opf_dhchap_message *message)
{
	return is(message, OPF_DHCHAP_CHALLENGE) && message->hash && message->hash < OPF_HASHES &&
	       message->hash_length == opf_hash_length(message->hash) &&
	       message->group < OPF_DH_GROUPS &&
	       message->dh_length == opf_dh_length(message->group);
}

/* `own` gets our public value. */
static bool exchange_keys(struct opf_dhchap_transaction *transaction, const uint8_t *peer,
			  uint8_t *own)
{
	EVP_PKEY *key = opf_dh_generate(transaction->group, own);
	bool agreed = key && opf_dhchap_agree(transaction, key, peer);

	opf_ssl.EVP_PKEY_free(key);
	return agreed;
}

static bool add_challenge(struct opf_dhchap_host *host, struct opf_dhchap_message *reply)
{
	host->challenge.direction = OPF_DHCHAP_TO_CONTROLLER;
	if (!opf_dhchap_new_challenge(&host->challenge))
		return false;
	reply->has_challenge = true;
	reply->sequence = host->challenge.sequence;
	memcpy(reply->values + reply->hash_length, host->challenge.value, reply->hash_length);
	return true;
}

int opf_dhchap_reply(struct opf_dhchap_host *host, const struct opf_dhchap_message *challenge,
		     struct opf_dhchap_message *message)
{
	struct opf_dhchap_transaction *transaction = &host->transaction;
	struct opf_dhchap_challenge theirs = {OPF_DHCHAP_TO_HOST, challenge->sequence, {0}};
	size_t length = challenge->hash_length;

	if (challenge->kind == OPF_DHCHAP_FAILURE1)
		return fail(host, EACCES, "the target refuses to begin DH-HMAC-CHAP");
	if (!is_challenge(challenge))
		return fail(host, EPROTO, "the target's challenge is malformed");
	transaction->hash = challenge->hash;
	transaction->group = challenge->group;
	memcpy(theirs.value, challenge->values, length);
	begin(message, OPF_DHCHAP_REPLY);
	message->hash_length = length;
	message->dh_length = challenge->dh_length;
	if (transaction->group &&
	    !exchange_keys(transaction, challenge->values + length, message->values + 2 * length))
		return fail(host, EPROTO, "the key exchange with the target failed");
	if (!opf_dhchap_respond(transaction, &theirs, host->key, message->values) ||
	    (host->ctrl_key->length && !add_challenge(host, message)))
		return fail(host, EIO, "OpenSSL cannot make the reply");
	return OPF_DHCHAP_HEADER_SIZE + 2 * length + message->dh_length;
}

int opf_dhchap_conclude(struct opf_dhchap_host *host, const struct opf_dhchap_message *success,
			struct opf_dhchap_message *message)
{
	if (success->kind == OPF_DHCHAP_FAILURE1)
		return fail(host, EACCES,
			    host->ctrl_key->length ?
				    "the target refuses this DH-HMAC-CHAP key for this host, or "
				    "has no controller key to prove" :
				    "the target refuses this DH-HMAC-CHAP key for this host");
	if (!is(success, OPF_DHCHAP_SUCCESS1))
		return fail(host, EPROTO, "the target's authentication is out of sequence");
	if (!host->ctrl_key->length)
		return 0;
	if (!success->has_response || !opf_dhchap_verify(&host->transaction, &host->challenge,
							 host->ctrl_key, success->values))
		return fail(host, EACCES, "the target has not proved the controller key");
	begin(message, OPF_DHCHAP_SUCCESS2);
	return OPF_DHCHAP_HEADER_SIZE;
}
