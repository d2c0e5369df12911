/* The target's end of one NVMe/TCP connection, which is one queue pair. */
#ifndef OPF_CONN_H
#define OPF_CONN_H

#include "core/target/engine.h"
#include "core/wire/reader.h"
#include "core/wire/region.h"

enum opf_conn_state {
	OPF_CONN_NEW,	     /* Waiting for the ICReq. */
	OPF_CONN_NEGOTIATED, /* Waiting for a Connect that succeeds. */
	OPF_CONN_CONNECTED,  /* Serving commands. */
	OPF_CONN_FAILED,     /* At most a termination request is left to write. */
	OPF_CONN_CLOSED,     /* Only executing requests are left. */
};

struct opf_conn {
	struct opf_engine *engine;
	/*
	 * The owner sets this before it completes an I/O queue's Connect, or the last command of
	 * its authentication. NULL on others.
	 */
	struct opf_tenant *tenant;
	enum opf_conn_state state;
	bool opf;	     /* The host speaks oPF. */
	bool authenticating; /* Its owner sets this, and only commands of authentication pass. */
	bool flow_control;   /* Completions carry the submission queue's head. */
	bool blocked;	     /* The socket is full. */
	bool paused;	     /* Its owner leaves what the host sends in the socket. */
	bool was_quiet; /* An admin queue that has had nothing for a while, until it is answered. */
	bool last_was_ls;
	uint8_t lone_run; /* How many commands in a row have found the queue empty. */
	const atomic_bool *writes_through; /* Its controller's write cache is off. May be NULL. */
	bool window_grew; /* A command has joined the window since its deadline was set. */
	uint16_t qid, depth, sq_head;
	uint32_t features; /* The oPF features that both ends have. */
	uint32_t advice;   /* The window, class and credit that were last sent to the host. */
	uint64_t advised_ns;
	uint16_t mark;			 /* Its owner sets this, as it marks the socket. */
	uint16_t advised_mark;		 /* The one that was last sent to the host. */
	const struct opf_region *region; /* NULL on TCP. */
	bool direct;			 /* Its device can use the region's memory. */

	struct opf_request_list active, spare, awaiting_drain, solicited;
	struct opf_request *incoming, *unpaired;
	uint32_t active_count, tc_active, executing, urgent_pdus;
	size_t admin_bytes;
	size_t overtaken; /* The bytes of LS reads that have passed TC PDUs since one was last sent.
			   */
	struct opf_window window;

	struct opf_conn_list *writers; /* The engine's list that it is in, if any. */
	TAILQ_ENTRY(opf_conn) write_link, window_link;
	uint64_t drain_deadline_ns; /* 0 while no window is open. */
	/* Its owner sets this before a read: the last time that it knew the socket to be empty. */
	uint64_t empty_ns;
	uint64_t blocked_ns; /* When the socket was last full. */
	uint64_t accepted_ns, read_ns, written_ns, solicited_ns;

	struct opf_reader reader;
	struct opf_writer writer;
	struct opf_out control_out;
	struct opf_pdu_init init;
	uint64_t cids[(UINT16_MAX + 1) / 64];
};

void opf_conn_init(struct opf_conn *conn, struct opf_engine *engine);

/*
 * A connection that has no tenant or is quiet holds nothing of its engine's, so it can leave one
 * and join another, with its requests and what it has yet to write.
 */
void opf_conn_leave(struct opf_conn *conn);
void opf_conn_join(struct opf_conn *conn, struct opf_engine *engine);

/* Consumes bytes received into the vectors that opf_reader_vectors() gave for `conn->reader`. */
void opf_conn_received(struct opf_conn *conn, const struct iovec iov[2], size_t length);

/*
 * Notes a write of the vectors that opf_writer_vectors() gave for `conn->writer`. If the socket is
 * `full`, the connection leaves the engine's lists until a later call, of any length, says not.
 */
void opf_conn_written(struct opf_conn *conn, size_t length, bool full);

/* Whether it is an I/O queue with nothing under way in either direction. */
bool opf_conn_is_quiet(const struct opf_conn *conn);

/*
 * From now on a quiet connection's PDUs are bare headers, and its data is in `region`. That must
 * last until nothing executes. Unless `direct`, all data is copied through the pool.
 */
void opf_conn_share(struct opf_conn *conn, const struct opf_region *region, bool direct);

/* Changes `direct`, while nothing executes. */
void opf_conn_set_direct(struct opf_conn *conn, bool direct);

/* Whether any request is in the device, or will get there without its scheduler. */
bool opf_conn_has_started_requests(const struct opf_conn *conn);

/* Whether what an I/O queue sends next is probably LS, so that its socket should be read first. */
bool opf_conn_is_urgent(const struct opf_conn *conn);

static inline bool opf_conn_owes_data(const struct opf_conn *conn)
{
	return !TAILQ_EMPTY(&conn->solicited);
}

/* The most data that its capsules can carry at one time. */
static inline size_t opf_conn_capsule_room(const struct opf_conn *conn)
{
	return (size_t)conn->depth * conn->engine->config.capsule_size;
}

/*
 * Whether its socket should not be read until its tenant has less write data waiting. A connection
 * with no TC request waiting has a higher limit, or those that owe data could starve it.
 */
static inline bool opf_conn_must_pause(const struct opf_conn *conn)
{
	const struct opf_tenant *tenant = conn->tenant;

	return tenant && tenant->spilled >= tenant->spill_limit && !conn->region &&
	       !opf_conn_owes_data(conn) && opf_tenant_is_backlogged(tenant) &&
	       (conn->tc_active ||
		tenant->spilled >= (OPF_SPILL_OVERRUN + 1) * tenant->spill_limit);
}

/* The time for which a socket was not read is not held against its host. */
static inline void opf_conn_set_paused(struct opf_conn *conn, bool paused)
{
	if (conn->paused && !paused)
		conn->read_ns = conn->engine->now_ns;
	conn->paused = paused;
}

/* Completes command `cid` as aborted if it has not started. Returns whether it did. */
bool opf_conn_abort(struct opf_conn *conn, uint16_t cid);

/* Has every command that has not started fail as aborted, when its turn comes. */
void opf_conn_abort_waiting(struct opf_conn *conn);

/* Why the connection has missed a deadline and should be closed, or NULL. */
const char *opf_conn_overdue(const struct opf_conn *conn);

/*
 * Drops every request that is not executing. Once `executing` is 0 too, nothing refers to `conn`.
 */
void opf_conn_close(struct opf_conn *conn);

#endif
