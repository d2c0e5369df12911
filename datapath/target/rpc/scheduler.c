/* RPCs that set up a device's scheduler, and report what it sees. */
#include "spdk/env.h"

#include "target/device/device.h"
#include "target/rpc/rpc.h"
#include "target/transport/transport.h"

#define MAX_LATENCY_US 10000000

struct setting {
	struct opf_rpc_job job;
	char *bdev, *scheduler;
	struct opf_fair_config config;
};

#define CONFIG_DECODER(member, kind) \
	{#member, offsetof(struct setting, config.member), spdk_json_decode_##kind, true}

static void setting_free(void *job)
{
	struct setting *setting = job;

	free(setting->bdev);
	free(setting->scheduler);
	free(setting);
}

/* On every core, since the bdev may be opened on any of them later. */
static void apply(void *job)
{
	struct setting *setting = job;
	struct opf_scheduler *scheduler = opf_schedulers_get(setting->bdev);

	if (scheduler)
		opf_fair_configure(&scheduler->fair, &setting->config, opf_reactor.engine.now_ns);
	else
		setting->job.rc = -ENOMEM;
}

static const struct opf_rpc_job_ops setting_ops = {apply, NULL, setting_free};

static bool thresholds_valid(struct spdk_jsonrpc_request *request, const struct opf_fair_config *c)
{
	if (!c->min_latency_us != !c->max_latency_us) {
		opf_rpc_refuse(request, "give both min_latency_us and max_latency_us, or neither");
		return false;
	}
	return !c->min_latency_us || (opf_rpc_in_range(request, "min_latency_us", c->min_latency_us,
						       1, MAX_LATENCY_US - 1) &&
				      opf_rpc_in_range(request, "max_latency_us", c->max_latency_us,
						       c->min_latency_us + 1, MAX_LATENCY_US));
}

static bool is_valid(struct spdk_jsonrpc_request *request, struct setting *setting)
{
	struct opf_fair_config *c = &setting->config;

	c->enabled = setting->scheduler && strcmp(setting->scheduler, "fair") == 0;
	if (setting->scheduler && !c->enabled && strcmp(setting->scheduler, "none") != 0) {
		opf_rpc_refuse(request, "scheduler must be none or fair, not %s",
			       setting->scheduler);
		return false;
	}
	if (!spdk_bdev_get_by_name(setting->bdev)) {
		opf_rpc_reply(request, -ENODEV, "there is no such bdev");
		return false;
	}
	return thresholds_valid(request, c) &&
	       opf_rpc_in_range(request, "command_cost", c->command_cost, 0, OPF_MIB) &&
	       opf_rpc_in_range(request, "worst_write_cost_percent", c->worst_write_cost_percent,
				100, 100000) &&
	       opf_rpc_in_range(request, "capacity_bytes_per_s", c->capacity_bytes_per_s, 0,
				OPF_CAP_MAX);
}

static void rpc_scheduler_set(struct spdk_jsonrpc_request *request,
			      const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_REQUIRED(struct setting, bdev, string),
		OPF_RPC_OPTIONAL(struct setting, scheduler, string),
		CONFIG_DECODER(min_latency_us, uint32),
		CONFIG_DECODER(max_latency_us, uint32),
		CONFIG_DECODER(command_cost, uint32),
		CONFIG_DECODER(worst_write_cost_percent, uint32),
		CONFIG_DECODER(capacity_bytes_per_s, uint64),
	};
	struct setting *setting = malloc(sizeof(*setting));

	if (!setting)
		return opf_rpc_reply(request, -ENOMEM, NULL);
	*setting = (struct setting){.config = OPF_FAIR_DEFAULTS};
	if (opf_rpc_decode(request, params, decoders, setting) && is_valid(request, setting))
		opf_rpc_for_each_core(request, &setting->job, &setting_ops);
	else
		setting_free(setting);
}
SPDK_RPC_REGISTER("opf_scheduler_set", rpc_scheduler_set, SPDK_RPC_RUNTIME)

/* A copy of a device's scheduler, from the core that it is on. */
struct view {
	char *bdev;
	uint32_t core;
	struct opf_fair fair;
	bool held;
};

struct listing {
	struct opf_rpc_job job;
	size_t count;
	struct view views[];
};

static void write_view(struct spdk_json_write_ctx *w, const struct view *view)
{
	static const char *const states[] = {"idle", "underused", "steady", "congested",
					     "overloaded"};
	const struct opf_fair *fair = &view->fair;
	const struct opf_fair_config *c = &fair->config;
	const struct opf_monitor *monitors = fair->congestion.monitors;
	bool paced = c->enabled && fair->rate < OPF_MAX_RATE;

	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "bdev", view->bdev);
	spdk_json_write_named_string(w, "scheduler", c->enabled ? "fair" : "none");
	spdk_json_write_named_uint32(w, "min_latency_us", c->min_latency_us);
	spdk_json_write_named_uint32(w, "max_latency_us", c->max_latency_us);
	spdk_json_write_named_uint32(w, "command_cost", c->command_cost);
	spdk_json_write_named_uint32(w, "worst_write_cost_percent", c->worst_write_cost_percent);
	spdk_json_write_named_uint64(w, "capacity_bytes_per_s", c->capacity_bytes_per_s);
	spdk_json_write_named_string(w, "state", states[fair->congestion.load]);
	spdk_json_write_named_uint64(w, "rate_bytes_per_s", paced ? fair->rate : 0);
	spdk_json_write_named_uint32(w, "write_cost_percent", fair->costs.write * 100 + 0.5);
	spdk_json_write_named_uint64(w, "read_latency_ns", monitors[0].latency_ns);
	spdk_json_write_named_uint64(w, "write_latency_ns", monitors[1].latency_ns);
	spdk_json_write_named_uint64(w, "read_headroom_bytes_per_s", fair->headroom.read);
	spdk_json_write_named_uint64(w, "write_headroom_bytes_per_s", fair->headroom.write);
	spdk_json_write_named_bool(w, "held_for_target", view->held);
	spdk_json_write_object_end(w);
}

static void gather(void *job)
{
	struct listing *listing = job;

	for (struct view *view = listing->views; view < listing->views + listing->count; view++) {
		const struct opf_scheduler *scheduler;

		if (view->core != spdk_env_get_current_core())
			continue;
		if (!view->bdev || !(scheduler = opf_schedulers_get(view->bdev))) {
			listing->job.rc = -ENOMEM;
			continue;
		}
		view->fair = scheduler->fair;
		view->held = opf_fair_is_held(&scheduler->fair, opf_reactor.engine.now_ns);
	}
}

static void write_listing(void *job, struct spdk_json_write_ctx *w)
{
	const struct listing *listing = job;

	for (size_t i = 0; i < listing->count; i++)
		write_view(w, &listing->views[i]);
}

static void listing_free(void *job)
{
	struct listing *listing = job;

	for (size_t i = 0; i < listing->count; i++)
		free(listing->views[i].bdev);
	free(listing);
}

static const struct opf_rpc_job_ops listing_ops = {gather, write_listing, listing_free};

static void list_devices(struct spdk_jsonrpc_request *request, const char *only)
{
	const struct opf_device *device;
	struct listing *listing;
	size_t most = 0;

	TAILQ_FOREACH(device, &opf_devices, link)
		most++;
	listing = calloc(1, sizeof(*listing) + most * sizeof(struct view));
	if (!listing)
		return opf_rpc_reply(request, -ENOMEM, NULL);
	TAILQ_FOREACH(device, &opf_devices, link) {
		const char *name = device->ready ? spdk_bdev_get_name(device->bdev) : NULL;

		if (name && (!only || strcmp(name, only) == 0))
			listing->views[listing->count++] =
				(struct view){.bdev = strdup(name), .core = device->core};
	}
	opf_rpc_for_each_core(request, &listing->job, &listing_ops);
}

static void rpc_scheduler_list(struct spdk_jsonrpc_request *request,
			       const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_OPTIONAL(struct setting, bdev, string),
	};
	struct setting query = {0};

	if (opf_rpc_decode(request, params, decoders, &query))
		list_devices(request, query.bdev);
	free(query.bdev);
}
SPDK_RPC_REGISTER("opf_scheduler_list", rpc_scheduler_list, SPDK_RPC_RUNTIME)
