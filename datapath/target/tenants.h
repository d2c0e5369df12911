/* The target's tenants and devices by name. */
#ifndef OPF_TENANTS_H
#define OPF_TENANTS_H

#include "spdk/nvmf.h"

#include "core/sched.h"
#include "target/sources.h"

/*
 * A connection belongs to the entry for its subsystem and host NQN, or else to its subsystem's
 * entry for all other hosts, which is made on demand. Nothing in a command can change that.
 */
struct opf_tenant_entry {
	struct opf_tenant tenant;
	uint64_t id; /* Higher for each new entry. */
	char subnqn[OPF_NQN_MAX + 1];
	char hostnqn[OPF_NQN_MAX + 1]; /* Empty for all other hosts. */
	bool own_budget;	       /* Set explicitly, so a change of class leaves it alone. */
	uint32_t connections;	       /* Open I/O queues. */
	uint32_t links;		       /* Those, and closed ones that are not gone yet. */
	bool deleted;
	struct opf_sources sources;
	TAILQ_ENTRY(opf_tenant_entry) link;
};

TAILQ_HEAD(opf_tenant_list, opf_tenant_entry);
extern struct opf_tenant_list opf_tenants;
extern const char *const opf_class_names[2];

struct opf_tenant_entry *opf_tenants_find(const char *subnqn, const char *hostnqn);

/* Finds the entry, or adds one of the throughput class. NULL if out of memory. */
struct opf_tenant_entry *opf_tenants_get(const char *subnqn, const char *hostnqn);

/* Connections that it still has keep it until they end. */
void opf_tenants_delete(struct opf_tenant_entry *entry);

/* The entry for a new I/O queue, on the device behind the subsystem's first namespace. */
struct opf_tenant_entry *opf_tenants_acquire(struct spdk_nvmf_subsystem *subsystem,
					     const char *hostnqn);
void opf_tenants_release(struct opf_tenant_entry *entry);

/* Finds or adds the scheduler of the bdev `name`. NULL if out of memory. */
struct opf_device *opf_devices_get(const char *name);

#endif
