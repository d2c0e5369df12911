/* RPCs for modelled SSDs. */
#include "target/bdev/model.h"
#include "target/rpc/rpc.h"

struct params {
	char *name, *profile;
	uint64_t size;
	uint32_t slowdown;
};

static const struct spdk_json_object_decoder decoders[] = {
	OPF_RPC_REQUIRED(struct params, name, string),
	OPF_RPC_REQUIRED(struct params, size, uint64),
	OPF_RPC_REQUIRED(struct params, profile, string),
	OPF_RPC_OPTIONAL(struct params, slowdown, uint32),
};
#define NAME_DECODERS 1

static void create(struct spdk_jsonrpc_request *request, const struct params *p)
{
	bool clean = strcmp(p->profile, "clean") == 0;
	int rc;

	if (!clean && strcmp(p->profile, "fragmented") != 0)
		return opf_rpc_refuse(request, "profile must be clean or fragmented, not %s",
				      p->profile);
	if (!p->size || p->size % OPF_MODEL_BLOCK_SIZE)
		return opf_rpc_refuse(request, "size must be a positive multiple of %d bytes",
				      OPF_MODEL_BLOCK_SIZE);
	rc = opf_model_create(p->name, p->size, clean ? OPF_SSD_CLEAN : OPF_SSD_FRAGMENTED,
			      p->slowdown);
	opf_rpc_reply(request, rc,
		      rc == -ENOMEM ? "a modelled SSD must fit in this machine's memory" : NULL);
}

static void rpc_model_create(struct spdk_jsonrpc_request *request,
			     const struct spdk_json_val *params)
{
	struct params p = {.slowdown = OPF_SSD_DEFAULT_SLOWDOWN};

	if (opf_rpc_decode(request, params, decoders, &p) &&
	    opf_rpc_in_range(request, "slowdown", p.slowdown, 1, OPF_SSD_MAX_SLOWDOWN))
		create(request, &p);
	free(p.name);
	free(p.profile);
}
SPDK_RPC_REGISTER("opf_model_create", rpc_model_create, SPDK_RPC_RUNTIME)

static void deleted(void *request, int rc)
{
	opf_rpc_reply(request, rc, NULL);
}

static void rpc_model_delete(struct spdk_jsonrpc_request *request,
			     const struct spdk_json_val *params)
{
	struct params p = {0};

	if (opf_rpc_decode_n(request, params, decoders, NAME_DECODERS, &p))
		opf_model_delete(p.name, deleted, request);
	free(p.name);
}
SPDK_RPC_REGISTER("opf_model_delete", rpc_model_delete, SPDK_RPC_RUNTIME)
