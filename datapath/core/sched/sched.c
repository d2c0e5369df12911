/* The tenants' queues, and all that holds whichever scheduler picks among them (ops.h). */
#include <string.h>

#include "core/lease/lease.h"
#include "core/sched/ops.h"
#include "core/target/conn.h"

/* In each round of a tenant's own queues, each starts up to so many requests. */
static const uint8_t priority_weights[OPF_QUEUE_PRIORITIES] = {
	[OPF_QUEUE_HIGH] = 16,
	[OPF_QUEUE_MEDIUM] = 4,
	[OPF_QUEUE_LOW] = 1,
};

void opf_scheduler_init(struct opf_scheduler *scheduler)
{
	*scheduler = (struct opf_scheduler){
		.ops = &opf_drr, .tc_limit = OPF_DEFAULT_TC_LIMIT, .epoch = 1};
	TAILQ_INIT(&scheduler->tenants);
	TAILQ_INIT(&scheduler->connected);
	opf_fair_configure(&scheduler->fair, &OPF_FAIR_DEFAULTS, 0);
}

/* The highest priority that has not had its part of the round goes first. */
struct opf_request *opf_sched_first(const struct opf_tenant *tenant)
{
	struct opf_request *of_next_round = NULL;

	if (!TAILQ_EMPTY(&tenant->ready))
		return TAILQ_FIRST(&tenant->ready);
	for (int priority = 0; priority < OPF_QUEUE_PRIORITIES; priority++) {
		struct opf_request *req = TAILQ_FIRST(&tenant->queues[priority]);

		if (req && tenant->round[priority] < priority_weights[priority])
			return req;
		of_next_round = of_next_round ?: req;
	}
	return of_next_round;
}

static void count_in_round(struct opf_tenant *tenant, const struct opf_request *req)
{
	if (tenant->round[req->priority] >= priority_weights[req->priority])
		memset(tenant->round, 0, sizeof(tenant->round));
	tenant->round[req->priority]++;
}

static struct opf_request_list *list_of(struct opf_tenant *tenant, const struct opf_request *req)
{
	return req->state == OPF_REQ_READY ? &tenant->ready : &tenant->queues[req->priority];
}

static void join(struct opf_tenant *tenant, uint64_t now_ns)
{
	struct opf_scheduler *scheduler = tenant->scheduler;

	TAILQ_INSERT_TAIL(&scheduler->tenants, tenant, link);
	if (scheduler->ops->joined)
		scheduler->ops->joined(tenant, now_ns);
	scheduler->backlogged++;
	tenant->listed_weight = tenant->weight;
	scheduler->weights += tenant->listed_weight;
}

void opf_sched_enqueue(struct opf_tenant *tenant, struct opf_request *req,
		       enum opf_request_state state, uint64_t now_ns)
{
	if (!tenant->queued++)
		join(tenant, now_ns);
	req->state = state;
	if (req->wants_ls && tenant->scheduler->fair.config.enabled)
		req->priority = OPF_QUEUE_HIGH;
	tenant->scheduler->ready += state == OPF_REQ_READY;
	TAILQ_INSERT_TAIL(list_of(tenant, req), req, link);
}

static void leave(struct opf_tenant *tenant)
{
	TAILQ_REMOVE(&tenant->scheduler->tenants, tenant, link);
	tenant->scheduler->backlogged--;
	tenant->scheduler->weights -= tenant->listed_weight;
	tenant->listed_weight = 0;
	tenant->credited = tenant->scheduler->served;
}

void opf_sched_remove(struct opf_tenant *tenant, struct opf_request *req)
{
	TAILQ_REMOVE(list_of(tenant, req), req, link);
	tenant->scheduler->ready -= req->state == OPF_REQ_READY;
	if (!--tenant->queued)
		leave(tenant);
}

void opf_sched_transfer(struct opf_tenant *tenant, struct opf_scheduler *to, uint64_t now_ns)
{
	struct opf_scheduler *from = tenant->scheduler;
	const struct opf_request *req;

	if (from == to || opf_sched_has_plugin(from) || opf_sched_has_plugin(to))
		return;
	TAILQ_FOREACH(req, &tenant->ready, link) {
		from->ready--;
		to->ready++;
	}
	if (tenant->queued)
		leave(tenant);
	opf_sched_disconnect(tenant);
	opf_tenant_move(tenant, to);
	opf_sched_connect(tenant);
	if (tenant->queued)
		join(tenant, now_ns);
}

uint32_t opf_sched_credit(const struct opf_tenant *tenant)
{
	const struct opf_scheduler_ops *ops = tenant->scheduler->ops;

	return ops->credit ? opf_min(ops->credit(tenant), OPF_MAX_DEPTH) : 0;
}

bool opf_sched_admit_ls(struct opf_tenant *tenant, struct opf_request *req, struct opf_pool *pool,
			uint64_t now_ns)
{
	const struct opf_scheduler_ops *ops = tenant->scheduler->ops;

	return !tenant->is_paused && ops->admit_ls && ops->admit_ls(tenant, req, pool, now_ns);
}

/*
 * Opaque commands can take long while the device has room for more. So they have limits of their
 * own, and hold up no other work.
 */
static bool has_enough_opaque(struct opf_scheduler *scheduler)
{
	struct opf_fair *fair = &scheduler->fair;

	if (scheduler->opaque_executing > (scheduler->tc_limit - 1) / 2)
		return true;
	if (!fair->config.enabled || opf_fair_taken(fair, true) < fair->congestion.limit)
		return false;
	/* Another core that keeps that room full must not shut this one out. */
	if (fair->elsewhere[1] && !scheduler->opaque_executing)
		return false;
	opf_fair_note_limited(fair);
	return true;
}

bool opf_sched_must_wait(struct opf_tenant *tenant, struct opf_request *req, uint64_t now_ns)
{
	if (tenant->is_paused || (tenant->clearing && req->kind == OPF_KIND_CLEAR))
		return true;
	if (req->state == OPF_REQ_READY)
		return false;
	if (!opf_tenant_under_caps(tenant, now_ns)) {
		tenant->stats.throttled += !req->throttled;
		return req->throttled = true;
	}
	if (opf_lease_is_ahead(tenant, 0))
		return true;
	return opf_kind_is_opaque(req->kind) && has_enough_opaque(tenant->scheduler);
}

struct opf_request *opf_sched_head(struct opf_tenant *tenant, uint64_t now_ns)
{
	struct opf_request *req = opf_sched_first(tenant);

	if (!req || tenant->refused_in == tenant->scheduler->attempts)
		return NULL;
	return opf_sched_must_wait(tenant, req, now_ns) ? NULL : req;
}

/* A write whose data has arrived was charged earlier, so it passes a tenant that must wait. */
static struct opf_request *next_ready(struct opf_scheduler *scheduler, uint64_t now_ns)
{
	struct opf_tenant *tenant;

	if (!scheduler->ready)
		return NULL;
	TAILQ_FOREACH(tenant, &scheduler->tenants, link) {
		struct opf_request *req = TAILQ_FIRST(&tenant->ready);

		if (req && !opf_sched_must_wait(tenant, req, now_ns)) {
			opf_sched_remove(tenant, req);
			return req;
		}
	}
	return NULL;
}

static void requeue(struct opf_tenant *tenant, struct opf_request *req)
{
	TAILQ_REMOVE(list_of(tenant, req), req, link);
	req->priority = OPF_QUEUE_LOW;
	TAILQ_INSERT_TAIL(list_of(tenant, req), req, link);
	tenant->round[OPF_QUEUE_LOW] = priority_weights[OPF_QUEUE_LOW];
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

/* Returns false if the tenant has no memory for `req` yet. */
static bool take(struct opf_tenant *tenant, struct opf_request *req, struct opf_pool *pool,
		 uint64_t now_ns)
{
	const struct opf_scheduler_ops *ops = tenant->scheduler->ops;

	if (put_off_soliciting(tenant, req) ||
	    !opf_request_take_buffer(req, pool, &tenant->buffer_bytes[OPF_ACCOUNT_TC]))
		return false;
	count_in_round(tenant, req);
	opf_sched_count(tenant, req, now_ns);
	if (ops->ended)
		req->picked_ns = now_ns;
	if (ops->started)
		ops->started(tenant, req, now_ns);
	return true;
}

struct opf_request *opf_sched_next(struct opf_scheduler *scheduler, struct opf_pool *pool,
				   uint32_t quantum, uint64_t now_ns)
{
	struct opf_tenant *tenant;

	scheduler->attempts++;
	scheduler->quantum = quantum;
	scheduler->all_blocked = false;
	while (scheduler->backlogged && (tenant = scheduler->ops->pick(scheduler, now_ns))) {
		struct opf_request *req = opf_sched_first(tenant);

		/* A plug-in may have picked a tenant that has no head. */
		if (opf_sched_has_plugin(scheduler) && !opf_sched_head(tenant, now_ns))
			break;
		if (req->state == OPF_REQ_READY || take(tenant, req, pool, now_ns)) {
			opf_sched_remove(tenant, req);
			return req;
		}
		/* If it was put off, the tenant may have others that can start. */
		if (opf_sched_first(tenant)->priority >= req->priority)
			tenant->refused_in = scheduler->attempts;
	}
	return scheduler->tc_executing < scheduler->tc_limit ? next_ready(scheduler, now_ns) : NULL;
}

void opf_sched_end(struct opf_tenant *tenant, struct opf_request *req, uint64_t now_ns)
{
	tenant->scheduler->ops->ended(tenant, req, now_ns);
	req->picked_ns = 0;
}
