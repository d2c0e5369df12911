/* A host's keys, which are read from their files for each new controller. */
#ifndef OPF_HOST_KEYS_H
#define OPF_HOST_KEYS_H

#include "auth/key.h"
#include "host/lib/host.h"

/* Each has no length until it is read. */
struct opf_keys {
	struct opf_key dhchap, ctrl, tls;
};

/*
 * Both return 0 or a negative errno, and no sentence has any of a key. The first reads those that
 * the host insists on, if it has their files. The second is for when a target asks.
 */
int opf_keys_read_insisted(struct opf_keys *keys, const struct opf_options *options,
			   struct opf_why why);
int opf_keys_read_dhchap(struct opf_keys *keys, const struct opf_options *options,
			 const char *hostnqn, struct opf_why why);

#endif
