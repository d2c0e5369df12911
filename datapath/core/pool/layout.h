/*
 * Where a pool's segments lie, and which of its members it can do without. In both, `targets` has
 * for each member a bit for every member on the same target, itself included.
 */
#ifndef OPF_POOL_LAYOUT_H
#define OPF_POOL_LAYOUT_H

#include "core/pool/label.h"

/* A mirror, with its first segment in the pool and its first byte on each member. */
struct opf_placed_mirror {
	uint32_t first, end;
	uint8_t members[2];
	uint64_t offsets[2];
};

struct opf_layout {
	uint32_t segment_shift, segments, count;
	struct opf_placed_mirror mirrors[OPF_POOL_MAX_MIRRORS];
	uint64_t used[OPF_POOL_MAX_MEMBERS]; /* The bytes of each member, with its label. */
};

void opf_layout_init(struct opf_layout *layout, const struct opf_pool_state *state);
/* `segment` must be one of the pool's. */
const struct opf_placed_mirror *opf_layout_mirror(const struct opf_layout *layout,
						  uint32_t segment);
/* Where that byte of the pool lies on the mirror's first or second member. */
uint64_t opf_layout_offset(const struct opf_layout *layout, const struct opf_placed_mirror *mirror,
			   unsigned copy, uint64_t offset);
/* Adds the member's segments to `set`: those that are in `among`, or all if that is NULL. */
void opf_layout_collect(const struct opf_layout *layout, unsigned member,
			const struct opf_segment_set *among, struct opf_segment_set *set);

/*
 * Adds mirrors to the state, for as much of its members' unused space as can be paired across
 * targets. It also chooses the segments' size if the state has none. `sizes` are in bytes.
 */
void opf_layout_grow(struct opf_pool_state *state, const uint64_t *sizes, const uint32_t *targets);

/* Whether all of those members are on one target. */
bool opf_members_share_target(uint32_t members, const uint32_t *targets);

/* What a pool's last owner has noted on its own machine. All zeros is no note. */
struct opf_witness_note {
	uint32_t term, stale;
};

enum opf_quorum {
	OPF_QUORUM_MET,
	OPF_QUORUM_TWO_TARGETS, /* Members on more than one target are missing or stale. */
	OPF_QUORUM_UNSURE,	/* The missing target may have gone on without the other. */
};

/* Whether a pool can be opened with the members that are `present`, whose latest state is that. */
enum opf_quorum opf_pool_quorum(const struct opf_pool_state *state, uint32_t present,
				const uint32_t *targets, struct opf_witness_note note);

#endif
