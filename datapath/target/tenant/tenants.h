/* The target's tenants by name, and their policies. Used from the main core only. */
#ifndef OPF_TENANTS_H
#define OPF_TENANTS_H

#include "target/shm/ivshmem_server.h"
#include "target/tenant/access.h"
#include "target/tenant/core_tenant.h"

/*
 * A connection belongs to the entry for its subsystem and host NQN, or else to its subsystem's
 * entry for all other hosts, which is made on demand. Nothing in a command can change that.
 */
struct opf_tenant_entry {
	uint64_t id; /* Higher for each new entry. */
	char subnqn[OPF_NQN_MAX + 1];
	char hostnqn[OPF_NQN_MAX + 1]; /* Empty for all other hosts. */
	struct opf_policy policy;
	bool own_budget; /* Set explicitly, so a change of class leaves it alone. */
	struct opf_sources sources;
	struct opf_ivshmem_server *ivshmem_server; /* Or NULL. A copy must not follow it. */
	struct opf_tenant_totals *totals;
	TAILQ_ENTRY(opf_tenant_entry) link;
};

/* For other cores to read, in the order of their IDs. */
struct opf_tenant_copies {
	size_t count;
	struct opf_tenant_entry items[];
};

extern const char *const opf_class_names[2];

struct opf_tenant_entry *opf_tenants_find(const char *subnqn, const char *hostnqn);

/* Finds the entry, or adds one of the throughput class. NULL if out of memory. */
struct opf_tenant_entry *opf_tenants_get(const char *subnqn, const char *hostnqn);
void opf_tenants_delete(struct opf_tenant_entry *entry);

/* Up to `limit` entries past the ID `after`, of `subnqn` unless NULL. NULL if out of memory. */
struct opf_tenant_copies *opf_tenants_copy(const char *subnqn, uint64_t after, size_t limit);

#endif
