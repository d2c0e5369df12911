/*
 * Takes a request from its arrival to the back end. LS requests go straight there, and TC requests
 * go through the scheduler.
 */
#include <stdlib.h>
#include <string.h>

#include "core/target/classify.h"
#include "core/target/conn_private.h"
#include "core/target/local.h"

void opf_engine_init(struct opf_engine *engine, const struct opf_engine_ops *ops)
{
	*engine = (struct opf_engine){
		.ops = ops,
		.config.max_io_size = OPF_POOL_MAX_BUFFER,
		.config.capsule_size = 16 * OPF_KIB,
		.config.drain_timeout_ns = 5 * OPF_NS_PER_MS,
		.config.connect_timeout_ns = 10 * OPF_NS_PER_S,
		.config.stall_timeout_ns = 30 * OPF_NS_PER_S,
		.pool.size = 256 * OPF_MIB,
		.pool.quota = 4 * OPF_MIB,
	};
	TAILQ_INIT(&engine->schedulers);
	TAILQ_INIT(&engine->urgent_writers);
	TAILQ_INIT(&engine->bulk_writers);
	TAILQ_INIT(&engine->control_writers);
	TAILQ_INIT(&engine->open_windows);
}

void opf_engine_add_scheduler(struct opf_engine *engine, struct opf_scheduler *scheduler)
{
	TAILQ_INSERT_TAIL(&engine->schedulers, scheduler, link);
}

static void count_executing(struct opf_request *req, int change)
{
	struct opf_conn *conn = req->conn;

	conn->executing += change;
	if (req->lane == OPF_LANE_LS)
		conn->engine->ls_executing += change;
	else if (req->lane == OPF_LANE_TC)
		conn->engine->tc_executing += change;
}

static void execute(struct opf_request *req)
{
	struct opf_conn *conn = req->conn;

	req->state = OPF_REQ_EXECUTING;
	req->since_ns = conn->engine->now_ns;
	if (req->shared && !opf_request_is_direct(req) &&
	    opf_cmd_direction(&req->cmd) == OPF_DIR_TO_TARGET)
		memcpy(req->data, req->shared, req->length);
	count_executing(req, +1);
	if (req->lane != OPF_LANE_ADMIN)
		opf_sched_started(conn->tenant, req);
	conn->engine->ops->execute(req);
}

/* Fused commands reach the back end back to back, or not at all. */
static void run_pair(struct opf_request *req)
{
	bool is_first = req->cmd.flags & OPF_CMD_FUSE_FIRST;
	struct opf_request *first = is_first ? req : req->partner;
	struct opf_request *second = first->partner;

	if (req->partner->state != OPF_REQ_PARKED) {
		req->state = OPF_REQ_PARKED;
	} else if (first->status || second->status) {
		opf_request_finish(first, first->status ?: OPF_SC_FUSED_FAILED, 0);
		opf_request_finish(second, second->status ?: OPF_SC_FUSED_FAILED, 0);
	} else {
		execute(first);
		execute(second);
	}
}

/* Moves on a request that has its buffer. */
static void start(struct opf_request *req)
{
	if (req->missing)
		opf_request_solicit(req);
	else if (req->partner)
		run_pair(req);
	else if (req->status)
		opf_request_finish(req, req->status, 0);
	else
		execute(req);
}

void opf_request_data_arrived(struct opf_request *req)
{
	if (req->lane != OPF_LANE_TC)
		return start(req);
	opf_fair_data_arrived(&req->conn->tenant->scheduler->fair, req);
	opf_sched_enqueue(req->conn->tenant, req, OPF_REQ_READY, req->conn->engine->now_ns);
}

/* Admin commands never reach a device, so they use the heap and cannot starve or be starved. */
static void admit_admin(struct opf_request *req)
{
	struct opf_conn *conn = req->conn;

	if (!req->data && req->length) {
		if (conn->admin_bytes < conn->engine->pool.quota)
			req->data = calloc(1, req->length);
		if (!req->data)
			return opf_request_finish(req, OPF_SC_INTERNAL, 0);
		req->capacity = req->length;
	}
	req->lane = OPF_LANE_ADMIN;
	conn->admin_bytes += req->capacity;
	start(req);
}

static void admit_tc(struct opf_request *req)
{
	struct opf_conn *conn = req->conn;

	req->lane = OPF_LANE_TC;
	conn->tc_active++;
	conn->last_was_ls = false;
	if (req->in_window && !req->partner && conn->engine->config.execute_on_drain) {
		req->state = OPF_REQ_HELD;
		TAILQ_INSERT_TAIL(&conn->awaiting_drain, req, link);
	} else {
		opf_sched_enqueue(conn->tenant, req, OPF_REQ_QUEUED, conn->engine->now_ns);
	}
}

static void admit_io(struct opf_request *req, enum opf_wish wish)
{
	struct opf_conn *conn = req->conn;
	struct opf_tenant *tenant = conn->tenant;
	uint64_t now_ns = conn->engine->now_ns;

	req->wants_ls = wish == OPF_WISH_LS;
	if (wish == OPF_WISH_TC || !opf_tenant_under_caps(tenant, now_ns))
		return admit_tc(req);
	if (opf_classify_must_yield(req) ||
	    !opf_sched_admit_ls(tenant, req, &conn->engine->pool, now_ns)) {
		tenant->stats.demoted += req->wants_ls;
		if (req->wants_ls && opf_request_is_single_io(req))
			tenant->demoted_ns = now_ns;
		return admit_tc(req);
	}
	req->lane = OPF_LANE_LS;
	conn->last_was_ls = true;
	opf_slice_note_request(&conn->engine->slice, tenant->p99_target.target_ns, now_ns);
	start(req);
}

/* Pairs fused commands. Returns true if that has disposed of `req`, and may set its status. */
static bool admit_fused(struct opf_request *req)
{
	struct opf_conn *conn = req->conn;
	struct opf_request *first = conn->unpaired;
	uint8_t fuse = req->cmd.flags & OPF_CMD_FUSE_MASK;

	conn->unpaired = NULL;
	if (first && fuse == OPF_CMD_FUSE_SECOND && !req->status) {
		first->partner = req;
		req->partner = first;
		admit_tc(first);
		admit_tc(req);
		return true;
	}
	if (first)
		opf_request_finish(first,
				   fuse == OPF_CMD_FUSE_SECOND ? OPF_SC_FUSED_FAILED :
								 OPF_SC_FUSED_MISSING,
				   0);
	if (!fuse || req->status)
		return false;
	if (!conn->tenant || fuse == OPF_CMD_FUSE_MASK || req->cmd.opcode == OPF_OP_FABRICS) {
		req->status = OPF_SC_INVALID_FIELD;
	} else if (fuse == OPF_CMD_FUSE_SECOND) {
		req->status = OPF_SC_FUSED_MISSING;
	} else {
		req->state = OPF_REQ_UNPAIRED;
		conn->unpaired = req;
	}
	return !req->status;
}

/* Such a command on an I/O queue is about the queue itself, and is no work of its tenant's. */
static bool is_for_transport(const struct opf_cmd *cmd)
{
	return opf_cmd_is_offer(cmd) || opf_cmd_is_claim(cmd) || opf_cmd_is_auth(cmd);
}

static void route(struct opf_request *req, uint8_t flags)
{
	struct opf_tenant *tenant = req->conn->tenant;

	req->kind = opf_classify_kind(req);
	req->priority = opf_classify_priority(req, flags);
	if (admit_fused(req))
		return;
	if (req->status)
		opf_request_finish(req, req->status, 0);
	else if (!tenant || is_for_transport(&req->cmd))
		admit_admin(req);
	else
		admit_io(req, opf_classify(req, flags));
}

static void release_held(struct opf_conn *conn)
{
	struct opf_request *req;

	while ((req = TAILQ_FIRST(&conn->awaiting_drain))) {
		TAILQ_REMOVE(&conn->awaiting_drain, req, link);
		opf_sched_enqueue(conn->tenant, req, OPF_REQ_QUEUED, conn->engine->now_ns);
	}
}

void opf_request_admit(struct opf_request *req, uint8_t flags)
{
	struct opf_conn *conn = req->conn;
	bool in_window = flags & OPF_PDU_TC && !is_for_transport(&req->cmd);
	bool drain = in_window && flags & OPF_PDU_DRAIN;

	req->in_window = in_window;
	if (in_window) {
		opf_window_join(&conn->window, &req->member, drain);
		conn->window_grew = true;
	}
	route(req, flags);
	if (drain)
		release_held(conn);
}

static void set_drain_deadline(struct opf_conn *conn, uint64_t deadline_ns)
{
	if (conn->drain_deadline_ns)
		TAILQ_REMOVE(&conn->engine->open_windows, conn, window_link);
	conn->drain_deadline_ns = deadline_ns;
	if (deadline_ns)
		TAILQ_INSERT_TAIL(&conn->engine->open_windows, conn, window_link);
}

static void close_window(struct opf_conn *conn)
{
	set_drain_deadline(conn, 0);
	opf_window_close(&conn->window);
	release_held(conn);
	opf_conn_complete_windows(conn);
}

void opf_conn_watch_window(struct opf_conn *conn)
{
	struct opf_engine *engine = conn->engine;

	if (conn->state != OPF_CONN_CONNECTED || !opf_window_is_open(&conn->window))
		set_drain_deadline(conn, 0);
	else if (conn->active_count >= conn->depth)
		close_window(conn);
	else if (!conn->drain_deadline_ns || conn->window_grew)
		set_drain_deadline(conn, engine->now_ns + engine->config.drain_timeout_ns);
	conn->window_grew = false;
}

size_t opf_engine_dispatch(struct opf_engine *engine, uint32_t batch, uint32_t step)
{
	struct opf_scheduler *scheduler;
	struct opf_request *req;
	struct opf_conn *conn;
	size_t total = 0;

	while ((conn = TAILQ_FIRST(&engine->open_windows)) &&
	       conn->drain_deadline_ns <= engine->now_ns)
		close_window(conn);
	engine->has_fair_ls = false;
	TAILQ_FOREACH(scheduler, &engine->schedulers, link) {
		uint32_t cost = 0;

		opf_sched_tick(scheduler, engine->now_ns, engine->busy_ns);
		engine->has_fair_ls |= scheduler->fair.congestion.serves_ls;
		while (cost < step &&
		       (req = opf_sched_next(scheduler, &engine->pool, batch, engine->now_ns))) {
			/* Asking for data takes no time worth counting. */
			cost += req->missing ? 1 : opf_sched_size(req);
			(req->conn ? start : opf_local_start)(req);
		}
		total += cost;
	}
	return total;
}

bool opf_engine_waits_for_device(const struct opf_engine *engine)
{
	const struct opf_scheduler *scheduler;

	TAILQ_FOREACH(scheduler, &engine->schedulers, link) {
		if (scheduler->fair.config.enabled && scheduler->fair.limited)
			return true;
		if (opf_sched_has_plugin(scheduler) && scheduler->backlogged)
			return true;
	}
	return false;
}

static void connected(struct opf_conn *conn, const struct opf_cmd *cmd)
{
	conn->state = OPF_CONN_CONNECTED;
	conn->qid = cmd->connect.qid;
	conn->depth = opf_min(cmd->connect.sq_size + 1, UINT16_MAX);
	conn->flow_control = !(cmd->connect.attributes & OPF_CONNECT_NO_FLOW_CONTROL);
	conn->sq_head = 1;
}

void opf_request_complete(struct opf_request *req, uint16_t status, uint64_t result)
{
	struct opf_conn *conn = req->conn;

	count_executing(req, -1);
	req->status = status;
	if (req->lane != OPF_LANE_ADMIN) {
		req->device_ns = conn->engine->now_ns - req->since_ns;
		conn->tenant->stats.device_ns += req->device_ns;
		opf_sched_completed(conn->tenant, req, conn->engine->now_ns);
		if (req->picked_ns)
			opf_sched_end(conn->tenant, req, conn->engine->now_ns);
	}
	if (conn->state == OPF_CONN_CLOSED)
		return opf_conn_free_request(req);
	if (conn->state == OPF_CONN_NEGOTIATED && !status)
		connected(conn, &req->cmd);
	opf_request_finish(req, status, result);
}
