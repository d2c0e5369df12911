/* A connection's life, and the requests that it owns. */
#include <stdlib.h>
#include <string.h>

#include "core/target/conn_private.h"

void opf_conn_init(struct opf_conn *conn, struct opf_engine *engine)
{
	memset(conn, 0, sizeof(*conn));
	conn->engine = engine;
	conn->depth = 1;
	conn->flow_control = true;
	conn->accepted_ns = engine->now_ns;
	TAILQ_INIT(&conn->active);
	TAILQ_INIT(&conn->spare);
	TAILQ_INIT(&conn->awaiting_drain);
	TAILQ_INIT(&conn->solicited);
	opf_window_init(&conn->window);
	opf_reader_init(&conn->reader, &opf_conn_reader_ops);
	opf_writer_init(&conn->writer, opf_conn_sent);
}

void opf_conn_leave(struct opf_conn *conn)
{
	if (conn->writers)
		TAILQ_REMOVE(conn->writers, conn, write_link);
	conn->writers = NULL;
	conn->engine = NULL;
}

void opf_conn_join(struct opf_conn *conn, struct opf_engine *engine)
{
	conn->engine = engine;
	opf_conn_schedule_write(conn);
}

struct opf_request *opf_conn_new_request(struct opf_conn *conn, const struct opf_cmd *cmd)
{
	struct opf_request *req = TAILQ_FIRST(&conn->spare);
	uint64_t *cids = &conn->cids[cmd->cid / 64], bit = UINT64_C(1) << cmd->cid % 64;

	if (req)
		TAILQ_REMOVE(&conn->spare, req, conn_link);
	else if (!(req = calloc(1, sizeof(*req))))
		return NULL;
	memset(req, 0, offsetof(struct opf_request, data_out));
	req->cmd = *cmd;
	req->conn = conn;
	req->arrived_ns = conn->engine->now_ns;
	req->sent_ns = conn->empty_ns ?: req->arrived_ns;
	req->owns_cid = !(*cids & bit);
	*cids |= bit;
	TAILQ_INSERT_TAIL(&conn->active, req, conn_link);
	conn->active_count++;
	return req;
}

void opf_request_release_cid(struct opf_request *req)
{
	if (req->owns_cid)
		req->conn->cids[req->cmd.cid / 64] &= ~(UINT64_C(1) << req->cmd.cid % 64);
	req->owns_cid = false;
}

void opf_conn_free_request(struct opf_request *req)
{
	struct opf_conn *conn = req->conn;

	if (req->lane == OPF_LANE_ADMIN) {
		conn->admin_bytes -= req->capacity;
	} else if (req->lane == OPF_LANE_LS) {
		opf_sched_release_ls(conn->tenant, req);
	} else if (req->lane == OPF_LANE_TC) {
		conn->tc_active--;
		if (req->picked_ns)
			opf_sched_end(conn->tenant, req, conn->engine->now_ns);
	}
	opf_request_release_cid(req);
	if (req->data)
		opf_request_drop_buffer(req, &conn->engine->pool);
	TAILQ_REMOVE(&conn->active, req, conn_link);
	conn->active_count--;
	if (conn->state == OPF_CONN_CLOSED)
		free(req);
	else
		TAILQ_INSERT_HEAD(&conn->spare, req, conn_link);
}

bool opf_conn_is_quiet(const struct opf_conn *conn)
{
	return conn->state == OPF_CONN_CONNECTED && conn->tenant && !conn->active_count &&
	       opf_writer_empty(&conn->writer) && !opf_reader_mid_pdu(&conn->reader);
}

bool opf_conn_has_started_requests(const struct opf_conn *conn)
{
	const struct opf_request *req;

	TAILQ_FOREACH(req, &conn->solicited, link) {
		if (req->lane == OPF_LANE_LS)
			return true;
	}
	return conn->executing;
}

/* A request that waits takes a buffer of the pool's when its turn comes. */
void opf_conn_set_direct(struct opf_conn *conn, bool direct)
{
	struct opf_request *req;

	conn->direct = direct;
	TAILQ_FOREACH(req, &conn->active, conn_link) {
		if (!direct && opf_request_is_direct(req) &&
		    (req->state == OPF_REQ_QUEUED || req->state == OPF_REQ_HELD))
			req->data = NULL;
	}
}

void opf_conn_share(struct opf_conn *conn, const struct opf_region *region, bool direct)
{
	conn->region = region;
	conn->direct = direct;
	conn->reader.digests = conn->writer.digests = conn->writer.pda = 0;
}

bool opf_conn_is_urgent(const struct opf_conn *conn)
{
	return !conn->tc_active && (conn->tenant->class == OPF_CLASS_LATENCY || conn->last_was_ls);
}

/* Takes `req` out of the queue that it waits in. False if it is in none. */
static bool dequeue(struct opf_request *req)
{
	if (req->state == OPF_REQ_HELD)
		TAILQ_REMOVE(&req->conn->awaiting_drain, req, link);
	else if (req->state == OPF_REQ_QUEUED || req->state == OPF_REQ_READY)
		opf_sched_remove(req->conn->tenant, req);
	else
		return false;
	return true;
}

bool opf_conn_abort(struct opf_conn *conn, uint16_t cid)
{
	struct opf_request *req;

	if (conn->state != OPF_CONN_CONNECTED)
		return false;
	TAILQ_FOREACH(req, &conn->active, conn_link) {
		if (req->owns_cid && req->cmd.cid == cid)
			break;
	}
	if (!req || req->partner || !dequeue(req))
		return false;
	opf_request_finish(req, OPF_SC_ABORTED, 0);
	return true;
}

void opf_conn_abort_waiting(struct opf_conn *conn)
{
	struct opf_request *req;

	TAILQ_FOREACH(req, &conn->active, conn_link) {
		if (req->state != OPF_REQ_EXECUTING && req->state != OPF_REQ_FINISHED)
			req->status = req->status ?: OPF_SC_ABORTED;
	}
}

const char *opf_conn_overdue(const struct opf_conn *conn)
{
	const struct opf_engine_config *config = &conn->engine->config;
	uint64_t now = conn->engine->now_ns, stall = config->stall_timeout_ns;

	if (conn->state < OPF_CONN_CONNECTED &&
	    now - conn->accepted_ns > config->connect_timeout_ns)
		return "the host did not connect in time";
	if (conn->state != OPF_CONN_CONNECTED)
		return NULL;
	if (conn->blocked && now - conn->written_ns > stall)
		return "the host has stopped reading";
	if (conn->paused)
		return NULL;
	if (opf_reader_mid_pdu(&conn->reader) && now - conn->read_ns > stall)
		return "the host has stopped in the middle of a PDU";
	if (opf_conn_owes_data(conn) && now - conn->solicited_ns > stall)
		return "the host does not send the data of its writes";
	if (conn->unpaired && now - conn->read_ns > stall)
		return "the host does not send the second of two fused commands";
	return NULL;
}

void opf_conn_close(struct opf_conn *conn)
{
	struct opf_request *req, *next;

	if (conn->state == OPF_CONN_CLOSED)
		return;
	conn->state = OPF_CONN_CLOSED;
	if (conn->tenant && opf_conn_owes_data(conn))
		conn->tenant->unstoppable -= opf_conn_capsule_room(conn);
	opf_reader_stop(&conn->reader);
	opf_writer_clear(&conn->writer);
	opf_conn_schedule_write(conn);
	opf_window_init(&conn->window);
	opf_conn_watch_window(conn);
	for (req = TAILQ_FIRST(&conn->active); req; req = next) {
		next = TAILQ_NEXT(req, conn_link);
		if (req->state != OPF_REQ_EXECUTING) {
			dequeue(req);
			opf_conn_free_request(req);
		}
	}
	for (req = TAILQ_FIRST(&conn->spare); req; req = next) {
		next = TAILQ_NEXT(req, conn_link);
		free(req);
	}
}
