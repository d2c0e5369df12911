#include "host/lib/dhchap.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define TRANSACTION 1
#define KEY_TEXT_SIZE 128
#define CHECKSUM_SIZE 4
/* In a negotiation: the count of protocols, and then one's lists of hashes and of groups. */
#define NEGOTIATION_SIZE 72
#define AT_PROTOCOLS 7
#define AT_HASHES 12
#define AT_GROUPS 42

enum {
	TYPE_COMMON,
	TYPE_DHCHAP
};

enum {
	ID_CHALLENGE = 1,
	ID_REPLY,
	ID_SUCCESS,
	ID_FAILURE = 0xf1
};

struct algorithm {
	const char *name;
	size_t length;
};

/* By their numbers in NVMe. */
static const struct algorithm hashes[] = {{0}, {"SHA256", 32}, {"SHA384", 48}, {"SHA512", 64}};
static const struct algorithm groups[] = {{0},
					  {"ffdhe2048", 256},
					  {"ffdhe3072", 384},
					  {"ffdhe4096", 512},
					  {"ffdhe6144", 768},
					  {"ffdhe8192", 1024}};

static struct iovec bytes(const void *start, size_t length)
{
	return (struct iovec){(void *)start, length};
}

/* Keys */

static uint32_t crc32(const uint8_t *data, size_t length)
{
	uint32_t crc = ~0u;

	for (size_t bit = 0; bit < 8 * length; bit++)
		crc = crc >> 1 ^ ((crc ^ data[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
	return ~crc;
}

/* "DHHC-1:", a hash's number, and in base64 a secret with its checksum. `raw` is room for those. */
static bool parse_key(struct opf_dhchap_key *key, const char *text, const char *hostnqn,
		      uint8_t raw[KEY_TEXT_SIZE])
{
	char label[OPF_NQN_MAX + 32];
	int from = 0, to = 0, end = 0;
	size_t length;
	uint32_t sum;
	unsigned hash;

	sscanf(text, " DHHC-1:0%1u:%n%*[A-Za-z0-9+/=]%n: %n", &hash, &from, &to, &end);
	if (!end || text[end] || hash >= opf_count_of(hashes))
		return false;
	length = opf_crypto_decode_base64(bytes(text + from, to - from), raw);
	length -= (text[to - 1] == '=') + (text[to - 2] == '=') + CHECKSUM_SIZE;
	if (length != 32 && length != 48 && length != 64)
		return false;
	memcpy(&sum, raw + length, sizeof(sum));
	if (sum != crc32(raw, length))
		return false;
	memcpy(key->bytes, raw, key->length = length);
	if (hash)
		key->length = opf_crypto_hmac(
			hashes[hash].name, bytes(raw, length),
			bytes(label, sprintf(label, "%sNVMe-over-Fabrics", hostnqn)), key->bytes);
	return key->length;
}

int opf_dhchap_read_key(struct opf_dhchap_key *key, const char *path, const char *hostnqn,
			struct opf_why why)
{
	char text[KEY_TEXT_SIZE] = "";
	uint8_t raw[KEY_TEXT_SIZE];
	bool is_key;
	FILE *file;

	if (!*path)
		return opf_explain(why, -EACCES,
				   "the target wants the DH-HMAC-CHAP key of %s: name its file in "
				   "OPF_DHCHAP_KEY_FILE",
				   hostnqn);
	if (!opf_crypto_load())
		return opf_explain(why, -ENOTSUP, "DH-HMAC-CHAP needs " OPF_CRYPTO_LIBRARY);
	/*
	 * The message leaves the path out, since a key may have been given in its place by mistake.
	 */
	if (!(file = fopen(path, "re")))
		return opf_explain(why, -errno, "cannot read the key file: %m");
	setbuf(file, NULL);
	is_key = fread(text, 1, sizeof(text) - 1, file) && parse_key(key, text, hostnqn, raw);
	fclose(file);
	explicit_bzero(text, sizeof(text));
	explicit_bzero(raw, sizeof(raw));
	return is_key ? 0 : opf_explain(why, -EINVAL, "%s does not hold a whole DHHC-1 key", path);
}

/* Messages */

int opf_dhchap_negotiate(struct opf_dhchap_message *message)
{
	const uint8_t protocol[] = {1, TYPE_DHCHAP, 0, opf_count_of(hashes) - 1,
				    opf_count_of(groups)};
	uint8_t *raw = (uint8_t *)message;

	*message = (struct opf_dhchap_message){.transaction = TRANSACTION};
	memcpy(raw + AT_PROTOCOLS, protocol, sizeof(protocol));
	for (size_t i = 1; i < opf_count_of(hashes); i++)
		raw[AT_HASHES + i - 1] = i;
	for (size_t i = 0; i < opf_count_of(groups); i++)
		raw[AT_GROUPS + i] = i;
	return NEGOTIATION_SIZE;
}

static int expect(const struct opf_dhchap_message *message, uint8_t id, struct opf_why why)
{
	if (message->type == TYPE_COMMON && message->id == ID_FAILURE)
		return opf_explain(
			why, -EACCES, "%s",
			id == ID_SUCCESS ?
				"the target refuses this DH-HMAC-CHAP key for this host" :
				"the target refuses to begin DH-HMAC-CHAP");
	if (message->type != TYPE_DHCHAP || message->id != id ||
	    message->transaction != TRANSACTION)
		return opf_explain(why, -EPROTO, "the target's authentication is out of sequence");
	return 0;
}

static bool is_well_formed(const struct opf_dhchap_message *challenge)
{
	return challenge->hash && challenge->hash < opf_count_of(hashes) &&
	       challenge->hash_length == hashes[challenge->hash].length &&
	       challenge->group < opf_count_of(groups) &&
	       challenge->dh_length == groups[challenge->group].length;
}

/* Binds the challenge to a secret that only the two ends have. `own` gets our public value. */
static bool augment(const struct opf_dhchap_message *challenge, uint8_t *own,
		    uint8_t value[OPF_MAX_HASH])
{
	const char *hash = hashes[challenge->hash].name;
	size_t length = challenge->hash_length, dh_length = challenge->dh_length;
	uint8_t secret[OPF_MAX_DH], digest[OPF_MAX_HASH];
	bool done = opf_crypto_agree(groups[challenge->group].name,
				     bytes(challenge->values + length, dh_length), own, secret) &&
		    opf_crypto_hash(hash, bytes(secret, dh_length), digest) &&
		    opf_crypto_hmac(hash, bytes(digest, length), bytes(challenge->values, length),
				    value);

	explicit_bzero(secret, sizeof(secret));
	explicit_bzero(digest, sizeof(digest));
	return done;
}

int opf_dhchap_reply(struct opf_dhchap_message *reply, const struct opf_dhchap_message *challenge,
		     const struct opf_dhchap_key *key, const struct opf_connect_data *identity,
		     struct opf_why why)
{
	size_t length = challenge->hash_length;
	uint8_t text[OPF_MAX_HASH + 16 + 2 * (OPF_NQN_MAX + 1)], *end;
	int rc = expect(challenge, ID_CHALLENGE, why);

	if (rc)
		return rc;
	if (!is_well_formed(challenge))
		return opf_explain(why, -EPROTO, "the target's challenge is malformed");
	*reply = (struct opf_dhchap_message){
		.type = TYPE_DHCHAP,
		.id = ID_REPLY,
		.transaction = TRANSACTION,
		.hash_length = length,
		.dh_length = challenge->dh_length,
	};
	memcpy(text, challenge->values, length);
	if (challenge->group && !augment(challenge, reply->values + 2 * length, text))
		return opf_explain(why, -EPROTO, "the key exchange with the target failed");
	end = mempcpy(text + length, &challenge->sequence, sizeof(challenge->sequence));
	end = mempcpy(end, &challenge->transaction, sizeof(challenge->transaction));
	/* The first zero asks for no secure channel. */
	end += sprintf((char *)end, "%cHostHost%s%c%s", 0, identity->hostnqn, 0, identity->subnqn);
	if (!opf_crypto_hmac(hashes[challenge->hash].name, bytes(key->bytes, key->length),
			     bytes(text, end - text), reply->values))
		return opf_explain(why, -EIO, "OpenSSL cannot make the reply");
	return offsetof(struct opf_dhchap_message, values) + 2 * length + reply->dh_length;
}

int opf_dhchap_verdict(const struct opf_dhchap_message *message, struct opf_why why)
{
	return expect(message, ID_SUCCESS, why);
}
