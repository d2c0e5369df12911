/* RPCs that give a subsystem's hosts the keys that they must prove. */
#include "target/rpc/rpc.h"
#include "target/transport/transport.h"

struct given {
	char *subnqn, *hostnqn, *dhchap_key, *dhchap_ctrl_key, *tls_key;
};

/* A host's keys have changed, so each core ends the connections that it has made before. */
struct change {
	struct opf_rpc_job job;
	char subnqn[OPF_NQN_MAX + 1], hostnqn[OPF_NQN_MAX + 1];
};

static const struct spdk_json_object_decoder decoders[] = {
	OPF_RPC_REQUIRED(struct given, subnqn, string),
	OPF_RPC_REQUIRED(struct given, hostnqn, string),
	OPF_RPC_OPTIONAL(struct given, dhchap_key, string),
	OPF_RPC_OPTIONAL(struct given, dhchap_ctrl_key, string),
	OPF_RPC_OPTIONAL(struct given, tls_key, string),
};

static void cut_off(void *job)
{
	const struct change *change = job;
	struct opf_link *link, *next;

	TAILQ_FOREACH_SAFE(link, &opf_reactor.links, link, next) {
		if ((opf_link_is_to(link, change->subnqn) ||
		     opf_link_is_to(link, SPDK_NVMF_DISCOVERY_NQN)) &&
		    strcmp(link->identity.hostnqn, change->hostnqn) == 0)
			opf_link_end(link, "its host's keys have changed");
	}
}

static const struct opf_rpc_job_ops change_ops = {cut_off, NULL, free};

static bool set_id(char id[OPF_KEY_ID_SIZE], const char *text)
{
	uint8_t digest[OPF_MAX_HASH];

	if (!opf_digest(OPF_SHA256, opf_bytes(text, strlen(text)), digest))
		return false;
	for (int i = 0; i < OPF_KEY_ID_SIZE / 2; i++)
		sprintf(id + 2 * i, "%02x", digest[i]);
	return true;
}

/* Returns what is wrong, or NULL. */
static const char *parse(struct opf_host_keys *keys, const struct given *given)
{
	if (!*given->subnqn || !memccpy(keys->subnqn, given->subnqn, 0, sizeof(keys->subnqn)) ||
	    !*given->hostnqn || !memccpy(keys->hostnqn, given->hostnqn, 0, sizeof(keys->hostnqn)))
		return "an NQN has 1 to 223 bytes";
	if (given->dhchap_key && !(opf_key_parse_dhchap(&keys->dhchap.host, given->dhchap_key) &&
				   set_id(keys->ids.dhchap, given->dhchap_key)))
		return "dhchap_key is not a whole " OPF_DHCHAP_PREFIX " key";
	if (given->dhchap_ctrl_key &&
	    !(opf_key_parse_dhchap(&keys->dhchap.ctrl, given->dhchap_ctrl_key) &&
	      set_id(keys->ids.ctrl, given->dhchap_ctrl_key)))
		return "dhchap_ctrl_key is not a whole " OPF_DHCHAP_PREFIX " key";
	if (given->tls_key && !(opf_key_parse_tls(&keys->tls, given->tls_key) &&
				set_id(keys->ids.tls, given->tls_key)))
		return "tls_key is not a whole " OPF_TLS_PREFIX " key";
	return given->dhchap_ctrl_key && !given->dhchap_key ? "dhchap_ctrl_key needs dhchap_key" :
							      NULL;
}

static void replace(struct spdk_jsonrpc_request *request, struct opf_host_keys *keys)
{
	static const struct opf_key_ids none;
	struct opf_host_keys *old = opf_keys_find(keys->subnqn, keys->hostnqn);
	struct change *change;

	if (memcmp(&keys->ids, old ? &old->ids : &none, sizeof(none)) == 0)
		return opf_rpc_reply(request, 0, NULL);
	if (!(change = calloc(1, sizeof(*change))))
		return opf_rpc_reply(request, -ENOMEM, NULL);
	strcpy(change->subnqn, keys->subnqn);
	strcpy(change->hostnqn, keys->hostnqn);
	if (old)
		opf_keys_remove(old);
	if (keys->dhchap.host.length || keys->tls.length)
		opf_keys_add(keys);
	opf_rpc_for_each_core(request, &change->job, &change_ops);
}

static void set_keys(struct spdk_jsonrpc_request *request, const struct given *given)
{
	struct opf_host_keys *keys;
	const char *problem;

	if (!opf_reactor.group)
		return opf_rpc_reply(request, -ENODEV, "only the transport OPF checks these keys");
	if (!(keys = calloc(1, sizeof(*keys))))
		return opf_rpc_reply(request, -ENOMEM, NULL);
	if ((problem = parse(opf_keys_hold(keys), given)))
		opf_rpc_refuse(request, "%s", problem);
	else
		replace(request, keys);
	opf_keys_release(keys);
}

static void free_secret(char *text)
{
	if (text)
		explicit_bzero(text, strlen(text));
	free(text);
}

static void rpc_host_set_keys(struct spdk_jsonrpc_request *request,
			      const struct spdk_json_val *params)
{
	struct given given = {0};

	if (opf_rpc_decode(request, params, decoders, &given))
		set_keys(request, &given);
	free(given.subnqn);
	free(given.hostnqn);
	free_secret(given.dhchap_key);
	free_secret(given.dhchap_ctrl_key);
	free_secret(given.tls_key);
}
SPDK_RPC_REGISTER("opf_host_set_keys", rpc_host_set_keys, SPDK_RPC_RUNTIME)

static void write_ids(struct spdk_json_write_ctx *w, const struct opf_host_keys *keys)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "subnqn", keys->subnqn);
	spdk_json_write_named_string(w, "hostnqn", keys->hostnqn);
	spdk_json_write_named_string(w, "dhchap_key_id", keys->ids.dhchap);
	spdk_json_write_named_string(w, "dhchap_ctrl_key_id", keys->ids.ctrl);
	spdk_json_write_named_string(w, "tls_key_id", keys->ids.tls);
	spdk_json_write_object_end(w);
}

static void rpc_host_list_keys(struct spdk_jsonrpc_request *request,
			       const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder filter[] = {
		OPF_RPC_OPTIONAL(struct given, subnqn, string),
	};
	struct opf_host_keys *keys = NULL;
	struct spdk_json_write_ctx *w;
	struct given given = {0};

	if (opf_rpc_decode(request, params, filter, &given)) {
		w = spdk_jsonrpc_begin_result(request);
		spdk_json_write_array_begin(w);
		while ((keys = given.subnqn ? opf_keys_next_of_subsystem(given.subnqn, keys) :
					      opf_keys_next(keys)))
			write_ids(w, keys);
		spdk_json_write_array_end(w);
		spdk_jsonrpc_end_result(request, w);
	}
	free(given.subnqn);
}
SPDK_RPC_REGISTER("opf_host_list_keys", rpc_host_list_keys, SPDK_RPC_RUNTIME)
