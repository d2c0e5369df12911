/*
 * What authentication needs of OpenSSL 3. That is loaded on first use, so programs that link libopf
 * need neither its headers nor the library. Hashes and groups go by OpenSSL's names.
 */
#ifndef OPF_CRYPTO_H
#define OPF_CRYPTO_H

#include <sys/uio.h>

#include "core/util.h"

#define OPF_CRYPTO_LIBRARY "libcrypto.so.3"
#define OPF_MAX_HASH 64
#define OPF_MAX_DH 1024

/* The others may be called once this has returned true. */
bool opf_crypto_load(void);

/* Each returns the length of its result, or 0. */
size_t opf_crypto_hash(const char *hash, struct iovec data, uint8_t out[OPF_MAX_HASH]);
size_t opf_crypto_hmac(const char *hash, struct iovec key, struct iovec data,
		       uint8_t out[OPF_MAX_HASH]);
/* Padding comes out as zeros. `out` has room for as many bytes as `text` has. */
size_t opf_crypto_decode_base64(struct iovec text, uint8_t *out);

/* Diffie-Hellman with a new private key. `own` and `secret` get as many bytes as `peer` has. */
bool opf_crypto_agree(const char *group, struct iovec peer, uint8_t *own, uint8_t *secret);

#endif
