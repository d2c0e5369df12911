/* The RPC that asks what a device holds. docs/guides/drives.md describes it. */
#include "target/device/scan.h"
#include "target/rpc/rpc.h"

struct params {
	char *bdev;
	uint32_t seconds;
};

static void scanned(void *request, enum opf_finding finding)
{
	static const char *const names[] = {
		[OPF_FOUND_BLANK] = "blank",	       [OPF_FOUND_UNFINISHED] = "unfinished",
		[OPF_FOUND_UNREADABLE] = "unreadable", [OPF_FOUND_DATA] = "data",
		[OPF_FOUND_LABEL] = "label",
	};
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

	spdk_json_write_string(w, names[finding]);
	spdk_jsonrpc_end_result(request, w);
}

static void rpc_scan(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_REQUIRED(struct params, bdev, string),
		OPF_RPC_REQUIRED(struct params, seconds, uint32),
	};
	struct params p = {0};

	if (opf_rpc_decode(request, params, decoders, &p)) {
		int rc = opf_scan(p.bdev, p.seconds, scanned, request);

		if (rc)
			opf_rpc_reply(request, rc, rc == -ENODEV ? "there is no such bdev" : NULL);
	}
	free(p.bdev);
}
SPDK_RPC_REGISTER("opf_device_scan", rpc_scan, SPDK_RPC_RUNTIME)
