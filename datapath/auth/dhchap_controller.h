/* The controller's end of DH-HMAC-CHAP. Nothing in a message is trusted. */
#ifndef OPF_DHCHAP_CONTROLLER_H
#define OPF_DHCHAP_CONTROLLER_H

#include "auth/dhchap.h"

struct opf_dhchap_keys {
	struct opf_key host;
	struct opf_key ctrl; /* Without one, a host that challenges the controller is refused. */
};

enum opf_dhchap_state {
	OPF_DHCHAP_IDLE,	    /* No transaction has begun. */
	OPF_DHCHAP_AWAITS_REPLY,    /* The answer is a Challenge. */
	OPF_DHCHAP_AWAITS_SUCCESS2, /* The host has proved its key, and has yet to accept ours. */
	OPF_DHCHAP_SUCCEEDED,	    /* The host may begin another transaction. */
	OPF_DHCHAP_FAILED,	    /* Every answer from now on is a Failure1. */
};

struct opf_dhchap_controller {
	/* The owner sets these and the transaction's `identity`, and zeroes the rest. */
	const struct opf_dhchap_keys *const *keys; /* The host may prove any of them. */
	size_t key_count;

	enum opf_dhchap_state state;
	struct opf_dhchap_transaction transaction;
	struct opf_dhchap_challenge challenge;
	EVP_PKEY *dh_key;
	struct opf_dhchap_message answer;
	size_t answer_length; /* 0 once the host has fetched it. */
};

/* Takes the data of an Authentication Send. This does all the arithmetic, and takes long. */
void opf_dhchap_take(struct opf_dhchap_controller *controller, const void *data, size_t length);

/* Fills the buffer of an Authentication Receive. Returns false if the answer does not fit. */
bool opf_dhchap_answer(struct opf_dhchap_controller *controller, void *buffer, size_t length);

static inline bool opf_dhchap_has_succeeded(const struct opf_dhchap_controller *controller)
{
	return controller->state == OPF_DHCHAP_SUCCEEDED && !controller->answer_length;
}

void opf_dhchap_controller_fini(struct opf_dhchap_controller *controller);

#endif
