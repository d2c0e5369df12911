/*
 * DH-HMAC-CHAP, by which a host and a controller prove that they have their keys. The host sends
 * each message with Authentication Send, and fetches each answer with Authentication Receive:
 *
 *     host                             controller
 *     Negotiate                  ->
 *                                <-    Challenge
 *     Reply, perhaps a challenge ->
 *                                <-    Success1, with the response to that challenge, or Failure1
 *     Success2 or Failure2       ->    (only after a challenge of the host's)
 */
#ifndef OPF_DHCHAP_H
#define OPF_DHCHAP_H

#include "auth/key.h"
#include "core/wire/nvme.h"

#define OPF_DHCHAP_PROTOCOL 0xe9010100 /* Dword 10 of Authentication Send and Receive. */

/* A message's first two bytes: its type, and its ID within that type. */
enum opf_dhchap_kind {
	OPF_DHCHAP_NEGOTIATE = 0x0000,
	OPF_DHCHAP_FAILURE2 = 0xf000,
	OPF_DHCHAP_FAILURE1 = 0xf100,
	OPF_DHCHAP_CHALLENGE = 0x0101,
	OPF_DHCHAP_REPLY = 0x0201,
	OPF_DHCHAP_SUCCESS1 = 0x0301,
	OPF_DHCHAP_SUCCESS2 = 0x0401,
};

/* The explanation in a Failure1 or Failure2. */
enum opf_dhchap_failure {
	OPF_DHCHAP_WRONG_RESPONSE = 1,
	OPF_DHCHAP_PROTOCOL_UNUSABLE,
	OPF_DHCHAP_CONCATENATION_MISMATCH,
	OPF_DHCHAP_HASH_UNUSABLE,
	OPF_DHCHAP_GROUP_UNUSABLE,
	OPF_DHCHAP_INCORRECT_PAYLOAD,
	OPF_DHCHAP_INCORRECT_MESSAGE,
};

#define OPF_DHCHAP_AUTH_ID 1

/* What a Negotiate offers of one authentication protocol. */
struct opf_dhchap_descriptor {
	uint8_t auth_id, reserved, hash_count, group_count;
	uint8_t hashes[30], groups[30];
};

struct opf_dhchap_message {
	uint16_t kind, reserved, transaction;
	union {
		struct {
			uint8_t secure_channel, count;
			struct opf_dhchap_descriptor descriptors[16];
		} negotiate;
		struct {
			uint8_t reason, explanation;
		} failure;
		/* All the other kinds. */
		struct __attribute__((packed)) {
			uint8_t hash_length, reserved1;
			union {
				uint8_t hash;	       /* In a Challenge. */
				uint8_t has_challenge; /* In a Reply. */
				uint8_t has_response;  /* In a Success1. */
			};
			uint8_t group;
			uint16_t dh_length;
			uint32_t sequence;
			/* Those that the kind has of a response, a challenge and a public value. */
			uint8_t values[2 * OPF_MAX_HASH + OPF_MAX_DH];
		};
	};
};

#define OPF_DHCHAP_SHORT_SIZE 8 /* Of a failure, and of a Negotiate without its descriptors. */
#define OPF_DHCHAP_HEADER_SIZE 16
_Static_assert(offsetof(struct opf_dhchap_message, values) == OPF_DHCHAP_HEADER_SIZE, "message");

/* What the two ends have agreed on. */
struct opf_dhchap_transaction {
	const struct opf_connect_data *identity;
	uint16_t id;
	uint8_t hash, group;
	uint8_t session_key[OPF_MAX_HASH]; /* With a group, the hash of the shared secret. */
};

struct opf_dhchap_challenge {
	enum {
		OPF_DHCHAP_TO_HOST,
		OPF_DHCHAP_TO_CONTROLLER
	} direction;
	uint32_t sequence;
	uint8_t value[OPF_MAX_HASH];
};

/* Each of these returns false if OpenSSL fails. */

/* Gives `challenge` a new value and sequence number. */
bool opf_dhchap_new_challenge(struct opf_dhchap_challenge *challenge);
/* Sets the session key. It also fails if `peer` is not a public value of the group. */
bool opf_dhchap_agree(struct opf_dhchap_transaction *transaction, EVP_PKEY *own,
		      const uint8_t *peer);
bool opf_dhchap_respond(const struct opf_dhchap_transaction *transaction,
			const struct opf_dhchap_challenge *challenge, const struct opf_key *key,
			uint8_t *response);

/* Whether `response` is the one that the holder of `key` makes. */
bool opf_dhchap_verify(const struct opf_dhchap_transaction *transaction,
		       const struct opf_dhchap_challenge *challenge, const struct opf_key *key,
		       const uint8_t *response);

#endif
