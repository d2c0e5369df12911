#include "host/lib/crypto.h"

#include <dlfcn.h>
#include <pthread.h>

#define FUNCTIONS(X) \
	X(int, EVP_Q_digest, void *, const char *, const char *, const void *, size_t, uint8_t *, \
	  size_t *) \
	X(uint8_t *, EVP_Q_mac, void *, const char *, const char *, const char *, const void *, \
	  const void *, size_t, const uint8_t *, size_t, uint8_t *, size_t, size_t *) \
	X(int, EVP_DecodeBlock, uint8_t *, const uint8_t *, int) \
	X(void *, EVP_PKEY_CTX_new_from_name, void *, const char *, const char *) \
	X(void *, EVP_PKEY_CTX_new, void *, void *) \
	X(int, EVP_PKEY_CTX_set_group_name, void *, const char *) \
	X(int, EVP_PKEY_CTX_set_dh_pad, void *, int) \
	X(void, EVP_PKEY_CTX_free, void *) \
	X(void *, EVP_PKEY_new, void) \
	X(int, EVP_PKEY_keygen_init, void *) \
	X(int, EVP_PKEY_generate, void *, void **) \
	X(int, EVP_PKEY_get_octet_string_param, const void *, const char *, uint8_t *, size_t, \
	  size_t *) \
	X(int, EVP_PKEY_copy_parameters, void *, const void *) \
	X(int, EVP_PKEY_set1_encoded_public_key, void *, const uint8_t *, size_t) \
	X(int, EVP_PKEY_derive_init, void *) \
	X(int, EVP_PKEY_derive_set_peer, void *, void *) \
	X(int, EVP_PKEY_derive, void *, uint8_t *, size_t *) \
	X(void, EVP_PKEY_free, void *)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
#define FIND(result, name, ...) is_loaded = is_loaded && (ssl.name = dlsym(library, #name));

static struct {
	FUNCTIONS(DECLARE)
} ssl;
static bool is_loaded;

static void load(void)
{
	void *library = dlopen(OPF_CRYPTO_LIBRARY, RTLD_NOW | RTLD_LOCAL);

	is_loaded = library;
	FUNCTIONS(FIND)
}

bool opf_crypto_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return is_loaded;
}

size_t opf_crypto_hash(const char *hash, struct iovec data, uint8_t out[OPF_MAX_HASH])
{
	size_t length;

	if (!ssl.EVP_Q_digest(NULL, hash, NULL, data.iov_base, data.iov_len, out, &length))
		return 0;
	return length;
}

size_t opf_crypto_hmac(const char *hash, struct iovec key, struct iovec data,
		       uint8_t out[OPF_MAX_HASH])
{
	size_t length;

	if (!ssl.EVP_Q_mac(NULL, "HMAC", NULL, hash, NULL, key.iov_base, key.iov_len, data.iov_base,
			   data.iov_len, out, OPF_MAX_HASH, &length))
		return 0;
	return length;
}

size_t opf_crypto_decode_base64(struct iovec text, uint8_t *out)
{
	int length = ssl.EVP_DecodeBlock(out, text.iov_base, text.iov_len);

	return length > 0 ? length : 0;
}

static void *generate(const char *group)
{
	void *context = ssl.EVP_PKEY_CTX_new_from_name(NULL, "DH", NULL), *key = NULL;

	if (context && ssl.EVP_PKEY_keygen_init(context) > 0 &&
	    ssl.EVP_PKEY_CTX_set_group_name(context, group) > 0)
		ssl.EVP_PKEY_generate(context, &key);
	ssl.EVP_PKEY_CTX_free(context);
	return key;
}

/* OpenSSL checks that the peer's value belongs to the group. */
static bool derive(void *key, struct iovec peer, uint8_t *secret)
{
	void *context = ssl.EVP_PKEY_CTX_new(key, NULL), *other = ssl.EVP_PKEY_new();
	size_t length = peer.iov_len;
	bool derived = context && other && ssl.EVP_PKEY_copy_parameters(other, key) > 0 &&
		       ssl.EVP_PKEY_set1_encoded_public_key(other, peer.iov_base, length) > 0 &&
		       ssl.EVP_PKEY_derive_init(context) > 0 &&
		       ssl.EVP_PKEY_CTX_set_dh_pad(context, true) > 0 &&
		       ssl.EVP_PKEY_derive_set_peer(context, other) > 0 &&
		       ssl.EVP_PKEY_derive(context, secret, &length) > 0;

	ssl.EVP_PKEY_free(other);
	ssl.EVP_PKEY_CTX_free(context);
	return derived && length == peer.iov_len;
}

bool opf_crypto_agree(const char *group, struct iovec peer, uint8_t *own, uint8_t *secret)
{
	void *key = generate(group);
	size_t length;
	bool agreed = key &&
		      ssl.EVP_PKEY_get_octet_string_param(key, "encoded-pub-key", own, peer.iov_len,
							  &length) > 0 &&
		      length == peer.iov_len && derive(key, peer, secret);

	ssl.EVP_PKEY_free(key);
	return agreed;
}
