#include "core/sched/cost.h"

#define DECREASE 0.5

void opf_costs_init(struct opf_costs *costs, uint32_t command, double worst, double capacity,
		    uint64_t now_ns)
{
	*costs = (struct opf_costs){
		.command = command,
		.write = worst,
		.worst = worst,
		.capacity = capacity,
		.capacity_is_known = capacity,
		.calibrated = capacity,
		.period_ns = now_ns,
	};
}

static void learn_capacity(struct opf_costs *costs, double reads, bool saturated)
{
	if (saturated && !costs->written) {
		costs->capacity += (reads - costs->capacity) / (costs->capacity_is_known ? 4 : 1);
		costs->capacity_is_known = true;
	} else {
		costs->capacity = opf_max(costs->capacity, reads);
	}
}

/*
 * The Gimbal paper lowers the cost whenever writes are fast. But a write buffer keeps them fast
 * while its flushing takes the device from readers, so we lower it only while no request waits. On
 * a saturated device of known capacity, writes cost the capacity that reads did not get.
 */
static double next_write_cost(const struct opf_costs *costs, double seconds, enum opf_demand demand,
			      bool writes_fast)
{
	double measured = (costs->capacity * seconds - costs->read_cost) / costs->written;

	if (demand == OPF_DEMAND_SATURATED && costs->capacity_is_known)
		return (costs->write + opf_min(measured, costs->worst)) / 2;
	if (demand == OPF_DEMAND_SATURATED || !writes_fast)
		return (costs->write + costs->worst) / 2;
	return demand == OPF_DEMAND_MET ? costs->write - DECREASE : costs->write;
}

double opf_costs_update(struct opf_costs *costs, uint64_t now_ns, enum opf_demand demand,
			bool writes_fast)
{
	double seconds = (now_ns - costs->period_ns) / 1e9, change = 1;
	double before = costs->read_cost + costs->written * costs->write;

	if (!costs->calibrated)
		learn_capacity(costs, costs->read_cost / seconds, demand == OPF_DEMAND_SATURATED);
	if (costs->written) {
		costs->write = next_write_cost(costs, seconds, demand, writes_fast);
		costs->write = opf_max(costs->write, 1);
		change = (costs->read_cost + costs->written * costs->write) / before;
	}
	costs->used = before / seconds;
	costs->period_ns = now_ns;
	costs->read_cost = costs->written = 0;
	return change;
}
