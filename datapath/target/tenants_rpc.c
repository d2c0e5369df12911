/* RPCs that set a tenant's policy and report its counts. */
#include "target/rpc.h"
#include "target/tenants.h"

static const char *const class_names[] = {
	[OPF_CLASS_THROUGHPUT] = "throughput",
	[OPF_CLASS_LATENCY] = "latency",
};

#define UNSET UINT64_MAX

struct policy {
	char *subnqn, *hostnqn, *class;
	uint64_t window, latency_budget;
};

static const struct spdk_json_object_decoder policy_decoders[] = {
	OPF_RPC_REQUIRED(struct policy, subnqn, string),
	OPF_RPC_OPTIONAL(struct policy, hostnqn, string),
	OPF_RPC_OPTIONAL(struct policy, class, string),
	OPF_RPC_OPTIONAL(struct policy, window, uint64),
	OPF_RPC_OPTIONAL(struct policy, latency_budget, uint64),
};
#define NAME_DECODERS 2

static void policy_free(struct policy *policy)
{
	free(policy->subnqn);
	free(policy->hostnqn);
	free(policy->class);
}

static void set_policy(struct spdk_jsonrpc_request *request, const struct policy *policy)
{
	const char *hostnqn = policy->hostnqn ?: "";
	bool latency = policy->class && !strcmp(policy->class, class_names[OPF_CLASS_LATENCY]);
	struct opf_tenant_entry *entry;
	struct opf_tenant *tenant;

	if (!policy->subnqn[0] || strlen(policy->subnqn) > OPF_NQN_MAX ||
	    strlen(hostnqn) > OPF_NQN_MAX)
		return opf_rpc_refuse(request, "an NQN has 1 to %d bytes", OPF_NQN_MAX);
	if (policy->class && !latency && strcmp(policy->class, class_names[OPF_CLASS_THROUGHPUT]))
		return opf_rpc_refuse(request, "class must be latency or throughput, not %s",
				      policy->class);
	entry = opf_tenants_get(policy->subnqn, hostnqn);
	if (!entry)
		return opf_rpc_reply(request, -ENOMEM, NULL);
	tenant = &entry->tenant;
	if (policy->class)
		tenant->class = latency ? OPF_CLASS_LATENCY : OPF_CLASS_THROUGHPUT;
	if (policy->window != UNSET)
		tenant->window = policy->window;
	if (policy->latency_budget != UNSET) {
		tenant->latency_budget = policy->latency_budget;
		entry->own_budget = true;
	}
	if (!entry->own_budget)
		tenant->latency_budget = opf_default_latency_budget(tenant->class);
	opf_rpc_reply(request, 0, NULL);
}

static bool unset_or_in_range(struct spdk_jsonrpc_request *request, const char *name,
			      uint64_t value, uint32_t low)
{
	return value == UNSET || opf_rpc_in_range(request, name, value, low, OPF_MAX_DEPTH);
}

static void rpc_tenant_set(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct policy policy = {.window = UNSET, .latency_budget = UNSET};

	if (opf_rpc_decode(request, params, policy_decoders, &policy) &&
	    unset_or_in_range(request, "window", policy.window, 1) &&
	    unset_or_in_range(request, "latency_budget", policy.latency_budget, 0))
		set_policy(request, &policy);
	policy_free(&policy);
}
SPDK_RPC_REGISTER("opf_tenant_set", rpc_tenant_set, SPDK_RPC_RUNTIME)

static void rpc_tenant_delete(struct spdk_jsonrpc_request *request,
			      const struct spdk_json_val *params)
{
	struct policy policy = {0};

	if (opf_rpc_decode_n(request, params, policy_decoders, NAME_DECODERS, &policy)) {
		struct opf_tenant_entry *entry =
			opf_tenants_find(policy.subnqn, policy.hostnqn ?: "");

		if (entry)
			opf_tenants_delete(entry);
		opf_rpc_reply(request, entry ? 0 : -ENOENT, "there is no such tenant");
	}
	policy_free(&policy);
}
SPDK_RPC_REGISTER("opf_tenant_delete", rpc_tenant_delete, SPDK_RPC_RUNTIME)

static void write_histogram(struct spdk_json_write_ctx *w, const char *name,
			    const struct opf_histogram *histogram)
{
	spdk_json_write_named_object_begin(w, name);
	spdk_json_write_named_uint64(w, "sum_ns", histogram->sum_ns);
	spdk_json_write_named_array_begin(w, "buckets");
	for (unsigned i = 0; i < OPF_HISTOGRAM_BUCKETS; i++) {
		if (!histogram->counts[i])
			continue;
		spdk_json_write_array_begin(w);
		spdk_json_write_uint64(w, opf_histogram_floor(i));
		spdk_json_write_uint64(w, opf_histogram_floor(i + 1));
		spdk_json_write_uint64(w, histogram->counts[i]);
		spdk_json_write_array_end(w);
	}
	spdk_json_write_array_end(w);
	spdk_json_write_object_end(w);
}

static void write_tenant(struct spdk_json_write_ctx *w, const struct opf_tenant_entry *entry)
{
	const struct opf_tenant *tenant = &entry->tenant;
	const struct opf_tenant_stats *stats = &tenant->stats;
	size_t held = 0;

	for (int i = 0; i < OPF_ACCOUNTS; i++)
		held += tenant->held[i];
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "subnqn", entry->subnqn);
	spdk_json_write_named_string(w, "hostnqn", entry->hostnqn);
	spdk_json_write_named_string(w, "class", class_names[tenant->class]);
	spdk_json_write_named_uint32(w, "window", tenant->window);
	spdk_json_write_named_uint32(w, "latency_budget", tenant->latency_budget);
	spdk_json_write_named_uint32(w, "connections", entry->connections);
	spdk_json_write_named_uint64(w, "buffer_bytes", held);
	spdk_json_write_named_uint64(w, "ios", stats->ios);
	spdk_json_write_named_uint64(w, "errors", stats->errors);
	spdk_json_write_named_uint64(w, "bytes_read", stats->bytes_read);
	spdk_json_write_named_uint64(w, "bytes_written", stats->bytes_written);
	spdk_json_write_named_uint64(w, "completions", stats->completions);
	spdk_json_write_named_uint64(w, "ls_ios", stats->ls_ios);
	spdk_json_write_named_uint64(w, "demoted", stats->demoted);
	write_histogram(w, "ls_latency", &stats->ls_latency);
	write_histogram(w, "tc_latency", &stats->tc_latency);
	spdk_json_write_object_end(w);
}

static void rpc_tenant_list(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_OPTIONAL(struct policy, subnqn, string),
	};
	struct opf_tenant_entry *entry;
	struct policy filter = {0};

	if (opf_rpc_decode(request, params, decoders, &filter)) {
		struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

		spdk_json_write_array_begin(w);
		TAILQ_FOREACH(entry, &opf_tenants, link) {
			if (!filter.subnqn || strcmp(filter.subnqn, entry->subnqn) == 0)
				write_tenant(w, entry);
		}
		spdk_json_write_array_end(w);
		spdk_jsonrpc_end_result(request, w);
	}
	policy_free(&filter);
}
SPDK_RPC_REGISTER("opf_tenant_list", rpc_tenant_list, SPDK_RPC_RUNTIME)
