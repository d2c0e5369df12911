#include "target/tenant/core_tenant.h"

#include "target/transport/transport.h"

struct named_scheduler {
	struct opf_scheduler scheduler;
	char name[];
};

struct opf_scheduler *opf_schedulers_get(const char *name)
{
	struct named_scheduler *named;
	struct opf_scheduler *scheduler;

	TAILQ_FOREACH(scheduler, &opf_reactor.engine.schedulers, link) {
		if (strcmp(opf_container_of(scheduler, struct named_scheduler, scheduler)->name,
			   name) == 0)
			return scheduler;
	}
	named = malloc(sizeof(*named) + strlen(name) + 1);
	if (!named)
		return NULL;
	opf_scheduler_init(&named->scheduler);
	strcpy(named->name, name);
	opf_engine_add_scheduler(&opf_reactor.engine, &named->scheduler);
	return &named->scheduler;
}

struct opf_core_tenant *opf_core_tenants_find(uint64_t id)
{
	struct opf_core_tenant *core_tenant;

	TAILQ_FOREACH(core_tenant, &opf_reactor.tenants, link) {
		if (core_tenant->id == id)
			break;
	}
	return core_tenant;
}

void opf_core_tenant_set_policy(struct opf_core_tenant *core_tenant,
				const struct opf_policy *policy)
{
	struct opf_tenant *tenant = &core_tenant->tenant;

	core_tenant->channel = policy->channel;
	tenant->class = policy->class;
	tenant->window = policy->window;
	tenant->weight = policy->weight;
	tenant->latency_budget = policy->latency_budget;
	opf_p99_target_set(&tenant->p99_target, policy->p99_target_us * OPF_NS_PER_US);
	opf_cap_set(&tenant->iops_cap, policy->max_iops);
	opf_cap_set(&tenant->bytes_cap, policy->max_bytes_per_s);
}

/* If the policy has changed since the hand-off was made, that change reaches this core after it. */
static struct opf_core_tenant *add(const struct opf_handoff *handoff)
{
	struct opf_core_tenant *core_tenant = calloc(1, sizeof(*core_tenant));

	if (!core_tenant)
		return NULL;
	opf_tenant_init(&core_tenant->tenant, NULL);
	core_tenant->id = handoff->id;
	opf_core_tenant_set_policy(core_tenant, &handoff->policy);
	TAILQ_INSERT_TAIL(&opf_reactor.tenants, core_tenant, link);
	return core_tenant;
}

struct opf_core_tenant *opf_core_tenants_acquire(const struct opf_handoff *handoff)
{
	struct opf_core_tenant *core_tenant = opf_core_tenants_find(handoff->id) ?: add(handoff);

	if (!core_tenant || (!core_tenant->links &&
			     !(core_tenant->tenant.scheduler = opf_schedulers_get(handoff->bdev))))
		return NULL;
	core_tenant->links++;
	return core_tenant;
}

void opf_core_tenant_release(struct opf_core_tenant *core_tenant)
{
	if (!--core_tenant->links && core_tenant->deleted)
		free(core_tenant);
}

void opf_core_tenant_delete(struct opf_core_tenant *core_tenant)
{
	TAILQ_REMOVE(&opf_reactor.tenants, core_tenant, link);
	core_tenant->deleted = true;
	if (!core_tenant->links)
		free(core_tenant);
}
