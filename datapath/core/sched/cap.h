/*
 * A rate limit. Its only state is the time by which all that was charged will have been paid for at
 * that rate.
 */
#ifndef OPF_CAP_H
#define OPF_CAP_H

#include "core/util.h"

/* How far ahead of its rate a tenant may get. It outlasts the target's longest sleep. */
#define OPF_CAP_BURST_NS (50 * OPF_NS_PER_MS)
#define OPF_CAP_MAX (UINT64_C(1) << 50)

struct opf_cap {
	uint64_t per_second; /* 0 for no ceiling. */
	uint64_t paid_ns;
	uint64_t remainder; /* Less than a nanosecond's worth. */
};

/* A new rate forgives the debt, which at the old one could take hours to pay. */
static inline void opf_cap_set(struct opf_cap *cap, uint64_t per_second)
{
	if (per_second != cap->per_second)
		*cap = (struct opf_cap){.per_second = per_second};
}

static inline bool opf_cap_allows(const struct opf_cap *cap, uint64_t now_ns)
{
	return cap->paid_ns <= now_ns + OPF_CAP_BURST_NS;
}

static inline void opf_cap_charge(struct opf_cap *cap, uint64_t now_ns, uint32_t amount)
{
	uint64_t owed = amount * OPF_NS_PER_S + cap->remainder;

	if (!cap->per_second)
		return;
	cap->paid_ns = opf_max(cap->paid_ns, now_ns) + owed / cap->per_second;
	cap->remainder = owed % cap->per_second;
}

#endif
