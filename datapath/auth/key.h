/* Keys as text: NVMe's DH-HMAC-CHAP secret representation, and its PSK interchange format. */
#ifndef OPF_KEY_H
#define OPF_KEY_H

#include "auth/crypto.h"

#define OPF_DHCHAP_PREFIX "DHHC-1"
#define OPF_TLS_PREFIX "NVMeTLSkey-1"
/* Room for any key, and the white space around it. */
#define OPF_KEY_TEXT_SIZE 256

struct opf_key {
	uint8_t length; /* 0 where there is no key. */
	uint8_t hash;	/* With which the secret is bound to an NQN before use, or OPF_HASH_NONE. */
	uint8_t secret[OPF_MAX_HASH];
};

/* Each returns false unless `text` is one whole key, with the right checksum. */
bool opf_key_parse_dhchap(struct opf_key *key, const char *text);
bool opf_key_parse_tls(struct opf_key *key, const char *text);

#endif
