/* Opening and closing a pool. */
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "host/pool/private.h"
#include "os/thread.h"

/* An owner that has just been killed may still be listed for a moment. */
#define BUSY_NS (2 * OPF_NS_PER_S)
#define RETRY_US 50000
/* After a forced start, no term that the missing target has seen may count as later. */
#define FORCED_TERMS 65536

int opf_pool_fail(struct opf_pool *pool, int error, const char *format, ...)
{
	va_list arguments;

	if (pool->error)
		return pool->error;
	va_start(arguments, format);
	vsnprintf(pool->why, sizeof(pool->why), format, arguments);
	va_end(arguments);
	if (pool->is_open)
		fprintf(stderr, "nvmeopf: the pool has failed: %s\n", pool->why);
	pthread_cond_broadcast(&pool->changed);
	return pool->error = error;
}

const char *opf_pool_error(struct opf_pool *pool)
{
	const char *why;

	pthread_mutex_lock(&pool->lock);
	why = pool->error ? pool->why : NULL;
	opf_pool_unlock(pool);
	return why;
}

uint64_t opf_pool_size(const struct opf_pool *pool)
{
	return (uint64_t)pool->layout.segments << pool->layout.segment_shift;
}

struct opf_pool_info opf_pool_get_info(struct opf_pool *pool)
{
	struct opf_pool_info info;

	pthread_mutex_lock(&pool->lock);
	info = (struct opf_pool_info){pool->volumes->info.has_opf, pool->volumes->info.has_shm};
	opf_pool_unlock(pool);
	return info;
}

static int start_polling(struct opf_pool *pool)
{
	struct epoll_event event = {.events = EPOLLIN};
	int rc;

	pool->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	pool->wake_fd = eventfd(0, EFD_CLOEXEC);
	if (epoll_ctl(pool->epoll_fd, EPOLL_CTL_ADD, pool->wake_fd, &event))
		return opf_pool_fail(pool, -errno, "cannot watch the pool's connections: %m");
	if ((rc = opf_thread_start(opf_members_poll, pool)))
		return opf_pool_fail(pool, rc, "cannot start a thread: %s", strerror(-rc));
	pool->is_polling = true;
	return 0;
}

struct opf_pool *opf_pool_connect(const char *path)
{
	struct opf_pool *pool = calloc(1, sizeof(*pool));

	if (!pool)
		return NULL;
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->changed, NULL);
	TAILQ_INIT(&pool->writers);
	pool->epoll_fd = pool->wake_fd = pool->witness.fd = -1;
	pthread_mutex_lock(&pool->lock);
	pool->error = opf_pool_config_read(&pool->config, path, pool->why) ?: start_polling(pool);
	for (unsigned i = 0; i < pool->config.count && !pool->error; i++) {
		struct opf_member *member = &pool->volumes[i];

		member->pool = pool;
		member->volume = &pool->config.volumes[i];
		STAILQ_INIT(&member->waiting);
		opf_member_connect(member);
	}
	return pool;
}

int opf_pool_disconnect(struct opf_pool *pool, char *why)
{
	const int error = pool ? pool->error : -ENOMEM;

	if (why)
		strcpy(why, pool ? pool->why : strerror(ENOMEM));
	if (!pool)
		return error;
	pool->error = 0;
	pool->is_open = false;
	for (unsigned i = 0; i < pool->config.count; i++)
		opf_member_release(&pool->volumes[i]);
	for (unsigned i = 0; i < pool->config.count; i++)
		opf_member_hang_up(&pool->volumes[i], 0, "the pool is closed");
	pool->stops_polling = true;
	eventfd_write(pool->wake_fd, 1);
	while (pool->is_polling)
		opf_pool_await_change(pool);
	opf_pool_unlock(pool);
	close(pool->epoll_fd);
	close(pool->wake_fd);
	opf_witness_close(&pool->witness);
	opf_pool_config_free(&pool->config);
	free(pool);
	return error;
}

/* Returns the member in the way, if there is one, and what opf_member_check_owner() says of it. */
static int check_owners(struct opf_pool *pool, const struct opf_survey *survey, bool is_forced,
			const struct opf_member **member)
{
	int rc = 0;

	*member = NULL;
	for (uint32_t i = 0; i < survey->count && !*member; i++)
		*member = pool->members[i]->label.header.session ? pool->members[i] : NULL;
	if (pool->witness.fd < 0 && survey->state.pool)
		rc = opf_witness_open(&pool->witness, survey->state.pool, true);
	for (uint32_t i = 0; i < survey->count && !rc; i++) {
		if (pool->members[i]->host &&
		    (rc = opf_member_check_owner(pool->members[i], is_forced)))
			*member = pool->members[i];
	}
	return rc;
}

static int await_owner(struct opf_pool *pool, unsigned flags, struct opf_survey *survey)
{
	const uint64_t deadline = opf_clock_ns() + BUSY_NS;
	const struct opf_member *member;
	int rc;

	while (!(rc = opf_pool_survey(pool, flags & OPF_POOL_GROW, survey)) &&
	       (rc = check_owners(pool, survey, flags & OPF_POOL_FORCE, &member))) {
		const char *owner = member ? member->label.header.process : "another process";

		if (rc == -ENOTSUP)
			return opf_pool_fail(
				pool, -EBUSY,
				"the pool was not closed by %s, and its targets cannot "
				"tell whether that still runs. If it has ended: "
				"nvmeopf pool repair FILE --force",
				owner);
		if (rc != -EAGAIN && opf_clock_ns() > deadline)
			return rc == -EBUSY ?
				       opf_pool_fail(pool, rc, "the pool is in use by %s", owner) :
				       opf_pool_fail(pool, rc, "%s does not list its sessions: %s",
						     member->volume->name, strerror(-rc));
		opf_pool_unlock(pool);
		usleep(RETRY_US);
		pthread_mutex_lock(&pool->lock);
	}
	return rc;
}

/* A member that has forgotten is left for later, when it is taken back like any that returns. */
static int claim_members(struct opf_pool *pool, const struct opf_survey *survey)
{
	for (uint32_t i = 0; i < survey->count; i++) {
		struct opf_member *member = pool->members[i];
		const bool is_new = i >= survey->state.member_count || !survey->state.mirror_count;

		if ((is_new || survey->present >> i & 1) && opf_member_claim(member))
			return opf_pool_fail(pool, -EIO, "%s: %s", member->volume->name,
					     member->why);
	}
	return 0;
}

static void adopt_state(struct opf_pool *pool, const struct opf_survey *survey, bool is_forced)
{
	struct opf_pool_state *state = &pool->wanted;
	const uint64_t id = state->pool;

	*state = survey->state;
	state->pool = id;
	state->stamp = (uint64_t)pool->term << 32;
	state->segment_shift = state->segment_shift ?: OPF_POOL_LEAST_SHIFT;
	state->member_count = survey->count;
	for (uint32_t i = 0; i < survey->count; i++) {
		if (pool->members[i]->state == OPF_MEMBER_UP)
			continue;
		opf_member_hang_up(pool->members[i], 0, "%s",
				   opf_survey_trouble(survey, pool->members[i]));
		state->stale |= 1u << i;
		/* What it has written by itself is in no state that we know. */
		if (is_forced)
			opf_layout_collect(&pool->layout, i, NULL, &state->dirty);
	}
	pool->maybe_stale = state->stale;
}

/* An owner may have stored a state until it lost its members, so the labels are read again. */
static int take_over(struct opf_pool *pool, unsigned flags)
{
	const bool grows = flags & OPF_POOL_GROW, is_forced = flags & OPF_POOL_FORCE;
	struct opf_survey survey;
	int rc = await_owner(pool, flags, &survey) ?: opf_survey_check(pool, &survey, is_forced);

	if ((rc = rc ?: opf_pool_admit(pool, &survey, flags & OPF_POOL_ERASE)))
		return rc;
	if (!survey.state.mirror_count && !grows)
		return opf_pool_fail(pool, -ENODATA,
				     "the pool is not ready: run nvmeopf pool create");
	pool->term = survey.term + (is_forced ? FORCED_TERMS : 1);
	for (pool->wanted.pool = survey.state.pool; !pool->wanted.pool;) {
		if (getrandom(&pool->wanted.pool, sizeof(pool->wanted.pool), 0) < 0)
			return opf_pool_fail(pool, -errno, "cannot make the pool's ID: %m");
		opf_witness_open(&pool->witness, pool->wanted.pool, true);
	}
	rc = claim_members(pool, &survey) ?: opf_pool_survey(pool, grows, &survey);
	if ((rc = rc ?: opf_survey_check(pool, &survey, is_forced)))
		return rc;
	adopt_state(pool, &survey, is_forced);
	rc = opf_pool_store(pool) ?: opf_pool_reconcile(pool);
	return rc ?: grows ? opf_pool_grow(pool) : 0;
}

static int start_mending(struct opf_pool *pool)
{
	int rc = opf_thread_start(opf_pool_mend, pool);

	if (rc)
		return opf_pool_fail(pool, rc, "cannot start a thread: %s", strerror(-rc));
	pool->is_open = pool->is_mending = true;
	for (uint32_t i = 0; i < pool->wanted.member_count; i++) {
		const struct opf_member *member = pool->members[i];

		if (member->state == OPF_MEMBER_ABSENT)
			fprintf(stderr, "nvmeopf: the pool goes on without %s: %s\n",
				member->volume->name, member->why);
	}
	return 0;
}

int opf_pool_open(const char *path, unsigned flags, struct opf_pool **opened,
		  char why[OPF_POOL_WHY_SIZE])
{
	struct opf_pool *pool = opf_pool_connect(path);

	if (!pool || pool->error || take_over(pool, flags) || start_mending(pool))
		return opf_pool_disconnect(pool, why);
	opf_pool_unlock(*opened = pool);
	return 0;
}

/* The second state tells every member that the others have the first. */
void opf_pool_close(struct opf_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->is_closing = true;
	pthread_cond_broadcast(&pool->changed);
	while (pool->is_mending)
		opf_pool_await_change(pool);
	memset(&pool->touched, 0, sizeof(pool->touched));
	opf_pool_sweep(pool);
	opf_pool_store(pool);
	for (unsigned i = 0; i < pool->config.count && pool->error; i++)
		opf_member_hang_up(&pool->volumes[i], 0, "the pool has failed");
	opf_pool_disconnect(pool, NULL);
}
