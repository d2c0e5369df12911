/*
 * A tenant's virtual slots. Requests fill a slot up to a fixed cost, and it is free again only once
 * all of them have completed. So many small requests hold no more of a device than one large one.
 */
#ifndef OPF_SLOTS_H
#define OPF_SLOTS_H

#include "core/util.h"

#define OPF_SLOT_COST (128 * OPF_KIB)
#define OPF_MAX_SLOTS 64

struct opf_slots {
	uint64_t used;	    /* A bit for each that is full, and has requests outstanding. */
	uint8_t full, open; /* How many slots are full, and the index of the one being filled. */
	uint16_t open_ios, last_ios;
	uint32_t open_cost;
	uint16_t outstanding[OPF_MAX_SLOTS];
};

/* Returns the slot. Fewer than OPF_MAX_SLOTS must be `full`. */
static inline uint8_t opf_slots_take(struct opf_slots *slots, uint32_t cost)
{
	if (!slots->open_ios++)
		slots->open = __builtin_ctzll(~slots->used);
	slots->outstanding[slots->open]++;
	slots->open_cost += cost;
	if (slots->open_cost >= OPF_SLOT_COST) {
		slots->used |= UINT64_C(1) << slots->open;
		slots->full++;
		slots->last_ios = slots->open_ios;
		slots->open_cost = slots->open_ios = 0;
	}
	return slots->open;
}

static inline void opf_slots_release(struct opf_slots *slots, uint8_t slot)
{
	uint64_t bit = UINT64_C(1) << slot;

	if (!--slots->outstanding[slot] && slots->used & bit) {
		slots->used &= ~bit;
		slots->full--;
	}
}

#endif
