/*
 * The connections to a pool's volumes. The thread that has a command sends it, and then sleeps. One
 * thread of the pool's own receives the completions.
 */
#include <stdarg.h>
#include <sys/epoll.h>

#include "host/pool/private.h"

/* How old a member's credit and headroom may get while the pool is in use. */
#define PROBE_NS (100 * OPF_NS_PER_MS)

struct opf_batch {
	size_t pending;
	sem_t done;
	SLIST_ENTRY(opf_batch) link;
};

static void wake(struct opf_batch *batch)
{
	for (struct opf_batch *next; batch; batch = next) {
		next = SLIST_NEXT(batch, link);
		sem_post(&batch->done);
	}
}

static struct opf_batch *take_finished(struct opf_pool *pool)
{
	struct opf_batch *first = SLIST_FIRST(&pool->finished);

	SLIST_INIT(&pool->finished);
	return first;
}

/* A thread that was woken any earlier would only have to wait for the lock. */
void opf_pool_unlock(struct opf_pool *pool)
{
	struct opf_batch *finished = take_finished(pool);

	pthread_mutex_unlock(&pool->lock);
	wake(finished);
}

void opf_pool_await_change(struct opf_pool *pool)
{
	wake(take_finished(pool));
	pthread_cond_wait(&pool->changed, &pool->lock);
}

static void complete(void *argument, int status)
{
	struct opf_member_command *command = argument;
	struct opf_member *member = command->member;

	command->status = status;
	member->load--;
	member->credit_used -= command->credit;
	member->answered_ns = opf_clock_ns();
	member->written += command->op == OPF_MEMBER_WRITE || command->op == OPF_MEMBER_ZERO;
	if (status > 0 && command->op != OPF_MEMBER_READ && command->op != OPF_MEMBER_SWAP)
		member->fault = status;
	if (command->batch && !--command->batch->pending)
		SLIST_INSERT_HEAD(&member->pool->finished, command->batch, link);
}

static void cancel_waiting(struct opf_member *member)
{
	struct opf_member_command *command;

	while ((command = STAILQ_FIRST(&member->waiting))) {
		STAILQ_REMOVE_HEAD(&member->waiting, link);
		complete(command, -ECANCELED);
	}
}

static int watch(struct opf_member *member, int operation)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = member};
	const int fd = opf_fd(member->host);

	return fd < 0 ? fd : epoll_ctl(member->pool->epoll_fd, operation, fd, &event) ? -errno : 0;
}

int opf_member_hang_up(struct opf_member *member, int error, const char *format, ...)
{
	va_list arguments;

	/* The first reason is the cause. */
	if (!member->host)
		return error;
	va_start(arguments, format);
	vsnprintf(member->why, sizeof(member->why), format, arguments);
	va_end(arguments);
	if (member->label.header.session == member->info.session) {
		member->old_session = member->info.session;
		member->dropped_ns = opf_clock_ns();
	}
	watch(member, EPOLL_CTL_DEL);
	opf_disconnect(member->host);
	cancel_waiting(member);
	member->host = NULL;
	member->state = OPF_MEMBER_ABSENT;
	pthread_cond_broadcast(&member->pool->changed);
	return error;
}

bool opf_member_drop(struct opf_member *member, const char *reason)
{
	struct opf_pool *pool = member->pool;

	if (pool->is_open) {
		if (pool->maybe_stale & ~pool->targets[member->index])
			return false;
		if (!opf_member_is_stale(member))
			fprintf(stderr, "nvmeopf: the pool goes on without %s: %s\n",
				member->volume->name, reason);
		pool->wanted.stale |= 1u << member->index;
		pool->maybe_stale |= pool->wanted.stale;
		pool->drops++;
	}
	opf_member_hang_up(member, 0, "%s", reason);
	return true;
}

static void await_return(struct opf_member *member)
{
	const struct opf_info *info = &member->info;
	const enum opf_member_state state =
		info->is_reconnecting ? OPF_MEMBER_AWAY : OPF_MEMBER_UNCLAIMED;

	if (member->state == OPF_MEMBER_UP)
		fprintf(stderr, "nvmeopf: waiting up to %u s for %s, which the pool cannot spare\n",
			member->pool->config.reconnect_s, member->volume->name);
	if (member->state != state)
		pthread_cond_broadcast(&member->pool->changed);
	member->state = state;
	member->reconnects = info->reconnects;
	cancel_waiting(member);
}

/* libopf moves to a new connection only in a poll, so what this finds holds until the next. */
static void check(struct opf_member *member)
{
	const char *failure =
		member->fault ? opf_strstatus(member->fault) : opf_error(member->host);
	const struct opf_info *info = &member->info;

	opf_get_info(member->host, &member->info, sizeof(member->info));
	if (!failure && !info->is_reconnecting && info->reconnects == member->reconnects)
		return;
	if (opf_member_drop(member, failure ?: "its connection is lost"))
		return;
	if (failure)
		opf_pool_fail(member->pool, -EIO, "%s has failed while another copy was stale: %s",
			      member->volume->name, failure);
	else
		await_return(member);
}

static int send_command(struct opf_host *host, struct opf_member_command *c)
{
	switch (c->op) {
	case OPF_MEMBER_READ:
		return opf_read(host, c->data, c->offset, c->length, c->flags, complete, c);
	case OPF_MEMBER_WRITE:
		return opf_write(host, c->data, c->offset, c->length, c->flags, complete, c);
	case OPF_MEMBER_ZERO:
		return opf_write_zeroes(host, c->offset, c->length, c->flags, complete, c);
	case OPF_MEMBER_FLUSH:
		return opf_flush(host, c->flags, complete, c);
	default:
		return opf_compare_and_write(host, c->expected, c->data, c->offset, c->length,
					     c->flags, complete, c);
	}
}

/* Returns whether libopf has taken any. */
static bool send_waiting(struct opf_member *member)
{
	struct opf_member_command *command;
	bool has_sent = false;
	int ticket;

	while ((command = STAILQ_FIRST(&member->waiting)) && opf_member_take_credit(command) &&
	       (ticket = send_command(member->host, command)) != -EAGAIN) {
		STAILQ_REMOVE_HEAD(&member->waiting, link);
		if (ticket < 0) {
			member->fault = ticket;
			complete(command, ticket);
		}
		has_sent = true;
	}
	return has_sent;
}

static void serve(struct opf_member *member)
{
	if (!member->host || member->is_lent)
		return;
	send_waiting(member);
	do {
		opf_poll(member->host);
		check(member);
	} while (send_waiting(member));
}

static void enqueue(struct opf_member_command *command, struct opf_batch *batch)
{
	struct opf_member *member = command->member;

	command->batch = batch;
	member->load++;
	if (member->pool->error || !member->host || member->state == OPF_MEMBER_AWAY)
		complete(command, -ECANCELED);
	else if (command->flags & OPF_LS)
		STAILQ_INSERT_HEAD(&member->waiting, command, link);
	else
		STAILQ_INSERT_TAIL(&member->waiting, command, link);
}

int opf_members_run(struct opf_pool *pool, struct opf_member_command *commands, size_t count)
{
	struct opf_batch batch = {.pending = count};
	bool has_work[OPF_POOL_MAX_MEMBERS] = {0};
	int status = 0;

	if (!count)
		return 0;
	sem_init(&batch.done, 0, 0);
	for (size_t i = 0; i < count; i++) {
		enqueue(&commands[i], &batch);
		has_work[commands[i].member - pool->volumes] = true;
	}
	for (unsigned i = 0; i < pool->config.count; i++) {
		if (has_work[i])
			serve(&pool->volumes[i]);
	}
	opf_pool_unlock(pool);
	while (sem_wait(&batch.done))
		continue;
	sem_destroy(&batch.done);
	pthread_mutex_lock(&pool->lock);
	for (size_t i = 0; i < count; i++)
		status = status ?: commands[i].status;
	return status;
}

int opf_member_connect(struct opf_member *member)
{
	struct opf_pool *pool = member->pool;
	const struct opf_options options = opf_pool_config_options(&pool->config, member->volume);
	char why[sizeof(member->why)];
	struct opf_host *host;
	int rc;

	opf_pool_unlock(pool);
	rc = opf_connect(&options, &host, why, sizeof(why));
	pthread_mutex_lock(&pool->lock);
	if (rc) {
		strcpy(member->why, why);
		return rc;
	}
	member->host = host;
	member->state = OPF_MEMBER_UNCLAIMED;
	member->fault = member->reconnects = 0;
	opf_get_info(host, &member->info, sizeof(member->info));
	if ((rc = watch(member, EPOLL_CTL_ADD)))
		return opf_member_hang_up(member, rc, "%s", strerror(-rc));
	if (member->info.block_size > OPF_POOL_BLOCK ||
	    member->info.size < OPF_POOL_DATA_START + (1u << OPF_POOL_LEAST_SHIFT))
		return opf_member_hang_up(member, -ENOSPC,
					  "a pool's volume needs 9 MiB or more, in blocks of 4096");
	return 0;
}

/* The call blocks, and a target that hangs must not hold up the others. */
int opf_member_list_sessions(struct opf_member *member, struct opf_sessions *sessions)
{
	int rc;

	if (member->state != OPF_MEMBER_UNCLAIMED)
		return -ECONNRESET;
	member->is_lent = true;
	watch(member, EPOLL_CTL_DEL);
	opf_pool_unlock(member->pool);
	rc = opf_list_sessions(member->host, sessions);
	pthread_mutex_lock(&member->pool->lock);
	member->is_lent = false;
	return watch(member, EPOLL_CTL_ADD) ?: rc;
}

/* Credit and headroom come only with completions, so a member that lost would never win again. */
static void probe(struct opf_member *member, uint64_t now)
{
	if (member->state != OPF_MEMBER_UP || !member->info.credit || member->load ||
	    now - member->answered_ns < PROBE_NS || now - member->pool->used_ns > PROBE_NS)
		return;
	member->probe = (struct opf_member_command){.member = member,
						    .op = OPF_MEMBER_READ,
						    .flags = OPF_LS,
						    .length = sizeof(member->probed),
						    .data = member->probed};
	enqueue(&member->probe, NULL);
	serve(member);
}

/* Each host's own timer wakes it a few times a second. */
void *opf_members_poll(void *argument)
{
	struct epoll_event events[OPF_POOL_MAX_MEMBERS + 1];
	struct opf_pool *pool = argument;

	for (bool goes_on = true; goes_on;) {
		const int count = epoll_wait(pool->epoll_fd, events, opf_count_of(events), -1);

		pthread_mutex_lock(&pool->lock);
		for (int i = 0; i < count; i++) {
			if (events[i].data.ptr)
				serve(events[i].data.ptr);
		}
		for (unsigned i = 0; i < pool->config.count; i++) {
			if (!pool->error)
				probe(&pool->volumes[i], opf_clock_ns());
			else if (!pool->volumes[i].is_lent && pool->is_open)
				opf_member_hang_up(&pool->volumes[i], 0, "the pool has failed");
		}
		if (!(goes_on = pool->is_polling = !pool->stops_polling))
			pthread_cond_broadcast(&pool->changed);
		opf_pool_unlock(pool);
	}
	return NULL;
}
