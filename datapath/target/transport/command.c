/* Hands requests to SPDK's generic layer, and guards it against what it does not check. */
#include "target/transport/command.h"

#include "spdk/env.h"
#include "spdk/nvmf_cmd.h"

#include "target/transport/transport.h"
#include "target/volume/volume.h"

/* No host uses this command ID, so no Abort finds our own event request. */
#define OWN_CID 0xffff

/*
 * A request while SPDK has it. SPDK's structure is large, so a core reuses a few of them, which
 * stay in the CPU's cache.
 */
struct opf_call {
	struct spdk_nvmf_request nvmf;
	union nvmf_h2c_msg cmd;
	union nvmf_c2h_msg rsp;
	struct opf_request *req; /* NULL for our own event request. */
	uint8_t *stored;	 /* What a Compare has read. */
	uint32_t fua_bytes;	 /* How much of a Write the device makes durable by itself. */
	SLIST_ENTRY(opf_call) link;
};

/* The call of `opf_reactor.submitting`, if that is a Write which the device may make durable. */
static __thread struct opf_call *fua_call;

static struct opf_call *call_of(struct spdk_nvmf_request *nvmf)
{
	return opf_container_of(nvmf, struct opf_call, nvmf);
}

static struct opf_call *call_get(struct opf_link *link, const struct opf_cmd *cmd,
				 struct opf_request *req)
{
	struct opf_call *call = SLIST_FIRST(&opf_reactor.spare_calls);
	struct spdk_nvmf_request *nvmf;

	if (call)
		SLIST_REMOVE_HEAD(&opf_reactor.spare_calls, link);
	else if (!(call = calloc(1, sizeof(*call))))
		return NULL;
	call->req = req;
	call->fua_bytes = 0;
	memcpy(&call->cmd, cmd, sizeof(call->cmd));
	nvmf = &call->nvmf;
	nvmf->qpair = &link->qpair;
	nvmf->cmd = &call->cmd;
	nvmf->rsp = &call->rsp;
	return call;
}

static void call_exec(struct opf_call *call, void *data, uint32_t length)
{
	struct spdk_nvmf_request *nvmf = &call->nvmf;

	memset(&call->rsp, 0, sizeof(call->rsp));
	nvmf->xfer = length ? spdk_nvmf_req_get_xfer(nvmf) : SPDK_NVME_DATA_NONE;
	nvmf->length = length;
	nvmf->iov[0] = (struct iovec){data, length};
	nvmf->iovcnt = length > 0;
	nvmf->first_fused_req = NULL;
	nvmf->cmd_cb_fn = NULL;
	opf_compat_request_exec(nvmf);
}

/* Frees the call for reuse. Returns its request, which has yet to be completed. */
static struct opf_request *call_put(struct opf_call *call)
{
	if (call->stored) {
		spdk_dma_free(call->stored);
		call->stored = NULL;
	}
	SLIST_INSERT_HEAD(&opf_reactor.spare_calls, call, link);
	/*
	 * Read the clock for the first completion since the last poll, as the device may have taken
	 * long.
	 */
	if (!opf_reactor.completed)
		opf_reactor.engine.now_ns = opf_clock_ns();
	opf_reactor.completed = true;
	return call->req;
}

static void call_finish(struct opf_call *call, uint16_t status, uint64_t result)
{
	struct opf_request *req = call_put(call);

	if (req)
		opf_request_complete(req, status, result);
	else
		opf_events_spdk_answered(opf_link_of(call->nvmf.qpair), status, result);
}

void opf_commands_fini(void)
{
	struct opf_call *call;

	while ((call = SLIST_FIRST(&opf_reactor.spare_calls))) {
		SLIST_REMOVE_HEAD(&opf_reactor.spare_calls, link);
		free(call);
	}
}

static bool moves_blocks(const struct opf_cmd *cmd)
{
	return cmd->opcode == OPF_OP_READ || cmd->opcode == OPF_OP_WRITE ||
	       cmd->opcode == OPF_OP_COMPARE;
}

/* `ns` is the namespace of a Read, Write or Compare, and NULL for any other command. */
static void prepare_buffer(struct opf_request *req, const struct opf_namespace *ns)
{
	uint64_t blocks = (req->cmd.cdw12 & 0xffff) + 1;

	/* Devices move as many bytes as the buffer holds, whatever the number of blocks. */
	if (ns)
		req->length = opf_min(req->length, blocks * ns->block_size);
	/* Some devices succeed without filling the buffer, which may hold another tenant's data. */
	if (req->length && opf_cmd_direction(&req->cmd) == OPF_DIR_TO_HOST &&
	    !(ns && ns->fills_reads))
		memset(req->data, 0, req->length);
}

/*
 * Returns the command's namespace, or NULL. In that case it clears the NSID, so that SPDK finds
 * none either, even if one is being added.
 */
static const struct opf_namespace *namespace_of(struct opf_link *link, struct opf_call *call)
{
	struct spdk_nvme_cmd *cmd = &call->cmd.nvme_cmd;
	const struct opf_namespace *ns;

	if (cmd->opc == OPF_OP_FABRICS)
		return NULL;
	ns = opf_link_namespace(link, cmd->nsid);
	cmd->nsid = ns ? ns->nsid : 0;
	return ns;
}

static bool is_atomic(const struct opf_cmd *cmd, const struct opf_namespace *ns)
{
	return !moves_blocks(cmd) || (cmd->cdw12 & 0xffff) < ns->acwu;
}

/*
 * The status that keeps an I/O command from its namespace, or 0. The first of two fused commands
 * decides for both, since SPDK would wait for ever for a second that it does not get.
 */
static uint16_t refusal(struct opf_request *req, const struct opf_namespace *ns)
{
	struct opf_request *second = req->partner;

	if (!second)
		return opf_cmd_needs(&req->cmd) & ~ns->access ? OPF_SC_RESERVATION_CONFLICT : 0;
	if (req->cmd.flags & OPF_CMD_FUSE_SECOND)
		return req->status;
	if (!(ns->access & OPF_MAY_WRITE))
		return second->status = OPF_SC_RESERVATION_CONFLICT;
	if (is_atomic(&req->cmd, ns) && is_atomic(&second->cmd, ns))
		return 0;
	second->status = OPF_SC_FUSED_FAILED;
	return OPF_SC_ATOMIC_WRITE_UNIT;
}

/* Runs a Compare as a read, since SPDK's own Compare has buffers of 64 KiB at most. */
static void compare(struct opf_call *call)
{
	call->stored = spdk_dma_zmalloc(call->req->length, 4 * OPF_KIB, NULL);
	if (!call->stored)
		return call_finish(call, OPF_SC_INTERNAL, 0);
	call->cmd.nvme_cmd.opc = OPF_OP_READ;
	call_exec(call, call->stored, call->req->length);
}

/*
 * Dataset Management. SPDK answers an empty range, and one past the end, with Internal Error. NVMe
 * wants the first ignored and the second to fail with LBA Out of Range.
 */

static unsigned range_count(const struct spdk_nvme_cmd *cmd, uint32_t length)
{
	unsigned count = (cmd->cdw10 & UINT8_MAX) + 1;

	return length >= count * sizeof(struct spdk_nvme_dsm_range) ? count : 0;
}

static void drop_empty_ranges(struct spdk_nvme_cmd *cmd, void *data, uint32_t length)
{
	struct spdk_nvme_dsm_range *ranges = data;
	unsigned count = range_count(cmd, length), kept = 0;

	for (unsigned i = 0; i < count; i++) {
		if (ranges[i].length)
			ranges[kept++] = ranges[i];
	}
	if (kept)
		cmd->cdw10 = kept - 1;
	else if (count)
		cmd->cdw11 = 0; /* All its ranges were empty, so it asks for nothing. */
}

/* `bdev` may be NULL. */
static bool has_range_past_end(const struct spdk_nvmf_request *nvmf, const struct spdk_bdev *bdev)
{
	const struct spdk_nvme_dsm_range *ranges = nvmf->iov[0].iov_base;
	const struct spdk_nvme_cmd *cmd = &nvmf->cmd->nvme_cmd;

	for (unsigned i = 0; bdev && i < range_count(cmd, nvmf->length); i++) {
		uint64_t blocks = spdk_bdev_get_num_blocks(bdev), first = ranges[i].starting_lba;

		if (first >= blocks || ranges[i].length > blocks - first)
			return true;
	}
	return false;
}

/* Force Unit Access (FUA). SPDK passes on neither that bit nor a write cache that is off. */

static bool must_be_durable(const struct opf_link *link, const struct spdk_nvme_cmd *cmd)
{
	return link->conn.tenant && (cmd->opc == OPF_OP_WRITE || cmd->opc == OPF_OP_WRITE_ZEROES) &&
	       (cmd->cdw12 & OPF_CDW12_FUA || link->admin->controller.writes_through);
}

/* SPDK may submit an older write from inside this call, so the buffer and the place must match. */
bool opf_command_take_fua(const struct spdk_bdev_io *io)
{
	const struct opf_request *req = fua_call ? fua_call->req : NULL;
	uint64_t first_block, skipped;

	if (!req)
		return false;
	first_block = req->cmd.cdw10 | (uint64_t)req->cmd.cdw11 << 32;
	skipped = (uintptr_t)io->u.bdev.iovs[0].iov_base - (uintptr_t)req->data;
	if (skipped >= req->length ||
	    opf_bdev_io_offset(io) != first_block * io->bdev->blocklen + skipped)
		return false;
	fua_call->fua_bytes += opf_bdev_io_length(io);
	return true;
}

static bool needs_flush(const struct opf_link *link, const struct opf_call *call)
{
	return must_be_durable(link, &call->cmd.nvme_cmd) &&
	       (!call->fua_bytes || call->fua_bytes != call->req->length);
}

static void submit_io(struct opf_link *link, struct opf_call *call)
{
	const struct opf_namespace *ns = namespace_of(link, call);
	struct opf_request *req = call->req;
	uint16_t status;

	/*
	 * The volume has moved to another core. End the controller, so that the host reconnects
	 * there.
	 */
	if (ns && ns->is_elsewhere) {
		opf_io_queue_end_controller(link, "its device is on another core now");
		return call_finish(call, SPDK_NVME_SC_ABORTED_SQ_DELETION, 0);
	}
	if (ns && (status = refusal(req, ns)))
		return call_finish(call, status | OPF_DO_NOT_RETRY, 0);
	if (ns && ns->is_volume && opf_opcode_is_reservation(req->cmd.opcode) && !req->partner)
		return opf_reservations_execute(call_put(call));
	prepare_buffer(req, moves_blocks(&req->cmd) ? ns : NULL);
	if (req->cmd.opcode == OPF_OP_DATASET)
		drop_empty_ranges(&call->cmd.nvme_cmd, req->data, req->length);
	opf_reactor.submitting = req;
	if (opf_request_writes(req) && !req->partner && must_be_durable(link, &call->cmd.nvme_cmd))
		fua_call = call;
	if (req->cmd.opcode == OPF_OP_COMPARE && ns && req->length && !req->partner)
		compare(call);
	else
		call_exec(call, req->data, req->length);
	opf_reactor.submitting = NULL;
	fua_call = NULL;
}

void opf_command_submit(struct opf_request *req)
{
	struct opf_link *link = opf_link_of_conn(req->conn);
	struct opf_call *call = NULL;
	uint16_t status = OPF_SC_INTERNAL;
	bool lacks_shm = link->shm.required && !link->conn.region;

	if (opf_compat_qpair_is_active(&link->qpair) && !lacks_shm) {
		if (!link->conn.tenant && opf_admin_take(link, req))
			return;
		call = call_get(link, &req->cmd, req);
	} else {
		opf_link_end(link,
			     lacks_shm ? "its tenant has channel shm, and it uses TCP" : NULL);
		status = SPDK_NVME_SC_ABORTED_SQ_DELETION;
	}
	if (call && link->conn.tenant)
		return submit_io(link, call);
	if (call)
		return call_exec(call, req->data, req->length);
	if (link->connecting)
		opf_connect_failed(link);
	opf_request_complete(req, status, 0);
}

void opf_command_request_event(struct opf_link *link)
{
	static const struct opf_cmd cmd = {
		.opcode = OPF_OP_EVENT_REQUEST, .flags = OPF_CMD_USES_SGL, .cid = OWN_CID};
	struct opf_call *call =
		opf_compat_qpair_is_active(&link->qpair) ? call_get(link, &cmd, NULL) : NULL;

	if (call)
		call_exec(call, NULL, 0);
	else
		opf_events_spdk_answered(link, OPF_SC_INTERNAL, 0);
}

void opf_command_return(struct opf_request *req, uint16_t status, uint64_t result)
{
	opf_reactor.engine.now_ns = opf_clock_ns();
	opf_request_complete(req, status, result);
	if (!opf_reactor.group)
		opf_links_reap();
}

void opf_command_hold(struct opf_request *req)
{
	TAILQ_INSERT_TAIL(&opf_reactor.waiting_connects, req, link);
}

/*
 * A Connect is held for the poller, since it may move its connection to another core. That cannot
 * be done inside a call from the engine.
 */
void opf_command_execute(struct opf_request *req)
{
	if (opf_cmd_is_connect(&req->cmd))
		opf_command_hold(req);
	else if (opf_cmd_is_auth(&req->cmd))
		opf_link_dhchap_execute(req);
	else if (opf_cmd_is_offer(&req->cmd) && req->conn->tenant)
		opf_shm_offer(req);
	else if (opf_cmd_is_claim(&req->cmd) && req->conn->tenant)
		opf_shm_claim(req);
	else
		opf_command_submit(req);
}

void opf_commands_resume(void)
{
	struct opf_request_list held = TAILQ_HEAD_INITIALIZER(held);
	struct opf_request *req;

	TAILQ_CONCAT(&held, &opf_reactor.waiting_connects, link);
	while ((req = TAILQ_FIRST(&held))) {
		TAILQ_REMOVE(&held, req, link);
		opf_connect_begin(req);
	}
}

static void flush(struct opf_call *call)
{
	const struct opf_cmd *write = &call->req->cmd;

	if (!opf_compat_qpair_is_active(call->nvmf.qpair))
		return call_finish(call, SPDK_NVME_SC_ABORTED_SQ_DELETION, 0);
	call->cmd.nvme_cmd =
		(struct spdk_nvme_cmd){.opc = OPF_OP_FLUSH, .cid = write->cid, .nsid = write->nsid};
	call_exec(call, NULL, 0);
}

/* If SPDK refuses the second of two fused commands early on, it keeps the first for ever. */
static void release_first_fused(struct opf_call *second)
{
	struct spdk_nvmf_qpair *qpair = second->nvmf.qpair;
	struct spdk_nvmf_request *first = qpair->first_fused_req;

	if (first && call_of(first)->req->partner == second->req) {
		qpair->first_fused_req = NULL;
		first->rsp->nvme_cpl.status.sc = SPDK_NVME_SC_ABORTED_FAILED_FUSED;
		spdk_nvmf_request_complete(first);
	}
}

/* Valid only while SPDK completes the call. Returns NULL if the namespace has gone. */
static struct spdk_bdev *bdev_of(struct opf_call *call)
{
	struct spdk_io_channel *channel;
	struct spdk_bdev_desc *desc;
	struct spdk_bdev *bdev;

	spdk_nvmf_request_get_bdev(call->cmd.nvme_cmd.nsid, &call->nvmf, &bdev, &desc, &channel);
	return bdev;
}

/* The result is always 0: no I/O command has one, and SPDK leaves a stale value there. */
static void complete_io(struct opf_link *link, struct opf_call *call, uint16_t status)
{
	const struct opf_request *req = call->req;
	struct opf_volume *volume;

	if (req->partner)
		release_first_fused(call);
	if (!status && needs_flush(link, call))
		return flush(call);
	if (!status && call->stored && memcmp(call->stored, req->data, req->length) != 0)
		status = OPF_SC_COMPARE_FAILURE | OPF_DO_NOT_RETRY;
	if (status == OPF_SC_INTERNAL && req->cmd.opcode == OPF_OP_DATASET &&
	    has_range_past_end(&call->nvmf, bdev_of(call)))
		status = SPDK_NVME_SC_LBA_OUT_OF_RANGE | OPF_DO_NOT_RETRY;
	/* A flush has found that writes were lost. A retry would not bring them back. */
	if (status == OPF_SC_WRITE_FAULT) {
		status |= OPF_DO_NOT_RETRY;
		if (link->ending && (volume = opf_volume_of(bdev_of(call))))
			opf_volume_flush_undelivered(volume);
	}
	call_finish(call, status, 0);
}

void opf_command_complete(struct spdk_nvmf_request *nvmf)
{
	struct opf_link *link = opf_link_of(nvmf->qpair);
	struct opf_call *call = call_of(nvmf);
	struct opf_cpl cpl;
	uint16_t status;
	uint64_t result;

	memcpy(&cpl, &call->rsp, sizeof(cpl));
	status = cpl.status >> 1 & OPF_STATUS_MASK ? cpl.status >> 1 : 0;
	result = cpl.dw0 | (uint64_t)cpl.dw1 << 32;
	if (call->req && call->req->lane != OPF_LANE_ADMIN)
		return complete_io(link, call, status);
	if (link->connecting && status)
		opf_connect_failed(link);
	else if (link->connecting)
		result = opf_connect_succeeded(link, result);
	else if (call->req && !status && !link->conn.qid)
		return opf_admin_complete(link, call_put(call), result);
	call_finish(call, status, result);
}

/* SPDK gives a request back unanswered when its queue pair is going. */
void opf_command_drop(struct spdk_nvmf_request *nvmf)
{
	struct opf_link *link = opf_link_of(nvmf->qpair);

	link->connecting = false;
	opf_link_end(link, NULL);
	call_finish(call_of(nvmf), SPDK_NVME_SC_ABORTED_SQ_DELETION, 0);
}

void opf_command_abort(struct spdk_nvmf_qpair *qpair, struct spdk_nvmf_request *abort)
{
	struct opf_link *link = opf_link_of(qpair);
	uint16_t cid = abort->cmd->nvme_cmd.cdw10_bits.abort.cid;

	if (opf_events_abort(link, cid) || opf_conn_abort(&link->conn, cid)) {
		abort->rsp->nvme_cpl.cdw0 = 0;
		/* The aborted command completes before the Abort does. */
		if (!link->conn.blocked)
			opf_link_write(link, OPF_CONTROL_WRITE);
	}
	spdk_nvmf_request_complete(abort);
}
