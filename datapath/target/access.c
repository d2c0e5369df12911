#include "target/access.h"

#include "spdk/thread.h"

#include "target/rpc.h"
#include "target/tenants.h"

#define RECHECK_US 200

struct eviction {
	char *subnqn; /* NULL for all. */
	struct spdk_jsonrpc_request *request;
	struct spdk_poller *poller;
};

static bool is_to(const struct opf_link *link, const char *subnqn)
{
	return link->identified && (!subnqn || strcmp(link->identity.subnqn, subnqn) == 0);
}

bool opf_access_allows_source(const struct opf_link *link)
{
	const struct opf_connect_data *identity = &link->identity;
	const struct opf_tenant_entry *entry =
		opf_tenants_find(identity->subnqn, identity->hostnqn) ?:
			opf_tenants_find(identity->subnqn, "");

	return !entry || opf_sources_admit(&entry->sources, &link->peer);
}

void opf_access_check_sources(const char *subnqn)
{
	struct opf_link *link, *next;

	TAILQ_FOREACH_SAFE(link, &opf_target.links, link, next) {
		if (is_to(link, subnqn) && !opf_access_allows_source(link))
			opf_link_end(link, "its address is no longer allowed");
	}
}

static bool allows_host(const struct opf_link *link)
{
	struct spdk_nvmf_subsystem *subsystem =
		link->qpair.ctrlr ? spdk_nvmf_ctrlr_get_subsystem(link->qpair.ctrlr) :
				    spdk_nvmf_tgt_find_subsystem(link->qpair.transport->tgt,
								 link->identity.subnqn);

	return subsystem && spdk_nvmf_subsystem_host_allowed(subsystem, link->identity.hostnqn);
}

/* A link that is gone has nothing left in the device, so its host writes no more. */
static int await_departures(void *argument)
{
	struct eviction *eviction = argument;
	const struct opf_link *link;

	TAILQ_FOREACH(link, &opf_target.ending, link) {
		if (link->evicted && is_to(link, eviction->subnqn))
			return 0;
	}
	opf_rpc_reply(eviction->request, 0, NULL);
	spdk_poller_unregister(&eviction->poller);
	free(eviction->subnqn);
	free(eviction);
	return 1;
}

static void evict(struct eviction *eviction)
{
	struct opf_link *link, *next;

	TAILQ_FOREACH_SAFE(link, &opf_target.links, link, next) {
		if (is_to(link, eviction->subnqn) && !allows_host(link))
			opf_link_end(link, "its host is no longer allowed");
	}
	/* Only these are waited for, or hosts that keep knocking could put the answer off. */
	TAILQ_FOREACH(link, &opf_target.ending, link)
		link->evicted |= is_to(link, eviction->subnqn);
	eviction->poller = SPDK_POLLER_REGISTER(await_departures, eviction, RECHECK_US);
}

static void rpc_evict(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_OPTIONAL(struct eviction, subnqn, string),
	};
	struct eviction *eviction = calloc(1, sizeof(*eviction));

	if (!eviction)
		return opf_rpc_reply(request, -ENOMEM, NULL);
	eviction->request = request;
	if (opf_rpc_decode(request, params, decoders, eviction))
		return evict(eviction);
	free(eviction->subnqn);
	free(eviction);
}
SPDK_RPC_REGISTER("opf_evict", rpc_evict, SPDK_RPC_RUNTIME)
