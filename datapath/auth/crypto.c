#include "auth/crypto.h"

#include <openssl/core_names.h>
#include <string.h>

struct algorithm {
	char *name;
	size_t length;
};

static const struct algorithm hashes[OPF_HASHES] = {
	[OPF_SHA256] = {"SHA256", 32},
	[OPF_SHA384] = {"SHA384", 48},
	[OPF_SHA512] = {"SHA512", 64},
};

static const struct algorithm groups[OPF_DH_GROUPS] = {
	[OPF_FFDHE2048] = {"ffdhe2048", 256},  [OPF_FFDHE3072] = {"ffdhe3072", 384},
	[OPF_FFDHE4096] = {"ffdhe4096", 512},  [OPF_FFDHE6144] = {"ffdhe6144", 768},
	[OPF_FFDHE8192] = {"ffdhe8192", 1024},
};

size_t opf_hash_length(enum opf_hash hash)
{
	return hashes[hash].length;
}

size_t opf_dh_length(enum opf_dh_group group)
{
	return groups[group].length;
}

bool opf_digest(enum opf_hash hash, struct iovec data, uint8_t *out)
{
	return opf_ssl.EVP_Q_digest(NULL, hashes[hash].name, NULL, data.iov_base, data.iov_len, out,
				    NULL);
}

bool opf_hmac(enum opf_hash hash, struct iovec key, struct iovec data, uint8_t *out)
{
	return opf_ssl.EVP_Q_mac(NULL, "HMAC", NULL, hashes[hash].name, NULL, key.iov_base,
				 key.iov_len, data.iov_base, data.iov_len, out, hashes[hash].length,
				 NULL);
}

bool opf_hkdf(enum opf_hash hash, struct iovec key, struct iovec info, uint8_t *out)
{
	char *name = hashes[hash].name;
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, name, strlen(name)),
		OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, key.iov_base, key.iov_len),
		OSSL_PARAM_octet_string(OSSL_KDF_PARAM_INFO, info.iov_base, info.iov_len),
		OSSL_PARAM_END,
	};
	EVP_KDF *hkdf = opf_ssl.EVP_KDF_fetch(NULL, "HKDF", NULL);
	EVP_KDF_CTX *context = opf_ssl.EVP_KDF_CTX_new(hkdf);
	bool derived = context &&
		       opf_ssl.EVP_KDF_derive(context, out, hashes[hash].length, parameters) > 0;

	opf_ssl.EVP_KDF_CTX_free(context);
	opf_ssl.EVP_KDF_free(hkdf);
	return derived;
}

EVP_PKEY *opf_dh_generate(enum opf_dh_group group, uint8_t *own)
{
	EVP_PKEY_CTX *context = opf_ssl.EVP_PKEY_CTX_new_from_name(NULL, "DH", NULL);
	EVP_PKEY *key = NULL;
	size_t length;
	bool generated =
		context && opf_ssl.EVP_PKEY_keygen_init(context) > 0 &&
		opf_ssl.EVP_PKEY_CTX_set_group_name(context, groups[group].name) > 0 &&
		opf_ssl.EVP_PKEY_generate(context, &key) > 0 &&
		opf_ssl.EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY,
							own, groups[group].length, &length) &&
		length == groups[group].length;

	opf_ssl.EVP_PKEY_CTX_free(context);
	if (generated)
		return key;
	opf_ssl.EVP_PKEY_free(key);
	return NULL;
}

/*
 * These groups have safe primes and each key is used once, so the check of the value's range is
 * enough (RFC 7919, section 5.1). The full check would cost several times the exchange.
 */
static bool is_in_range(EVP_PKEY *peer)
{
	EVP_PKEY_CTX *context = opf_ssl.EVP_PKEY_CTX_new(peer, NULL);
	bool is_valid = context && opf_ssl.EVP_PKEY_public_check_quick(context) > 0;

	opf_ssl.EVP_PKEY_CTX_free(context);
	return is_valid;
}

bool opf_dh_derive(EVP_PKEY *key, struct iovec peer, uint8_t *secret)
{
	EVP_PKEY_CTX *context = opf_ssl.EVP_PKEY_CTX_new(key, NULL);
	EVP_PKEY *other = opf_ssl.EVP_PKEY_new();
	size_t length = peer.iov_len;
	bool derived = context && other && opf_ssl.EVP_PKEY_copy_parameters(other, key) > 0 &&
		       opf_ssl.EVP_PKEY_set1_encoded_public_key(other, peer.iov_base, length) > 0 &&
		       is_in_range(other) && opf_ssl.EVP_PKEY_derive_init(context) > 0 &&
		       opf_ssl.EVP_PKEY_CTX_set_dh_pad(context, true) > 0 &&
		       opf_ssl.EVP_PKEY_derive_set_peer_ex(context, other, false) > 0 &&
		       opf_ssl.EVP_PKEY_derive(context, secret, &length) > 0;

	opf_ssl.EVP_PKEY_free(other);
	opf_ssl.EVP_PKEY_CTX_free(context);
	if (!derived)
		opf_ssl.ERR_clear_error();
	return derived && length == peer.iov_len;
}
