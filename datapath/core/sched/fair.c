#include "core/sched/fair.h"

#include <string.h>

#define MIN_SLOTS 8
/* A device counts as unloaded only after this long without a write. */
#define QUIET_NS (100 * OPF_NS_PER_MS)
/* A p99 target holds TC work back only while its tenant is active, and never entirely. */
#define CEILING_LIFE_NS OPF_NS_PER_S
#define LEAST_SHARE (1.0 / 64)

static bool is_recent(uint64_t then_ns, uint64_t now_ns)
{
	return then_ns && now_ns - then_ns <= 2 * OPF_COST_PERIOD_NS;
}

bool opf_fair_is_held(const struct opf_fair *fair, uint64_t now_ns)
{
	return is_recent(fair->held_ns, now_ns);
}

static void set_rate(struct opf_fair *fair)
{
	const struct opf_monitor *monitors = fair->congestion.monitors;
	double longest_s = opf_max(monitors[0].max_ns, monitors[1].max_ns) / 1e9;

	fair->rate = opf_min(fair->congestion.rate, fair->ceiling ?: OPF_MAX_RATE);
	/*
	 * Twice what an overloaded device holds. Slots only bound a burst, and the rate does the
	 * rest.
	 */
	fair->slots =
		opf_min(opf_max(2 * fair->rate * longest_s / OPF_SLOT_COST, MIN_SLOTS), 65536);
}

static bool same(const struct opf_fair_config *a, const struct opf_fair_config *b)
{
	return a->enabled == b->enabled && a->min_latency_us == b->min_latency_us &&
	       a->max_latency_us == b->max_latency_us && a->command_cost == b->command_cost &&
	       a->worst_write_cost_percent == b->worst_write_cost_percent &&
	       a->capacity_bytes_per_s == b->capacity_bytes_per_s;
}

static void update_headroom(struct opf_fair *fair, bool saturated)
{
	const struct opf_costs *costs = &fair->costs;
	double most = opf_min(costs->capacity, fair->ceiling ?: OPF_MAX_RATE);
	double spare = saturated ? 0 : opf_max(most - costs->used, 0);

	fair->headroom.read = spare * OPF_SLOT_COST / (OPF_SLOT_COST + costs->command);
	fair->headroom.write = opf_min(spare / costs->worst, fair->headroom.read);
}

void opf_fair_configure(struct opf_fair *fair, const struct opf_fair_config *config,
			uint64_t now_ns)
{
	if (same(config, &fair->config))
		return;
	*fair = (struct opf_fair){
		.config = *config, .executing = fair->executing, .filled_ns = now_ns};
	opf_congestion_init(&fair->congestion, config->min_latency_us * OPF_NS_PER_US,
			    config->max_latency_us * OPF_NS_PER_US, now_ns);
	opf_costs_init(&fair->costs, config->command_cost, config->worst_write_cost_percent / 100.0,
		       config->capacity_bytes_per_s, now_ns);
	if (config->capacity_bytes_per_s)
		fair->congestion.rate = opf_max(fair->costs.capacity, OPF_MIN_RATE);
	set_rate(fair);
	update_headroom(fair, false);
}

/* Adds the tokens that came due since the last batch. Idle time earns only a few. */
static void fill(struct opf_fair *fair, uint64_t now_ns)
{
	double least_ns = fair->congestion.monitors[0].min_ns, gap_ns = now_ns - fair->filled_ns;
	double depth_ns = opf_min(opf_max(gap_ns, least_ns / 8), 2 * least_ns);

	opf_pacer_fill(&fair->pacer, fair->rate * gap_ns / 1e9, fair->rate * depth_ns / 1e9);
	fair->filled_ns = now_ns;
}

static enum opf_demand demand(const struct opf_fair *fair, uint64_t now_ns)
{
	if (opf_fair_is_held(fair, now_ns))
		return OPF_DEMAND_PACED;
	if (!is_recent(fair->waited_ns, now_ns))
		return OPF_DEMAND_MET;
	return is_recent(fair->congested_ns, now_ns) ? OPF_DEMAND_SATURATED : OPF_DEMAND_PACED;
}

static void end_period(struct opf_fair *fair, uint64_t now_ns)
{
	const struct opf_monitor *writes = &fair->congestion.monitors[1];
	enum opf_demand waiting = demand(fair, now_ns);
	double change = opf_costs_update(&fair->costs, now_ns, waiting,
					 writes->average_ns < writes->min_ns);

	/*
	 * Rescale the rate to the new write cost, so that it stands for the same work. Only the
	 * device's latency may change that.
	 */
	fair->congestion.rate = opf_min(fair->congestion.rate * change, OPF_MAX_RATE);
	fair->congestion.delivered *= change;
	if (now_ns - fair->ceiling_ns > CEILING_LIFE_NS) {
		fair->ceiling = 0;
		fair->p99_target = NULL;
	}
	set_rate(fair);
	update_headroom(fair, waiting == OPF_DEMAND_SATURATED || opf_fair_is_held(fair, now_ns));
}

void opf_fair_tick(struct opf_fair *fair, uint64_t now_ns)
{
	fill(fair, now_ns);
	if (opf_congestion_update(&fair->congestion, now_ns)) {
		if (fair->congestion.load > OPF_LOAD_UNDERUSED)
			fair->congested_ns = now_ns;
		if (fair->congestion.load == OPF_LOAD_OVERLOADED)
			opf_pacer_drain(&fair->pacer);
		set_rate(fair);
	}
	if (now_ns - fair->costs.period_ns >= OPF_COST_PERIOD_NS)
		end_period(fair, now_ns);
}

bool opf_fair_admits(struct opf_fair *fair, const struct opf_request *req, uint64_t now_ns)
{
	if (fair->pacer.tokens[opf_request_writes(req)] >= 0)
		return true;
	if (fair->rate < fair->congestion.rate) {
		fair->held_ns = now_ns;
	} else {
		fair->congestion.limited = true;
		fair->waited_ns = now_ns;
	}
	return false;
}

void opf_fair_charge(struct opf_fair *fair, const struct opf_request *req, uint32_t cost)
{
	/*
	 * Charge a second's worth at most, or one request could block the others until they time
	 * out.
	 */
	fair->pacer.tokens[opf_request_writes(req)] -= opf_min(cost, fair->rate);
}

void opf_fair_started(struct opf_fair *fair, struct opf_request *req, uint64_t now_ns)
{
	req->started_ns = now_ns;
	/* A recent write may have left background work in the device. */
	req->unloaded =
		fair->executing == 1 && (!fair->wrote_ns || now_ns - fair->wrote_ns > QUIET_NS);
	if (opf_request_writes(req))
		fair->wrote_ns = now_ns;
	if (req->lane == OPF_LANE_TC)
		fair->tc_ns = now_ns;
}

void opf_fair_completed(struct opf_fair *fair, const struct opf_request *req, uint64_t now_ns)
{
	uint32_t cost = opf_fair_cost(fair, req);
	const struct opf_sample sample = {
		.latency_ns = now_ns - req->started_ns,
		.length = req->length,
		.cost = req->lane == OPF_LANE_TC ? cost : 0,
		.write = opf_request_writes(req),
		.unloaded = req->unloaded,
	};

	if (req->status)
		return;
	opf_costs_count(&fair->costs, sample.write, req->length, cost);
	/*
	 * A write with FUA has waited for a flush, which no rate makes faster, so it is not
	 * sampled.
	 */
	if (!sample.write || !(req->cmd.cdw12 & OPF_CDW12_FUA))
		opf_congestion_sample(&fair->congestion, &sample);
}

void opf_fair_adjust(struct opf_fair *fair, struct opf_p99_target *p99_target, uint64_t latency_ns,
		     uint64_t now_ns)
{
	bool owner = fair->p99_target == p99_target;
	double least = opf_max(fair->costs.capacity * LEAST_SHARE, OPF_MIN_RATE);

	opf_p99_target_adjust(p99_target, latency_ns, now_ns,
			      is_recent(fair->tc_ns, now_ns) ? fair->congestion.delivered : 0,
			      owner && opf_fair_is_held(fair, now_ns));
	if (p99_target->ceiling)
		p99_target->ceiling = opf_max(p99_target->ceiling, least);
	if (owner ||
	    (p99_target->ceiling && (!fair->ceiling || p99_target->ceiling < fair->ceiling))) {
		fair->ceiling = p99_target->ceiling;
		fair->p99_target = p99_target;
		fair->ceiling_ns = now_ns;
		set_rate(fair);
	}
}
