/* The target, against a host that sends anything. */
#include "tests/support/script.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	script_play(VICTIM_TARGET, input, size);
	return 0;
}
