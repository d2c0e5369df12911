/*
 * Plays a fuzzer's input as a script for a real host, target and device: what is submitted, how the
 * bytes are split, what finishes when, and which bytes are changed or made up on their way. So any
 * input gets deep into both ends, and no corpus has to be kept.
 */
#ifndef OPF_SCRIPT_H
#define OPF_SCRIPT_H

#include "tests/support/fixture.h"

enum victim {
	VICTIM_TARGET,
	VICTIM_HOST,
	VICTIM_RINGS, /* Both ends, on shared memory. */
};

/* Fails unless each command finishes once, and the target is left with nothing. */
void script_play(enum victim victim, const uint8_t *input, size_t size);

#endif
