#include "auth/dhchap_controller.h"

#define REASON_FAILURE 1

/* The best first. */
static const uint8_t hashes[] = {OPF_SHA512, OPF_SHA384, OPF_SHA256};
/*
 * Anybody can have us do a key exchange, so the cheapest comes first and the largest are left out.
 * With no group at all, whoever listens could guess at the key offline.
 */
static const uint8_t groups[] = {OPF_FFDHE2048, OPF_FFDHE3072, OPF_FFDHE4096};

static struct opf_dhchap_message *begin_answer(struct opf_dhchap_controller *controller,
					       enum opf_dhchap_kind kind, size_t length)
{
	struct opf_dhchap_message *answer = &controller->answer;

	memset(answer, 0, sizeof(*answer));
	answer->kind = kind;
	answer->transaction = controller->transaction.id;
	controller->answer_length = length;
	return answer;
}

static void fail(struct opf_dhchap_controller *controller, enum opf_dhchap_failure explanation)
{
	struct opf_dhchap_message *answer =
		begin_answer(controller, OPF_DHCHAP_FAILURE1, OPF_DHCHAP_SHORT_SIZE);

	answer->failure.reason = REASON_FAILURE;
	answer->failure.explanation = explanation;
	controller->state = OPF_DHCHAP_FAILED;
}

/* Returns the first of `ours` that is offered, or 0. */
static uint8_t choose(struct iovec ours, const uint8_t *offered, size_t count)
{
	const uint8_t *each = ours.iov_base;

	for (size_t i = 0; i < ours.iov_len; i++) {
		if (memchr(offered, each[i], count))
			return each[i];
	}
	return 0;
}

/* This and the next two return why the transaction fails, or 0. */
static enum opf_dhchap_failure negotiate(struct opf_dhchap_transaction *transaction,
					 const struct opf_dhchap_message *message, size_t length)
{
	const struct opf_dhchap_descriptor *offer = message->negotiate.descriptors;
	size_t count = message->negotiate.count;

	if (count > opf_count_of(message->negotiate.descriptors) ||
	    length < OPF_DHCHAP_SHORT_SIZE + count * sizeof(*offer))
		return OPF_DHCHAP_INCORRECT_PAYLOAD;
	if (message->negotiate.secure_channel)
		return OPF_DHCHAP_CONCATENATION_MISMATCH;
	for (; count && offer->auth_id != OPF_DHCHAP_AUTH_ID; count--)
		offer++;
	if (!count)
		return OPF_DHCHAP_PROTOCOL_UNUSABLE;
	if (offer->hash_count > sizeof(offer->hashes) || offer->group_count > sizeof(offer->groups))
		return OPF_DHCHAP_INCORRECT_PAYLOAD;
	transaction->hash =
		choose(opf_bytes(hashes, sizeof(hashes)), offer->hashes, offer->hash_count);
	transaction->group =
		choose(opf_bytes(groups, sizeof(groups)), offer->groups, offer->group_count);
	if (!transaction->hash)
		return OPF_DHCHAP_HASH_UNUSABLE;
	return transaction->group ? 0 : OPF_DHCHAP_GROUP_UNUSABLE;
}

static enum opf_dhchap_failure challenge(struct opf_dhchap_controller *controller)
{
	const struct opf_dhchap_transaction *transaction = &controller->transaction;
	size_t length = opf_hash_length(transaction->hash);
	size_t dh_length = opf_dh_length(transaction->group);
	struct opf_dhchap_message *answer = begin_answer(
		controller, OPF_DHCHAP_CHALLENGE, OPF_DHCHAP_HEADER_SIZE + length + dh_length);

	opf_ssl.EVP_PKEY_free(controller->dh_key);
	controller->dh_key = opf_dh_generate(transaction->group, answer->values + length);
	if (!controller->dh_key || !opf_dhchap_new_challenge(&controller->challenge))
		return OPF_DHCHAP_WRONG_RESPONSE;
	answer->hash_length = length;
	answer->hash = transaction->hash;
	answer->group = transaction->group;
	answer->dh_length = dh_length;
	answer->sequence = controller->challenge.sequence;
	memcpy(answer->values, controller->challenge.value, length);
	controller->state = OPF_DHCHAP_AWAITS_REPLY;
	return 0;
}

static enum opf_dhchap_failure succeed(struct opf_dhchap_controller *controller,
				       const struct opf_dhchap_message *reply,
				       const struct opf_key *ctrl_key)
{
	struct opf_dhchap_challenge theirs = {OPF_DHCHAP_TO_CONTROLLER, reply->sequence, {0}};
	size_t length = reply->hash_length;
	struct opf_dhchap_message *answer =
		begin_answer(controller, OPF_DHCHAP_SUCCESS1,
			     OPF_DHCHAP_HEADER_SIZE + (reply->has_challenge ? length : 0));

	answer->hash_length = length;
	answer->has_response = reply->has_challenge;
	controller->state =
		reply->has_challenge ? OPF_DHCHAP_AWAITS_SUCCESS2 : OPF_DHCHAP_SUCCEEDED;
	if (!reply->has_challenge)
		return 0;
	memcpy(theirs.value, reply->values + length, length);
	/* Our own challenge must not come back to us. */
	if (!ctrl_key->length || memcmp(theirs.value, controller->challenge.value, length) == 0 ||
	    !opf_dhchap_respond(&controller->transaction, &theirs, ctrl_key, answer->values))
		return OPF_DHCHAP_WRONG_RESPONSE;
	return 0;
}

static bool is_whole_reply(const struct opf_dhchap_transaction *transaction,
			   const struct opf_dhchap_message *reply, size_t length)
{
	return reply->hash_length == opf_hash_length(transaction->hash) &&
	       reply->dh_length == opf_dh_length(transaction->group) &&
	       length >= OPF_DHCHAP_HEADER_SIZE + 2u * reply->hash_length + reply->dh_length &&
	       reply->has_challenge <= 1 && (!reply->has_challenge || reply->sequence);
}

static enum opf_dhchap_failure check_reply(struct opf_dhchap_controller *controller,
					   const struct opf_dhchap_message *reply, size_t length)
{
	struct opf_dhchap_transaction *transaction = &controller->transaction;

	if (!is_whole_reply(transaction, reply, length) ||
	    !opf_dhchap_agree(transaction, controller->dh_key,
			      reply->values + 2 * reply->hash_length))
		return OPF_DHCHAP_INCORRECT_PAYLOAD;
	for (size_t i = 0; i < controller->key_count; i++) {
		const struct opf_dhchap_keys *keys = controller->keys[i];

		if (opf_dhchap_verify(transaction, &controller->challenge, &keys->host,
				      reply->values))
			return succeed(controller, reply, &keys->ctrl);
	}
	return OPF_DHCHAP_WRONG_RESPONSE;
}

static enum opf_dhchap_failure take(struct opf_dhchap_controller *controller,
				    const struct opf_dhchap_message *message, size_t length)
{
	/* A host may start over at any time. */
	if (message->kind == OPF_DHCHAP_NEGOTIATE) {
		controller->transaction.id = message->transaction;
		return negotiate(&controller->transaction, message, length) ?:
									      challenge(controller);
	}
	if (controller->answer_length || message->transaction != controller->transaction.id)
		return OPF_DHCHAP_INCORRECT_MESSAGE;
	if (message->kind == OPF_DHCHAP_REPLY && controller->state == OPF_DHCHAP_AWAITS_REPLY)
		return check_reply(controller, message, length);
	if (message->kind != OPF_DHCHAP_SUCCESS2 || controller->state != OPF_DHCHAP_AWAITS_SUCCESS2)
		return OPF_DHCHAP_INCORRECT_MESSAGE;
	controller->state = OPF_DHCHAP_SUCCEEDED;
	return 0;
}

void opf_dhchap_take(struct opf_dhchap_controller *controller, const void *data, size_t length)
{
	struct opf_dhchap_message message;
	enum opf_dhchap_failure failure = OPF_DHCHAP_INCORRECT_PAYLOAD;

	if (controller->state == OPF_DHCHAP_FAILED)
		return;
	if (length >= OPF_DHCHAP_SHORT_SIZE) {
		memset(&message, 0, sizeof(message));
		memcpy(&message, data, opf_min(length, sizeof(message)));
		failure = take(controller, &message, length);
	}
	if (failure)
		fail(controller, failure);
}

bool opf_dhchap_answer(struct opf_dhchap_controller *controller, void *buffer, size_t length)
{
	if (!controller->answer_length)
		fail(controller, OPF_DHCHAP_INCORRECT_MESSAGE);
	if (length < controller->answer_length)
		return false;
	memcpy(buffer, &controller->answer, controller->answer_length);
	controller->answer_length = 0;
	return true;
}

void opf_dhchap_controller_fini(struct opf_dhchap_controller *controller)
{
	opf_ssl.EVP_PKEY_free(controller->dh_key);
	explicit_bzero(controller, sizeof(*controller));
}
