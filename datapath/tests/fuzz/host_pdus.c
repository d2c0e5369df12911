/* A host, against a target that sends anything. */
#include "tests/support/script.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	script_play(VICTIM_HOST, input, size);
	return 0;
}
