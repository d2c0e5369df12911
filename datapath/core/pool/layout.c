#include "core/pool/layout.h"

#include <string.h>

/* A new pool leaves this many times its segments for growing. */
#define ROOM_TO_GROW 4

void opf_layout_init(struct opf_layout *layout, const struct opf_pool_state *state)
{
	layout->segment_shift = state->segment_shift;
	layout->count = state->mirror_count;
	layout->segments = 0;
	for (unsigned i = 0; i < OPF_POOL_MAX_MEMBERS; i++)
		layout->used[i] = OPF_POOL_DATA_START;
	for (uint32_t i = 0; i < state->mirror_count; i++) {
		const struct opf_mirror *mirror = &state->mirrors[i];
		struct opf_placed_mirror *placed = &layout->mirrors[i];

		placed->first = layout->segments;
		placed->end = layout->segments += mirror->segments;
		for (unsigned copy = 0; copy < 2; copy++) {
			uint64_t *used = &layout->used[mirror->members[copy]];

			placed->members[copy] = mirror->members[copy];
			placed->offsets[copy] = *used;
			*used += (uint64_t)mirror->segments << state->segment_shift;
		}
	}
}

const struct opf_placed_mirror *opf_layout_mirror(const struct opf_layout *layout, uint32_t segment)
{
	const struct opf_placed_mirror *mirror = layout->mirrors;

	while (mirror->end <= segment)
		mirror++;
	return mirror;
}

uint64_t opf_layout_offset(const struct opf_layout *layout, const struct opf_placed_mirror *mirror,
			   unsigned copy, uint64_t offset)
{
	return mirror->offsets[copy] + offset - ((uint64_t)mirror->first << layout->segment_shift);
}

void opf_layout_collect(const struct opf_layout *layout, unsigned member,
			const struct opf_segment_set *among, struct opf_segment_set *set)
{
	for (uint32_t i = 0; i < layout->count; i++) {
		const struct opf_placed_mirror *mirror = &layout->mirrors[i];

		if (mirror->members[0] != member && mirror->members[1] != member)
			continue;
		for (uint32_t segment = mirror->first; segment < mirror->end; segment++) {
			if (!among || opf_segments_have(among, segment))
				opf_segments_add(set, segment);
		}
	}
}

static uint32_t choose_shift(const uint64_t *sizes, unsigned count)
{
	uint32_t shift = OPF_POOL_LEAST_SHIFT;
	uint64_t total = 0;

	for (unsigned i = 0; i < count; i++)
		total += sizes[i] / 2;
	while (shift < OPF_POOL_MOST_SHIFT && total >> shift > OPF_POOL_MAX_SEGMENTS / ROOM_TO_GROW)
		shift++;
	return shift;
}

struct pairing {
	unsigned count;
	const uint32_t *targets;
	uint64_t left[OPF_POOL_MAX_MEMBERS]; /* Unused segments. */
	uint16_t taken[OPF_POOL_MAX_MEMBERS][OPF_POOL_MAX_MEMBERS];
};

/*
 * The emptiest member of the emptiest target that is not `excluded`, or -1. Always taking from the
 * two emptiest targets leaves the least space without a partner.
 */
static int emptiest(const struct pairing *pairing, uint32_t excluded)
{
	uint64_t most = 0;
	int best = -1;

	for (unsigned i = 0; i < pairing->count; i++) {
		uint64_t on_target = 0;

		if (excluded >> i & 1 || !pairing->left[i])
			continue;
		for (unsigned other = 0; other < pairing->count; other++)
			on_target += pairing->targets[i] >> other & 1 ? pairing->left[other] : 0;
		if (on_target > most ||
		    (on_target == most && pairing->left[i] > pairing->left[best])) {
			most = on_target;
			best = i;
		}
	}
	return best;
}

/* The first member of a mirror gets its reads when nothing balances them, so those take turns. */
static void add_mirror(struct opf_pool_state *state, unsigned a, unsigned b, uint16_t segments)
{
	const uint16_t half = segments / 2;

	if (state->mirror_count < OPF_POOL_MAX_MIRRORS && segments - half)
		state->mirrors[state->mirror_count++] =
			(struct opf_mirror){{a, b}, segments - half};
	if (state->mirror_count < OPF_POOL_MAX_MIRRORS && half)
		state->mirrors[state->mirror_count++] = (struct opf_mirror){{b, a}, half};
}

void opf_layout_grow(struct opf_pool_state *state, const uint64_t *sizes, const uint32_t *targets)
{
	struct pairing pairing = {.count = state->member_count, .targets = targets};
	struct opf_layout layout;

	state->segment_shift = state->segment_shift ?: choose_shift(sizes, pairing.count);
	opf_layout_init(&layout, state);
	for (unsigned i = 0; i < pairing.count; i++)
		pairing.left[i] =
			(sizes[i] - opf_min(sizes[i], layout.used[i])) >> layout.segment_shift;
	for (uint32_t total = layout.segments; total < OPF_POOL_MAX_SEGMENTS; total++) {
		const int a = emptiest(&pairing, 0), b = a < 0 ? a : emptiest(&pairing, targets[a]);

		if (b < 0)
			break;
		pairing.left[a]--;
		pairing.left[b]--;
		pairing.taken[opf_min(a, b)][opf_max(a, b)]++;
	}
	for (unsigned a = 0; a < pairing.count; a++) {
		for (unsigned b = a + 1; b < pairing.count; b++)
			add_mirror(state, a, b, pairing.taken[a][b]);
	}
}

bool opf_members_share_target(uint32_t members, const uint32_t *targets)
{
	return !members || !(members & ~targets[__builtin_ctz(members)]);
}

/*
 * Every state is stored on all targets but one at most, so any two targets have the latest between
 * them. One target alone has it only if the other cannot have gone on without it. That holds if it
 * says itself that the other is stale, or if the last owner's note does not call it stale.
 */
enum opf_quorum opf_pool_quorum(const struct opf_pool_state *state, uint32_t present,
				const uint32_t *targets, struct opf_witness_note note)
{
	const uint32_t stale = state->stale | (((1u << state->member_count) - 1) & ~present);

	if (!opf_members_share_target(stale, targets))
		return OPF_QUORUM_TWO_TARGETS;
	if (state->stale || !opf_members_share_target(present, targets))
		return OPF_QUORUM_MET;
	return note.term == opf_stamp_term(state->stamp) && !(note.stale & present) ?
		       OPF_QUORUM_MET :
		       OPF_QUORUM_UNSURE;
}
