/* The host's end of DH-HMAC-CHAP. */
#ifndef OPF_DHCHAP_HOST_H
#define OPF_DHCHAP_HOST_H

#include "auth/dhchap.h"

struct opf_dhchap_host {
	/* The owner sets these and the transaction's `identity`, and zeroes the rest. */
	const struct opf_key *key;
	const struct opf_key *ctrl_key; /* If it has a length, the controller must prove it. */

	struct opf_dhchap_transaction transaction;
	struct opf_dhchap_challenge challenge;
	const char *why; /* A sentence about the last failure. */
};

/* Each makes the next message, and returns its length or a negative errno. */
int opf_dhchap_negotiate(struct opf_dhchap_host *host, struct opf_dhchap_message *message);
int opf_dhchap_reply(struct opf_dhchap_host *host, const struct opf_dhchap_message *challenge,
		     struct opf_dhchap_message *message);
/* Returns 0 if the transaction has succeeded with no further message. */
int opf_dhchap_conclude(struct opf_dhchap_host *host, const struct opf_dhchap_message *success,
			struct opf_dhchap_message *message);

#endif
