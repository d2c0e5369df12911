/* Stores the pool's state on its members. Whichever thread needs that first does it for all. */
#include "host/pool/private.h"

static bool is_needed(const struct opf_member *member, enum opf_member_state state)
{
	return member->state == state && !opf_member_is_stale(member);
}

static struct opf_member *find_needed(const struct opf_pool *pool, enum opf_member_state state)
{
	for (uint32_t i = 0; i < pool->wanted.member_count; i++) {
		if (is_needed(pool->members[i], state))
			return pool->members[i];
	}
	return NULL;
}

bool opf_pool_is_writable(const struct opf_pool *pool)
{
	for (uint32_t i = 0; i < pool->wanted.member_count; i++) {
		if (pool->members[i]->state != OPF_MEMBER_UP && !(pool->stored.stale >> i & 1))
			return false;
	}
	return !(pool->wanted.stale & ~pool->stored.stale);
}

static int write_note(struct opf_pool *pool, uint32_t term, uint32_t stale)
{
	int rc;

	if (pool->witness.note.term == term && pool->witness.note.stale == stale)
		return 0;
	opf_pool_unlock(pool);
	rc = opf_witness_write(&pool->witness, (struct opf_witness_note){term, stale});
	pthread_mutex_lock(&pool->lock);
	return rc ? opf_pool_fail(pool, rc, "cannot write the pool's witness: %s", strerror(-rc)) :
		    0;
}

/* Returns 0 only if every member that the state does not call stale has it. */
static int write_slots(struct opf_pool *pool, const struct opf_pool_state *state)
{
	struct opf_member_command commands[OPF_POOL_MAX_MEMBERS];
	uint8_t block[OPF_POOL_BLOCK];
	size_t count = 0;
	int status;

	opf_pool_state_encode(state, block);
	for (uint32_t i = 0; i < state->member_count; i++) {
		struct opf_member *member = pool->members[i];

		if (member->state == OPF_MEMBER_UP)
			commands[count++] = (struct opf_member_command){
				.member = member,
				.op = OPF_MEMBER_WRITE,
				.flags = OPF_LS | OPF_FUA,
				.offset = (1 + member->label.free_slot) * OPF_POOL_BLOCK,
				.length = sizeof(block),
				.data = block};
		else if (!(state->stale >> i & 1))
			return -ECONNRESET;
	}
	status = opf_members_run(pool, commands, count);
	for (size_t i = 0; i < count; i++) {
		if (commands[i].status)
			continue;
		commands[i].member->label.free_slot ^= 1;
		pool->wanted.members[commands[i].member->index].stamp = state->stamp;
	}
	return status;
}

/*
 * The witness hears first of a member that has become stale, and last of one that is current again.
 * So it never vouches for a member that some volume calls stale.
 */
static void commit(struct opf_pool *pool)
{
	const struct opf_witness_note note = pool->witness.note;
	struct opf_pool_state state;

	pool->wanted.stamp++;
	state = pool->wanted;
	pool->stored.stale &= state.stale;
	for (size_t i = 0; i < opf_count_of(state.dirty.words); i++)
		pool->stored.dirty.words[i] &= state.dirty.words[i];
	if (write_note(pool, note.term, note.stale | state.stale) || write_slots(pool, &state))
		return;
	if (write_note(pool, pool->term, state.stale))
		return;
	pool->stored = state;
	pool->maybe_stale = state.stale | pool->wanted.stale;
}

void opf_pool_settle(struct opf_pool *pool)
{
	struct opf_member *member;

	if (pool->error)
		return;
	if ((member = find_needed(pool, OPF_MEMBER_ABSENT))) {
		opf_pool_fail(pool, -EIO, "%s: %s", member->volume->name, member->why);
		return;
	}
	if (pool->is_settling || find_needed(pool, OPF_MEMBER_AWAY))
		return opf_pool_await_change(pool);
	pool->is_settling = true;
	if ((member = find_needed(pool, OPF_MEMBER_UNCLAIMED)))
		opf_member_reclaim(member);
	else
		commit(pool);
	pool->is_settling = false;
	pthread_cond_broadcast(&pool->changed);
}

int opf_pool_store(struct opf_pool *pool)
{
	const uint64_t before = pool->wanted.stamp;

	while (!pool->error && pool->stored.stamp <= before)
		opf_pool_settle(pool);
	return pool->error;
}
