#include "auth/key.h"

#include <stdio.h>
#include <string.h>

#define CHECKSUM_SIZE 4

static uint32_t crc32(const uint8_t *data, size_t length)
{
	uint32_t crc = ~0u;

	for (size_t bit = 0; bit < 8 * length; bit++)
		crc = crc >> 1 ^ ((crc ^ data[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
	return ~crc;
}

/* Takes the secret from base64, in which its checksum follows it. */
static bool decode(struct opf_key *key, const char *text, int size)
{
	uint8_t raw[OPF_KEY_TEXT_SIZE];
	/* The padding comes out as zeros. */
	int length = opf_ssl.EVP_DecodeBlock(raw, (const uint8_t *)text, size) -
		     (text[size - 1] == '=') - (text[size - 2] == '=') - CHECKSUM_SIZE;
	bool is_whole = (length == 32 || length == 48 || length == 64) &&
			memcmp(raw + length, &(uint32_t){crc32(raw, length)}, CHECKSUM_SIZE) == 0;

	if (is_whole)
		memcpy(key->secret, raw, key->length = length);
	explicit_bzero(raw, sizeof(raw));
	return is_whole;
}

/* Both formats are a prefix, a hash's number and the secret, each with a colon after it. */
static bool parse(struct opf_key *key, const char *prefix, const char *text)
{
	int from = 0, to = 0, end = 0;
	char digit;

	text += strspn(text, " \t\r\n");
	if (strlen(text) >= OPF_KEY_TEXT_SIZE || strncmp(text, prefix, strlen(prefix)) != 0)
		return false;
	text += strlen(prefix);
	sscanf(text, ":0%c:%n%*[A-Za-z0-9+/=]%n: %n", &digit, &from, &to, &end);
	if (!end || text[end])
		return false;
	key->hash = digit - '0';
	return key->hash < OPF_HASHES && decode(key, text + from, to - from);
}

bool opf_key_parse_dhchap(struct opf_key *key, const char *text)
{
	return parse(key, OPF_DHCHAP_PREFIX, text);
}

bool opf_key_parse_tls(struct opf_key *key, const char *text)
{
	return parse(key, OPF_TLS_PREFIX, text) && key->length <= opf_hash_length(OPF_SHA384) &&
	       (!key->hash || key->length == opf_hash_length(key->hash));
}
