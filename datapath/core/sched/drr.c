/*
 * Our scheduler: deficit round robin. Under `fair` it shares cost, while the device has room
 * (fair.h). Under `none` it shares bytes, up to `tc_limit`.
 */
#include "core/lease/lease.h"
#include "core/sched/ops.h"

#define ROUNDS_IN_FLIGHT 8
#define CREDIT_SLOTS 4
#define LEAST_CREDIT 16

void opf_sched_catch_up(struct opf_tenant *tenant)
{
	const struct opf_scheduler *scheduler = tenant->scheduler;
	double missed = (scheduler->served - tenant->credited) * tenant->weight;

	tenant->deficit = opf_min(tenant->deficit + missed, opf_sched_most_owed(scheduler));
	tenant->credited = scheduler->served;
}

/* The tenant's virtual slot: its part by weight of what the device is given at a time. */
static double slot_of(const struct opf_tenant *tenant)
{
	const struct opf_scheduler *scheduler = tenant->scheduler;
	uint32_t weights = scheduler->weights - tenant->listed_weight + tenant->weight;

	if (scheduler->lease)
		weights = opf_max(weights, opf_sched_active_weights(scheduler));
	return scheduler->fair.congestion.middle * tenant->weight / weights;
}

/* The cost that the tenant may start out of turn. A core's own rounds leave the other cores out. */
static int64_t owed(const struct opf_tenant *tenant)
{
	return tenant->scheduler->lease ? opf_lease_owed(tenant) : tenant->deficit;
}

/* A tenant that is owed a turn goes first. */
static void joined(struct opf_tenant *tenant, uint64_t now_ns)
{
	struct opf_scheduler *scheduler = tenant->scheduler;

	(void)now_ns;
	opf_sched_catch_up(tenant);
	if (owed(tenant) > opf_sched_most_owed(scheduler) / 2 &&
	    tenant->in_flight > slot_of(tenant) / 2)
		scheduler->fair.starved_ns = scheduler->fair.ticked_ns;
	if (tenant->deficit > 0) {
		TAILQ_REMOVE(&scheduler->tenants, tenant, link);
		TAILQ_INSERT_HEAD(&scheduler->tenants, tenant, link);
	}
}

static void end_turn(struct opf_scheduler *scheduler, struct opf_tenant *tenant)
{
	TAILQ_REMOVE(&scheduler->tenants, tenant, link);
	TAILQ_INSERT_TAIL(&scheduler->tenants, tenant, link);
}

/* The highest weight among the tenants that their caps allow to start something now. */
static uint32_t top_weight(const struct opf_scheduler *scheduler, uint64_t now_ns)
{
	const struct opf_tenant *tenant;
	uint32_t top = 1;

	TAILQ_FOREACH(tenant, &scheduler->tenants, link) {
		if (tenant->weight > top && opf_tenant_under_caps(tenant, now_ns))
			top = tenant->weight;
	}
	return top;
}

/*
 * The credit is a few times what the tenant's slot holds, plus one window, since a window completes
 * only as a whole. It is rounded up to a power of two, so that it seldom changes.
 */
static uint32_t credit(const struct opf_tenant *tenant)
{
	double wanted;

	if (!tenant->scheduler->fair.config.enabled)
		return 0;
	wanted = tenant->last_cost ? CREDIT_SLOTS * slot_of(tenant) / tenant->last_cost :
				     OPF_MAX_DEPTH;
	wanted = opf_min(opf_max(wanted, LEAST_CREDIT) + tenant->window, OPF_MAX_DEPTH);
	return 1u << (32 - __builtin_clz((uint32_t)wanted - 1));
}

/*
 * Whether the device has room for the request at the head of the round. Even a full one has room in
 * the slot of a tenant that is owed a turn, so that a shallow queue does not wait for deep ones.
 */
static bool has_room(struct opf_tenant *tenant, const struct opf_request *req)
{
	struct opf_scheduler *scheduler = tenant->scheduler;
	struct opf_fair *fair = &scheduler->fair;

	if (!fair->config.enabled)
		return true;
	if (scheduler->lease)
		opf_lease_refresh_in_flight(scheduler);
	if (opf_fair_is_ahead(fair) && owed(tenant) <= 0) {
		fair->limited = true;
		return false;
	}
	if (opf_kind_is_opaque(req->kind) || opf_fair_taken(fair, false) < fair->congestion.limit)
		return true;
	/* LS requests alone must not shut TC work out. */
	if (!opf_sched_has_tc(scheduler) && !scheduler->has_tc_elsewhere)
		return true;
	if (owed(tenant) > 0 && !req->missing && tenant->in_flight < slot_of(tenant))
		return true;
	opf_fair_note_limited(fair);
	return false;
}

/* The fair quantum is small, so that a round adds little to the time that the device takes. */
static uint32_t fair_quantum(const struct opf_scheduler *scheduler, uint32_t most)
{
	double round = scheduler->fair.congestion.middle / ROUNDS_IN_FLIGHT;

	return opf_min(opf_max(round / scheduler->backlogged, 8 * OPF_KIB), most);
}

static int64_t share_of(const struct opf_tenant *tenant, uint32_t quantum, uint32_t top)
{
	return opf_max((uint64_t)quantum * tenant->weight / top, 1u);
}

static void grant(struct opf_tenant *tenant, int64_t cost)
{
	struct opf_scheduler *scheduler = tenant->scheduler;

	/* Its weight may have changed since it joined the round. */
	scheduler->weights += tenant->weight - tenant->listed_weight;
	tenant->listed_weight = tenant->weight;
	tenant->deficit += cost;
	scheduler->served += (double)cost / scheduler->weights;
}

/*
 * Every tenant has a negative deficit, which after an expensive write can last a million rounds.
 * This skips those rounds at once.
 */
static void skip_rounds(struct opf_scheduler *scheduler, uint32_t quantum, uint32_t top,
			uint64_t now_ns)
{
	struct opf_tenant *tenant;
	int64_t rounds = INT64_MAX;

	TAILQ_FOREACH(tenant, &scheduler->tenants, link) {
		if (tenant->deficit <= 0 && opf_sched_head(tenant, now_ns))
			rounds = opf_min(rounds, -tenant->deficit / share_of(tenant, quantum, top));
	}
	TAILQ_FOREACH(tenant, &scheduler->tenants, link) {
		if (tenant->deficit <= 0 && opf_sched_head(tenant, now_ns))
			grant(tenant, rounds * share_of(tenant, quantum, top));
	}
}

static void started(struct opf_tenant *tenant, struct opf_request *req, uint64_t now_ns)
{
	struct opf_scheduler *scheduler = tenant->scheduler;
	uint64_t cost = opf_sched_price(scheduler, req);

	opf_ceiling_charge(&scheduler->ceiling, cost, now_ns);
	cost *= tenant->surcharge;
	tenant->deficit -= cost;
	if (scheduler->lease)
		opf_lease_charge(tenant, cost, true);
	tenant->last_cost = req->cost;
	scheduler->fair.solicited += req->missing ? req->cost : 0;
	tenant->over_share = false;
	if (tenant->deficit <= 0)
		end_turn(scheduler, tenant);
}

/*
 * No tenant may start here. The other cores must hear of one that waits for its turn while the
 * device is full, or for this core's `tc_limit`, which must not cost it its share.
 */
static void report_waiting(struct opf_scheduler *scheduler, uint64_t now_ns)
{
	struct opf_fair *fair = &scheduler->fair;
	struct opf_tenant *tenant, *next = NULL;

	TAILQ_FOREACH(tenant, &scheduler->tenants, link) {
		if ((opf_lease_is_ahead(tenant, 0) ||
		     !opf_sched_must_wait(tenant, opf_sched_first(tenant), now_ns)) &&
		    opf_tenant_under_caps(tenant, now_ns) && (!next || tenant->tag < next->tag))
			next = tenant;
	}
	if (!next)
		return;
	if (!opf_ceiling_admits(&scheduler->ceiling, now_ns, 0) ||
	    !has_room(next, opf_sched_first(next)) ||
	    (fair->config.enabled && scheduler->tc_executing >= scheduler->tc_limit))
		opf_lease_wait(next, now_ns);
}

/* In each round the highest weight gets the quantum, and the others less in proportion. */
static struct opf_tenant *pick(struct opf_scheduler *scheduler, uint64_t now_ns)
{
	uint32_t blocked = 0, indebted = 0, top = 0, quantum = scheduler->quantum;

	while (blocked < scheduler->backlogged && scheduler->tc_executing < scheduler->tc_limit) {
		struct opf_tenant *tenant = TAILQ_FIRST(&scheduler->tenants);
		struct opf_request *req = opf_sched_head(tenant, now_ns);

		if (!req) {
			blocked++;
			end_turn(scheduler, tenant);
			continue;
		}
		if (req->state == OPF_REQ_READY)
			return tenant;
		if (!opf_ceiling_admits(&scheduler->ceiling, now_ns, 0) || !has_room(tenant, req)) {
			if (scheduler->lease)
				opf_lease_wait(tenant, now_ns);
			return NULL;
		}
		if (tenant->deficit <= 0) {
			if (!top) {
				top = top_weight(scheduler, now_ns);
				if (scheduler->fair.config.enabled)
					quantum = fair_quantum(scheduler, quantum);
			}
			grant(tenant, share_of(tenant, quantum, top));
		}
		if (tenant->deficit > 0)
			return tenant;
		blocked = 0;
		if (++indebted % (2 * scheduler->backlogged) == 0)
			skip_rounds(scheduler, quantum, top, now_ns);
		end_turn(scheduler, tenant);
	}
	scheduler->all_blocked = blocked >= scheduler->backlogged;
	if (scheduler->tc_executing >= scheduler->tc_limit)
		scheduler->fair.limited = true;
	if (scheduler->lease)
		report_waiting(scheduler, now_ns);
	return NULL;
}

const struct opf_scheduler_ops opf_drr = {
	.pick = pick,
	.joined = joined,
	.started = started,
	.credit = credit,
	.admit_ls = opf_drr_admit_ls,
};
