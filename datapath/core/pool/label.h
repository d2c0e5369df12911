/*
 * What each volume of a pool stores about the pool. docs/reference/pools.md has the format. Anyone
 * who can write to a volume can put anything there, so none of it is trusted.
 */
#ifndef OPF_POOL_LABEL_H
#define OPF_POOL_LABEL_H

#include "core/util.h"

/* A member's first bytes. */
#define OPF_POOL_MAGIC "OPFPOOLH"
#define OPF_POOL_VERSION 1
#define OPF_POOL_BLOCK 4096u
/* The header, and then two slots for the state. */
#define OPF_POOL_LABEL_BLOCKS 3u
#define OPF_POOL_DATA_START OPF_MIB

#define OPF_POOL_MAX_MEMBERS 16u
#define OPF_POOL_MAX_MIRRORS 256u
#define OPF_POOL_MAX_SEGMENTS 16384u
#define OPF_POOL_LEAST_SHIFT 23u
#define OPF_POOL_MOST_SHIFT 40u

/* Says who owns the volume. It changes only by Compare and Write. */
struct opf_pool_header {
	uint64_t pool;	  /* A random number. */
	uint64_t session; /* The owner's at the volume's target, or 0 if there is no owner. */
	uint64_t claims;  /* Rises with each change, so that no two headers are alike. */
	uint32_t term;	  /* Each new owner has a higher one. */
	uint32_t member;
	char process[128];
};

/* A bit for each segment. */
struct opf_segment_set {
	uint64_t words[OPF_POOL_MAX_SEGMENTS / 64];
};

/* Segments that follow each other in the pool, and on each of two members. */
struct opf_mirror {
	uint8_t members[2];
	uint16_t segments;
};

struct opf_pool_state {
	uint64_t pool;
	/* Its writer's term, and below that a count. Of two states, the higher one is the later. */
	uint64_t stamp;
	uint32_t segment_shift, member_count, mirror_count;
	uint32_t stale; /* A bit for each member that may lack writes to dirty segments. */
	struct {
		uint64_t stamp; /* It is known to have stored a state that is this late. */
		uint64_t name;	/* The CRC-32C of its subsystem's NQN. */
	} members[OPF_POOL_MAX_MEMBERS];
	struct opf_mirror mirrors[OPF_POOL_MAX_MIRRORS];
	struct opf_segment_set dirty; /* Their two copies may differ. */
};

struct opf_pool_label {
	struct opf_pool_header header; /* All zeros if the volume has none. */
	struct opf_pool_state state;   /* The later one, or all zeros if neither slot is whole. */
	unsigned free_slot;	       /* The one that does not hold `state`. */
};

void opf_pool_header_encode(const struct opf_pool_header *header, uint8_t block[OPF_POOL_BLOCK]);
void opf_pool_state_encode(const struct opf_pool_state *state, uint8_t block[OPF_POOL_BLOCK]);
/*
 * Of a volume's first OPF_POOL_LABEL_BLOCKS. Returns 0, -ENODATA if they are no label, -ENOTSUP for
 * a later version, or -EBADMSG.
 */
int opf_pool_label_decode(struct opf_pool_label *label, const uint8_t *blocks);

static inline uint32_t opf_stamp_term(uint64_t stamp)
{
	return stamp >> 32;
}

static inline bool opf_segments_have(const struct opf_segment_set *set, uint32_t segment)
{
	return set->words[segment / 64] >> segment % 64 & 1;
}

static inline void opf_segments_add(struct opf_segment_set *set, uint32_t segment)
{
	set->words[segment / 64] |= UINT64_C(1) << segment % 64;
}

static inline void opf_segments_remove(struct opf_segment_set *set, uint32_t segment)
{
	set->words[segment / 64] &= ~(UINT64_C(1) << segment % 64);
}

#endif
