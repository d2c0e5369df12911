/* Making progress: polled, blocking, or from an event loop. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "host/lib/host.h"

/* How soon a host sees that it has been connected again. */
#define RECOVERY_TICK_MS 2

/*
 * A callback that polls may give the host a new queue, so no pointer to the queue is kept across a
 * callback.
 */
int opf_host_reap(struct opf_host *host)
{
	const struct opf_command *command;
	struct opf_outcome outcome;
	int count = 0;

	for (; host->recovery && opf_recovery_reap(host, &outcome); count++) {
		if (outcome.callback)
			outcome.callback(outcome.argument, -ECONNRESET);
	}
	for (; (command = opf_queue_next_done(&host->io->queue)); count++) {
		if (host->recovery)
			opf_recovery_note(host, command);
		opf_queue_reap(&host->io->queue, &outcome);
		if (outcome.callback)
			outcome.callback(outcome.argument, outcome.status);
	}
	return count;
}

void opf_host_serve_admin(struct opf_host *host)
{
	struct opf_queue *admin = &host->admin->queue;
	struct opf_outcome outcome;

	opf_channel_send(host->admin);
	opf_channel_receive(host->admin);
	while (opf_queue_reap(admin, &outcome)) {
		if (outcome.callback)
			outcome.callback(outcome.argument, outcome.status);
	}
	if (admin->error)
		opf_queue_fail(&host->io->queue, admin->error, admin->why);
}

int opf_host_submit_admin(struct opf_host *host, const struct opf_cmd *cmd, void *data,
			  uint32_t length, opf_callback callback, void *argument)
{
	struct opf_command *command =
		opf_queue_submit(&host->admin->queue, cmd, data, length, OPF_PRIORITY_LS);

	if (!command)
		return host->admin->queue.error ?: -EAGAIN;
	command->callback = callback;
	command->argument = argument;
	return 0;
}

static void arm_timer(const struct opf_host *host)
{
	/* A time of zero would disarm it. */
	uint64_t ns = host->tick_ns ?: 1;
	struct itimerspec when = {.it_value = {ns / OPF_NS_PER_S, ns % OPF_NS_PER_S}};

	timerfd_settime(host->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void tick(struct opf_host *host, uint64_t now)
{
	const struct opf_cmd keep_alive = {.opcode = OPF_OP_KEEP_ALIVE};

	if (now >= host->keep_alive_ns &&
	    opf_host_submit_admin(host, &keep_alive, NULL, 0, NULL, NULL) == 0)
		host->keep_alive_ns = now + host->keep_alive_ms * OPF_NS_PER_MS / 4;
	/* One tick, however long it took: the application may not have polled meanwhile. */
	opf_queue_check_timeouts(&host->admin->queue, OPF_TICK_MS, host->timeout_ms);
	opf_queue_check_timeouts(&host->io->queue, OPF_TICK_MS, host->timeout_ms);
	opf_host_serve_admin(host);
	host->tick_ns = now + OPF_TICK_MS * OPF_NS_PER_MS;
	if (host->timer_fd >= 0)
		arm_timer(host);
}

static void watch_output(struct opf_host *host)
{
	bool wanted = opf_channel_has_output(host->io);
	struct epoll_event event = {.events = wanted ? EPOLLIN | EPOLLOUT : EPOLLIN};

	if (host->epoll_fd >= 0 && wanted != host->watching_output &&
	    epoll_ctl(host->epoll_fd, EPOLL_CTL_MOD, host->io->fd, &event) == 0)
		host->watching_output = wanted;
}

/* The event loop's descriptor stays the same, whatever it watches. */
static void recover(struct opf_host *host, uint64_t now)
{
	struct epoll_event readable = {.events = EPOLLIN};

	if (host->epoll_fd >= 0 && host->io->fd >= 0)
		epoll_ctl(host->epoll_fd, EPOLL_CTL_DEL, host->io->fd, NULL);
	host->watching_output = false;
	if (opf_recovery_step(host) && host->epoll_fd >= 0 &&
	    epoll_ctl(host->epoll_fd, EPOLL_CTL_ADD, host->io->fd, &readable))
		opf_queue_fail(&host->io->queue, -errno, "the new connection cannot be watched");
	host->tick_ns = now + RECOVERY_TICK_MS * OPF_NS_PER_MS;
	if (host->timer_fd >= 0)
		arm_timer(host);
}

static int progress(struct opf_host *host, bool receive)
{
	uint64_t now = opf_clock_ns();
	bool due;
	int count;

	opf_channel_begin_poll(host->io, now);
	if (opf_queue_is_holding(&host->io->queue))
		recover(host, now);
	due = now >= host->tick_ns;
	if (due || host->epoll_fd >= 0)
		opf_channel_check(host->io, host->epoll_fd >= 0);
	if (receive || due)
		opf_channel_receive(host->io);
	if (due)
		tick(host, now);
	count = opf_host_reap(host);
	opf_queue_flush(&host->io->queue, false);
	opf_channel_send(host->io);
	/* Sending can finish requests too: by failing, or by letting go of their buffers. */
	while (opf_queue_next_done(&host->io->queue)) {
		count += opf_host_reap(host);
		opf_queue_flush(&host->io->queue, false);
	}
	watch_output(host);
	/* It has only just failed. */
	if (opf_queue_is_holding(&host->io->queue) && host->io->fd >= 0) {
		recover(host, now);
		count += opf_host_reap(host);
	}
	return count ?: opf_host_error(host);
}

int opf_poll(struct opf_host *host)
{
	return progress(host, host->io->queue.active || host->epoll_fd >= 0);
}

static uint64_t poll_budget(const struct opf_host *host, const struct opf_spin *spin)
{
	if (!host->io->queue.active || host->poll_us == OPF_POLL_NEVER)
		return 0;
	return host->poll_us ? host->poll_us * OPF_NS_PER_US : opf_spin_budget(spin);
}

int opf_wait(struct opf_host *host, int timeout_ms)
{
	struct opf_spin *spin = &host->spins[host->writing];
	int rc = progress(host, true);
	uint64_t began = opf_clock_ns(), now = began, budget = poll_budget(host, spin);
	uint64_t deadline = timeout_ms < 0 ? UINT64_MAX : began + timeout_ms * OPF_NS_PER_MS;

	if (rc)
		return rc;
	while (!rc && now < deadline) {
		if (now - began >= budget)
			opf_channel_sleep(host->io, opf_min(deadline, host->tick_ns));
		now = opf_clock_ns();
		rc = progress(host, true);
	}
	if (rc > 0)
		opf_spin_note(spin, now - began);
	return rc;
}

int opf_push(struct opf_host *host)
{
	opf_queue_flush(&host->io->queue, true);
	while (opf_channel_has_output(host->io) && opf_channel_send(host->io))
		continue;
	watch_output(host);
	return opf_host_error(host);
}

int opf_fd(struct opf_host *host)
{
	struct epoll_event readable = {.events = EPOLLIN};
	int epoll_fd, timer_fd, error;

	if (host->epoll_fd >= 0)
		return host->epoll_fd;
	epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (epoll_fd < 0)
		return -errno;
	timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (timer_fd < 0 || epoll_ctl(epoll_fd, EPOLL_CTL_ADD, timer_fd, &readable) ||
	    (host->io->fd >= 0 && epoll_ctl(epoll_fd, EPOLL_CTL_ADD, host->io->fd, &readable))) {
		error = errno;
		if (timer_fd >= 0)
			close(timer_fd);
		close(epoll_fd);
		return -error;
	}
	host->epoll_fd = epoll_fd;
	host->timer_fd = timer_fd;
	/*
	 * Responses that are in the ring already will ring no doorbell, so the timer fires at once.
	 */
	if (host->io->queue.region)
		host->tick_ns = 0;
	arm_timer(host);
	watch_output(host);
	return epoll_fd;
}

const char *opf_error(const struct opf_host *host)
{
	return opf_host_error(host) ? host->io->queue.why : NULL;
}
