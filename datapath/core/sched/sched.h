/*
 * The scheduler of one device. It queues the tenants' requests (sched.c), and starts those that its
 * operations pick (ops.h). Ours start LS requests within their tenants' shares (latency.c), pick TC
 * requests by deficit round robin (drr.c), and have each pay its cost (charge.c). A device that is
 * served by several cores has a scheduler on each, with a lease (core/lease/).
 */
#ifndef OPF_SCHED_H
#define OPF_SCHED_H

#include "core/sched/ceiling.h"
#include "core/sched/fair.h"
#include "core/sched/tenant.h"

#define OPF_DEFAULT_TC_LIMIT 128
/* A tenant makes up for at most this many times what the device is given at a time. */
#define OPF_OWED_LIMITS 4

struct opf_scheduler {
	const struct opf_scheduler_ops *ops;
	void *state;	   /* A plug-in's own. */
	uint64_t attempts; /* The calls of opf_sched_next() so far. */
	uint32_t quantum;  /* As given to the last of them. */
	/*
	 * Completions leave the back end first in, first out, so an LS request waits for all TC
	 * work ahead of it there. This bounds that work. Opaque commands may take half of it.
	 */
	uint32_t tc_limit;
	uint32_t tc_executing, opaque_executing;
	uint32_t backlogged, weights; /* Of `tenants`. */
	uint32_t ready;		      /* How many requests are in the tenants' `ready` lists. */
	bool all_blocked; /* Those tenants all wait for a limit of their own, such as a cap. */
	double served;	  /* What the rounds so far have given each unit of weight. */
	/* The weights of the tenants that have had a request in this epoch, and in the last. */
	uint32_t epoch, active_weights[2];
	uint64_t epoch_ns;
	struct opf_fair fair;
	struct opf_ceiling ceiling;
	struct opf_lease *lease; /* NULL while no other core serves the device. */
	bool has_tc_elsewhere;	 /* As opf_sched_has_tc(), for any of those cores. */
	/* The tenants with queued requests, in round-robin order. */
	TAILQ_HEAD(, opf_tenant) tenants;
	TAILQ_HEAD(, opf_tenant) connected;
	TAILQ_ENTRY(opf_scheduler) link;
};

static inline bool opf_sched_has_plugin(const struct opf_scheduler *scheduler)
{
	return scheduler->state;
}

/* Whether it has TC reads or writes in the device, or on their way there. */
static inline bool opf_sched_has_tc(const struct opf_scheduler *scheduler)
{
	return scheduler->tc_executing > scheduler->opaque_executing || scheduler->fair.solicited;
}

/* The weights of the tenants that have had a request of late, on any core. */
static inline uint32_t opf_sched_active_weights(const struct opf_scheduler *scheduler)
{
	return opf_max(scheduler->active_weights[0], scheduler->active_weights[1]);
}

/*
 * A host that waits for a window to complete is not idle, so under the fair scheduler it makes up
 * for the rounds that it has missed. Otherwise those only pay off its debt.
 */
static inline int64_t opf_sched_most_owed(const struct opf_scheduler *scheduler)
{
	return scheduler->fair.config.enabled ?
		       OPF_OWED_LIMITS * scheduler->fair.congestion.middle :
		       0;
}

/* sched.c */
void opf_scheduler_init(struct opf_scheduler *scheduler);

/* `state` is OPF_REQ_QUEUED or OPF_REQ_READY. */
void opf_sched_enqueue(struct opf_tenant *tenant, struct opf_request *req,
		       enum opf_request_state state, uint64_t now_ns);
void opf_sched_remove(struct opf_tenant *tenant, struct opf_request *req);
/* Gives a connected tenant that has nothing in the device to another scheduler of ours. */
void opf_sched_transfer(struct opf_tenant *tenant, struct opf_scheduler *to, uint64_t now_ns);

/* The request that is next in the tenant's own order, or NULL. */
struct opf_request *opf_sched_first(const struct opf_tenant *tenant);
/* Whether a limit that is not the device's room holds `req` back. */
bool opf_sched_must_wait(struct opf_tenant *tenant, struct opf_request *req, uint64_t now_ns);

/*
 * Dequeues the next request, with a pool buffer if it needs one. Returns NULL if none may start
 * now. A tenant's turn is at most `quantum` bytes.
 */
struct opf_request *opf_sched_next(struct opf_scheduler *scheduler, struct opf_pool *pool,
				   uint32_t quantum, uint64_t now_ns);
/* For a request that has a `picked_ns`, once it has completed or is dropped. */
void opf_sched_end(struct opf_tenant *tenant, struct opf_request *req, uint64_t now_ns);

/*
 * Whether `req` may start now as LS. If so, it has its buffer and has been charged, and
 * opf_sched_release_ls() follows when it is freed.
 */
bool opf_sched_admit_ls(struct opf_tenant *tenant, struct opf_request *req, struct opf_pool *pool,
			uint64_t now_ns);

/* How many TC commands a host of `tenant` should have outstanding on a queue. 0 for any number. */
uint32_t opf_sched_credit(const struct opf_tenant *tenant);

/* What a request counts for in batch sizes, and in shares unless the scheduler is fair. */
static inline uint32_t opf_sched_size(const struct opf_request *req)
{
	return opf_max(req->length, 4 * OPF_KIB);
}

/* plugin.c */
/* For a tenant's first connection on this core. Returns false if there is no memory. */
bool opf_sched_connect(struct opf_tenant *tenant);
/* Once its last one has no requests left. */
void opf_sched_disconnect(struct opf_tenant *tenant);

/* drr.c */
/* Gives a tenant with empty queues what it has missed of the rounds. */
void opf_sched_catch_up(struct opf_tenant *tenant);

/* charge.c */
/* Before each batch. `core_busy_ns` is the total time for which the core has had work. */
void opf_sched_tick(struct opf_scheduler *scheduler, uint64_t now_ns, uint64_t core_busy_ns);

/* As opf_ceiling_move(), for the device's ceiling. */
void opf_sched_move_ceiling(struct opf_scheduler *scheduler, const struct opf_timing *timing,
			    uint64_t now_ns);

/* Sets `req->cost`, and returns that plus what an opaque command costs besides. */
uint64_t opf_sched_price(const struct opf_scheduler *scheduler, struct opf_request *req);

/* Counts a request that starts against its tenant's caps, and the tenant as active. */
void opf_sched_count(struct opf_tenant *tenant, const struct opf_request *req, uint64_t now_ns);

/* Call these when a request enters the device, and when it leaves. */
void opf_sched_started(struct opf_tenant *tenant, struct opf_request *req);
void opf_sched_completed(struct opf_tenant *tenant, const struct opf_request *req, uint64_t now_ns);

/*
 * Charges a step of clearing that took `ns`, and returns how long to pause after it. `tenant` is
 * NULL for the target's own wiping, which has the weight 1.
 */
uint64_t opf_sched_charge_step(struct opf_scheduler *scheduler, struct opf_tenant *tenant,
			       uint64_t ns, uint64_t now_ns);

/* latency.c */
bool opf_drr_admit_ls(struct opf_tenant *tenant, struct opf_request *req, struct opf_pool *pool,
		      uint64_t now_ns);

static inline void opf_sched_release_ls(struct opf_tenant *tenant, const struct opf_request *req)
{
	tenant->shared->ls_active--;
	tenant->shared->ls_cost -= req->cost;
}

#endif
