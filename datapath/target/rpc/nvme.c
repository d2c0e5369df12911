/* RPCs for drives. docs/guides/drives.md lists them. */
#include "target/bdev/nvme/nvme.h"
#include "target/rpc/rpc.h"

#define DEFAULT_TIMEOUT_SECONDS 30
#define MAX_TIMEOUT_SECONDS 3600

struct params {
	char *name, *pci;
	uint32_t timeout_seconds;
	bool write_zeroes;
};

static void rpc_nvme_open(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_REQUIRED(struct params, name, string),
		OPF_RPC_REQUIRED(struct params, pci, string),
		OPF_RPC_OPTIONAL(struct params, timeout_seconds, uint32),
		OPF_RPC_OPTIONAL(struct params, write_zeroes, bool),
	};
	struct params p = {.timeout_seconds = DEFAULT_TIMEOUT_SECONDS, .write_zeroes = true};

	if (opf_rpc_decode(request, params, decoders, &p) &&
	    opf_rpc_in_range(request, "timeout_seconds", p.timeout_seconds, 1,
			     MAX_TIMEOUT_SECONDS)) {
		struct opf_nvme_options options = {p.timeout_seconds, p.write_zeroes};

		opf_nvme_open(p.name, p.pci, &options, opf_rpc_reply, request);
	}
	free(p.name);
	free(p.pci);
}
SPDK_RPC_REGISTER("opf_nvme_open", rpc_nvme_open, SPDK_RPC_RUNTIME)

static void rpc_nvme_close(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_REQUIRED(struct params, name, string),
	};
	struct params p = {0};

	if (opf_rpc_decode(request, params, decoders, &p))
		opf_nvme_close(p.name, opf_rpc_reply, request);
	free(p.name);
}
SPDK_RPC_REGISTER("opf_nvme_close", rpc_nvme_close, SPDK_RPC_RUNTIME)
