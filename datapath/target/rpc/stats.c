/* The RPC that reports tenants' policies and counts. I/O waits while it runs, so it has pages. */
#include "spdk/env.h"

#include "target/rpc/rpc.h"
#include "target/tenant/tenants.h"
#include "target/thread/cores.h"
#include "target/transport/transport.h"

struct query {
	char *subnqn;
	uint64_t after;
	uint32_t limit, precision;
	bool histograms;
};

/* A copy of what one core has counted for a tenant. */
struct tally {
	struct tally *next;
	uint32_t core, connections, shm_connections;
	size_t held, shared_bytes;
	struct opf_goal_record goal;
	struct opf_tenant_stats stats; /* Its histograms are set only if they were asked for. */
};

struct listing {
	struct opf_errand errand;
	struct spdk_jsonrpc_request *request;
	struct query query;
	struct opf_tenant_copies *entries;
	bool out_of_memory;
	struct tally *tallies[]; /* A list for each entry. */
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

	spdk_json_write_named_string(w, "class", opf_class_names[policy->class]);
	spdk_json_write_named_string(w, "channel", opf_channel_name(policy->channel));
	spdk_json_write_named_uint32(w, "window", policy->window);
	spdk_json_write_named_uint32(w, "latency_budget", policy->latency_budget);
	spdk_json_write_named_uint32(w, "weight", policy->weight);
	spdk_json_write_named_uint64(w, "max_iops", policy->max_iops);
	spdk_json_write_named_uint64(w, "max_bytes_per_s", policy->max_bytes_per_s);
	spdk_json_write_named_uint32(w, "p99_target_us", policy->p99_target_us);
	spdk_json_write_named_array_begin(w, "allow");
	for (size_t i = 0; i < entry->sources.count; i++)
		spdk_json_write_string(w, entry->sources.items[i].text);
	spdk_json_write_array_end(w);
}

static void write_cores(struct spdk_json_write_ctx *w, const struct tally *tally)
{
	spdk_json_write_named_array_begin(w, "cores");
	for (; tally; tally = tally->next) {
		spdk_json_write_object_begin(w);
		spdk_json_write_named_uint32(w, "core", tally->core);
		spdk_json_write_named_uint32(w, "connections", tally->connections);
		spdk_json_write_named_uint64(w, "ios", tally->stats.ios);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);
}

/* Into the first. */
static const struct tally *add_up(struct tally *total, bool histograms)
{
	static const struct tally nothing;

	if (!total)
		return &nothing;
	for (const struct tally *tally = total->next; tally; tally = tally->next) {
		total->connections += tally->connections;
		total->shm_connections += tally->shm_connections;
		total->shared_bytes += tally->shared_bytes;
		total->held += tally->held;
		opf_goal_record_add(&total->goal, &tally->goal);
		opf_tenant_stats_add(&total->stats, &tally->stats, histograms);
	}
	return total;
}

static void write_counts(struct spdk_json_write_ctx *w, const struct tally *total,
			 const struct query *query)
{
	const struct opf_tenant_stats *stats = &total->stats;

	spdk_json_write_named_uint32(w, "connections", total->connections);
	spdk_json_write_named_uint32(w, "shm_connections", total->shm_connections);
	spdk_json_write_named_uint64(w, "shm_bytes", total->shared_bytes);
	spdk_json_write_named_uint64(w, "buffer_bytes", total->held);
	spdk_json_write_named_uint64(w, "ios", stats->ios);
	spdk_json_write_named_uint64(w, "errors", stats->errors);
	spdk_json_write_named_uint64(w, "bytes_read", stats->bytes_read);
	spdk_json_write_named_uint64(w, "bytes_written", stats->bytes_written);
	spdk_json_write_named_uint64(w, "completions", stats->completions);
	spdk_json_write_named_uint64(w, "ls_ios", stats->ls_ios);
	spdk_json_write_named_uint64(w, "demoted", stats->demoted);
	spdk_json_write_named_uint64(w, "throttled", stats->throttled);
	spdk_json_write_named_uint64(w, "device_ns", stats->device_ns);
	spdk_json_write_named_uint64(w, "transfer_ns", stats->transfer_ns);
	spdk_json_write_named_uint64(w, "target_seconds", total->goal.seconds);
	spdk_json_write_named_uint64(w, "target_seconds_met", total->goal.seconds_met);
	if (total->goal.verdict == OPF_VERDICT_NONE)
		spdk_json_write_named_null(w, "target_met");
	else
		spdk_json_write_named_bool(w, "target_met", total->goal.verdict == OPF_VERDICT_MET);
	if (query->histograms) {
		write_histogram(w, "ls_latency", &stats->ls_latency, query->precision);
		write_histogram(w, "tc_latency", &stats->tc_latency, query->precision);
	}
}

static void write_tenant(struct spdk_json_write_ctx *w, const struct opf_tenant_entry *entry,
			 struct tally *tallies, const struct query *query)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_uint64(w, "id", entry->id);
	spdk_json_write_named_string(w, "subnqn", entry->subnqn);
	spdk_json_write_named_string(w, "hostnqn", entry->hostnqn);
	write_policy(w, entry);
	write_cores(w, tallies);
	write_counts(w, add_up(tallies, query->histograms), query);
	spdk_json_write_object_end(w);
}

static struct tally *copy_counts(struct opf_seat *seat, bool histograms)
{
	size_t size = histograms ? sizeof(struct tally) : offsetof(struct tally, stats.ls_latency);
	struct tally *tally = malloc(sizeof(*tally));

	if (!tally)
		return NULL;
	memset(tally, 0, size);
	tally->core = spdk_env_get_current_core();
	tally->connections = seat->connections;
	tally->shm_connections = seat->shm_connections;
	tally->shared_bytes = seat->shared_bytes;
	opf_goal_tick(&seat->tenant.goal, opf_core.engine.now_ns);
	tally->goal = seat->tenant.goal.record;
	for (int i = 0; i < OPF_ACCOUNTS; i++)
		tally->held += seat->tenant.held[i];
	opf_tenant_stats_add(&tally->stats, &seat->tenant.stats, histograms);
	return tally;
}

static int compare_ids(const void *seat, const void *entry)
{
	uint64_t a = ((const struct opf_seat *)seat)->id;
	uint64_t b = ((const struct opf_tenant_entry *)entry)->id;

	return (a > b) - (a < b);
}

static void gather(struct opf_errand *errand)
{
	struct listing *listing = opf_container_of(errand, struct listing, errand);
	const struct opf_tenant_copies *entries = listing->entries;
	const struct opf_tenant_entry *entry;
	struct opf_seat *seat;
	struct tally **last;

	TAILQ_FOREACH(seat, &opf_core.seats, link) {
		entry = bsearch(seat, entries->items, entries->count, sizeof(*entry), compare_ids);
		if (!entry)
			continue;
		for (last = &listing->tallies[entry - entries->items]; *last;)
			last = &(*last)->next;
		*last = copy_counts(seat, listing->query.histograms);
		listing->out_of_memory |= !*last;
	}
}

static void write_listing(struct listing *listing)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(listing->request);

	spdk_json_write_array_begin(w);
	for (size_t i = 0; i < listing->entries->count; i++)
		write_tenant(w, &listing->entries->items[i], listing->tallies[i], &listing->query);
	spdk_json_write_array_end(w);
	spdk_jsonrpc_end_result(listing->request, w);
}

static void gathered(struct opf_errand *errand)
{
	struct listing *listing = opf_container_of(errand, struct listing, errand);

	if (listing->out_of_memory)
		opf_rpc_reply(listing->request, -ENOMEM, NULL);
	else
		write_listing(listing);
	for (size_t i = 0; i < listing->entries->count; i++) {
		for (struct tally *tally = listing->tallies[i], *next; tally; tally = next) {
			next = tally->next;
			free(tally);
		}
	}
	free(listing->entries);
	free(listing);
}

static void list_tenants(struct spdk_jsonrpc_request *request, const struct query *query)
{
	struct opf_tenant_copies *entries =
		opf_tenants_copy(query->subnqn, query->after, query->limit);
	struct listing *listing =
		entries ? calloc(1, sizeof(*listing) + entries->count * sizeof(struct tally *)) :
			  NULL;

	if (!listing) {
		free(entries);
		return opf_rpc_reply(request, -ENOMEM, NULL);
	}
	listing->errand = (struct opf_errand){.visit = gather, .done = gathered};
	listing->request = request;
	listing->query = *query;
	listing->query.subnqn = NULL;
	listing->entries = entries;
	opf_errand_start(&listing->errand);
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
