/*
 * A core's own state for the tenants that it serves, and its schedulers. No other core touches it.
 */
#ifndef OPF_CORE_TENANT_H
#define OPF_CORE_TENANT_H

#include "core/lease/lease.h"
#include "core/wire/region.h"

struct opf_policy {
	enum opf_class class;
	enum opf_channel_kind channel;
	uint16_t window, weight;
	uint32_t latency_budget, p99_target_us;
	uint64_t max_iops, max_bytes_per_s;
	uint64_t ivshmem; /* The size of each guest's device, or 0. */
};

/* What all of a tenant's cores share. Its entry, hand-offs and per-core tenants refer to it. */
struct opf_tenant_totals {
	struct opf_shared_tenant shared;
	_Atomic uint64_t shared_bytes; /* The data areas of its regions. */
	atomic_uint references;
};

/*
 * A per-core tenant: a tenant's queues and counts on one core. It has one on each core that has had
 * one of its I/O queues.
 */
struct opf_core_tenant {
	struct opf_tenant tenant;
	struct opf_tenant_totals *totals;
	uint64_t id;	      /* The ID of its opf_tenant_entry.  */
	uint32_t connections; /* Open I/O queues. */
	uint32_t links;	      /* Those, and any that are connecting or not gone yet. */
	enum opf_channel_kind channel;
	bool has_ivshmem;
	uint32_t shm_connections;
	uint64_t shared_bytes;		      /* This core's part of the total. */
	uint64_t sampled_ios, sampled_ls_ios; /* Its counts when the core last measured its load. */
	bool deleted;
	TAILQ_ENTRY(opf_core_tenant) link;
};

TAILQ_HEAD(opf_core_tenant_list, opf_core_tenant);

/* What the main core hands to a new I/O queue's core, so that it can set up the per-core tenant. */
struct opf_handoff {
	uint64_t id;
	struct opf_policy policy;
	bool is_paused;
	struct opf_tenant_totals *totals;
	struct opf_shared_scheduler
		*shared_scheduler; /* NULL while one core has served the bdev. */
	char bdev[];		   /* The name of the bdev whose scheduler the tenant uses. */
};

/* From any core. `handoff` may be NULL. */
void opf_handoff_free(struct opf_handoff *handoff);
void opf_tenant_totals_release(struct opf_tenant_totals *totals);

struct opf_core_tenant *opf_core_tenants_find(uint64_t id);

/* Finds or adds the per-core tenant, and takes a reference. NULL if out of memory. */
struct opf_core_tenant *opf_core_tenants_acquire(const struct opf_handoff *handoff);
void opf_core_tenant_release(struct opf_core_tenant *core_tenant);
void opf_core_tenant_set_policy(struct opf_core_tenant *core_tenant,
				const struct opf_policy *policy);

/* It is freed once the connections that it still has have ended. */
void opf_core_tenant_delete(struct opf_core_tenant *core_tenant);

/* Finds or adds this core's scheduler for the bdev `name`. NULL if out of memory. */
struct opf_scheduler *opf_schedulers_get(const char *name);

/* Call it on the main core. It gives a copy of `profile` to the bdev's scheduler on each core. */
void opf_schedulers_set_profile(const char *bdev, const struct opf_profile *profile);

/*
 * Call it on the main core, before a queue of `bdev` goes to a core. From the first that
 * `leaves_home`, its schedulers have leases on `shared`, which is NULL until then. Returns false
 * without memory.
 */
bool opf_schedulers_share(const char *bdev, uint32_t home, bool leaves_home,
			  struct opf_shared_scheduler **shared);

/* The ID of the tenant whose request is being passed to SPDK on this core, or 0. */
uint64_t opf_core_tenants_submitting(void);

#endif
