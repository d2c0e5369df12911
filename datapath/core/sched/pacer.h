/*
 * The dual token bucket. Reads and writes each get half of the rate, and what one bucket cannot
 * hold goes to the other. So a write, which is dear, does not stop reads while it is paid for.
 */
#ifndef OPF_PACER_H
#define OPF_PACER_H

#include "core/util.h"

struct opf_pacer {
	double tokens[2]; /* For reads, then writes. A request that starts may leave them in debt.
			   */
};

static inline void opf_pacer_fill(struct opf_pacer *pacer, double tokens, double depth)
{
	double reads = pacer->tokens[0] + tokens / 2, writes = pacer->tokens[1] + tokens / 2;

	pacer->tokens[0] = opf_min(reads + opf_max(writes - depth, 0), depth);
	pacer->tokens[1] = opf_min(writes + opf_max(reads - depth, 0), depth);
}

static inline void opf_pacer_drain(struct opf_pacer *pacer)
{
	opf_pacer_fill(pacer, 0, 0);
}

#endif
