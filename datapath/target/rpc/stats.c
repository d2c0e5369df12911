/*
 * The RPC that reports tenants' policies and counts. I/O waits while it runs, so its answer is
 * paged.
 */
#include "spdk/env.h"

#include "target/rpc/rpc.h"
#include "target/tenant/tenants.h"
#include "target/transport/transport.h"

struct query {
	char *subnqn;
	uint64_t after;
	uint32_t limit, precision;
	bool histograms;
};

/* A copy of what one core has counted for a tenant. */
struct core_stats {
	struct core_stats *next;
	uint32_t core, connections, shm_connections;
	size_t buffer_bytes, shared_bytes;
	struct opf_p99_target_record p99_target;
	struct opf_tenant_stats stats; /* Its histograms are set only if they were asked for. */
};

struct listing {
	struct opf_rpc_job job;
	struct query query;
	struct opf_tenant_copies *entries;
	struct core_stats *per_core[]; /* A list for each entry. */
};

/* With 2^`precision` buckets from each power of two to the next. */
static void write_histogram(struct spdk_json_write_ctx *w, const char *name,
			    const struct opf_histogram *histogram, unsigned precision)
{
	unsigned width = 1u << (OPF_HISTOGRAM_BITS - precision);

	spdk_json_write_named_object_begin(w, name);
	spdk_json_write_named_uint64(w, "sum_ns", histogram->sum_ns);
	spdk_json_write_named_array_begin(w, "buckets");
	for (unsigned i = 0; histogram->sum_ns && i < OPF_HISTOGRAM_BUCKETS; i += width) {
		uint64_t count = 0;

		for (unsigned j = i; j < i + width; j++)
			count += histogram->counts[j];
		if (!count)
			continue;
		spdk_json_write_array_begin(w);
		spdk_json_write_uint64(w, opf_histogram_floor(i));
		spdk_json_write_uint64(w, opf_histogram_floor(i + width));
		spdk_json_write_uint64(w, count);
		spdk_json_write_array_end(w);
	}
	spdk_json_write_array_end(w);
	spdk_json_write_object_end(w);
}

static void write_policy(struct spdk_json_write_ctx *w, const struct opf_tenant_entry *entry)
{
	const struct opf_policy *policy = &entry->policy;
	char path[PATH_MAX];

	spdk_json_write_named_string(w, "class", opf_class_names[policy->class]);
	spdk_json_write_named_string(w, "channel", opf_channel_name(policy->channel));
	spdk_json_write_named_uint32(w, "window", policy->window);
	spdk_json_write_named_uint32(w, "latency_budget", policy->latency_budget);
	spdk_json_write_named_uint32(w, "weight", policy->weight);
	spdk_json_write_named_uint64(w, "max_iops", policy->max_iops);
	spdk_json_write_named_uint64(w, "max_bytes_per_s", policy->max_bytes_per_s);
	spdk_json_write_named_uint32(w, "p99_target_us", policy->p99_target_us);
	if (policy->ivshmem)
		spdk_json_write_named_uint64(w, "ivshmem", policy->ivshmem);
	if (entry->ivshmem_server) {
		opf_ivshmem_server_path(entry->subnqn, path);
		spdk_json_write_named_string(w, "ivshmem_socket", path);
	}
	spdk_json_write_named_array_begin(w, "allow");
	for (size_t i = 0; i < entry->sources.count; i++)
		spdk_json_write_string(w, entry->sources.items[i].text);
	spdk_json_write_array_end(w);
}

static void write_cores(struct spdk_json_write_ctx *w, const struct core_stats *counts)
{
	spdk_json_write_named_array_begin(w, "cores");
	for (; counts; counts = counts->next) {
		spdk_json_write_object_begin(w);
		spdk_json_write_named_uint32(w, "core", counts->core);
		spdk_json_write_named_uint32(w, "connections", counts->connections);
		spdk_json_write_named_uint64(w, "ios", counts->stats.ios);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);
}

/* Adds the counts of the other cores to those of the first, and returns that. */
static const struct core_stats *add_up(struct core_stats *total, bool histograms)
{
	static const struct core_stats nothing;

	if (!total)
		return &nothing;
	for (const struct core_stats *counts = total->next; counts; counts = counts->next) {
		total->connections += counts->connections;
		total->shm_connections += counts->shm_connections;
		total->shared_bytes += counts->shared_bytes;
		total->buffer_bytes += counts->buffer_bytes;
		opf_p99_target_record_add(&total->p99_target, &counts->p99_target);
		opf_tenant_stats_add(&total->stats, &counts->stats, histograms);
	}
	return total;
}

static void write_counts(struct spdk_json_write_ctx *w, const struct core_stats *total,
			 const struct query *query)
{
	const struct opf_tenant_stats *stats = &total->stats;

	spdk_json_write_named_uint32(w, "connections", total->connections);
	spdk_json_write_named_uint32(w, "shm_connections", total->shm_connections);
	spdk_json_write_named_uint64(w, "shm_bytes", total->shared_bytes);
	spdk_json_write_named_uint64(w, "buffer_bytes", total->buffer_bytes);
	spdk_json_write_named_uint64(w, "ios", stats->ios);
	spdk_json_write_named_uint64(w, "errors", stats->errors);
	spdk_json_write_named_uint64(w, "reads", stats->reads);
	spdk_json_write_named_uint64(w, "writes", stats->writes);
	spdk_json_write_named_uint64(w, "bytes_read", stats->bytes_read);
	spdk_json_write_named_uint64(w, "bytes_written", stats->bytes_written);
	spdk_json_write_named_uint64(w, "completions", stats->completions);
	spdk_json_write_named_uint64(w, "ls_ios", stats->ls_ios);
	spdk_json_write_named_uint64(w, "demoted", stats->demoted);
	spdk_json_write_named_uint64(w, "throttled", stats->throttled);
	spdk_json_write_named_uint64(w, "device_ns", stats->device_ns);
	spdk_json_write_named_uint64(w, "transfer_ns", stats->transfer_ns);
	spdk_json_write_named_uint64(w, "target_seconds", total->p99_target.seconds);
	spdk_json_write_named_uint64(w, "target_seconds_met", total->p99_target.seconds_met);
	if (total->p99_target.verdict == OPF_VERDICT_NONE)
		spdk_json_write_named_null(w, "target_met");
	else
		spdk_json_write_named_bool(w, "target_met",
					   total->p99_target.verdict == OPF_VERDICT_MET);
	if (query->histograms) {
		write_histogram(w, "ls_latency", &stats->ls_latency, query->precision);
		write_histogram(w, "tc_latency", &stats->tc_latency, query->precision);
	}
}

static void write_tenant(struct spdk_json_write_ctx *w, const struct opf_tenant_entry *entry,
			 struct core_stats *per_core, const struct query *query)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_uint64(w, "id", entry->id);
	spdk_json_write_named_string(w, "subnqn", entry->subnqn);
	spdk_json_write_named_string(w, "hostnqn", entry->hostnqn);
	write_policy(w, entry);
	write_cores(w, per_core);
	write_counts(w, add_up(per_core, query->histograms), query);
	spdk_json_write_object_end(w);
}

static struct core_stats *copy_counts(struct opf_core_tenant *core_tenant, bool histograms)
{
	size_t size = histograms ? sizeof(struct core_stats) :
				   offsetof(struct core_stats, stats.ls_latency);
	struct core_stats *counts = malloc(sizeof(*counts));

	if (!counts)
		return NULL;
	memset(counts, 0, size);
	counts->core = spdk_env_get_current_core();
	counts->connections = core_tenant->connections;
	counts->shm_connections = core_tenant->shm_connections;
	counts->shared_bytes = core_tenant->shared_bytes;
	opf_p99_target_tick(&core_tenant->tenant.p99_target, opf_reactor.engine.now_ns);
	counts->p99_target = core_tenant->tenant.p99_target.record;
	for (int i = 0; i < OPF_ACCOUNTS; i++)
		counts->buffer_bytes += core_tenant->tenant.buffer_bytes[i];
	opf_tenant_stats_add(&counts->stats, &core_tenant->tenant.stats, histograms);
	return counts;
}

static int compare_ids(const void *core_tenant, const void *entry)
{
	uint64_t a = ((const struct opf_core_tenant *)core_tenant)->id;
	uint64_t b = ((const struct opf_tenant_entry *)entry)->id;

	return (a > b) - (a < b);
}

static void gather(void *job)
{
	struct listing *listing = job;
	const struct opf_tenant_copies *entries = listing->entries;
	const struct opf_tenant_entry *entry;
	struct opf_core_tenant *core_tenant;
	struct core_stats **last;

	TAILQ_FOREACH(core_tenant, &opf_reactor.tenants, link) {
		entry = bsearch(core_tenant, entries->items, entries->count, sizeof(*entry),
				compare_ids);
		if (!entry)
			continue;
		for (last = &listing->per_core[entry - entries->items]; *last;)
			last = &(*last)->next;
		*last = copy_counts(core_tenant, listing->query.histograms);
		if (!*last)
			listing->job.rc = -ENOMEM;
	}
}

static void write_listing(void *job, struct spdk_json_write_ctx *w)
{
	struct listing *listing = job;

	for (size_t i = 0; i < listing->entries->count; i++)
		write_tenant(w, &listing->entries->items[i], listing->per_core[i], &listing->query);
}

static void listing_free(void *job)
{
	struct listing *listing = job;

	for (size_t i = 0; i < listing->entries->count; i++) {
		for (struct core_stats *counts = listing->per_core[i], *next; counts;
		     counts = next) {
			next = counts->next;
			free(counts);
		}
	}
	free(listing->entries);
	free(listing);
}

static const struct opf_rpc_job_ops listing_ops = {gather, write_listing, listing_free};

static void list_tenants(struct spdk_jsonrpc_request *request, const struct query *query)
{
	struct opf_tenant_copies *entries =
		opf_tenants_copy(query->subnqn, query->after, query->limit);
	struct listing *listing =
		entries ?
			calloc(1, sizeof(*listing) + entries->count * sizeof(struct core_stats *)) :
			NULL;

	if (!listing) {
		free(entries);
		return opf_rpc_reply(request, -ENOMEM, NULL);
	}
	listing->query = *query;
	listing->query.subnqn = NULL;
	listing->entries = entries;
	opf_rpc_for_each_core(request, &listing->job, &listing_ops);
}

static void rpc_tenant_list(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_OPTIONAL(struct query, subnqn, string),
		OPF_RPC_OPTIONAL(struct query, after, uint64),
		OPF_RPC_OPTIONAL(struct query, limit, uint32),
		OPF_RPC_OPTIONAL(struct query, histograms, bool),
		OPF_RPC_OPTIONAL(struct query, precision, uint32),
	};
	struct query query = {
		.limit = UINT32_MAX, .precision = OPF_HISTOGRAM_BITS, .histograms = true};

	if (opf_rpc_decode(request, params, decoders, &query) &&
	    opf_rpc_in_range(request, "precision", query.precision, 0, OPF_HISTOGRAM_BITS))
		list_tenants(request, &query);
	free(query.subnqn);
}
SPDK_RPC_REGISTER("opf_tenant_list", rpc_tenant_list, SPDK_RPC_RUNTIME)
