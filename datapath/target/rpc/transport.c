/* RPCs for what the target is, and for the transport's options. */
#include "target/transport/transport.h"
#include "target/rpc/restore.h"
#include "target/rpc/rpc.h"

struct options {
	char *execute;
	uint32_t batch_size, tenant_buffer_size;
	uint32_t spin_us, drain_timeout_us, connect_timeout_ms, stall_timeout_ms;
	uint32_t chunk_size;
	uint64_t shm_limit;
	bool zero_copy;
};

struct setting {
	struct opf_rpc_job job;
	struct options options;
};

static void rpc_get_info(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

	(void)params;
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "spdk", opf_spdk_version);
	spdk_json_write_named_bool(w, "dhchap", true);
	spdk_json_write_named_bool(w, "tls", true);
	spdk_json_write_named_bool(w, "restoring", opf_is_restoring);
	spdk_json_write_object_end(w);
	spdk_jsonrpc_end_result(request, w);
}
SPDK_RPC_REGISTER("opf_get_info", rpc_get_info, SPDK_RPC_STARTUP | SPDK_RPC_RUNTIME)

static struct options current_options(void)
{
	const struct opf_engine *engine = &opf_reactor.engine;

	return (struct options){
		.batch_size = opf_reactor.batch,
		.tenant_buffer_size = engine->pool.quota,
		.spin_us = opf_reactor.spin_ns / OPF_NS_PER_US,
		.drain_timeout_us = engine->config.drain_timeout_ns / OPF_NS_PER_US,
		.connect_timeout_ms = engine->config.connect_timeout_ns / OPF_NS_PER_MS,
		.stall_timeout_ms = engine->config.stall_timeout_ns / OPF_NS_PER_MS,
		.chunk_size = engine->config.chunk_size,
		.shm_limit = opf_reactor.shm_listener.limit,
		.zero_copy = opf_reactor.allows_zcopy,
	};
}

static bool options_valid(struct spdk_jsonrpc_request *request, const struct options *o)
{
	if (o->execute && strcmp(o->execute, "on_arrival") && strcmp(o->execute, "on_drain")) {
		opf_rpc_refuse(request, "execute must be on_arrival or on_drain, not %s",
			       o->execute);
		return false;
	}
	/* Two fused commands of the largest size must fit in a tenant's buffers. */
	return opf_rpc_in_range(request, "tenant_buffer_size", o->tenant_buffer_size,
				2 * OPF_POOL_MAX_BUFFER, 16 * OPF_MIB) &&
	       opf_rpc_in_range(request, "batch_size", o->batch_size, 4 * OPF_KIB, OPF_MIB) &&
	       (!o->chunk_size ||
		opf_rpc_in_range(request, "chunk_size", o->chunk_size, 4 * OPF_KIB, OPF_MIB)) &&
	       opf_rpc_in_range(request, "drain_timeout_us", o->drain_timeout_us, 1, 60000000) &&
	       opf_rpc_in_range(request, "connect_timeout_ms", o->connect_timeout_ms, 1, 3600000) &&
	       opf_rpc_in_range(request, "stall_timeout_ms", o->stall_timeout_ms, 1, 3600000);
}

static void apply_options(void *job)
{
	const struct options *o = &((struct setting *)job)->options;
	struct opf_engine *engine = &opf_reactor.engine;

	if (o->execute)
		engine->config.execute_on_drain = strcmp(o->execute, "on_drain") == 0;
	opf_reactor.batch = o->batch_size;
	opf_reactor.spin_ns = o->spin_us * OPF_NS_PER_US;
	engine->pool.quota = o->tenant_buffer_size;
	engine->config.drain_timeout_ns = o->drain_timeout_us * OPF_NS_PER_US;
	engine->config.connect_timeout_ns = o->connect_timeout_ms * OPF_NS_PER_MS;
	engine->config.stall_timeout_ns = o->stall_timeout_ms * OPF_NS_PER_MS;
	engine->config.chunk_size = o->chunk_size;
	opf_reactor.shm_listener.limit = o->shm_limit;
	opf_reactor.allows_zcopy = o->zero_copy;
}

static void setting_free(void *job)
{
	struct setting *setting = job;

	free(setting->options.execute);
	free(setting);
}

static const struct opf_rpc_job_ops setting_ops = {apply_options, NULL, setting_free};

static void rpc_set_options(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_OPTIONAL(struct options, execute, string),
		OPF_RPC_OPTIONAL(struct options, batch_size, uint32),
		OPF_RPC_OPTIONAL(struct options, tenant_buffer_size, uint32),
		OPF_RPC_OPTIONAL(struct options, spin_us, uint32),
		OPF_RPC_OPTIONAL(struct options, drain_timeout_us, uint32),
		OPF_RPC_OPTIONAL(struct options, connect_timeout_ms, uint32),
		OPF_RPC_OPTIONAL(struct options, stall_timeout_ms, uint32),
		OPF_RPC_OPTIONAL(struct options, chunk_size, uint32),
		OPF_RPC_OPTIONAL(struct options, shm_limit, uint64),
		OPF_RPC_OPTIONAL(struct options, zero_copy, bool),
	};
	struct setting *setting = malloc(sizeof(*setting));

	if (!setting)
		return opf_rpc_reply(request, -ENOMEM, NULL);
	*setting = (struct setting){.options = current_options()};
	if (opf_rpc_decode(request, params, decoders, &setting->options) &&
	    options_valid(request, &setting->options))
		opf_rpc_for_each_core(request, &setting->job, &setting_ops);
	else
		setting_free(setting);
}
SPDK_RPC_REGISTER("opf_set_options", rpc_set_options, SPDK_RPC_STARTUP | SPDK_RPC_RUNTIME)

static void rpc_get_options(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);
	bool on_drain = opf_reactor.engine.config.execute_on_drain;
	struct options o = current_options();

	(void)params;
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "execute", on_drain ? "on_drain" : "on_arrival");
	spdk_json_write_named_uint32(w, "batch_size", o.batch_size);
	spdk_json_write_named_uint32(w, "tenant_buffer_size", o.tenant_buffer_size);
	spdk_json_write_named_uint32(w, "spin_us", o.spin_us);
	spdk_json_write_named_uint32(w, "drain_timeout_us", o.drain_timeout_us);
	spdk_json_write_named_uint32(w, "connect_timeout_ms", o.connect_timeout_ms);
	spdk_json_write_named_uint32(w, "stall_timeout_ms", o.stall_timeout_ms);
	spdk_json_write_named_uint32(w, "chunk_size", o.chunk_size);
	spdk_json_write_named_uint64(w, "shm_limit", o.shm_limit);
	spdk_json_write_named_bool(w, "zero_copy", o.zero_copy);
	spdk_json_write_object_end(w);
	spdk_jsonrpc_end_result(request, w);
}
SPDK_RPC_REGISTER("opf_get_options", rpc_get_options, SPDK_RPC_STARTUP | SPDK_RPC_RUNTIME)

struct limit {
	struct opf_rpc_job job;
	char *bdev;
	uint32_t tc_limit;
};

/* On every core, since the bdev may be opened on any of them later. */
static void apply_limit(void *job)
{
	struct limit *limit = job;
	struct opf_scheduler *scheduler = opf_schedulers_get(limit->bdev);

	if (scheduler)
		scheduler->tc_limit = limit->tc_limit;
	else
		limit->job.rc = -ENOMEM;
}

static void limit_free(void *job)
{
	struct limit *limit = job;

	free(limit->bdev);
	free(limit);
}

static const struct opf_rpc_job_ops limit_ops = {apply_limit, NULL, limit_free};

static bool limit_valid(struct spdk_jsonrpc_request *request, const struct limit *limit)
{
	if (!opf_rpc_in_range(request, "tc_limit", limit->tc_limit, 1, 4096))
		return false;
	if (spdk_bdev_get_by_name(limit->bdev))
		return true;
	opf_rpc_reply(request, -ENODEV, "there is no such bdev");
	return false;
}

static void rpc_set_tc_limit(struct spdk_jsonrpc_request *request,
			     const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_REQUIRED(struct limit, bdev, string),
		OPF_RPC_REQUIRED(struct limit, tc_limit, uint32),
	};
	struct limit *limit = calloc(1, sizeof(*limit));

	if (!limit)
		return opf_rpc_reply(request, -ENOMEM, NULL);
	if (opf_rpc_decode(request, params, decoders, limit) && limit_valid(request, limit))
		opf_rpc_for_each_core(request, &limit->job, &limit_ops);
	else
		limit_free(limit);
}
SPDK_RPC_REGISTER("opf_set_tc_limit", rpc_set_tc_limit, SPDK_RPC_RUNTIME)
