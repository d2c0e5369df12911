/*
 * The messages of DH-HMAC-CHAP, at both ends. An input's first byte picks one of a transaction's
 * five, and whether the two ends have the same keys. The rest is laid over that message.
 */
#include "tests/support/auth.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	struct dhchap_ends ends;
	bool is_host_genuine, is_controller_genuine;
	int rc;

	if (!size)
		return 0;
	is_host_genuine = !(*input & 0x80);
	is_controller_genuine = !(*input & 0x40);
	dhchap_ends_init(&ends);
	ends.host_keys.host.secret[0] ^= !is_host_genuine;
	ends.controller_keys.ctrl.secret[0] ^= !is_controller_genuine;
	rc = dhchap_ends_run(&ends, (*input & 0x3f) % 5, opf_bytes(input + 1, size - 1));
	assert_true(is_host_genuine || !opf_dhchap_has_succeeded(&ends.controller));
	assert_true(is_controller_genuine || rc < 0);
	assert_true(size > 1 || *input & 0xc0 || opf_dhchap_has_succeeded(&ends.controller));
	opf_dhchap_controller_fini(&ends.controller);
	return 0;
}
