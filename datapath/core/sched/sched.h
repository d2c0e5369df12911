/* Tenants, their buffers, and whose TC request a device runs next. */
#ifndef OPF_SCHED_H
#define OPF_SCHED_H

#include "core/histogram.h"
#include "core/sched/cap.h"
#include "core/sched/fair.h"
#include "core/target/pool.h"
#include "core/target/request.h"

#define OPF_DEFAULT_TC_LIMIT 128
#define OPF_MAX_WEIGHT 1000
/* How many times its limit a tenant may spill for the sake of writes whose data is asked for. */
#define OPF_SPILL_OVERRUN 4

/* Separate, so that no kind of buffer can crowd out another that it waits for. */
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
	/* Of their latencies, the time in the device, and that in which data crossed a socket. */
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
	struct opf_request_list ready; /* Their data has come. They hold buffers, so go first. */
	struct opf_request_list fast;  /* Flagged LS, but past the budget. */
	uint32_t fast_run;	       /* How many of those have started in a row. */
	uint16_t listed_weight;	       /* What it adds to its device's `weights`. */
	int64_t deficit;
	double left_at; /* Its device's `served` when its queues last ran empty. */
	struct opf_slots slots;
	uint32_t ls_active;
	uint32_t clearing; /* Executing requests that clear. Another waits until there is none. */
	/*
	 * Capsule data on the heap. At its limit the tenant's sockets are not read, but for those
	 * that owe a write's data. `unstoppable` is all that they could send ahead of that data.
	 */
	size_t spilled, spill_limit, unstoppable;
	size_t held[OPF_ACCOUNTS];
	struct opf_tenant_stats stats;
};

struct opf_scheduler {
	/*
	 * Completions leave the back end first in, first out, so an LS request waits for all TC
	 * work ahead of it there. This bounds that work.
	 */
	uint32_t tc_limit;
	uint32_t tc_executing;
	uint32_t backlogged, weights; /* Of `tenants`. */
	uint32_t ready;		      /* Requests in their lists of that name. */
	double served;		      /* The cost so far, for each unit of weight that waited. */
	struct opf_fair fair;
	TAILQ_HEAD(, opf_tenant) tenants; /* Those with queued requests, in turn. */
	TAILQ_ENTRY(opf_scheduler) link;
};

void opf_scheduler_init(struct opf_scheduler *scheduler);
void opf_tenant_init(struct opf_tenant *tenant, struct opf_scheduler *scheduler);
uint32_t opf_default_latency_budget(enum opf_class class);
/* Without `histograms`, those of neither are touched. */
void opf_tenant_stats_add(struct opf_tenant_stats *total, const struct opf_tenant_stats *more,
			  bool histograms);

/* `state` is OPF_REQ_QUEUED or OPF_REQ_READY. */
void opf_sched_enqueue(struct opf_tenant *tenant, struct opf_request *req,
		       enum opf_request_state state);
void opf_sched_remove(struct opf_tenant *tenant, struct opf_request *req);

/*
 * Dequeues the next request, with a pool buffer if it needs one. NULL if none may start now.
 * Tenants take turns: the heaviest of up to `quantum` bytes, and the others of less by their
 * weight.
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
