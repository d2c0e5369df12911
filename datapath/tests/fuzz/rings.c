/* Both ends of shared memory, against a peer that writes anything in the rings. */
#include "tests/support/script.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	script_play(VICTIM_RINGS, input, size);
	return 0;
}
