/* The driver's requests become the queue's commands, and their outcomes its completions. */
#include "host/spdk/driver.h"

SPDK_STATIC_ASSERT(sizeof(struct opf_cmd) == sizeof(struct spdk_nvme_cmd), "one NVMe command");

static enum opf_priority nvme_opf_request_priority(const struct nvme_request *req)
{
	if (req->opf_ls || req->qpair->id == 0 || req->cmd.opc == SPDK_NVME_OPC_FABRIC)
		return OPF_PRIORITY_LS;
	return req->opf_tc ? OPF_PRIORITY_TC : OPF_PRIORITY_TENANT;
}

/* The queue must have room, and must not have failed. */
static void nvme_opf_request_send(struct nvme_opf_qpair *oq, const struct nvme_opf_slot *taken)
{
	struct opf_queue *queue = &oq->channel.queue;
	struct nvme_opf_slot *slot = &oq->slots[opf_queue_next_slot(queue)];
	struct nvme_request *req = taken->req;
	struct opf_command *command;
	struct opf_cmd cmd;

	memcpy(&cmd, &req->cmd, sizeof(cmd));
	/* It lets an LS read complete with its data PDU. */
	if (queue->opf && opf_cmd_is_connect(&cmd))
		cmd.connect.attributes |= OPF_CONNECT_NO_FLOW_CONTROL;
	command = opf_queue_submit(queue, &cmd, taken->data, req->payload_size,
				   nvme_opf_request_priority(req));
	command->argument = slot;
	command->untimed =
		cmd.opcode == OPF_OP_EVENT_REQUEST && nvme_qpair_is_admin_queue(req->qpair);
	req->cmd.cid = command->cid;
	*slot = *taken;
}

static void nvme_opf_request_refuse(struct nvme_opf_qpair *oq, struct nvme_request *req, int sc)
{
	req->cpl.status.sc = sc;
	STAILQ_INSERT_TAIL(&oq->refused, req, stailq);
}

int nvme_opf_request_submit(struct spdk_nvme_qpair *qpair, struct nvme_request *req)
{
	struct nvme_opf_qpair *oq = nvme_opf_qpair(qpair);
	const struct opf_queue *queue = &oq->channel.queue;
	struct nvme_opf_slot slot = {.req = req}, first = oq->fused_first;
	int sc;

	/* A pair can never fit in a queue of one. */
	if (req->cmd.fuse && oq->depth < 2) {
		nvme_opf_request_refuse(oq, req, SPDK_NVME_SC_ABORTED_MISSING_FUSED);
		return 0;
	}
	if (queue->error || queue->active + !!first.req >= oq->depth)
		return -EAGAIN;
	sc = nvme_opf_payload_map(&slot);
	/* If this is not its second half, the target says so. */
	if (first.req) {
		oq->fused_first.req = NULL;
		nvme_opf_request_send(oq, &first);
	}
	/*
	 * Complete it with a status. After an error return, the driver would report a split
	 * request's other parts as the whole.
	 */
	if (sc)
		nvme_opf_request_refuse(oq, req, sc);
	else if (req->cmd.fuse == SPDK_NVME_CMD_FUSE_FIRST)
		oq->fused_first = slot;
	else
		nvme_opf_request_send(oq, &slot);
	return 0;
}

/* Empties `slot` first: the callback may submit, disconnect or reconnect. */
static void nvme_opf_request_complete(struct nvme_opf_slot *slot, int status, uint64_t result,
				      bool dnr)
{
	struct nvme_request *req = slot->req;
	struct spdk_nvme_cpl cpl = {.cdw0 = result, .sqid = req->qpair->id, .cid = req->cmd.cid};
	int sc = nvme_opf_payload_unmap(slot, !status);

	slot->req = NULL;
	status = status < 0 ? SPDK_NVME_SC_ABORTED_SQ_DELETION : status ?: sc;
	/* On an I/O queue it would be the target's advice, which is not the application's. */
	if (nvme_qpair_is_admin_queue(req->qpair))
		cpl.rsvd1 = result >> 32;
	cpl.status.sct = status >> 8;
	cpl.status.sc = status & 0xff;
	cpl.status.dnr = status && dnr;
	if (status && opf_cmd_is_connect((const struct opf_cmd *)&req->cmd))
		SPDK_ERRLOG("Connect to %s: %s\n", req->qpair->ctrlr->trid.subnqn,
			    opf_strstatus(status));
	nvme_complete_request(req->cb_fn, req->cb_arg, req->qpair, req, &cpl);
	nvme_free_request(req);
}

static uint32_t nvme_opf_requests_reap_refused(struct nvme_opf_qpair *oq, uint32_t max)
{
	struct nvme_opf_slot slot = {0};
	struct nvme_request *req;
	uint32_t due = 0, count = 0;

	/* Counted first, since a callback may submit the same again. */
	STAILQ_FOREACH(req, &oq->refused, stailq)
		due++;
	for (; count < spdk_min(due, max) && (slot.req = STAILQ_FIRST(&oq->refused)); count++) {
		STAILQ_REMOVE_HEAD(&oq->refused, stailq);
		nvme_opf_request_complete(&slot, slot.req->cpl.status.sc, 0, true);
	}
	return count;
}

uint32_t nvme_opf_requests_reap(struct nvme_opf_qpair *oq, uint32_t max, bool dnr)
{
	uint32_t count = nvme_opf_requests_reap_refused(oq, max);
	struct opf_outcome outcome;

	while (count < max && opf_queue_reap(&oq->channel.queue, &outcome)) {
		struct nvme_opf_slot *slot = outcome.argument;

		if (!slot->req)
			continue;
		nvme_opf_request_complete(slot, outcome.status, outcome.result, dnr);
		count++;
	}
	return count;
}

void nvme_opf_requests_abort(struct spdk_nvme_qpair *qpair, uint32_t dnr)
{
	struct nvme_opf_qpair *oq = nvme_opf_qpair(qpair);

	opf_queue_fail(&oq->channel.queue, -ECANCELED, "the host aborted its requests");
	nvme_opf_requests_reap(oq, UINT32_MAX, dnr);
	if (oq->fused_first.req)
		nvme_opf_request_complete(&oq->fused_first, -ECANCELED, 0, dnr);
}

/* Their commands stay in the queue, so that a late answer is no protocol error. */
void nvme_opf_requests_abort_aers(struct spdk_nvme_qpair *qpair)
{
	struct nvme_opf_qpair *oq = nvme_opf_qpair(qpair);

	for (struct nvme_opf_slot *slot = oq->slots; slot < oq->slots + oq->depth; slot++) {
		if (slot->req && slot->req->cmd.opc == SPDK_NVME_OPC_ASYNC_EVENT_REQUEST)
			nvme_opf_request_complete(slot, -ECANCELED, 0, false);
	}
}

int nvme_opf_requests_iterate(struct spdk_nvme_qpair *qpair,
			      int (*visit)(struct nvme_request *req, void *arg), void *arg)
{
	struct nvme_opf_qpair *oq = nvme_opf_qpair(qpair);
	int rc = 0;

	for (uint16_t i = 0; !rc && i < oq->depth; i++) {
		if (oq->slots[i].req)
			rc = visit(oq->slots[i].req, arg);
	}
	return rc;
}
