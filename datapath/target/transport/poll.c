/*
 * The transport's turn on the reactor.
 *
 * LS work is done whenever it is seen. TC work is done a batch at a time: one is read and started,
 * and on a later turn what has finished is written. The sockets are looked at before each batch, so
 * an LS request waits for one at most, and TC is put off for one turn at most.
 */
#include <sys/epoll.h>

#include "target/device/bypass.h"
#include "target/thread/sleep.h"
#include "target/transport/transport.h"

#define MAX_EVENTS 256
/* What a system call counts for in a batch, besides its bytes. */
#define CALL_COST (8 * OPF_KIB)
#define URGENT_CALLS 64
/* SPDK delivers eight completions between two turns. This many turns empty a full device. */
#define MAX_YIELDS 16
/* Between looks at the sockets while only rings are busy. It is less than a wake-up takes. */
#define LOOK_NS (20 * OPF_NS_PER_US)
/* Rings have no system calls to save, and their hosts can work on one batch during the next. */
#define RING_BATCH (128 * OPF_KIB)
#define SWEEP_NS (100 * OPF_NS_PER_MS)

static void stay_awake(void)
{
	opf_stay_awake(opf_reactor.engine.now_ns + opf_reactor.spin_ns);
}

/* Keep-alives do not count: a few hundred idle hosts would never let the target sleep. */
static void note_traffic(const struct opf_link *link)
{
	if (link->conn.tenant)
		stay_awake();
	if (link->conn.tenant && !link->conn.region)
		opf_reactor.tcp_ns = opf_reactor.engine.now_ns;
}

static size_t read_links(struct opf_link_list *list, size_t budget)
{
	struct opf_link *link, *last = TAILQ_LAST(list, opf_link_list);
	size_t cost = 0;

	while (cost < budget && (link = TAILQ_FIRST(list))) {
		note_traffic(link);
		cost += CALL_COST + opf_link_read(link);
		if (link == last)
			break;
	}
	return cost;
}

static size_t write_links(struct opf_conn_list *list, size_t budget)
{
	struct opf_conn *conn;
	size_t cost = 0;

	while (cost < budget && (conn = TAILQ_FIRST(list))) {
		note_traffic(opf_link_of_conn(conn));
		cost += CALL_COST + opf_link_write(opf_link_of_conn(conn));
	}
	return cost;
}

static bool write_urgent(void)
{
	return write_links(&opf_reactor.engine.urgent_writers, URGENT_CALLS * CALL_COST);
}

static bool is_idle(void)
{
	const struct opf_engine *engine = &opf_reactor.engine;

	return !engine->ls_executing && !engine->tc_executing && TAILQ_EMPTY(&opf_reactor.held) &&
	       TAILQ_EMPTY(&opf_reactor.urgent_readers) && TAILQ_EMPTY(&opf_reactor.bulk_readers) &&
	       TAILQ_EMPTY(&engine->urgent_writers) && TAILQ_EMPTY(&engine->bulk_writers) &&
	       TAILQ_EMPTY(&opf_reactor.polled) && TAILQ_EMPTY(&opf_reactor.paused_readers);
}

static void note_events(struct opf_link *link, uint32_t events)
{
	if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
		link->hung_up = true;
	if (link->conn.region)
		return opf_shm_handle_doorbell(link);
	if (events & EPOLLIN || link->hung_up)
		opf_link_set_readable(link, true);
	if (events & EPOLLOUT && link->conn.blocked)
		opf_conn_written(&link->conn, 0, false);
}

static bool only_rings_are_busy(void)
{
	return !TAILQ_EMPTY(&opf_reactor.polled) &&
	       opf_reactor.engine.now_ns - opf_reactor.tcp_ns > opf_reactor.spin_ns;
}

static void look_at_sockets(void)
{
	struct epoll_event events[MAX_EVENTS];
	int timeout = is_idle() ? opf_sleep_begin(opf_reactor.engine.now_ns) : 0;
	int count = epoll_wait(opf_reactor.epoll_fd, events, MAX_EVENTS, timeout);
	bool has_shm_event = false;

	if (timeout) {
		opf_reactor.engine.now_ns = opf_clock_ns();
		opf_sleep_end(opf_reactor.engine.now_ns);
	}
	opf_reactor.looked_ns = opf_reactor.engine.now_ns;
	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr == &opf_reactor.shm_listener)
			has_shm_event = true;
		else if (events[i].data.ptr)
			note_events(events[i].data.ptr, events[i].events);
	}
	/* Last, since it replaces sockets that the events are about. */
	if (has_shm_event)
		opf_shm_listener_serve();
}

/* One in each turn: it is either read again, or goes to the end of the list. */
static void look_at_paused(void)
{
	struct opf_link *link = TAILQ_FIRST(&opf_reactor.paused_readers);

	if (link) {
		opf_link_set_readable(link, false);
		opf_link_set_readable(link, true);
	}
}

static bool start_batch(void)
{
	uint32_t batch =
		opf_min(opf_reactor.batch, only_rings_are_busy() ? RING_BATCH : UINT32_MAX);
	bool read;

	look_at_paused();
	read = read_links(&opf_reactor.bulk_readers, batch);
	opf_reactor.write_next = true;
	if (!opf_engine_dispatch(&opf_reactor.engine, batch))
		return read;
	stay_awake();
	return true;
}

static bool write_batch(void)
{
	opf_reactor.write_next = false;
	return write_links(&opf_reactor.engine.bulk_writers, opf_reactor.batch);
}

static const char *overdue(const struct opf_link *link)
{
	const struct opf_engine *engine = &opf_reactor.engine;

	if (link->authenticating &&
	    engine->now_ns - link->conn.accepted_ns > engine->config.connect_timeout_ns)
		return "the host did not authenticate in time";
	return opf_conn_overdue(&link->conn);
}

static void sweep(void)
{
	struct opf_link *link, *next;

	opf_reactor.sweep_ns = opf_reactor.engine.now_ns + SWEEP_NS;
	TAILQ_FOREACH_SAFE(link, &opf_reactor.links, link, next) {
		const char *why = overdue(link);

		if (why)
			opf_link_end(link, why);
		else if (!link->conn.qid)
			opf_events_ask_spdk(link);
	}
}

/* While completions pour in, let them: an LS one may be among them, and the batch stays whole. */
static bool yield_to_completions(void)
{
	const struct opf_engine *engine = &opf_reactor.engine;
	bool more = opf_reactor.completed && (engine->ls_executing || engine->tc_executing);

	opf_reactor.completed = false;
	opf_reactor.yields = more && opf_reactor.yields < MAX_YIELDS ? opf_reactor.yields + 1 : 0;
	return opf_reactor.yields;
}

int opf_reactor_poll(void)
{
	struct opf_engine *engine = &opf_reactor.engine;
	bool busy = opf_bypass_complete(), ends_turn;
	uint32_t ls_before = engine->ls_executing;

	engine->now_ns = opf_clock_ns();
	busy |= write_urgent();
	ends_turn = yield_to_completions() || (opf_reactor.write_next && write_batch());
	/* Before any write can start, and before SPDK can hear that a volume's I/O has ended. */
	opf_engine_end_zcopy(engine);
	if (ends_turn)
		return 1;
	if (!only_rings_are_busy() || engine->now_ns - opf_reactor.looked_ns >= LOOK_NS)
		look_at_sockets();
	opf_shm_poll();
	busy |= read_links(&opf_reactor.urgent_readers, URGENT_CALLS * CALL_COST) > 0;
	busy |= write_urgent();

	/* A fast device has the answer to a new LS request ready by the next turn. */
	opf_reactor.tc_deferred = !opf_reactor.tc_deferred && engine->ls_executing > ls_before;
	if (!opf_reactor.tc_deferred)
		busy |= start_batch();
	if (engine->now_ns >= opf_reactor.sweep_ns)
		sweep();
	if (!TAILQ_EMPTY(&opf_reactor.held))
		opf_commands_resume();
	if (!SLIST_EMPTY(&opf_reactor.fencing))
		opf_reservations_resume();
	opf_links_reap();
	return busy;
}
