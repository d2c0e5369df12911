/* Keys as text, and the identities of TLS. An input is taken as it is, and laid over sound ones. */
#include "tests/support/auth.h"

#define SECRET "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQHMnzFi:"

static const char *const sound[] = {
	OPF_DHCHAP_PREFIX ":00:" SECRET,
	OPF_TLS_PREFIX ":01:" SECRET,
	"NVMe0R01 " HOSTNQN " " SUBNQN,
	"NVMe1R02 " HOSTNQN " " SUBNQN " " SECRET,
	"",
};

/* Returns whether any parser has taken it. */
static bool parse(const char *text, size_t length)
{
	struct opf_key key = test_key(1, OPF_SHA256), parsed;
	struct opf_psk_identity identity;
	struct opf_psk psk;

	if (opf_key_parse_dhchap(&parsed, text) || opf_key_parse_tls(&parsed, text)) {
		assert_true(parsed.length >= 32 && parsed.length <= 64 && parsed.hash < OPF_HASHES);
		return true;
	}
	if (!opf_psk_parse_identity(&identity, opf_bytes(text, length)))
		return false;
	/* The PSK must be bound to the very text that the host has sent. */
	if (opf_psk_for_identity(&psk, &key, &identity))
		assert_string_equal(psk.identity, text);
	return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	for (size_t each = 0; each < opf_count_of(sound); each++) {
		size_t length = opf_max(size, strlen(sound[each]));
		char *text = calloc(1, length + 1);

		strcpy(text, sound[each]);
		for (size_t i = 0; i < size; i++)
			text[i] ^= input[i];
		assert_true(parse(text, length) || size || !length);
		free(text);
	}
	return 0;
}
