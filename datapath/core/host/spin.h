/* How long a host polls for a completion before it sleeps, from how long its last waits were. */
#ifndef OPF_SPIN_H
#define OPF_SPIN_H

#include "core/util.h"

/* If waits are longer than this, a wake-up adds little to them, so polling is not worth it. */
#define OPF_SPIN_WORTH_NS (400 * OPF_NS_PER_US)
#define OPF_SPIN_LEAST_NS (50 * OPF_NS_PER_US)
#define OPF_SPIN_MAX_MISSES 10

struct opf_spin {
	uint64_t usual_ns;
	uint32_t misses;  /* Polls in a row that ended in a sleep after all. */
	uint32_t backoff; /* How many more waits go without polling. */
};

static inline uint64_t opf_spin_budget(const struct opf_spin *spin)
{
	if (spin->backoff || spin->usual_ns > OPF_SPIN_WORTH_NS)
		return 0;
	return opf_max(2 * spin->usual_ns, OPF_SPIN_LEAST_NS);
}

/*
 * Records a wait that had the budget above. Each miss doubles the backoff, because polling can
 * itself delay the answer if the target needs this core.
 */
static inline void opf_spin_note(struct opf_spin *spin, uint64_t waited_ns)
{
	uint64_t budget_ns = opf_spin_budget(spin);

	if (spin->backoff) {
		spin->backoff--;
	} else if (waited_ns <= budget_ns) {
		spin->misses = 0;
	} else if (budget_ns) {
		spin->backoff = (1u << spin->misses) - 1;
		spin->misses = opf_min(spin->misses + 1, OPF_SPIN_MAX_MISSES);
	}
	spin->usual_ns = (7 * spin->usual_ns + opf_min(waited_ns, 4 * OPF_SPIN_WORTH_NS)) / 8;
}

#endif
