/* Makes the two copies of each segment alike again, and notes where they are. */
#include "host/pool/private.h"

#define CHUNK OPF_MIB
#define CHUNK_COMMANDS (CHUNK / OPF_POOL_COMMAND_SIZE)
#define REST_NS OPF_NS_PER_S

/* Zeros are sent as such, so that a thin file beneath the volume stays thin. */
static int copy_chunk(struct opf_pool *pool, uint64_t offset, unsigned to, uint8_t *buffer)
{
	const struct opf_layout *layout = &pool->layout;
	const struct opf_placed_mirror *mirror =
		opf_layout_mirror(layout, offset >> layout->segment_shift);
	struct opf_member_command commands[CHUNK_COMMANDS];

	for (int step = 0; step < 2; step++) {
		const unsigned copy = step ? to : !to;
		struct opf_member *member = pool->members[mirror->members[copy]];
		int status;

		if (member->state != OPF_MEMBER_UP)
			return -ECONNRESET;
		for (unsigned i = 0; i < CHUNK_COMMANDS; i++) {
			uint8_t *data = buffer + i * OPF_POOL_COMMAND_SIZE;

			commands[i] = (struct opf_member_command){
				.member = member,
				.op = !step				       ? OPF_MEMBER_READ :
				      opf_is_zero(data, OPF_POOL_COMMAND_SIZE) ? OPF_MEMBER_ZERO :
										 OPF_MEMBER_WRITE,
				.flags = OPF_TC,
				.offset = opf_layout_offset(layout, mirror, copy, offset) +
					  (data - buffer),
				.length = OPF_POOL_COMMAND_SIZE,
				.data = data};
		}
		if ((status = opf_members_run(pool, commands, CHUNK_COMMANDS)))
			return status;
	}
	return 0;
}

/* The pool's own writes reach both copies meanwhile, so each chunk need be copied only once. */
static int copy_segment(struct opf_pool *pool, uint32_t segment, unsigned to)
{
	const uint64_t size = UINT64_C(1) << pool->layout.segment_shift;
	uint8_t *buffer = malloc(CHUNK);
	int status = buffer ? 0 : -ENOMEM;

	for (uint64_t at = segment * size; at < (segment + 1) * size && !status; at += CHUNK) {
		const struct opf_pool_io range = {OPF_POOL_WRITE, .offset = at, .length = CHUNK};
		struct opf_pool_writer writer = {.ios = &range, .count = 1, .is_resync = true};

		opf_pool_begin_write(pool, &writer);
		status = pool->is_closing ? -ECANCELED : copy_chunk(pool, at, to, buffer);
		opf_pool_end_write(pool, &writer);
	}
	free(buffer);
	if (!status)
		opf_segments_remove(&pool->behind, segment);
	return status;
}

static struct opf_member *member_of(const struct opf_pool *pool, uint32_t segment, unsigned copy)
{
	return pool->members[opf_layout_mirror(&pool->layout, segment)->members[copy]];
}

/* Whatever had returned is on both copies, so either may be the one that counts. */
int opf_pool_reconcile(struct opf_pool *pool)
{
	pool->behind = pool->wanted.dirty;
	for (uint32_t segment = 0; segment < pool->layout.segments; segment++) {
		int status;

		if (!opf_segments_have(&pool->behind, segment) ||
		    opf_member_is_stale(member_of(pool, segment, 0)) ||
		    opf_member_is_stale(member_of(pool, segment, 1)))
			continue;
		if ((status = copy_segment(pool, segment, 1)) > 0)
			status = copy_segment(pool, segment, 0);
		if (status)
			return opf_pool_fail(pool, -EIO, "cannot compare %s with %s: %s",
					     member_of(pool, segment, 0)->volume->name,
					     member_of(pool, segment, 1)->volume->name,
					     opf_strstatus(status));
	}
	return 0;
}

/* The dirty segments that would be alike after a flush. Returns whether there are any. */
static bool find_quiet(const struct opf_pool *pool, struct opf_segment_set *quiet)
{
	struct opf_segment_set busy = pool->touched;
	const struct opf_pool_writer *writer;
	uint64_t any = 0;

	TAILQ_FOREACH(writer, &pool->writers, link)
		opf_writer_collect(pool, writer, &busy);
	for (uint32_t i = 0; i < pool->wanted.member_count; i++) {
		if (pool->members[i]->state != OPF_MEMBER_UP)
			opf_layout_collect(&pool->layout, i, NULL, &busy);
	}
	for (size_t i = 0; i < opf_count_of(busy.words); i++)
		any |= quiet->words[i] &= ~busy.words[i] & ~pool->behind.words[i];
	return any;
}

void opf_pool_sweep(struct opf_pool *pool)
{
	struct opf_segment_set quiet = pool->wanted.dirty;
	const uint64_t drops = pool->drops;

	if (find_quiet(pool, &quiet) && !opf_pool_flush_members(pool) && drops == pool->drops &&
	    find_quiet(pool, &quiet)) {
		for (size_t i = 0; i < opf_count_of(quiet.words); i++)
			pool->wanted.dirty.words[i] &= ~quiet.words[i];
		opf_pool_store(pool);
	}
	memset(&pool->touched, 0, sizeof(pool->touched));
}

/* Whether the volume is the one that left, or has come back empty. */
static int check_identity(struct opf_member *member)
{
	const struct opf_pool_header *header = &member->label.header;
	const struct opf_pool *pool = member->pool;

	if (header->pool ? header->pool != pool->wanted.pool || header->member != member->index :
			   !opf_is_zero(*member->blocks, sizeof(member->blocks)))
		return opf_member_hang_up(member, -EEXIST, "it holds other data");
	if (member->info.size < pool->layout.used[member->index])
		return opf_member_hang_up(member, -ENOSPC, "it is smaller than the pool needs");
	return 0;
}

static void take_back(struct opf_member *member)
{
	struct opf_pool *pool = member->pool;
	int rc = opf_member_connect(member) ?: opf_member_read_label(member);

	if (rc || check_identity(member))
		return;
	if (opf_member_has_forgotten(member, &pool->wanted)) {
		opf_layout_collect(&pool->layout, member->index, NULL, &pool->wanted.dirty);
		pool->wanted.members[member->index].stamp = 0;
	}
	/* That also proves that nobody had taken the pool over when the header was read. */
	rc = opf_pool_store(pool)			   ?:
		     opf_member_check_owner(member, false) ?:
							     opf_member_claim(member);
	if (rc)
		opf_member_hang_up(member, rc, "an earlier connection may still write to it");
	else
		opf_layout_collect(&pool->layout, member->index, &pool->wanted.dirty,
				   &pool->behind);
}

/* Copies until it is current, or it is time for a sweep. Returns whether it should go on at once.
 */
static bool catch_up(struct opf_member *member)
{
	const uint64_t until = opf_clock_ns() + REST_NS;
	struct opf_pool *pool = member->pool;
	struct opf_segment_set own = {0};

	opf_layout_collect(&pool->layout, member->index, &pool->behind, &own);
	for (uint32_t segment = 0; segment < pool->layout.segments; segment++) {
		if (!opf_segments_have(&own, segment))
			continue;
		if (opf_clock_ns() > until)
			return true;
		if (copy_segment(pool, segment, member_of(pool, segment, 1) == member))
			return false;
	}
	if (opf_pool_flush_members(pool) || member->state != OPF_MEMBER_UP)
		return false;
	pool->wanted.stale &= ~(1u << member->index);
	if (!opf_pool_store(pool) && !opf_member_is_stale(member))
		fprintf(stderr, "nvmeopf: %s is up to date again\n", member->volume->name);
	return false;
}

static void rest(struct opf_pool *pool)
{
	const uint64_t end = opf_clock_ns() + REST_NS;
	const struct timespec until = {end / OPF_NS_PER_S, end % OPF_NS_PER_S};

	opf_pool_unlock(pool);
	pthread_mutex_lock(&pool->lock);
	while (!pool->is_closing &&
	       !pthread_cond_clockwait(&pool->changed, &pool->lock, CLOCK_MONOTONIC, &until))
		continue;
}

void *opf_pool_mend(void *argument)
{
	struct opf_pool *pool = argument;

	pthread_mutex_lock(&pool->lock);
	while (!pool->is_closing && !pool->error) {
		bool has_more = false;

		while (!pool->error && !opf_pool_is_writable(pool))
			opf_pool_settle(pool);
		for (uint32_t i = 0; i < pool->wanted.member_count && !pool->is_closing; i++) {
			struct opf_member *member = pool->members[i];

			if (member->state == OPF_MEMBER_ABSENT && !pool->error) {
				take_back(member);
				member->refusals += member->state == OPF_MEMBER_ABSENT;
				pthread_cond_broadcast(&pool->changed);
			}
			if (member->state == OPF_MEMBER_UP && opf_member_is_stale(member))
				has_more |= catch_up(member);
		}
		opf_pool_sweep(pool);
		if (!has_more)
			rest(pool);
	}
	pool->is_mending = false;
	pthread_cond_broadcast(&pool->changed);
	opf_pool_unlock(pool);
	return NULL;
}

/* The first refusal may be for the connection that the last owner left. */
static const struct opf_member *find_unreachable(const struct opf_pool *pool)
{
	for (uint32_t i = 0; i < pool->wanted.member_count; i++) {
		if (pool->members[i]->refusals > 1)
			return pool->members[i];
	}
	return NULL;
}

int opf_pool_await_whole(struct opf_pool *pool, char why[OPF_POOL_WHY_SIZE])
{
	const struct opf_member *lost = NULL;

	pthread_mutex_lock(&pool->lock);
	while (!pool->error && pool->maybe_stale && !(lost = find_unreachable(pool)))
		opf_pool_await_change(pool);
	if (lost)
		snprintf(why, OPF_POOL_WHY_SIZE, "%s cannot be brought up to date: %s",
			 lost->volume->name, lost->why);
	else
		strcpy(why, pool->why);
	opf_pool_unlock(pool);
	return lost || *why ? -EIO : 0;
}
