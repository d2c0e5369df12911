/* The RPC that reports tenants' policies and counts. I/O waits while it runs, so it has pages. */
#include "target/rpc.h"
#include "target/tenants.h"

struct query {
	char *subnqn;
	uint64_t after;
	uint32_t limit, precision;
	bool histograms;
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
	const struct opf_tenant *tenant = &entry->tenant;

	spdk_json_write_named_string(w, "class", opf_class_names[tenant->class]);
	spdk_json_write_named_uint32(w, "window", tenant->window);
	spdk_json_write_named_uint32(w, "latency_budget", tenant->latency_budget);
	spdk_json_write_named_uint32(w, "weight", tenant->weight);
	spdk_json_write_named_uint64(w, "max_iops", tenant->iops_cap.per_second);
	spdk_json_write_named_uint64(w, "max_bytes_per_s", tenant->bytes_cap.per_second);
	spdk_json_write_named_array_begin(w, "allow");
	for (size_t i = 0; i < entry->sources.count; i++)
		spdk_json_write_string(w, entry->sources.items[i].text);
	spdk_json_write_array_end(w);
}

static void write_tenant(struct spdk_json_write_ctx *w, const struct opf_tenant_entry *entry,
			 const struct query *query)
{
	const struct opf_tenant *tenant = &entry->tenant;
	const struct opf_tenant_stats *stats = &tenant->stats;
	size_t held = 0;

	for (int i = 0; i < OPF_ACCOUNTS; i++)
		held += tenant->held[i];
	spdk_json_write_object_begin(w);
	spdk_json_write_named_uint64(w, "id", entry->id);
	spdk_json_write_named_string(w, "subnqn", entry->subnqn);
	spdk_json_write_named_string(w, "hostnqn", entry->hostnqn);
	write_policy(w, entry);
	spdk_json_write_named_uint32(w, "connections", entry->connections);
	spdk_json_write_named_uint64(w, "buffer_bytes", held);
	spdk_json_write_named_uint64(w, "ios", stats->ios);
	spdk_json_write_named_uint64(w, "errors", stats->errors);
	spdk_json_write_named_uint64(w, "bytes_read", stats->bytes_read);
	spdk_json_write_named_uint64(w, "bytes_written", stats->bytes_written);
	spdk_json_write_named_uint64(w, "completions", stats->completions);
	spdk_json_write_named_uint64(w, "ls_ios", stats->ls_ios);
	spdk_json_write_named_uint64(w, "demoted", stats->demoted);
	spdk_json_write_named_uint64(w, "throttled", stats->throttled);
	if (query->histograms) {
		write_histogram(w, "ls_latency", &stats->ls_latency, query->precision);
		write_histogram(w, "tc_latency", &stats->tc_latency, query->precision);
	}
	spdk_json_write_object_end(w);
}

static void list_tenants(struct spdk_jsonrpc_request *request, const struct query *query)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);
	const struct opf_tenant_entry *entry;
	uint32_t count = 0;

	spdk_json_write_array_begin(w);
	TAILQ_FOREACH(entry, &opf_tenants, link) {
		if (entry->id <= query->after ||
		    (query->subnqn && strcmp(query->subnqn, entry->subnqn) != 0))
			continue;
		if (count++ == query->limit)
			break;
		write_tenant(w, entry, query);
	}
	spdk_json_write_array_end(w);
	spdk_jsonrpc_end_result(request, w);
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
