/* A tenant as one core sees it: its policy, its queues, its buffers and its counts. */
#ifndef OPF_TENANT_H
#define OPF_TENANT_H

#include "core/histogram.h"
#include "core/sched/cap.h"
#include "core/sched/p99_target.h"
#include "core/target/pool.h"
#include "core/target/request.h"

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
	uint64_t demoted;     /* Asked for LS past the budget or the share, and served as TC. */
	uint64_t throttled;   /* Waited for a cap. */
	/*
	 * Parts of the requests' latencies: the time in the device, and the time in which their
	 * data crossed a socket.
	 */
	uint64_t device_ns, transfer_ns;
	struct opf_histogram ls_latency, tc_latency;
};

/* What the cores that serve one tenant count together. It starts as zeros. */
struct opf_shared_tenant {
	_Atomic uint64_t iops_paid_ns, bytes_paid_ns; /* For its caps. */
	/* Its LS requests, and their cost. */
	atomic_uint ls_active;
	_Atomic uint64_t ls_cost;
	atomic_uint clearing; /* Its executing Deallocates and Write Zeroes. */
	_Atomic uint64_t tag; /* Its virtual time, if its scheduler has a lease. */
	atomic_uint epoch;    /* Its scheduler's, when it last had a request. */
};

struct opf_tenant {
	enum opf_class class;
	uint16_t window, weight;
	uint8_t surcharge; /* Its share pays so many times what its TC requests cost. */
	bool is_paused;	   /* None of its requests starts. */
	uint32_t latency_budget;
	struct opf_cap iops_cap, bytes_cap;
	struct opf_p99_target p99_target;
	struct opf_scheduler *scheduler;
	struct opf_shared_tenant *shared, own; /* It is `own` until opf_tenant_share(). */

	void *state; /* Its scheduler's own, if that is a plug-in. */

	TAILQ_ENTRY(opf_tenant) link, connected_link;
	struct opf_request_list queues[OPF_QUEUE_PRIORITIES];
	/* Writes whose data has arrived. They hold buffers, so they go first. */
	struct opf_request_list ready;
	uint32_t queued;		     /* In all of those. */
	uint8_t round[OPF_QUEUE_PRIORITIES]; /* How many each queue has started in this round. */
	uint64_t refused_in;	/* Its scheduler's `attempts`, when it last lacked memory. */
	uint16_t listed_weight; /* What it adds to its scheduler's `weights`. */
	int64_t deficit;	/* The cost that it may still start. */
	double credited;	/* The part of its scheduler's `served` that it has had. */
	uint32_t epoch;		/* Its scheduler's, when it last had a request here. */
	uint32_t last_cost;	/* Of its last TC request. */
	uint64_t in_flight;	/* The cost of its TC requests in the device. */
	/* The shared tag as of this core's last charge, and the cost that has yet to be added. */
	uint64_t tag, untagged;

	bool over_share; /* Its LS requests are demoted until its deficit is positive again. */
	uint64_t demoted_ns;
	/* Its Deallocates and Write Zeroes that execute here. Another waits until there is none. */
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

void opf_tenant_init(struct opf_tenant *tenant, struct opf_scheduler *scheduler);
/* For a tenant with no requests. All its cores must be given the same `shared`. */
void opf_tenant_share(struct opf_tenant *tenant, struct opf_shared_tenant *shared);
/* For a tenant with no requests. What it owed, or was owed, stays with its old scheduler. */
void opf_tenant_move(struct opf_tenant *tenant, struct opf_scheduler *scheduler);
uint32_t opf_default_latency_budget(enum opf_class class);
/* Adds `more` to `total`. Unless `histograms` is true, neither's histograms are touched. */
void opf_tenant_stats_add(struct opf_tenant_stats *total, const struct opf_tenant_stats *more,
			  bool histograms);

static inline bool opf_tenant_is_backlogged(const struct opf_tenant *tenant)
{
	return tenant->listed_weight;
}

static inline bool opf_tenant_under_caps(const struct opf_tenant *tenant, uint64_t now_ns)
{
	return opf_cap_allows(&tenant->iops_cap, now_ns) &&
	       opf_cap_allows(&tenant->bytes_cap, now_ns);
}

/* Makes sure that `req` has a pool buffer if it moves data. False if `account` must wait. */
bool opf_request_take_buffer(struct opf_request *req, struct opf_pool *pool, size_t *account);
void opf_request_drop_buffer(struct opf_request *req, struct opf_pool *pool);

#endif
