#include "core/sched/sched.h"

#include <stdlib.h>
#include <string.h>

#include "core/target/conn.h"

/* So that one slot can be filled while the other completes. */
#define MIN_SLOTS 2
/* A tenant starts this many requests from `fast` for each one from `queue`. */
#define FAST_WEIGHT 4
#define ROUNDS_IN_FLIGHT 8
#define SPILL_LIMIT (128 * OPF_MIB)

void opf_scheduler_init(struct opf_scheduler *scheduler)
{
	*scheduler = (struct opf_scheduler){.tc_limit = OPF_DEFAULT_TC_LIMIT};
	TAILQ_INIT(&scheduler->tenants);
	opf_fair_configure(&scheduler->fair, &OPF_FAIR_DEFAULTS, 0);
}

uint32_t opf_default_latency_budget(enum opf_class class)
{
	return class == OPF_CLASS_LATENCY ? 8 : 2;
}

void opf_tenant_init(struct opf_tenant *tenant, struct opf_scheduler *scheduler)
{
	memset(tenant, 0, sizeof(*tenant));
	tenant->class = OPF_CLASS_THROUGHPUT;
	tenant->window = OPF_DEFAULT_WINDOW;
	tenant->weight = 1;
	tenant->latency_budget = opf_default_latency_budget(tenant->class);
	tenant->spill_limit = SPILL_LIMIT;
	tenant->scheduler = scheduler;
	TAILQ_INIT(&tenant->queue);
	TAILQ_INIT(&tenant->ready);
	TAILQ_INIT(&tenant->fast);
}

void opf_tenant_stats_add(struct opf_tenant_stats *total, const struct opf_tenant_stats *more,
			  bool histograms)
{
	total->ios += more->ios;
	total->errors += more->errors;
	total->reads += more->reads;
	total->writes += more->writes;
	total->bytes_read += more->bytes_read;
	total->bytes_written += more->bytes_written;
	total->completions += more->completions;
	total->ls_ios += more->ls_ios;
	total->demoted += more->demoted;
	total->throttled += more->throttled;
	total->device_ns += more->device_ns;
	total->transfer_ns += more->transfer_ns;
	if (histograms) {
		opf_histogram_merge(&total->ls_latency, &more->ls_latency);
		opf_histogram_merge(&total->tc_latency, &more->tc_latency);
	}
}

bool opf_request_take_buffer(struct opf_request *req, struct opf_pool *pool, size_t *account)
{
	uint8_t *buffer;

	if (req->account || !req->length || opf_request_is_direct(req))
		return true;
	buffer = opf_pool_get(pool, account, req->length);
	if (!buffer)
		return false;
	if (req->data) {
		memcpy(buffer, req->data, req->length);
		opf_request_drop_buffer(req, pool);
	}
	req->data = buffer;
	req->capacity = req->length;
	req->account = account;
	return true;
}

void opf_request_drop_buffer(struct opf_request *req, struct opf_pool *pool)
{
	opf_request_end_zcopy(req);
	if (req->account)
		opf_pool_put(pool, req->account, req->data, req->capacity);
	else if (!opf_request_is_direct(req))
		free(req->data);
	if (req->spilled)
		*req->spilled -= req->capacity;
	req->data = NULL;
	req->account = req->spilled = NULL;
}

static struct opf_request *first(struct opf_tenant *tenant)
{
	struct opf_request *fast = TAILQ_FIRST(&tenant->fast), *other = TAILQ_FIRST(&tenant->queue);

	if (!TAILQ_EMPTY(&tenant->ready))
		return TAILQ_FIRST(&tenant->ready);
	return fast && (!other || tenant->fast_run < FAST_WEIGHT) ? fast : other;
}

static struct opf_request_list *list_of(struct opf_tenant *tenant, const struct opf_request *req)
{
	if (req->state == OPF_REQ_READY)
		return &tenant->ready;
	return req->in_fast_queue ? &tenant->fast : &tenant->queue;
}

/* The cost that the device gets through while it answers one request. */
static double in_flight(const struct opf_fair *fair)
{
	return fair->rate * fair->congestion.monitors[0].min_ns / 1e9;
}

/*
 * A negative deficit is kept while a tenant is idle, and a positive one is not. But a host that
 * waits for a window to complete is not idle, so under the fair scheduler it makes up for the
 * rounds that it has missed.
 */
static int64_t deficit_on_return(const struct opf_tenant *tenant)
{
	const struct opf_scheduler *scheduler = tenant->scheduler;
	double missed = (scheduler->served - tenant->left_at) * tenant->weight;

	if (!scheduler->fair.config.enabled || !tenant->slots.full)
		return opf_min(tenant->deficit, 0);
	return opf_min(tenant->deficit + missed, in_flight(&scheduler->fair));
}

void opf_sched_enqueue(struct opf_tenant *tenant, struct opf_request *req,
		       enum opf_request_state state)
{
	if (!first(tenant)) {
		tenant->deficit = deficit_on_return(tenant);
		TAILQ_INSERT_TAIL(&tenant->scheduler->tenants, tenant, link);
		tenant->scheduler->backlogged++;
		tenant->listed_weight = tenant->weight;
		tenant->scheduler->weights += tenant->listed_weight;
	}
	req->state = state;
	req->in_fast_queue = req->wants_ls && tenant->scheduler->fair.config.enabled;
	tenant->scheduler->ready += state == OPF_REQ_READY;
	TAILQ_INSERT_TAIL(list_of(tenant, req), req, link);
}

void opf_sched_remove(struct opf_tenant *tenant, struct opf_request *req)
{
	TAILQ_REMOVE(list_of(tenant, req), req, link);
	tenant->scheduler->ready -= req->state == OPF_REQ_READY;
	if (!first(tenant)) {
		TAILQ_REMOVE(&tenant->scheduler->tenants, tenant, link);
		tenant->scheduler->backlogged--;
		tenant->scheduler->weights -= tenant->listed_weight;
		tenant->listed_weight = 0;
		tenant->left_at = tenant->scheduler->served;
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

/* Its part of the device's slots by weight, as if it were backlogged. */
static uint32_t slots_of(const struct opf_tenant *tenant)
{
	const struct opf_scheduler *scheduler = tenant->scheduler;
	uint32_t weights = scheduler->weights - tenant->listed_weight + tenant->weight;
	uint32_t slots = scheduler->fair.slots * tenant->weight / weights;

	return opf_min(opf_max(slots, MIN_SLOTS), OPF_MAX_SLOTS);
}

/*
 * The credit is what the tenant's slots hold plus one window, since a window completes only as a
 * whole. It is rounded up to a power of two, so that it seldom changes.
 */
uint32_t opf_sched_credit(const struct opf_tenant *tenant)
{
	uint32_t wanted;

	if (!tenant->scheduler->fair.config.enabled)
		return 0;
	wanted = slots_of(tenant) * (tenant->slots.last_ios ?: OPF_MAX_DEPTH) + tenant->window;
	return opf_min(1u << (32 - __builtin_clz(wanted - 1)), OPF_MAX_DEPTH);
}

static bool must_wait(struct opf_tenant *tenant, struct opf_request *req, uint64_t now_ns)
{
	if (tenant->clearing && opf_request_clears(req))
		return true;
	if (req->state == OPF_REQ_READY)
		return false;
	if (opf_tenant_under_caps(tenant, now_ns))
		return tenant->slots.full >= MIN_SLOTS && tenant->scheduler->fair.config.enabled &&
		       tenant->slots.full >= slots_of(tenant);
	tenant->stats.throttled += !req->throttled;
	req->throttled = true;
	return true;
}

/*
 * Under pacing the quantum is small, so that a round adds little to the time that the device takes
 * to answer.
 */
static uint32_t paced_quantum(const struct opf_scheduler *scheduler, uint32_t most)
{
	double round = in_flight(&scheduler->fair) / ROUNDS_IN_FLIGHT;

	return opf_min(opf_max(round / scheduler->backlogged, 8 * OPF_KIB), most);
}

static int64_t share_of(const struct opf_tenant *tenant, uint32_t quantum, uint32_t top)
{
	return opf_max((uint64_t)quantum * tenant->weight / top, 1u);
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
		if (tenant->deficit <= 0 && !must_wait(tenant, first(tenant), now_ns))
			rounds = opf_min(rounds, -tenant->deficit / share_of(tenant, quantum, top));
	}
	TAILQ_FOREACH(tenant, &scheduler->tenants, link) {
		if (tenant->deficit <= 0 && !must_wait(tenant, first(tenant), now_ns))
			tenant->deficit += rounds * share_of(tenant, quantum, top);
	}
}

static void charge(struct opf_tenant *tenant, struct opf_request *req, uint64_t now_ns)
{
	struct opf_fair *fair = &tenant->scheduler->fair;
	uint32_t cost = fair->config.enabled ? opf_fair_cost(fair, req) : opf_sched_cost(req);

	opf_tenant_charge(tenant, req, now_ns);
	tenant->deficit -= cost;
	tenant->fast_run = req->in_fast_queue ? tenant->fast_run + 1 : 0;
	if (!fair->config.enabled)
		return;
	tenant->scheduler->served += (double)cost / tenant->scheduler->weights;
	opf_fair_charge(fair, req, cost);
	req->has_slot = opf_request_is_single_io(req);
	if (req->has_slot)
		req->slot = opf_slots_take(&tenant->slots, cost);
}

/*
 * A write whose data has arrived was charged earlier, so it passes a tenant that waits for tokens.
 */
static struct opf_request *next_ready(struct opf_scheduler *scheduler, uint64_t now_ns)
{
	struct opf_tenant *tenant;

	if (!scheduler->ready)
		return NULL;
	TAILQ_FOREACH(tenant, &scheduler->tenants, link) {
		struct opf_request *req = TAILQ_FIRST(&tenant->ready);

		if (req && !must_wait(tenant, req, now_ns)) {
			opf_sched_remove(tenant, req);
			return req;
		}
	}
	return NULL;
}

static void requeue(struct opf_tenant *tenant, struct opf_request *req)
{
	TAILQ_REMOVE(list_of(tenant, req), req, link);
	req->in_fast_queue = false;
	TAILQ_INSERT_TAIL(&tenant->queue, req, link);
}

/*
 * To receive a write's data, we must first read all the capsules ahead of it in the socket. If
 * those might not fit in memory, the write goes behind the tenant's other requests, which make
 * room. Returns whether it did.
 */
static bool put_off_soliciting(struct opf_tenant *tenant, struct opf_request *req)
{
	struct opf_request *partner = req->partner;
	size_t taken = tenant->spilled + tenant->unstoppable;

	if (!(req->missing || (partner && partner->missing)) || !taken ||
	    req->state != OPF_REQ_QUEUED || opf_conn_owes_data(req->conn) ||
	    (partner && partner->state != OPF_REQ_QUEUED) ||
	    taken + opf_conn_capsule_room(req->conn) <= OPF_SPILL_OVERRUN * tenant->spill_limit)
		return false;
	requeue(tenant, req);
	if (partner)
		requeue(tenant, partner);
	return true;
}

struct opf_request *opf_sched_next(struct opf_scheduler *scheduler, struct opf_pool *pool,
				   uint32_t quantum, uint64_t now_ns)
{
	bool fair = scheduler->fair.config.enabled;
	uint32_t blocked = 0, indebted = 0, top = 0;

	while (blocked < scheduler->backlogged && scheduler->tc_executing < scheduler->tc_limit) {
		struct opf_tenant *tenant = TAILQ_FIRST(&scheduler->tenants);
		struct opf_request *req = first(tenant);

		if (must_wait(tenant, req, now_ns) || put_off_soliciting(tenant, req)) {
			blocked++;
			end_turn(scheduler, tenant);
			continue;
		}
		if (req->state == OPF_REQ_READY) {
			opf_sched_remove(tenant, req);
			return req;
		}
		if (tenant->deficit <= 0) {
			if (!top) {
				top = top_weight(scheduler, now_ns);
				quantum = fair ? paced_quantum(scheduler, quantum) : quantum;
			}
			tenant->deficit += share_of(tenant, quantum, top);
		}
		if (tenant->deficit <= 0) {
			blocked = 0;
			if (++indebted % (2 * scheduler->backlogged) == 0)
				skip_rounds(scheduler, quantum, top, now_ns);
		} else if (fair && !opf_fair_admits(&scheduler->fair, req, now_ns)) {
			return next_ready(scheduler, now_ns);
		} else if (opf_request_take_buffer(req, pool,
						   &tenant->buffer_bytes[OPF_ACCOUNT_TC])) {
			charge(tenant, req, now_ns);
			if (tenant->deficit <= 0)
				end_turn(scheduler, tenant);
			opf_sched_remove(tenant, req);
			return req;
		} else {
			blocked++;
		}
		end_turn(scheduler, tenant);
	}
	return NULL;
}
