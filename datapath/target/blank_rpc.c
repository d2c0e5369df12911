/* The RPC that asks whether a device is blank. docs/drives.md describes it. */
#include "target/blank.h"
#include "target/rpc.h"

struct params {
	char *bdev;
	uint32_t seconds;
};

static void checked(void *request, bool blank)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

	spdk_json_write_bool(w, blank);
	spdk_jsonrpc_end_result(request, w);
}

static void rpc_is_blank(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_REQUIRED(struct params, bdev, string),
		OPF_RPC_REQUIRED(struct params, seconds, uint32),
	};
	struct params p = {0};

	if (opf_rpc_decode(request, params, decoders, &p)) {
		int rc = opf_blank_check(p.bdev, p.seconds, checked, request);

		if (rc)
			opf_rpc_reply(request, rc, rc == -ENODEV ? "there is no such bdev" : NULL);
	}
	free(p.bdev);
}
SPDK_RPC_REGISTER("opf_device_is_blank", rpc_is_blank, SPDK_RPC_RUNTIME)
