/* A qpair's life: making, connecting, disconnecting and deleting it. */
#include "host/spdk/driver.h"

#include "spdk/string.h"

static int nvme_opf_queue_init(const struct nvme_opf_qpair *oq,
			       const struct spdk_nvme_ctrlr_opts *opts, struct opf_queue *queue)
{
	uint8_t digests = (opts->header_digest ? OPF_HEADER_DIGEST : 0) |
			  (opts->data_digest ? OPF_DATA_DIGEST : 0);

	return opf_queue_init(queue, oq->depth, digests, true);
}

struct spdk_nvme_qpair *nvme_opf_qpair_create(struct spdk_nvme_ctrlr *ctrlr, uint16_t qid,
					      uint32_t entries, enum spdk_nvme_qprio qprio,
					      uint32_t requests)
{
	struct nvme_opf_qpair *oq;

	if (entries < 2) {
		SPDK_ERRLOG("a queue needs 2 entries or more, not %u\n", entries);
		return NULL;
	}
	oq = calloc(1, sizeof(*oq));
	if (!oq)
		goto no_memory;
	oq->channel.fd = -1;
	oq->depth = spdk_min(entries - 1, OPF_MAX_DEPTH);
	oq->slots = calloc(oq->depth, sizeof(*oq->slots));
	STAILQ_INIT(&oq->refused);
	if (!oq->slots || nvme_opf_queue_init(oq, &ctrlr->opts, &oq->channel.queue) ||
	    nvme_qpair_init(&oq->base, qid, ctrlr, qprio, requests)) {
		opf_channel_close(&oq->channel);
		free(oq->slots);
		free(oq);
		goto no_memory;
	}
	opf_queue_fail(&oq->channel.queue, -ENOTCONN, "not connected");
	return &oq->base;

no_memory:
	SPDK_ERRLOG("no memory for queue %u\n", qid);
	return NULL;
}

int nvme_opf_qpair_delete(struct spdk_nvme_ctrlr *ctrlr __attribute__((unused)),
			  struct spdk_nvme_qpair *qpair)
{
	struct nvme_opf_qpair *oq = nvme_opf_qpair(qpair);

	nvme_qpair_set_state(qpair, NVME_QPAIR_DESTROYING);
	nvme_opf_requests_abort(qpair, 1);
	nvme_qpair_deinit(qpair);
	opf_channel_close(&oq->channel);
	free(oq->slots);
	free(oq);
	return 0;
}

void nvme_opf_qpair_disconnect(struct spdk_nvme_ctrlr *ctrlr __attribute__((unused)),
			       struct spdk_nvme_qpair *qpair)
{
	struct opf_channel *channel = &nvme_opf_qpair(qpair)->channel;

	opf_queue_fail(&channel->queue, -ECANCELED, "the host disconnected");
	if (channel->fd < 0)
		return;
	/* All that can be left to write is a termination request. */
	opf_channel_send(channel);
	close(channel->fd);
	channel->fd = -1;
}

/* Returns the socket or a negative errno. */
static int nvme_opf_socket_connect(const struct spdk_nvme_transport_id *trid, uint64_t deadline_ns)
{
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
	struct addrinfo *addresses;
	long port = spdk_strtol(trid->trsvcid, 10);
	int rc;

	if (port < 1 || port > UINT16_MAX) {
		SPDK_ERRLOG("trsvcid must be a port from 1 to 65535, not '%s'\n", trid->trsvcid);
		return -EINVAL;
	}
	if (trid->adrfam == SPDK_NVMF_ADRFAM_IPV4 || trid->adrfam == SPDK_NVMF_ADRFAM_IPV6)
		hints.ai_family = trid->adrfam == SPDK_NVMF_ADRFAM_IPV4 ? AF_INET : AF_INET6;
	rc = getaddrinfo(trid->traddr, trid->trsvcid, &hints, &addresses);
	if (rc) {
		SPDK_ERRLOG("cannot resolve '%s': %s\n", trid->traddr, gai_strerror(rc));
		return -EHOSTUNREACH;
	}
	rc = opf_socket_connect(addresses, deadline_ns);
	freeaddrinfo(addresses);
	if (rc < 0)
		SPDK_ERRLOG("cannot connect to %s port %ld: %s\n", trid->traddr, port,
			    spdk_strerror(-rc));
	return rc;
}

/* Gives the qpair an unused queue with the same window. */
static int nvme_opf_qpair_renew(struct nvme_opf_qpair *oq)
{
	struct opf_queue *queue = &oq->channel.queue;
	uint16_t window = queue->window;
	struct opf_queue spent = *queue;

	if (nvme_opf_queue_init(oq, &oq->base.ctrlr->opts, queue)) {
		*queue = spent;
		return -ENOMEM;
	}
	opf_queue_fini(&spent);
	opf_buffers_drop_region(&oq->channel);
	oq->channel.rate = (struct opf_link_rate){0};
	queue->window = window;
	oq->checked_at = spdk_get_ticks();
	return 0;
}

static uint64_t nvme_opf_deadline(const struct spdk_nvme_ctrlr *ctrlr)
{
	return opf_clock_ns() + (ctrlr->opts.admin_timeout_ms ?: UINT32_MAX) * OPF_NS_PER_MS;
}

static int nvme_opf_qpair_share(struct nvme_opf_qpair *oq)
{
	struct opf_shm_options options = {.subnqn = oq->base.ctrlr->trid.subnqn,
					  .deadline_ns = nvme_opf_deadline(oq->base.ctrlr)};
	int rc = opf_channel_from_environment(&options.kind);

	if (rc)
		SPDK_ERRLOG("OPF_CHANNEL must be auto, tcp or shm\n");
	else if ((rc = opf_channel_share(&oq->channel, &options)))
		SPDK_ERRLOG("cannot use channel shm: %s\n", oq->channel.why_tcp);
	return rc;
}

static int nvme_opf_qpair_negotiate(struct nvme_opf_qpair *oq)
{
	const struct spdk_nvme_ctrlr *ctrlr = oq->base.ctrlr;
	uint64_t deadline_ns = nvme_opf_deadline(ctrlr);
	struct opf_channel *channel = &oq->channel;
	struct opf_queue *queue = &channel->queue;

	channel->fd = nvme_opf_socket_connect(&ctrlr->trid, deadline_ns);
	if (channel->fd < 0)
		return channel->fd;
	while (!queue->negotiated && !queue->error)
		opf_channel_pump(channel, deadline_ns);
	if (queue->error)
		SPDK_ERRLOG("cannot connect to %s port %s: %s\n", ctrlr->trid.traddr,
			    ctrlr->trid.trsvcid, queue->why);
	return queue->error;
}

int nvme_opf_qpair_connect(struct spdk_nvme_ctrlr *ctrlr, struct spdk_nvme_qpair *qpair)
{
	struct nvme_opf_qpair *oq = nvme_opf_qpair(qpair);
	struct opf_queue *queue = &oq->channel.queue;
	STAILQ_HEAD(, nvme_request) waiting = STAILQ_HEAD_INITIALIZER(waiting);
	int rc;

	/* The callback of one aborted request may be what reconnects, ahead of the others. */
	nvme_opf_requests_abort(qpair, 0);
	/* What was submitted with no connection would stand in front of Connect for ever. */
	STAILQ_CONCAT(&waiting, &qpair->queued_req);
	rc = nvme_opf_qpair_renew(oq);
	rc = rc ?: nvme_opf_qpair_negotiate(oq);
	rc = rc ?: nvme_fabric_qpair_connect(qpair, oq->depth + 1);
	if (!rc && nvme_qpair_is_io_queue(qpair))
		rc = nvme_opf_qpair_share(oq);
	STAILQ_CONCAT(&qpair->queued_req, &waiting);
	if (rc)
		return rc;

	oq->checked_completions = queue->completions = 0;
	if (nvme_qpair_is_admin_queue(qpair)) {
		queue->capsule_size = OPF_ADMIN_CAPSULE_DATA;
		return 0;
	}
	queue->capsule_size = ctrlr->icdoff ? 0 : ctrlr->ioccsz_bytes;
	/*
	 * The driver has lowered this to the SGL descriptors that the target takes in a command. We
	 * send one descriptor however many pieces a payload has, so a piece need not be whole
	 * blocks.
	 */
	ctrlr->max_sges = nvme_transport_ctrlr_get_max_sges(ctrlr);
	return 0;
}
