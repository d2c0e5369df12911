/* Hands requests to SPDK's generic layer, and guards it against what it does not check. */
#include "target/access.h"
#include "target/tenants.h"
#include "target/transport.h"
#include "target/volume.h"

/* A request while SPDK has it. SPDK's own is large, so the few in use are shared and stay warm. */
struct call {
	struct spdk_nvmf_request nvmf;
	union nvmf_h2c_msg cmd;
	union nvmf_c2h_msg rsp;
	struct opf_request *req;
	SLIST_ENTRY(call) link;
};

static SLIST_HEAD(, call) spare_calls;

static struct call *call_of(struct spdk_nvmf_request *nvmf)
{
	return opf_container_of(nvmf, struct call, nvmf);
}

static struct call *call_get(struct opf_link *link, struct opf_request *req)
{
	struct call *call = SLIST_FIRST(&spare_calls);
	struct spdk_nvmf_request *nvmf;

	if (call)
		SLIST_REMOVE_HEAD(&spare_calls, link);
	else if (!(call = calloc(1, sizeof(*call))))
		return NULL;
	call->req = req;
	memcpy(&call->cmd, &req->cmd, sizeof(call->cmd));
	nvmf = &call->nvmf;
	nvmf->qpair = &link->qpair;
	nvmf->cmd = &call->cmd;
	nvmf->rsp = &call->rsp;
	return call;
}

static void call_exec(struct call *call, void *data, uint32_t length)
{
	struct spdk_nvmf_request *nvmf = &call->nvmf;

	memset(&call->rsp, 0, sizeof(call->rsp));
	nvmf->xfer = length ? spdk_nvmf_req_get_xfer(nvmf) : SPDK_NVME_DATA_NONE;
	nvmf->data = data;
	nvmf->length = length;
	nvmf->iov[0] = (struct iovec){data, length};
	nvmf->iovcnt = length > 0;
	nvmf->first_fused_req = NULL;
	nvmf->cmd_cb_fn = NULL;
	spdk_nvmf_request_exec(nvmf);
}

static void call_finish(struct call *call, uint16_t status, uint64_t result)
{
	SLIST_INSERT_HEAD(&spare_calls, call, link);
	opf_target.completed = true;
	opf_request_complete(call->req, status, result);
}

void opf_commands_fini(void)
{
	struct call *call;

	while ((call = SLIST_FIRST(&spare_calls))) {
		SLIST_REMOVE_HEAD(&spare_calls, link);
		free(call);
	}
}

/* SPDK lets an I/O queue join any controller of its subsystem, even one that is going. */
static struct opf_link *find_admin_queue(const struct opf_connect_data *identity)
{
	struct opf_link *link;

	TAILQ_FOREACH(link, &opf_target.links, link) {
		const struct opf_connect_data *own = &link->identity;

		if (link->conn.state == OPF_CONN_CONNECTED && link->conn.qid == 0 &&
		    link->qpair.state == SPDK_NVMF_QPAIR_ACTIVE &&
		    own->cntlid == identity->cntlid && strcmp(own->subnqn, identity->subnqn) == 0 &&
		    strcmp(own->hostnqn, identity->hostnqn) == 0 &&
		    memcmp(own->hostid, identity->hostid, sizeof(own->hostid)) == 0)
			return link;
	}
	return NULL;
}

/* Returns the status that refuses the Connect, or 0. */
static uint16_t connect_begin(struct opf_link *link, const struct opf_request *req)
{
	struct opf_connect_data *identity = &link->identity;

	if (req->length != sizeof(*identity))
		return OPF_SC_INVALID_FIELD;
	link->identified = false;
	memcpy(identity, req->data, sizeof(*identity));
	if (!memchr(identity->subnqn, 0, OPF_NQN_MAX + 1) ||
	    !memchr(identity->hostnqn, 0, OPF_NQN_MAX + 1))
		return OPF_SC_CONNECT_INVALID;
	if (!opf_access_allows_source(link))
		return OPF_SC_CONNECT_HOST;
	if (req->cmd.connect.qid) {
		link->admin = find_admin_queue(identity);
		if (!link->admin)
			return OPF_SC_CONNECT_INVALID;
		link->admin->io_queues++;
	}
	link->identified = link->connecting = true;
	return 0;
}

static void connect_end(struct opf_link *link, const struct call *call, bool success)
{
	link->connecting = false;
	if (!link->admin) {
		link->identity.cntlid = call->rsp.connect_rsp.status_code_specific.success.cntlid;
	} else if (!success) {
		link->admin->io_queues--;
		link->admin = NULL;
	} else if (!link->ending) {
		link->tenant = opf_tenants_acquire(spdk_nvmf_ctrlr_get_subsystem(link->qpair.ctrlr),
						   link->identity.hostnqn);
		if (!link->tenant)
			return opf_link_end(link, "out of memory");
		link->tenant->connections++;
		link->conn.tenant = &link->tenant->tenant;
	}
}

/* The bdev that a Read, Write or Compare goes to. NULL for other commands, and if there is none. */
static struct spdk_bdev *block_target(struct call *call)
{
	const struct opf_cmd *cmd = &call->req->cmd;
	struct spdk_io_channel *channel;
	struct spdk_bdev_desc *desc;
	struct spdk_bdev *bdev = NULL;

	if (cmd->opcode == OPF_OP_READ || cmd->opcode == OPF_OP_WRITE ||
	    cmd->opcode == OPF_OP_COMPARE)
		spdk_nvmf_request_get_bdev(cmd->nsid, &call->nvmf, &bdev, &desc, &channel);
	return bdev;
}

static void prepare_buffer(struct call *call)
{
	struct opf_request *req = call->req;
	struct spdk_bdev *bdev = block_target(call);
	uint64_t blocks = (req->cmd.cdw12 & 0xffff) + 1;

	/* Devices move as many bytes as the buffer holds, whatever the number of blocks. */
	if (bdev)
		req->length = opf_min(req->length, blocks * spdk_bdev_get_block_size(bdev));
	/* Some succeed without filling the buffer, which other tenants have used. */
	if (req->length && opf_cmd_direction(&req->cmd) == OPF_DIR_TO_HOST &&
	    !(bdev && opf_volume_fills_reads(bdev)))
		memset(req->data, 0, req->length);
}

void opf_command_execute(struct opf_request *req)
{
	struct opf_link *link = opf_link_of_conn(req->conn);
	struct call *call;
	uint16_t refusal = 0;

	if (link->qpair.state != SPDK_NVMF_QPAIR_ACTIVE) {
		opf_link_end(link, NULL);
		return opf_request_complete(req, SPDK_NVME_SC_ABORTED_SQ_DELETION, 0);
	}
	call = call_get(link, req);
	if (!call)
		return opf_request_complete(req, OPF_SC_INTERNAL, 0);
	if (link->conn.tenant)
		prepare_buffer(call);
	else if (opf_cmd_is_connect(&req->cmd))
		refusal = connect_begin(link, req);
	if (refusal)
		call_finish(call, refusal | OPF_STATUS_DO_NOT_RETRY, 0);
	else
		call_exec(call, req->data, req->length);
}

/* SPDK ignores Force Unit Access, so such a write is followed by a Flush. */
static bool needs_flush(const struct opf_link *link, const struct spdk_nvme_cmd *cmd)
{
	return link->conn.tenant && cmd->cdw12 & OPF_CDW12_FUA &&
	       (cmd->opc == OPF_OP_WRITE || cmd->opc == OPF_OP_WRITE_ZEROES);
}

static void flush(struct call *call)
{
	const struct opf_cmd *write = &call->req->cmd;

	if (call->nvmf.qpair->state != SPDK_NVMF_QPAIR_ACTIVE)
		return call_finish(call, SPDK_NVME_SC_ABORTED_SQ_DELETION, 0);
	call->cmd.nvme_cmd =
		(struct spdk_nvme_cmd){.opc = OPF_OP_FLUSH, .cid = write->cid, .nsid = write->nsid};
	call_exec(call, NULL, 0);
}

/* If SPDK refuses the second of two fused commands early on, it keeps the first for ever. */
static void release_first_fused(struct call *second)
{
	struct spdk_nvmf_qpair *qpair = second->nvmf.qpair;
	struct spdk_nvmf_request *first = qpair->first_fused_req;

	if (first && call_of(first)->req->partner == second->req) {
		qpair->first_fused_req = NULL;
		first->rsp->nvme_cpl.status.sc = SPDK_NVME_SC_ABORTED_FAILED_FUSED;
		spdk_nvmf_request_complete(first);
	}
}

int opf_command_complete(struct spdk_nvmf_request *nvmf)
{
	struct opf_link *link = opf_link_of(nvmf->qpair);
	struct call *call = call_of(nvmf);
	struct opf_cpl cpl;
	uint16_t status;

	memcpy(&cpl, &call->rsp, sizeof(cpl));
	status = cpl.status >> 1 & OPF_STATUS_MASK ? cpl.status >> 1 : 0;
	if (link->connecting)
		connect_end(link, call, !status);
	else if (call->req->partner)
		release_first_fused(call);
	if (!status && needs_flush(link, &call->cmd.nvme_cmd))
		flush(call);
	else if (call->req->lane == OPF_LANE_ADMIN)
		call_finish(call, status, cpl.dw0 | (uint64_t)cpl.dw1 << 32);
	else /* No I/O command has a result, and SPDK leaves a stale one there. */
		call_finish(call, status, 0);
	return 0;
}

/* SPDK gives a request back unanswered when its queue pair is going. */
int opf_command_drop(struct spdk_nvmf_request *nvmf)
{
	struct opf_link *link = opf_link_of(nvmf->qpair);

	link->connecting = false;
	opf_link_end(link, NULL);
	call_finish(call_of(nvmf), SPDK_NVME_SC_ABORTED_SQ_DELETION, 0);
	return 0;
}

void opf_command_abort(struct spdk_nvmf_qpair *qpair, struct spdk_nvmf_request *abort)
{
	struct opf_link *link = opf_link_of(qpair);

	if (opf_conn_abort(&link->conn, abort->cmd->nvme_cmd.cdw10_bits.abort.cid)) {
		abort->rsp->nvme_cpl.cdw0 = 0;
		/* The aborted command completes before the Abort does. */
		if (!link->conn.blocked)
			opf_link_write(link);
	}
	spdk_nvmf_request_complete(abort);
}
