/* Acts on the credit and the headroom that the targets send: the limiter, the balancer, and where
 * new data goes. */
#include "host/pool/private.h"

/*
 * libopf counts commands against the credit, and a database has too few for that to matter. The
 * credit is sized for the tenant's usual command, which is here a read of a block or two. So a TC
 * transfer counts once for each of its blocks, but one may always go.
 */
bool opf_member_take_credit(struct opf_member_command *command)
{
	struct opf_member *member = command->member;
	const uint32_t needed = command->data ? command->length / OPF_POOL_BLOCK : 1;

	if (!(command->flags & OPF_TC) || command->credit)
		return true;
	if (member->pool->config.limits && member->info.credit && member->credit_used &&
	    member->credit_used + needed > member->info.credit)
		return false;
	member->credit_used += command->credit = needed;
	return true;
}

/* A target without the fair scheduler grants none, and then the shorter queue wins. */
static int64_t credit_left(const struct opf_member *member)
{
	return (int64_t)member->info.credit - member->load;
}

int opf_pool_choose_copy(struct opf_pool *pool, const struct opf_placed_mirror *mirror)
{
	const struct opf_member *first = pool->members[mirror->members[0]];
	const struct opf_member *second = pool->members[mirror->members[1]];

	if (!opf_member_is_current(second))
		return opf_member_is_current(first) ? 0 : -1;
	if (!opf_member_is_current(first))
		return 1;
	if (!pool->config.balances)
		return 0;
	if (credit_left(first) == credit_left(second))
		return second->info.read_headroom > first->info.read_headroom;
	return credit_left(second) > credit_left(first);
}

struct ranked {
	struct opf_pool_range range;
	bool is_whole;
	uint64_t headroom;
	unsigned turn;
};

static int best_first(const void *left, const void *right)
{
	const struct ranked *a = left, *b = right;

	if (a->is_whole != b->is_whole)
		return b->is_whole - a->is_whole;
	if (a->headroom != b->headroom)
		return a->headroom < b->headroom ? 1 : -1;
	return (a->turn > b->turn) - (a->turn < b->turn);
}

/* A write waits for both copies, so a mirror has the headroom of its busier member. */
size_t opf_pool_rank_ranges(struct opf_pool *pool, struct opf_pool_range *ranges, size_t most)
{
	const struct opf_layout *layout = &pool->layout;
	const size_t count = opf_min(layout->count, most);
	struct ranked ranked[OPF_POOL_MAX_MIRRORS];

	pthread_mutex_lock(&pool->lock);
	pool->turn++;
	for (uint32_t i = 0; i < layout->count; i++) {
		const struct opf_placed_mirror *mirror = &layout->mirrors[i];
		const struct opf_member *first = pool->members[mirror->members[0]];
		const struct opf_member *second = pool->members[mirror->members[1]];

		ranked[i] = (struct ranked){
			.range = {(uint64_t)mirror->first << layout->segment_shift,
				  (uint64_t)(mirror->end - mirror->first) << layout->segment_shift},
			.is_whole = opf_member_is_current(first) && opf_member_is_current(second),
			.headroom =
				opf_min(first->info.write_headroom, second->info.write_headroom),
			.turn = (i + pool->turn) % layout->count};
	}
	opf_pool_unlock(pool);
	qsort(ranked, layout->count, sizeof(*ranked), best_first);
	for (size_t i = 0; i < count; i++)
		ranges[i] = ranked[i].range;
	return count;
}
