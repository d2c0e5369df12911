#include "core/host/tuner.h"

#define SLICE_NS (5 * OPF_NS_PER_MS)
#define SLICE_DEPTHS 4
#define TRIAL_SLICES 8
#define CLEAR_GAIN 1.03
#define MAX_LOSSES 8

void opf_tuner_init(struct opf_tuner *tuner, uint16_t window, uint16_t depth, uint64_t now_ns)
{
	*tuner = (struct opf_tuner){
		.depth = depth,
		.best = window,
		.window = window,
		.upward = window < depth,
		.since_ns = now_ns,
	};
}

static uint16_t neighbour(const struct opf_tuner *tuner)
{
	return tuner->upward ? opf_min(2 * tuner->best, tuner->depth) : opf_max(tuner->best / 2, 1);
}

/* Slices alternate in the order ABBA, so that a steady drift in speed favours neither window. */
static bool neighbours_turn(const struct opf_tuner *tuner)
{
	return (tuner->slices + 1) & 2;
}

static void end_trial(struct opf_tuner *tuner)
{
	if (tuner->rates[1] > CLEAR_GAIN * tuner->rates[0]) {
		tuner->best = neighbour(tuner);
		tuner->losses = 0;
	} else {
		tuner->upward = !tuner->upward;
		tuner->losses = opf_min(tuner->losses + 1, MAX_LOSSES);
		tuner->backoff = tuner->losses < 2 ? 0 : 1 << tuner->losses;
	}
	if (neighbour(tuner) == tuner->best)
		tuner->upward = !tuner->upward;
	tuner->slices = 0;
	tuner->rates[0] = tuner->rates[1] = 0;
}

static void end_slice(struct opf_tuner *tuner, double rate)
{
	uint16_t next;

	if (tuner->backoff) {
		tuner->backoff--;
		return;
	}
	tuner->rates[neighbours_turn(tuner)] += rate;
	if (++tuner->slices == TRIAL_SLICES)
		end_trial(tuner);
	next = neighbours_turn(tuner) ? neighbour(tuner) : tuner->best;
	tuner->settled = next == tuner->window;
	tuner->window = next;
}

uint16_t opf_tuner_drained(struct opf_tuner *tuner, uint32_t requests, uint64_t now_ns)
{
	uint64_t elapsed = now_ns - tuner->since_ns;

	tuner->requests += requests;
	if (!tuner->settled && tuner->requests >= tuner->depth)
		tuner->settled = true;
	else if (tuner->requests >= SLICE_DEPTHS * tuner->depth && elapsed >= SLICE_NS)
		end_slice(tuner, (double)tuner->requests / elapsed);
	else
		return tuner->window;
	tuner->requests = 0;
	tuner->since_ns = now_ns;
	return tuner->window;
}
