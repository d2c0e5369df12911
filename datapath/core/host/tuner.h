/*
 * Finds a host's best window while it runs, by hill climbing.
 *
 * A trial compares the current window with its double or its half, in short alternating slices so
 * that slow noise affects both alike. The window changes only for a clear gain. While neither
 * neighbour gains, the pause between trials grows.
 */
#ifndef OPF_TUNER_H
#define OPF_TUNER_H

#include "core/util.h"

struct opf_tuner {
	uint16_t depth, best;
	uint16_t window;  /* To be used now. */
	bool upward;	  /* Which neighbour is on trial. */
	bool settled;	  /* No request of the slice before is still outstanding. */
	uint8_t losses;	  /* Trials that `best` has won in a row. */
	uint16_t backoff; /* Slices until the next trial. */
	uint8_t slices;	  /* How many slices this trial has had. */
	double rates[2];  /* The sum of those slices' rates, for `best` and for its neighbour. */
	uint64_t requests, since_ns;
};

void opf_tuner_init(struct opf_tuner *tuner, uint16_t window, uint16_t depth, uint64_t now_ns);

/* Notes a drain that completed `requests`, and returns the window for what follows. */
uint16_t opf_tuner_drained(struct opf_tuner *tuner, uint32_t requests, uint64_t now_ns);

#endif
