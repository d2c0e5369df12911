/* The keys that hosts must prove. They stay in memory, and no RPC shows them. */
#ifndef OPF_TARGET_KEYS_H
#define OPF_TARGET_KEYS_H

#include <stdatomic.h>

#include "auth/dhchap_controller.h"
#include "auth/psk.h"

/* The first 16 digits of the SHA-256 of a key's text, and a zero. Empty where there is no key. */
#define OPF_KEY_ID_SIZE 17

/* Those of one host for one subsystem. They never change: new ones take their place. */
struct opf_host_keys {
	char subnqn[OPF_NQN_MAX + 1], hostnqn[OPF_NQN_MAX + 1];
	struct opf_dhchap_keys dhchap;
	struct opf_key tls;
	struct opf_key_ids {
		char dhchap[OPF_KEY_ID_SIZE], ctrl[OPF_KEY_ID_SIZE], tls[OPF_KEY_ID_SIZE];
	} ids;

	atomic_uint references;
	LIST_ENTRY(opf_host_keys) by_subsystem, by_host;
};

/* From any thread. `keys` may be NULL in the second. */
struct opf_host_keys *opf_keys_hold(struct opf_host_keys *keys);
void opf_keys_release(struct opf_host_keys *keys);

/*
 * From a worker: holds the keys that a TLS identity stands for, and derives `psk`. For discovery
 * they may be those of any subsystem. Returns NULL if there are none.
 */
struct opf_host_keys *opf_keys_hold_for_identity(const struct opf_psk_identity *identity,
						 struct opf_psk *psk);

/* The rest is for the main core. */

/* `keys` come from calloc(), and their host must have no others for their subsystem. */
void opf_keys_add(struct opf_host_keys *keys);
void opf_keys_remove(struct opf_host_keys *keys);

/* Each returns NULL if there are none, or no more. The first `after` is NULL. */
struct opf_host_keys *opf_keys_find(const char *subnqn, const char *hostnqn);
struct opf_host_keys *opf_keys_next_of_host(const char *hostnqn, struct opf_host_keys *after);
struct opf_host_keys *opf_keys_next_of_subsystem(const char *subnqn, struct opf_host_keys *after);
struct opf_host_keys *opf_keys_next(struct opf_host_keys *after);

#endif
