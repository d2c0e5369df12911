/* RPCs that set a tenant's policy. */
#include "target/tenant/tenants.h"
#include "target/rpc/rpc.h"
#include "target/transport/marks.h"

#define UNSET UINT64_MAX

struct policy {
	char *subnqn, *hostnqn, *class, *channel;
	uint64_t window, latency_budget, weight, max_iops, max_bytes_per_s, p99_target_us;
	uint64_t ivshmem;
	bool has_allow;
	struct opf_sources allow;
};

/* A change to a tenant. The RPC is answered once every core has it. */
struct change {
	struct opf_rpc_job job;
	uint64_t id;
	struct opf_policy policy;
	bool has_new_class;
	/* The tenants of its subsystem, if the change may allow fewer addresses. */
	struct opf_tenant_copies *entries;
};

static int decode_source(const struct spdk_json_val *value, void *source)
{
	char *text = spdk_json_strdup(value);
	bool valid = text && opf_source_parse(source, text);

	free(text);
	return valid ? 0 : -1;
}

static int decode_allow(const struct spdk_json_val *value, void *out)
{
	struct opf_sources *allow = out;

	opf_container_of(allow, struct policy, allow)->has_allow = true;
	return spdk_json_decode_array(value, decode_source, allow->items, OPF_MAX_SOURCES,
				      &allow->count, sizeof(*allow->items));
}

static const struct spdk_json_object_decoder policy_decoders[] = {
	OPF_RPC_REQUIRED(struct policy, subnqn, string),
	OPF_RPC_OPTIONAL(struct policy, hostnqn, string),
	OPF_RPC_OPTIONAL(struct policy, class, string),
	OPF_RPC_OPTIONAL(struct policy, channel, string),
	OPF_RPC_OPTIONAL(struct policy, window, uint64),
	OPF_RPC_OPTIONAL(struct policy, latency_budget, uint64),
	OPF_RPC_OPTIONAL(struct policy, weight, uint64),
	OPF_RPC_OPTIONAL(struct policy, max_iops, uint64),
	OPF_RPC_OPTIONAL(struct policy, max_bytes_per_s, uint64),
	OPF_RPC_OPTIONAL(struct policy, p99_target_us, uint64),
	OPF_RPC_OPTIONAL(struct policy, ivshmem, uint64),
	{"allow", offsetof(struct policy, allow), decode_allow, true},
};
#define NAME_DECODERS 2

static void policy_free(struct policy *policy)
{
	free(policy->subnqn);
	free(policy->hostnqn);
	free(policy->class);
	free(policy->channel);
}

/* OPF_CHANNEL_KINDS if there is none of that name. */
static enum opf_channel_kind channel_of(const struct policy *policy)
{
	enum opf_channel_kind kind = OPF_CHANNEL_AUTO;

	while (kind < OPF_CHANNEL_KINDS && strcmp(policy->channel, opf_channel_name(kind)))
		kind++;
	return kind;
}

static bool has_class(const struct policy *policy, enum opf_class class)
{
	return policy->class && strcmp(policy->class, opf_class_names[class]) == 0;
}

static void apply(struct opf_tenant_entry *entry, const struct policy *policy)
{
	struct opf_policy *own = &entry->policy;

	if (policy->class)
		own->class = has_class(policy, OPF_CLASS_LATENCY) ? OPF_CLASS_LATENCY :
								    OPF_CLASS_THROUGHPUT;
	if (policy->channel)
		own->channel = channel_of(policy);
	if (policy->window != UNSET)
		own->window = policy->window;
	if (policy->weight != UNSET)
		own->weight = policy->weight;
	if (policy->max_iops != UNSET)
		own->max_iops = policy->max_iops;
	if (policy->max_bytes_per_s != UNSET)
		own->max_bytes_per_s = policy->max_bytes_per_s;
	if (policy->p99_target_us != UNSET)
		own->p99_target_us = policy->p99_target_us;
	if (policy->ivshmem != UNSET)
		own->ivshmem = policy->ivshmem;
	if (policy->latency_budget != UNSET) {
		own->latency_budget = policy->latency_budget;
		entry->own_budget = true;
	}
	if (!entry->own_budget)
		own->latency_budget = opf_default_latency_budget(own->class);
	if (policy->has_allow)
		entry->sources = policy->allow;
}

static void change_free(void *job)
{
	struct change *change = job;

	free(change->entries);
	free(change);
}

static struct change *change_new(uint64_t id)
{
	struct change *change = malloc(sizeof(*change));

	if (change)
		*change = (struct change){.id = id};
	return change;
}

static void update_on_core(void *job)
{
	const struct change *change = job;
	struct opf_core_tenant *core_tenant = opf_core_tenants_find(change->id);

	if (core_tenant)
		opf_core_tenant_set_policy(core_tenant, &change->policy);
	if (change->has_new_class)
		opf_marks_refresh();
	if (change->entries)
		opf_access_check_sources(change->entries);
}

static const struct opf_rpc_job_ops update_ops = {update_on_core, NULL, change_free};

/* False if out of memory. */
static bool update(struct spdk_jsonrpc_request *request, struct opf_tenant_entry *entry,
		   const struct policy *policy)
{
	struct change *change = change_new(entry->id);
	struct opf_tenant_entry before = *entry;

	if (!change)
		return false;
	apply(entry, policy);
	change->policy = entry->policy;
	change->has_new_class = entry->policy.class != before.policy.class;
	if (policy->allow.count &&
	    !(change->entries = opf_tenants_copy(entry->subnqn, 0, SIZE_MAX))) {
		*entry = before;
		free(change);
		return false;
	}
	opf_ivshmem_server_set(&entry->ivshmem_server, entry->subnqn, entry->policy.ivshmem);
	opf_rpc_for_each_core(request, &change->job, &update_ops);
	return true;
}

/* A PCI device's memory has such a size. */
static bool is_ivshmem_size(uint64_t size)
{
	return size >= OPF_IVSHMEM_MIN_SIZE && size <= OPF_IVSHMEM_MAX_SIZE && !(size & (size - 1));
}

static void set_policy(struct spdk_jsonrpc_request *request, const struct policy *policy)
{
	const char *hostnqn = policy->hostnqn ?: "";
	struct opf_tenant_entry *entry;

	if (!policy->subnqn[0] || strlen(policy->subnqn) > OPF_NQN_MAX ||
	    strlen(hostnqn) > OPF_NQN_MAX)
		return opf_rpc_refuse(request, "an NQN has 1 to %d bytes", OPF_NQN_MAX);
	if (policy->class && !has_class(policy, OPF_CLASS_LATENCY) &&
	    !has_class(policy, OPF_CLASS_THROUGHPUT))
		return opf_rpc_refuse(request, "class must be latency or throughput, not %s",
				      policy->class);
	if (policy->channel && channel_of(policy) == OPF_CHANNEL_KINDS)
		return opf_rpc_refuse(request, "channel must be auto, tcp or shm, not %s",
				      policy->channel);
	if (policy->ivshmem && policy->ivshmem != UNSET &&
	    (*hostnqn || !is_ivshmem_size(policy->ivshmem)))
		return opf_rpc_refuse(request, "ivshmem must be 0 or a power of two from 16 MiB to "
					       "32 GiB, for an entry without a hostnqn");
	entry = opf_tenants_get(policy->subnqn, hostnqn);
	if (!entry || !update(request, entry, policy))
		opf_rpc_reply(request, -ENOMEM, NULL);
}

static bool unset_or_in_range(struct spdk_jsonrpc_request *request, const char *name,
			      uint64_t value, uint64_t low, uint64_t high)
{
	return value == UNSET || opf_rpc_in_range(request, name, value, low, high);
}

static void rpc_tenant_set(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct policy policy = {
		.window = UNSET,
		.latency_budget = UNSET,
		.weight = UNSET,
		.max_iops = UNSET,
		.max_bytes_per_s = UNSET,
		.p99_target_us = UNSET,
		.ivshmem = UNSET,
	};

	if (opf_rpc_decode(request, params, policy_decoders, &policy) &&
	    unset_or_in_range(request, "window", policy.window, 1, OPF_MAX_DEPTH) &&
	    unset_or_in_range(request, "latency_budget", policy.latency_budget, 0, OPF_MAX_DEPTH) &&
	    unset_or_in_range(request, "weight", policy.weight, 1, OPF_MAX_WEIGHT) &&
	    unset_or_in_range(request, "p99_target_us", policy.p99_target_us, 0,
			      OPF_MAX_P99_TARGET_US) &&
	    unset_or_in_range(request, "max_iops", policy.max_iops, 0, OPF_CAP_MAX) &&
	    unset_or_in_range(request, "max_bytes_per_s", policy.max_bytes_per_s, 0, OPF_CAP_MAX))
		set_policy(request, &policy);
	policy_free(&policy);
}
SPDK_RPC_REGISTER("opf_tenant_set", rpc_tenant_set, SPDK_RPC_RUNTIME)

static void delete_on_core(void *job)
{
	struct opf_core_tenant *core_tenant = opf_core_tenants_find(((struct change *)job)->id);

	if (core_tenant)
		opf_core_tenant_delete(core_tenant);
}

static const struct opf_rpc_job_ops delete_ops = {delete_on_core, NULL, change_free};

static void delete_tenant(struct spdk_jsonrpc_request *request, const struct policy *policy)
{
	struct opf_tenant_entry *entry = opf_tenants_find(policy->subnqn, policy->hostnqn ?: "");
	struct change *change;

	if (!entry)
		return opf_rpc_reply(request, -ENOENT, "there is no such tenant");
	if (!(change = change_new(entry->id)))
		return opf_rpc_reply(request, -ENOMEM, NULL);
	opf_tenants_delete(entry);
	opf_rpc_for_each_core(request, &change->job, &delete_ops);
}

static void rpc_tenant_delete(struct spdk_jsonrpc_request *request,
			      const struct spdk_json_val *params)
{
	struct policy policy = {0};

	if (opf_rpc_decode_n(request, params, policy_decoders, NAME_DECODERS, &policy))
		delete_tenant(request, &policy);
	policy_free(&policy);
}
SPDK_RPC_REGISTER("opf_tenant_delete", rpc_tenant_delete, SPDK_RPC_RUNTIME)
