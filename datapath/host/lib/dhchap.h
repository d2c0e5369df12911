/* A host's messages in DH-HMAC-CHAP, by which it proves its NQN. The target is not asked to. */
#ifndef OPF_DHCHAP_H
#define OPF_DHCHAP_H

#include "host/lib/crypto.h"
#include "host/lib/host.h"

#define OPF_DHCHAP_PROTOCOL 0xe9010100 /* Dword 10 of Authentication Send and Receive. */

/* The key as it is used: transformed for one host NQN, if its text asks for that. */
struct opf_dhchap_key {
	size_t length;
	uint8_t bytes[OPF_MAX_HASH];
};

/* Of any kind. The fields from `hash_length` on are those of a challenge and a reply. */
struct opf_dhchap_message {
	uint8_t type, id, reserved0[2];
	uint16_t transaction;
	uint8_t hash_length, reserved1, hash, group;
	uint16_t dh_length;
	uint32_t sequence;
	uint8_t values[2 * OPF_MAX_HASH + OPF_MAX_DH];
};

/* Those that take `why` return a negative errno if they fail. No sentence has any of the key. */
int opf_dhchap_read_key(struct opf_dhchap_key *key, const char *path, const char *hostnqn,
			struct opf_why why);

/* Each returns the length of the message that it has made. */
int opf_dhchap_negotiate(struct opf_dhchap_message *message);
int opf_dhchap_reply(struct opf_dhchap_message *reply, const struct opf_dhchap_message *challenge,
		     const struct opf_dhchap_key *key, const struct opf_connect_data *identity,
		     struct opf_why why);

/* Returns 0 if the answer to the reply is a success. */
int opf_dhchap_verdict(const struct opf_dhchap_message *message, struct opf_why why);

#endif
