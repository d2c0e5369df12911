/* What the target does with each PDU from a host. Nothing in one is trusted. */
#include <stdlib.h>
#include <string.h>

#include "core/target/conn_private.h"

static struct opf_conn *conn_of(struct opf_reader *reader)
{
	return opf_container_of(reader, struct opf_conn, reader);
}

static void end_connection(struct opf_conn *conn, const char *why)
{
	conn->state = OPF_CONN_FAILED;
	opf_reader_stop(&conn->reader);
	opf_conn_schedule_write(conn);
	conn->engine->ops->failed(conn, why);
}

/* Returns NULL, as a header handler does for data that it does not want. */
static void *fail(struct opf_conn *conn, enum opf_fatal status, const char *why)
{
	opf_writer_terminate(&conn->writer, &conn->control_out, OPF_PDU_C2H_TERM, status,
			     &conn->reader.pdu);
	end_connection(conn, why);
	return NULL;
}

static void *init_header(struct opf_conn *conn, const struct opf_pdu_init *init, uint32_t length)
{
	uint8_t digests = init->digests & (OPF_PDU_HEADER_DIGEST | OPF_PDU_DATA_DIGEST);

	if (length || init->pda > OPF_MAX_PDA)
		return fail(conn, OPF_FATAL_HEADER_FIELD, "malformed ICReq");
	if (init->version)
		return fail(conn, OPF_FATAL_PARAMETER, "unknown PDU format version");
	conn->state = OPF_CONN_NEGOTIATED;
	conn->opf = init->magic == OPF_MAGIC;
	conn->features = conn->opf ? init->features & OPF_FEATURES : 0;
	conn->reader.digests = conn->writer.digests = digests;
	conn->writer.pda = init->pda;
	conn->writer.chunk = conn->engine->config.chunk_size;
	conn->init = (struct opf_pdu_init){
		.common.type = OPF_PDU_IC_RESP,
		.digests = digests,
		.limit = conn->engine->config.max_io_size,
		.features = conn->features,
		.magic = conn->opf ? OPF_MAGIC : 0,
	};
	opf_writer_push_init(&conn->writer, &conn->control_out, &conn->init);
	opf_conn_schedule_write(conn);
	return NULL;
}

/* Whether the command's own account of its data agrees with the `carried` bytes in its capsule. */
static bool capsule_agrees(const struct opf_cmd *cmd, uint32_t carried)
{
	if (opf_cmd_direction(cmd) != OPF_DIR_TO_TARGET || cmd->sgl_type != OPF_SGL_IN_CAPSULE)
		return !carried;
	return cmd->sgl_offset <= carried && cmd->sgl_length <= carried - cmd->sgl_offset;
}

/*
 * The host can change the region at any time. So only the blocks of a plain read or write, which
 * nothing parses, stay there. The data of any other command is copied before it is used.
 */
static uint16_t plan_shared(struct opf_request *req)
{
	const struct opf_cmd *cmd = &req->cmd;
	const struct opf_conn *conn = req->conn;

	if (cmd->sgl_type != OPF_SGL_SHARED)
		return OPF_SC_SGL_TYPE;
	if (cmd->sgl_length > conn->engine->config.max_io_size ||
	    !opf_region_holds(conn->region, cmd->sgl_offset, cmd->sgl_length))
		return OPF_SC_SGL_LENGTH;
	req->length = cmd->sgl_length;
	req->shared = conn->region->data + cmd->sgl_offset;
	if (conn->direct && opf_request_is_single_io(req) && !(cmd->flags & OPF_CMD_FUSE_MASK))
		req->data = req->shared;
	return 0;
}

/* Sets what `req` transfers, or returns the status that it fails with. */
static uint16_t plan_transfer(struct opf_request *req)
{
	const struct opf_cmd *cmd = &req->cmd;
	enum opf_direction direction = opf_cmd_direction(cmd);

	if (direction == OPF_DIR_NONE || !cmd->sgl_length)
		return 0;
	if (direction == OPF_DIR_BOTH)
		return OPF_SC_INVALID_OPCODE;
	if (req->conn->region)
		return plan_shared(req);
	if (cmd->sgl_type != OPF_SGL_TRANSPORT &&
	    (cmd->sgl_type != OPF_SGL_IN_CAPSULE || direction != OPF_DIR_TO_TARGET))
		return OPF_SC_SGL_TYPE;
	if (cmd->sgl_length > req->conn->engine->config.max_io_size)
		return OPF_SC_SGL_LENGTH;
	req->length = cmd->sgl_length;
	if (direction == OPF_DIR_TO_TARGET && cmd->sgl_type == OPF_SGL_TRANSPORT)
		req->missing = req->length;
	return 0;
}

/*
 * Data in a capsule cannot wait in the socket, where it would hold up whatever follows it. Past its
 * tenant's quota it waits on the heap, until opf_conn_must_pause().
 */
static void *capsule_buffer(struct opf_request *req, uint32_t carried)
{
	struct opf_conn *conn = req->conn;
	struct opf_pool *pool = &conn->engine->pool;

	/* Capsules must not use up the buffers that the requests queued ahead of them need. */
	if (conn->tenant && pool->in_use < pool->size / 2) {
		size_t *account = &conn->tenant->buffer_bytes[OPF_ACCOUNT_CAPSULE];

		req->data = opf_pool_get(pool, account, carried);
		req->account = req->data ? account : NULL;
	}
	req->capacity = carried;
	if (req->data)
		return req->data;
	req->data = malloc(carried);
	if (!req->data) {
		req->status = OPF_SC_INTERNAL;
	} else if (conn->tenant) {
		req->spilled = &conn->tenant->spilled;
		*req->spilled += carried;
	}
	return req->data;
}

static void *command_header(struct opf_conn *conn, const struct opf_pdu_command *pdu,
			    uint32_t carried)
{
	uint32_t limit = conn->tenant ? conn->engine->config.capsule_size : OPF_ADMIN_CAPSULE_DATA;
	struct opf_request *req;

	if (carried > (conn->region ? 0 : limit))
		return fail(conn, OPF_FATAL_LIMIT, "too much data in a capsule");
	if (!capsule_agrees(&pdu->cmd, carried))
		return fail(conn, OPF_FATAL_HEADER_FIELD,
			    "a capsule does not carry the data that its command describes");
	if (conn->active_count >= conn->depth)
		return fail(conn, OPF_FATAL_SEQUENCE, "more commands than the queue holds");
	conn->incoming = req = opf_conn_new_request(conn, &pdu->cmd);
	if (!req)
		return fail(conn, OPF_FATAL_LIMIT, "out of memory");
	if (++conn->sq_head >= conn->depth)
		conn->sq_head = 0;

	if (!req->owns_cid)
		req->status = OPF_SC_CID_CONFLICT;
	else if (opf_cmd_is_connect(&req->cmd) == (conn->state == OPF_CONN_CONNECTED))
		req->status = OPF_SC_SEQUENCE;
	else if (conn->authenticating && !opf_cmd_is_auth(&req->cmd))
		req->status = OPF_SC_AUTH_REQUIRED;
	else
		req->status = plan_transfer(req);
	/* SPDK's host forgets its event requests, and reuses their IDs for the shutdown. */
	if (!conn->qid && req->cmd.opcode == OPF_OP_EVENT_REQUEST)
		opf_request_release_cid(req);
	return carried && req->length ? capsule_buffer(req, carried) : NULL;
}

static void command_end(struct opf_conn *conn, uint8_t flags, bool intact)
{
	struct opf_request *req = conn->incoming;

	if (!intact)
		req->status = OPF_SC_TRANSPORT;
	req->host_ns = conn->engine->now_ns - req->arrived_ns;
	if (req->data && !req->shared && req->cmd.sgl_offset)
		memmove(req->data, req->data + req->cmd.sgl_offset, req->length);
	opf_request_admit(req, conn->opf && conn->tenant ? flags : 0);
}

static void *data_header(struct opf_conn *conn, const struct opf_pdu_data *pdu, uint32_t length)
{
	struct opf_request *req;

	TAILQ_FOREACH(req, &conn->solicited, link) {
		if (req->cmd.cid == pdu->cid)
			break;
	}
	if (!req || pdu->tag != pdu->cid || req->data_out.queued)
		return fail(conn, OPF_FATAL_SEQUENCE, "data that was not asked for");
	if (!length || pdu->length != length)
		return fail(conn, OPF_FATAL_HEADER_FIELD, "a data PDU misstates its length");
	if (pdu->offset != req->length - req->missing || length > req->missing)
		return fail(conn, OPF_FATAL_OUT_OF_RANGE, "data outside the range that is due");
	conn->incoming = req;
	return req->data + pdu->offset;
}

static void data_end(struct opf_conn *conn, uint32_t length, bool intact)
{
	struct opf_request *req = conn->incoming;

	if (!intact)
		req->status = OPF_SC_TRANSPORT;
	conn->solicited_ns = conn->engine->now_ns;
	req->missing -= length;
	if (!req->missing) {
		opf_request_count_transfer(req);
		req->host_ns += conn->engine->now_ns - req->since_ns;
		TAILQ_REMOVE(&conn->solicited, req, link);
		if (conn->tenant && !opf_conn_owes_data(conn))
			conn->tenant->unstoppable -= opf_conn_capsule_room(conn);
		opf_request_data_arrived(req);
	}
}

static void *on_header(struct opf_reader *reader, const union opf_pdu_header *pdu, uint32_t length)
{
	struct opf_conn *conn = conn_of(reader);

	if (pdu->common.type == OPF_PDU_H2C_TERM) {
		opf_writer_clear(&conn->writer);
		end_connection(conn, "the host sent a termination request");
		return NULL;
	}
	if ((pdu->common.type == OPF_PDU_IC_REQ) != (conn->state == OPF_CONN_NEW))
		return fail(conn, OPF_FATAL_SEQUENCE, "a connection starts with one ICReq");
	switch (pdu->common.type) {
	case OPF_PDU_IC_REQ:
		return init_header(conn, &pdu->init, length);
	case OPF_PDU_COMMAND:
		return command_header(conn, &pdu->command, length);
	case OPF_PDU_H2C_DATA:
		return data_header(conn, &pdu->data, length);
	default:
		return fail(conn, OPF_FATAL_HEADER_FIELD, "a PDU type that hosts do not send");
	}
}

static void on_end(struct opf_reader *reader, const union opf_pdu_header *pdu, bool intact)
{
	if (pdu->common.type == OPF_PDU_COMMAND)
		command_end(conn_of(reader), pdu->common.flags, intact);
	else if (pdu->common.type == OPF_PDU_H2C_DATA)
		data_end(conn_of(reader), pdu->data.length, intact);
}

static void on_fatal(struct opf_reader *reader, enum opf_fatal status, const char *why)
{
	fail(conn_of(reader), status, why);
}

const struct opf_reader_ops opf_conn_reader_ops = {on_header, on_end, on_fatal};

void opf_conn_received(struct opf_conn *conn, const struct iovec iov[2], size_t length)
{
	conn->read_ns = conn->engine->now_ns;
	opf_reader_received(&conn->reader, iov, length);
	opf_conn_watch_window(conn);
}
