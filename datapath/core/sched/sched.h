/* Tenants, their buffers, and the deficit round robin that picks a device's next TC request. */
#ifndef OPF_SCHED_H
#define OPF_SCHED_H

#include "core/histogram.h"
#include "core/sched/cap.h"
#include "core/sched/fair.h"
#include "core/target/pool.h"
#include "core/target/request.h"

#define OPF_DEFAULT_TC_LIMIT 128
#define OPF_MAX_WEIGHT 1000
/*
 * A tenant may spill this many times its limit, so that the data of writes that we have asked for
 * can still be read.
 */
#define OPF_SPILL_OVERRUN 4

/*
 * A tenant's buffers are counted by kind, so that no kind can crowd out another that it waits for.
 */
enum opf_account {
	OPF_ACCOUNT_CAPSULE,
	OPF_ACCOUNT_LS,
	OPF_ACCOUNT_TC,
	OPF_ACCOUNTS,
};

struct opf_tenant_stats {
	uint64_t ios, errors, reads, writes, bytes_read, bytes_written;
	uint64_t completions; /* PDUs that completed one command or more. */
	uint64_t ls_ios;      /* Served as LS. */
	uint64_t demoted;     /* Asked for LS past the budget, and served as TC. */
	uint64_t throttled;   /* Waited for a cap. */
	/*
	 * Parts of the requests' latencies: the time in the device, and the time in which their
	 * data crossed a socket.
	 */
	uint64_t device_ns, transfer_ns;
	struct opf_histogram ls_latency, tc_latency;
};

struct opf_tenant {
	enum opf_class class;
	uint16_t window, weight;
	uint32_t latency_budget;
	struct opf_cap iops_cap, bytes_cap;
	struct opf_p99_target p99_target;
	struct opf_scheduler *scheduler;

	TAILQ_ENTRY(opf_tenant) link;
	struct opf_request_list queue;
	/* Writes whose data has arrived. They hold buffers, so they go first. */
	struct opf_request_list ready;
	struct opf_request_list fast; /* Flagged LS, but past the budget. */
	uint32_t fast_run;	      /* How many of those have started in a row. */
	uint16_t listed_weight;	      /* What it adds to its scheduler's `weights`. */
	int64_t deficit;
	double left_at; /* Its scheduler's `served` when its queues last ran empty. */
	struct opf_slots slots;
	uint32_t ls_active;
	/* Its executing Deallocates and Write Zeroes. Another waits until there is none. */
	uint32_t clearing;
	/*
	 * `spilled` is capsule data on the heap. At `spill_limit` the tenant's sockets are not
	 * read, except those that owe a write's data. `unstoppable` is the most capsule data that
	 * those could send ahead of that data.
	 */
	size_t spilled, spill_limit, unstoppable;
	size_t buffer_bytes[OPF_ACCOUNTS];
	struct opf_tenant_stats stats;
};

/* The scheduler of one device. */
struct opf_scheduler {
	/*
	 * Completions leave the back end first in, first out, so an LS request waits for all TC
	 * work ahead of it there. This bounds that work.
	 */
	uint32_t tc_limit;
	uint32_t tc_executing;
	uint32_t backlogged, weights; /* Of `tenants`. */
	uint32_t ready;		      /* How many requests are in the tenants' `ready` lists. */
	double served;		      /* The cost so far, for each unit of weight that waited. */
	struct opf_fair fair;
	/* The tenants with queued requests, in round-robin order. */
	TAILQ_HEAD(, opf_tenant) tenants;
	TAILQ_ENTRY(opf_scheduler) link;
};

void opf_scheduler_init(struct opf_scheduler *scheduler);
void opf_tenant_init(struct opf_tenant *tenant, struct opf_scheduler *scheduler);
uint32_t opf_default_latency_budget(enum opf_class class);
/* Adds `more` to `total`. Unless `histograms` is true, neither's histograms are touched. */
void opf_tenant_stats_add(struct opf_tenant_stats *total, const struct opf_tenant_stats *more,
			  bool histograms);

/* `state` is OPF_REQ_QUEUED or OPF_REQ_READY. */
void opf_sched_enqueue(struct opf_tenant *tenant, struct opf_request *req,
		       enum opf_request_state state);
void opf_sched_remove(struct opf_tenant *tenant, struct opf_request *req);

/*
 * Dequeues the next request, with a pool buffer if it needs one. Returns NULL if none may start
 * now. In each round the tenant with the highest weight gets `quantum` bytes, and the others less
 * in proportion to their weights.
 */
struct opf_request *opf_sched_next(struct opf_scheduler *scheduler, struct opf_pool *pool,
				   uint32_t quantum, uint64_t now_ns);

static inline bool opf_tenant_is_backlogged(const struct opf_tenant *tenant)
{
	return tenant->listed_weight;
}

/* How many TC commands a host of `tenant` should have outstanding on a queue. 0 for any number. */
uint32_t opf_sched_credit(const struct opf_tenant *tenant);

static inline void opf_request_drop_slot(struct opf_request *req, struct opf_tenant *tenant)
{
	if (req->has_slot)
		opf_slots_release(&tenant->slots, req->slot);
	req->has_slot = false;
}

static inline bool opf_tenant_under_caps(const struct opf_tenant *tenant, uint64_t now_ns)
{
	return opf_cap_allows(&tenant->iops_cap, now_ns) &&
	       opf_cap_allows(&tenant->bytes_cap, now_ns);
}

static inline void opf_tenant_charge(struct opf_tenant *tenant, const struct opf_request *req,
				     uint64_t now_ns)
{
	opf_cap_charge(&tenant->iops_cap, now_ns, 1);
	opf_cap_charge(&tenant->bytes_cap, now_ns, req->length);
}

/* What a request counts for in batch sizes, and in shares unless the scheduler is fair. */
static inline uint32_t opf_sched_cost(const struct opf_request *req)
{
	return opf_max(req->length, 4 * OPF_KIB);
}

/* Makes sure that `req` has a pool buffer if it moves data. False if `account` must wait. */
bool opf_request_take_buffer(struct opf_request *req, struct opf_pool *pool, size_t *account);
void opf_request_drop_buffer(struct opf_request *req, struct opf_pool *pool);

#endif
