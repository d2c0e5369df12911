/*
 * The transport's poller, which SPDK calls over and over on each reactor.
 *
 * LS work is done as soon as it is seen, and TC work a batch at a time (batch.c). The LS links are
 * read before each batch, and between two of its steps whenever a time slice has passed (slice.h).
 * A turn of control work may follow (control.c).
 *
 * SPDK polls the devices between two of our polls. So while a device has requests, a poll does only
 * one step, and the next poll goes on with the batch.
 */
#include <sys/epoll.h>

#include "target/copy/copier.h"
#include "target/thread/sleep.h"
#include "target/transport/transport.h"

#define MAX_EVENTS 256
#define URGENT_BATCH (64 * OPF_CALL_COST)
/* SPDK delivers eight completions between two polls. This many polls empty a full device. */
#define MAX_YIELDS 16
/* How often epoll is asked while only rings are busy. It is less than a wake-up takes. */
#define EPOLL_INTERVAL_NS (20 * OPF_NS_PER_US)
#define CHECK_NS (100 * OPF_NS_PER_MS)

void opf_reactor_stay_awake(void)
{
	opf_stay_awake(opf_reactor.engine.now_ns + opf_reactor.spin_ns);
}

static bool write_urgent(void)
{
	return opf_links_write(&opf_reactor.engine.urgent_writers, URGENT_BATCH);
}

static bool is_executing(void)
{
	return opf_reactor.engine.ls_executing || opf_reactor.engine.tc_executing;
}

static bool is_idle(void)
{
	const struct opf_engine *engine = &opf_reactor.engine;

	return !is_executing() && TAILQ_EMPTY(&opf_reactor.waiting_connects) &&
	       !opf_control_is_pending() && TAILQ_EMPTY(&opf_reactor.urgent_readers) &&
	       TAILQ_EMPTY(&opf_reactor.bulk_readers) && TAILQ_EMPTY(&engine->urgent_writers) &&
	       TAILQ_EMPTY(&engine->bulk_writers) && TAILQ_EMPTY(&opf_reactor.polled) &&
	       TAILQ_EMPTY(&opf_reactor.paused_readers) && !opf_engine_waits_for_device(engine);
}

static void handle_events(struct opf_link *link, uint32_t events)
{
	if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
		link->hung_up = true;
	if (link->conn.region)
		return opf_shm_handle_doorbell(link);
	if (events & EPOLLIN || link->hung_up)
		opf_link_set_readable(link, true);
	if (events & EPOLLOUT && link->conn.blocked)
		opf_link_resume_writing(link);
}

bool opf_reactor_has_only_rings(void)
{
	return !TAILQ_EMPTY(&opf_reactor.polled) &&
	       opf_reactor.engine.now_ns - opf_reactor.tcp_ns > opf_reactor.spin_ns;
}

/* Returns the time up to which it has seen all that has arrived. */
static uint64_t poll_sockets(void)
{
	struct epoll_event events[MAX_EVENTS];
	int timeout = is_idle() ? opf_sleep_begin(opf_reactor.engine.now_ns) : 0;
	int count = epoll_wait(opf_reactor.epoll_fd, events, MAX_EVENTS, timeout);
	uint64_t seen_ns = opf_reactor.engine.now_ns;
	bool has_shm_event = false, has_vm_ended = false;

	if (timeout) {
		opf_reactor.engine.now_ns = opf_clock_ns();
		opf_sleep_end(opf_reactor.engine.now_ns);
		/* What ended the sleep has only just arrived, unless the sleep was overdue. */
		seen_ns = opf_min(opf_reactor.engine.now_ns, seen_ns + timeout * OPF_NS_PER_MS);
		opf_reactor.looked_ns = seen_ns;
	}
	opf_reactor.epoll_ns = opf_reactor.engine.now_ns;
	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr == &opf_reactor.shm_listener)
			has_shm_event = true;
		else if (events[i].data.ptr == &opf_reactor.vm_ended)
			has_vm_ended = true;
		else if (events[i].data.ptr)
			handle_events(events[i].data.ptr, events[i].events);
	}
	if (has_vm_ended)
		opf_shm_end_dead_guests();
	/* This comes last, since it replaces sockets that the events above refer to. */
	if (has_shm_event)
		opf_shm_listener_serve();
	return seen_ns;
}

/*
 * Checks one paused link in each poll. It either becomes readable again, or goes to the end of the
 * list.
 */
static void retry_paused(void)
{
	struct opf_link *link = TAILQ_FIRST(&opf_reactor.paused_readers);

	if (link) {
		opf_link_set_readable(link, false);
		opf_link_set_readable(link, true);
	}
}

static const char *overdue(const struct opf_link *link)
{
	const struct opf_engine *engine = &opf_reactor.engine;

	if (opf_link_dhchap_has_failed(link))
		return "the host has not proved its DH-HMAC-CHAP key";
	if (link->conn.authenticating &&
	    engine->now_ns - link->conn.accepted_ns > engine->config.connect_timeout_ns)
		return "the host did not authenticate in time";
	return opf_conn_overdue(&link->conn);
}

static void check_deadlines(void)
{
	struct opf_link *link, *next;

	opf_reactor.next_check_ns = opf_reactor.engine.now_ns + CHECK_NS;
	TAILQ_FOREACH_SAFE(link, &opf_reactor.links, link, next) {
		const char *why = overdue(link);

		if (why)
			opf_link_end(link, why);
		else if (!link->conn.qid)
			opf_events_ask_spdk(link);
	}
}

/*
 * Whether to return to SPDK, because it is still delivering completions. An LS completion may be
 * among them, and the batch's responses can then be written together.
 */
static bool yield_to_completions(void)
{
	const struct opf_engine *engine = &opf_reactor.engine;
	bool more = opf_reactor.completed && is_executing() &&
		    !opf_slice_is_over(&engine->slice, engine->now_ns);

	opf_reactor.completed = false;
	opf_reactor.yields = more && opf_reactor.yields < MAX_YIELDS ? opf_reactor.yields + 1 : 0;
	return opf_reactor.yields;
}

static bool read_urgent(void)
{
	uint64_t seen_ns = opf_reactor.looked_ns;

	if (!opf_reactor_has_only_rings() ||
	    opf_reactor.engine.now_ns - opf_reactor.epoll_ns >= EPOLL_INTERVAL_NS)
		seen_ns = poll_sockets();
	opf_shm_poll();
	opf_reactor.looked_ns = seen_ns;
	return opf_links_read(&opf_reactor.urgent_readers, URGENT_BATCH) > 0;
}

/* Reads LS requests, and answers at once those that a memory device has served. */
static bool serve_urgent(void)
{
	bool busy = read_urgent();

	busy |= opf_bypass_complete();
	busy |= write_urgent();
	opf_slice_begin(&opf_reactor.engine.slice, opf_reactor.engine.now_ns);
	return busy;
}

/* Takes steps until the batch has ended or a device has requests. Returns whether it took any. */
static bool serve_bulk(void)
{
	struct opf_engine *engine = &opf_reactor.engine;
	struct opf_batch *batch = &opf_reactor.progress;
	bool busy = false;

	retry_paused();
	do {
		busy |= opf_batch_step(batch);
		/* A link with TC work may have LS requests too. */
		write_urgent();
		if (opf_batch_is_done(batch)) {
			*batch = (struct opf_batch){0};
			break;
		}
		if (!is_executing() && opf_slice_is_over(&engine->slice, engine->now_ns))
			serve_urgent();
	} while (!is_executing());
	opf_engine_end_zcopy(engine);
	return busy;
}

/*
 * What is not hosts' I/O: deadlines, authentication, copies, Connects, reservation commands that
 * wait, and links that have ended.
 */
static void do_housekeeping(void)
{
	if (opf_reactor.engine.now_ns >= opf_reactor.next_check_ns)
		check_deadlines();
	opf_auth_poll();
	opf_copiers_poll();
	if (!TAILQ_EMPTY(&opf_reactor.waiting_connects))
		opf_commands_resume();
	if (!SLIST_EMPTY(&opf_reactor.fencing))
		opf_reservations_resume();
	opf_links_reap();
}

/* A busy poll counts until the next one, since devices submit what it has started in between. */
static void begin_poll(struct opf_engine *engine)
{
	engine->now_ns = opf_clock_ns();
	engine->busy_ns += opf_reactor.was_busy ? engine->now_ns - opf_reactor.polled_ns : 0;
	opf_reactor.polled_ns = engine->now_ns;
	opf_control_charge();
}

/*
 * A device with a short queue would run dry while the sockets are served, so the requests that wait
 * for its room go first.
 */
static bool refill_devices(void)
{
	struct opf_engine *engine = &opf_reactor.engine;

	if (opf_reactor.refilled || !opf_engine_waits_for_device(engine))
		return opf_reactor.refilled = false;
	serve_urgent();
	return opf_reactor.refilled = opf_batch_dispatch();
}

static bool serve(struct opf_engine *engine)
{
	const uint32_t ls_before = engine->ls_executing;
	bool busy = write_urgent();

	if (yield_to_completions() || refill_devices())
		return true;
	busy |= serve_urgent();
	/* A device gets a new LS request only between two polls. TC work is never put off twice. */
	opf_reactor.was_deferred = engine->ls_executing > ls_before && !opf_reactor.was_deferred;
	if (!opf_reactor.was_deferred) {
		busy |= serve_bulk();
		busy |= opf_control_poll();
	}
	do_housekeeping();
	return busy;
}

int opf_reactor_poll(void)
{
	struct opf_engine *engine = &opf_reactor.engine;
	bool busy = opf_bypass_complete();

	begin_poll(engine);
	busy |= serve(engine);
	/*
	 * Zero-copy reads that are still unsent get their copies now, before SPDK can learn that a
	 * volume has no I/O left, and remove it.
	 */
	opf_engine_end_zcopy(engine);
	return opf_reactor.was_busy = busy;
}
