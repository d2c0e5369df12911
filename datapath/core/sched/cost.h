/*
 * What a request costs a device, in bytes of a large read, and how much the device has to spare.
 * Only completions are watched: nothing here knows what is inside the device.
 */
#ifndef OPF_COST_H
#define OPF_COST_H

#include "core/util.h"

#define OPF_DEFAULT_COMMAND_COST (4 * OPF_KIB)
#define OPF_DEFAULT_WORST_WRITE_PERCENT 900
#define OPF_COST_PERIOD_NS (50 * OPF_NS_PER_MS)

struct opf_costs {
	uint32_t command;	/* For each request, whatever its length. */
	double write, worst;	/* For each byte written: now, and at most. */
	double capacity;	/* Cost per second: calibrated, or the most that was seen. */
	bool capacity_is_known; /* If it is false, `capacity` is only a lower bound. */
	bool calibrated;
	double used; /* Cost per second, by both classes. */

	/* The start and the totals of this period. */
	uint64_t period_ns, read_cost, written;
};

void opf_costs_init(struct opf_costs *costs, uint32_t command, double worst, double capacity,
		    uint64_t now_ns);

static inline uint32_t opf_cost_of(const struct opf_costs *costs, bool write, uint32_t length)
{
	uint32_t as_read = costs->command + length;

	return write ? opf_max(as_read, (uint32_t)(costs->write * length)) : as_read;
}

static inline void opf_costs_count(struct opf_costs *costs, bool write, uint32_t length,
				   uint32_t cost)
{
	if (write)
		costs->written += length;
	else
		costs->read_cost += cost;
}

/* Whether TC work had to wait in a period, and why. */
enum opf_demand {
	OPF_DEMAND_MET,
	OPF_DEMAND_PACED,     /* It waited for the rate, though the device still had room. */
	OPF_DEMAND_SATURATED, /* It waited because the device was full. */
};

/*
 * Ends the period. `writes_fast` says that writes took no longer than a buffer does. Returns the
 * factor by which the cost of the period's work has changed.
 */
double opf_costs_update(struct opf_costs *costs, uint64_t now_ns, enum opf_demand demand,
			bool writes_fast);

#endif
