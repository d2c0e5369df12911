/* The RPC that reports which hosts are connected, and from where: one entry for each controller. */
#include "target/rpc/rpc.h"
#include "target/transport/transport.h"

/* A copy, because only its own core may look at a link. */
struct controller {
	STAILQ_ENTRY(controller) link;
	char subnqn[OPF_NQN_MAX + 1], hostnqn[OPF_NQN_MAX + 1];
	struct sockaddr_storage peer;
	uint32_t io_queues;
};

struct listing {
	struct opf_rpc_job job;
	char *subnqn; /* NULL for all. */
	STAILQ_HEAD(, controller) controllers;
};

/* A host that has yet to authenticate has only claimed its NQN, and is left out. */
static bool is_listed(const struct opf_link *link, const char *subnqn)
{
	return link->conn.state == OPF_CONN_CONNECTED && link->conn.qid == 0 &&
	       !link->conn.authenticating &&
	       (!subnqn || strcmp(link->identity.subnqn, subnqn) == 0);
}

static void gather(void *job)
{
	struct listing *listing = job;
	struct controller *controller;
	const struct opf_link *link;

	TAILQ_FOREACH(link, &opf_reactor.links, link) {
		if (!is_listed(link, listing->subnqn))
			continue;
		if (!(controller = calloc(1, sizeof(*controller)))) {
			listing->job.rc = -ENOMEM;
			return;
		}
		memcpy(controller->subnqn, link->identity.subnqn, OPF_NQN_MAX);
		memcpy(controller->hostnqn, link->identity.hostnqn, OPF_NQN_MAX);
		controller->peer = link->peer;
		controller->io_queues = link->io_queues;
		STAILQ_INSERT_TAIL(&listing->controllers, controller, link);
	}
}

static void write_controller(struct spdk_json_write_ctx *w, const struct controller *controller)
{
	struct spdk_nvme_transport_id peer;

	if (opf_address_to_trid(&controller->peer, &peer))
		return;
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "subnqn", controller->subnqn);
	spdk_json_write_named_string(w, "hostnqn", controller->hostnqn);
	spdk_json_write_named_string(w, "address", peer.traddr);
	spdk_json_write_named_uint32(w, "io_queues", controller->io_queues);
	spdk_json_write_object_end(w);
}

static void write_listing(void *job, struct spdk_json_write_ctx *w)
{
	const struct listing *listing = job;
	const struct controller *controller;

	STAILQ_FOREACH(controller, &listing->controllers, link)
		write_controller(w, controller);
}

static void listing_free(void *job)
{
	struct listing *listing = job;
	struct controller *controller;

	while ((controller = STAILQ_FIRST(&listing->controllers))) {
		STAILQ_REMOVE_HEAD(&listing->controllers, link);
		free(controller);
	}
	free(listing->subnqn);
	free(listing);
}

static const struct opf_rpc_job_ops listing_ops = {gather, write_listing, listing_free};

static void rpc_connection_list(struct spdk_jsonrpc_request *request,
				const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_OPTIONAL(struct listing, subnqn, string),
	};
	struct listing *listing = calloc(1, sizeof(*listing));

	if (!listing)
		return opf_rpc_reply(request, -ENOMEM, NULL);
	STAILQ_INIT(&listing->controllers);
	if (opf_rpc_decode(request, params, decoders, listing))
		opf_rpc_for_each_core(request, &listing->job, &listing_ops);
	else
		listing_free(listing);
}
SPDK_RPC_REGISTER("opf_connection_list", rpc_connection_list, SPDK_RPC_RUNTIME)
