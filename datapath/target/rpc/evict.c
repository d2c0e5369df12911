/*
 * The RPC that disconnects hosts which their subsystems no longer allow. SPDK checks a host NQN
 * only at Connect.
 */
#include "spdk/thread.h"

#include "target/rpc/rpc.h"
#include "target/thread/cores.h"
#include "target/transport/transport.h"

#define RECHECK_US 200

/* Padded with zeros. An empty host NQN stands for any. */
struct grant {
	char subnqn[OPF_NQN_MAX + 1], hostnqn[OPF_NQN_MAX + 1];
};

struct eviction {
	struct opf_core_iter iter;
	char *subnqn;	      /* NULL for all. */
	struct grant *grants; /* Sorted. Only the main core may look at subsystems. */
	size_t count;
	bool lingering;
	struct spdk_jsonrpc_request *request;
	struct spdk_poller *poller;
};

static struct grant grant_of(const char *subnqn, const char *hostnqn)
{
	struct grant grant = {0};

	memcpy(grant.subnqn, subnqn, strnlen(subnqn, OPF_NQN_MAX));
	memcpy(grant.hostnqn, hostnqn, strnlen(hostnqn, OPF_NQN_MAX));
	return grant;
}

static int compare_grants(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct grant));
}

/* Stores a subsystem's grants unless `grants` is NULL. Returns `count` plus their number. */
static size_t add_grants(struct spdk_nvmf_subsystem *subsystem, struct grant *grants, size_t count)
{
	const char *subnqn = spdk_nvmf_subsystem_get_nqn(subsystem);
	struct spdk_nvmf_host *host = spdk_nvmf_subsystem_get_first_host(subsystem);

	if (spdk_nvmf_subsystem_get_allow_any_host(subsystem)) {
		if (grants)
			grants[count] = grant_of(subnqn, "");
		return count + 1;
	}
	for (; host; host = spdk_nvmf_subsystem_get_next_host(subsystem, host), count++) {
		if (grants)
			grants[count] = grant_of(subnqn, spdk_nvmf_host_get_nqn(host));
	}
	return count;
}

/* Returns their number. With `grants` NULL it only counts. */
static size_t list_grants(const char *subnqn, struct grant *grants)
{
	struct spdk_nvmf_subsystem *subsystem;
	size_t count = 0;

	if (!opf_reactor.group)
		return 0;
	for (subsystem = spdk_nvmf_subsystem_get_first(opf_reactor.group->transport->tgt);
	     subsystem; subsystem = spdk_nvmf_subsystem_get_next(subsystem)) {
		if (!subnqn || strcmp(subnqn, spdk_nvmf_subsystem_get_nqn(subsystem)) == 0)
			count = add_grants(subsystem, grants, count);
	}
	return count;
}

static bool is_granted(const struct eviction *eviction, const char *subnqn, const char *hostnqn)
{
	struct grant grant = grant_of(subnqn, hostnqn);

	return bsearch(&grant, eviction->grants, eviction->count, sizeof(grant), compare_grants);
}

static bool allows_host(const struct eviction *eviction, const struct opf_connect_data *identity)
{
	return is_granted(eviction, identity->subnqn, identity->hostnqn) ||
	       is_granted(eviction, identity->subnqn, "");
}

static struct eviction *eviction_of(struct opf_core_iter *iter)
{
	return opf_container_of(iter, struct eviction, iter);
}

/* A link that is gone has nothing left in the device, so its host writes no more. */
static void find_lingering(struct opf_core_iter *iter)
{
	struct eviction *eviction = eviction_of(iter);
	const struct opf_link *link;

	TAILQ_FOREACH(link, &opf_reactor.ending, link)
		eviction->lingering |= link->evicted && opf_link_is_to(link, eviction->subnqn);
}

static void evict(struct opf_core_iter *iter)
{
	struct eviction *eviction = eviction_of(iter);
	struct opf_link *link, *next;

	TAILQ_FOREACH_SAFE(link, &opf_reactor.links, link, next) {
		if (opf_link_is_to(link, eviction->subnqn) &&
		    !allows_host(eviction, &link->identity))
			opf_link_end(link, "its host is no longer allowed");
	}
	/*
	 * Wait only for these links, or hosts that keep reconnecting could delay the answer for
	 * ever.
	 */
	TAILQ_FOREACH(link, &opf_reactor.ending, link)
		link->evicted |= opf_link_is_to(link, eviction->subnqn);
	find_lingering(iter);
}

static int check_again(void *argument)
{
	struct eviction *eviction = argument;

	spdk_poller_unregister(&eviction->poller);
	eviction->lingering = false;
	eviction->iter.visit = find_lingering;
	opf_for_each_core(&eviction->iter);
	return 1;
}

static void eviction_free(struct eviction *eviction)
{
	free(eviction->subnqn);
	free(eviction->grants);
	free(eviction);
}

static void checked(struct opf_core_iter *iter)
{
	struct eviction *eviction = eviction_of(iter);

	if (eviction->lingering &&
	    (eviction->poller = SPDK_POLLER_REGISTER(check_again, eviction, RECHECK_US)))
		return;
	opf_rpc_reply(eviction->request, eviction->lingering ? -ENOMEM : 0, NULL);
	eviction_free(eviction);
}

static void start(struct eviction *eviction)
{
	eviction->grants = calloc(list_grants(eviction->subnqn, NULL) + 1, sizeof(struct grant));
	if (!eviction->grants) {
		opf_rpc_reply(eviction->request, -ENOMEM, NULL);
		return eviction_free(eviction);
	}
	eviction->count = list_grants(eviction->subnqn, eviction->grants);
	qsort(eviction->grants, eviction->count, sizeof(struct grant), compare_grants);
	eviction->iter = (struct opf_core_iter){.visit = evict, .done = checked};
	opf_for_each_core(&eviction->iter);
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
		start(eviction);
	else
		eviction_free(eviction);
}
SPDK_RPC_REGISTER("opf_evict", rpc_evict, SPDK_RPC_RUNTIME)
