/* The hashes, key derivation and key exchange that NVMe's protocols are made of, from OpenSSL. */
#ifndef OPF_CRYPTO_H
#define OPF_CRYPTO_H

#include <sys/uio.h>

#include "auth/openssl.h"
#include "core/util.h"

#define OPF_MAX_HASH 64
#define OPF_MAX_DH 1024

/* Hashes and Diffie-Hellman groups go by their numbers in NVMe. */
enum opf_hash {
	OPF_HASH_NONE,
	OPF_SHA256,
	OPF_SHA384,
	OPF_SHA512,
	OPF_HASHES
};

enum opf_dh_group {
	OPF_DH_NONE,
	OPF_FFDHE2048,
	OPF_FFDHE3072,
	OPF_FFDHE4096,
	OPF_FFDHE6144,
	OPF_FFDHE8192,
	OPF_DH_GROUPS
};

static inline struct iovec opf_bytes(const void *start, size_t length)
{
	return (struct iovec){(void *)start, length};
}

/* In bytes. */
size_t opf_hash_length(enum opf_hash hash);
size_t opf_dh_length(enum opf_dh_group group);

/* Each writes as many bytes as the hash has, and returns false if OpenSSL fails. */
bool opf_digest(enum opf_hash hash, struct iovec data, uint8_t *out);
bool opf_hmac(enum opf_hash hash, struct iovec key, struct iovec data, uint8_t *out);
/* HKDF's extraction with no salt, and then its expansion. */
bool opf_hkdf(enum opf_hash hash, struct iovec key, struct iovec info, uint8_t *out);

/* Returns a new private key, for EVP_PKEY_free(), or NULL. `own` gets its public value. */
EVP_PKEY *opf_dh_generate(enum opf_dh_group group, uint8_t *own);
/* `secret` gets as many bytes as `peer` has. False if that is not a value of the key's group. */
bool opf_dh_derive(EVP_PKEY *key, struct iovec peer, uint8_t *secret);

#endif
