#include "target/tenant/core_tenant.h"

#include "spdk/env.h"

#include "target/thread/cores.h"
#include "target/transport/transport.h"

/* They last as long as the target. */
struct named_scheduler {
	struct opf_scheduler scheduler;
	struct opf_shared_scheduler *shared; /* Only the main core's has it. */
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
	named = calloc(1, sizeof(*named) + strlen(name) + 1);
	if (!named)
		return NULL;
	opf_scheduler_init(&named->scheduler);
	strcpy(named->name, name);
	opf_engine_add_scheduler(&opf_reactor.engine, &named->scheduler);
	return &named->scheduler;
}

/* A change to a bdev's schedulers on other cores. */
struct change {
	struct opf_core_iter iter;
	struct opf_profile profile;
	struct opf_shared_scheduler *shared;
	char bdev[];
};

static struct change *change_new(const char *bdev)
{
	struct change *change = calloc(1, sizeof(*change) + strlen(bdev) + 1);

	if (change)
		strcpy(change->bdev, bdev);
	return change;
}

static void change_free(struct opf_core_iter *iter)
{
	free(opf_container_of(iter, struct change, iter));
}

static void set_profile(struct opf_core_iter *iter)
{
	const struct change *change = opf_container_of(iter, struct change, iter);
	struct opf_scheduler *scheduler = opf_schedulers_get(change->bdev);

	if (scheduler) {
		struct opf_fair_config config = scheduler->fair.config;

		config.profile = change->profile;
		opf_fair_configure(&scheduler->fair, &config, opf_reactor.engine.now_ns);
	}
}

/* Without memory, the scheduler learns from the traffic alone. */
void opf_schedulers_set_profile(const char *bdev, const struct opf_profile *profile)
{
	struct change *change = change_new(bdev);

	if (!change)
		return;
	change->iter = (struct opf_core_iter){.visit = set_profile, .done = change_free};
	change->profile = *profile;
	opf_for_each_core(&change->iter);
}

static void join_at_home(void *argument)
{
	struct change *change = argument;
	struct opf_scheduler *scheduler = opf_schedulers_get(change->bdev);

	if (scheduler)
		opf_lease_join(scheduler, change->shared);
	free(change);
}

bool opf_schedulers_share(const char *bdev, uint32_t home, bool leaves_home,
			  struct opf_shared_scheduler **shared)
{
	struct opf_scheduler *own = opf_schedulers_get(bdev);
	struct named_scheduler *named;
	struct change *change;

	if (!own)
		return false;
	named = opf_container_of(own, struct named_scheduler, scheduler);
	if (leaves_home) {
		named->shared =
			named->shared ?: opf_shared_scheduler_new(spdk_env_get_core_count());
		if (!named->shared || !(change = change_new(bdev)))
			return false;
		change->shared = named->shared;
		opf_cores_call(home, join_at_home, change);
	}
	*shared = named->shared;
	return true;
}

void opf_tenant_totals_release(struct opf_tenant_totals *totals)
{
	if (!--totals->references)
		free(totals);
}

void opf_handoff_free(struct opf_handoff *handoff)
{
	if (handoff)
		opf_tenant_totals_release(handoff->totals);
	free(handoff);
}

uint64_t opf_core_tenants_submitting(void)
{
	const struct opf_request *req = opf_reactor.submitting;

	return req ? opf_link_of_conn(req->conn)->core_tenant->id : 0;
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
	core_tenant->has_ivshmem = policy->ivshmem;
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
	/* The policy comes first, since setting a cap forgives what other cores have charged. */
	opf_core_tenant_set_policy(core_tenant, &handoff->policy);
	core_tenant->totals = handoff->totals;
	core_tenant->totals->references++;
	opf_tenant_share(&core_tenant->tenant, &core_tenant->totals->shared);
	TAILQ_INSERT_TAIL(&opf_reactor.tenants, core_tenant, link);
	return core_tenant;
}

struct opf_core_tenant *opf_core_tenants_acquire(const struct opf_handoff *handoff)
{
	struct opf_core_tenant *core_tenant = opf_core_tenants_find(handoff->id) ?: add(handoff);
	struct opf_scheduler *scheduler = opf_schedulers_get(handoff->bdev);

	if (!core_tenant || !scheduler ||
	    (handoff->shared_scheduler && !opf_lease_join(scheduler, handoff->shared_scheduler)))
		return NULL;
	if (!core_tenant->links) {
		core_tenant->tenant.is_paused = handoff->is_paused;
		opf_tenant_move(&core_tenant->tenant, scheduler);
		if (!opf_sched_connect(&core_tenant->tenant))
			return NULL;
	}
	core_tenant->links++;
	return core_tenant;
}

static void free_if_unused(struct opf_core_tenant *core_tenant)
{
	if (core_tenant->links || !core_tenant->deleted)
		return;
	opf_tenant_totals_release(core_tenant->totals);
	free(core_tenant);
}

void opf_core_tenant_release(struct opf_core_tenant *core_tenant)
{
	if (!--core_tenant->links)
		opf_sched_disconnect(&core_tenant->tenant);
	free_if_unused(core_tenant);
}

void opf_core_tenant_delete(struct opf_core_tenant *core_tenant)
{
	TAILQ_REMOVE(&opf_reactor.tenants, core_tenant, link);
	core_tenant->deleted = true;
	free_if_unused(core_tenant);
}
