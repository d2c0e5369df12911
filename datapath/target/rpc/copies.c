/* RPCs that copy and move volumes. */
#include "target/copy/copy.h"
#include "target/rpc/rpc.h"

struct params {
	char *id, *source, *destination, *bdev, *socket;
	bool mirror;
};

static const struct spdk_json_object_decoder decoders[] = {
	OPF_RPC_REQUIRED(struct params, id, string),
	OPF_RPC_OPTIONAL(struct params, source, string),
	OPF_RPC_OPTIONAL(struct params, destination, string),
	OPF_RPC_OPTIONAL(struct params, bdev, string),
	OPF_RPC_OPTIONAL(struct params, socket, string),
	OPF_RPC_OPTIONAL(struct params, mirror, bool),
};

static bool has_two_ends(const struct params *p)
{
	return !!p->source + !!p->destination + !!p->bdev + !!p->socket == 2 &&
	       (!p->bdev || p->source) && (!p->mirror || (p->source && p->socket));
}

static struct opf_volume *volume_named(const char *name)
{
	return name ? opf_volume_of(spdk_bdev_get_by_name(name)) : NULL;
}

static int start(const struct params *p, const char **why)
{
	struct opf_copy_request wanted = {
		.source = volume_named(p->source),
		.destination = volume_named(p->destination),
		.device = p->bdev ? opf_device_find(p->bdev) : NULL,
		.socket = p->socket,
		.mirrors = p->mirror,
	};

	if (spdk_uuid_parse(&wanted.id, p->id) || !opf_id_is_set(wanted.id.u.raw))
		return *why = "id is not a UUID", -EINVAL;
	if (!has_two_ends(p))
		return *why = "give source and one of destination, bdev and socket, or give socket "
			      "and destination. Only source and socket take mirror",
		       -EINVAL;
	if (opf_copy_find(&wanted.id))
		return *why = "a copy has that id", -EEXIST;
	if (!wanted.source != !p->source || !wanted.destination != !p->destination)
		return *why = "there is no such volume", -ENOENT;
	if (p->bdev && !wanted.device)
		return *why = "no device of that name is open", -ENODEV;
	return opf_copy_start(&wanted, why);
}

static void rpc_copy_start(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	const char *why = NULL;
	struct params p = {0};

	if (opf_rpc_decode(request, params, decoders, &p)) {
		int rc = start(&p, &why);

		opf_rpc_reply(request, rc, why);
	}
	free(p.id);
	free(p.source);
	free(p.destination);
	free(p.bdev);
	free(p.socket);
}
SPDK_RPC_REGISTER("opf_copy_start", rpc_copy_start, SPDK_RPC_RUNTIME)

/* If there is no such copy, it answers the request and returns NULL. */
static struct opf_copy *named_copy(struct spdk_jsonrpc_request *request,
				   const struct spdk_json_val *params)
{
	struct opf_copy *copy = NULL;
	struct params p = {0};
	struct spdk_uuid id;

	if (opf_rpc_decode_n(request, params, decoders, 1, &p) &&
	    (spdk_uuid_parse(&id, p.id) || !(copy = opf_copy_find(&id))))
		opf_rpc_reply(request, -ENOENT, "there is no such copy");
	free(p.id);
	return copy;
}

static void rpc_copy_finish(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	struct opf_copy *copy = named_copy(request, params);

	if (copy) {
		opf_copy_finish(copy);
		opf_rpc_reply(request, 0, NULL);
	}
}
SPDK_RPC_REGISTER("opf_copy_finish", rpc_copy_finish, SPDK_RPC_RUNTIME)

static void rpc_copy_delete(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	struct opf_copy *copy = named_copy(request, params);

	if (copy)
		opf_copy_delete(copy, opf_rpc_reply, request);
}
SPDK_RPC_REGISTER("opf_copy_delete", rpc_copy_delete, SPDK_RPC_RUNTIME)

static const char *state_of(const struct opf_copy *copy)
{
	if (copy->is_over)
		return copy->rc ? "failed" : "done";
	if (!copy->has_started)
		return "preparing";
	return copy->mode == OPF_COPY_MIRROR && copy->copier.is_synced ? "synced" : "copying";
}

static void write_copy(struct spdk_json_write_ctx *w, const struct opf_copy *copy)
{
	char id[SPDK_UUID_STRING_LEN];

	spdk_uuid_fmt_lower(id, sizeof(id), &copy->id);
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "id", id);
	spdk_json_write_named_string(w, "state", state_of(copy));
	spdk_json_write_named_uint64(w, "size", copy->size);
	spdk_json_write_named_uint64(w, "copied", copy->copier.copied);
	if (copy->is_over && copy->rc) {
		spdk_json_write_named_int32(w, "code", copy->rc);
		spdk_json_write_named_string(w, "problem", copy->why);
	}
	spdk_json_write_object_end(w);
}

static void rpc_copy_list(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);
	const struct opf_copy *copy;

	(void)params;
	spdk_json_write_array_begin(w);
	TAILQ_FOREACH(copy, &opf_copies, link)
		write_copy(w, copy);
	spdk_json_write_array_end(w);
	spdk_jsonrpc_end_result(request, w);
}
SPDK_RPC_REGISTER("opf_copy_list", rpc_copy_list, SPDK_RPC_RUNTIME)
