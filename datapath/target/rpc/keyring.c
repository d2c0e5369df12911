/*
 * RPCs that put keys in SPDK's keyring, for its own TCP transport. They stay in memory, and no RPC
 * shows them. It is compiled only against an installed SPDK.
 */
#include "spdk/keyring_module.h"

#include "target/rpc/rpc.h"

#define MAX_KEY 128

struct key {
	char *name, *key;
};

static int add_key(struct spdk_key *key, void *text)
{
	strcpy(spdk_key_get_ctx(key), text);
	return 0;
}

static void remove_key(struct spdk_key *key)
{
	explicit_bzero(spdk_key_get_ctx(key), MAX_KEY + 1);
}

static int get_key(struct spdk_key *key, void *buffer, int size)
{
	const char *text = spdk_key_get_ctx(key);
	int length = strlen(text);

	if (length > size)
		return -ENOBUFS;
	memcpy(buffer, text, length);
	return length;
}

static size_t context_size(void)
{
	return MAX_KEY + 1;
}

static struct spdk_keyring_module module = {
	.name = "opf",
	.add_key = add_key,
	.remove_key = remove_key,
	.get_key = get_key,
	.get_ctx_size = context_size,
};
SPDK_KEYRING_REGISTER_MODULE(opf, &module)

static const struct spdk_json_object_decoder decoders[] = {
	OPF_RPC_REQUIRED(struct key, name, string),
	OPF_RPC_REQUIRED(struct key, key, string),
};

static void add(struct spdk_jsonrpc_request *request, const struct key *given)
{
	const struct spdk_key_opts opts = {sizeof(opts), given->name, &module, given->key};
	struct spdk_key *key;
	bool is_same;

	if ((strncmp(given->key, "DHHC-1:", 7) && strncmp(given->key, "NVMeTLSkey-1:", 13)) ||
	    strlen(given->key) > MAX_KEY)
		return opf_rpc_refuse(request, "a key starts with DHHC-1: or NVMeTLSkey-1:");
	if (!*given->name || strchr(given->name, ':'))
		return opf_rpc_refuse(request, "a key needs a name, without a colon");
	if (!(key = spdk_keyring_get_key(given->name)))
		return opf_rpc_reply(request, spdk_keyring_add_key(&opts), NULL);
	is_same = spdk_key_get_module(key) == &module &&
		  strcmp(spdk_key_get_ctx(key), given->key) == 0;
	spdk_keyring_put_key(key);
	opf_rpc_reply(request, is_same ? 0 : -EEXIST, "another key has that name");
}

static void rpc_key_add(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct key given = {0};

	if (opf_rpc_decode(request, params, decoders, &given))
		add(request, &given);
	if (given.key)
		explicit_bzero(given.key, strlen(given.key));
	free(given.key);
	free(given.name);
}
SPDK_RPC_REGISTER("opf_key_add", rpc_key_add, SPDK_RPC_RUNTIME)

static void forget(struct spdk_jsonrpc_request *request, const char *name)
{
	struct spdk_key *key = spdk_keyring_get_key(name);
	bool is_ours = key && spdk_key_get_module(key) == &module;

	spdk_keyring_put_key(key);
	opf_rpc_reply(request, is_ours ? spdk_keyring_remove_key(name, &module) : 0, NULL);
}

static void rpc_key_delete(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct key given = {0};

	if (opf_rpc_decode_n(request, params, decoders, 1, &given))
		forget(request, given.name);
	free(given.name);
}
SPDK_RPC_REGISTER("opf_key_delete", rpc_key_delete, SPDK_RPC_RUNTIME)
