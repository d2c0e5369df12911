/* Works out from the volumes' labels which is which, and whether they are enough. */
#include <inttypes.h>

#include "core/crc32c.h"
#include "host/pool/private.h"

static uint64_t name_of(const struct opf_member *member)
{
	return opf_crc32c(member->volume->subnqn, strlen(member->volume->subnqn));
}

static bool has_state(const struct opf_member *member)
{
	return member->host && member->label.state.stamp;
}

static int find_latest(struct opf_pool *pool, struct opf_survey *survey)
{
	const struct opf_member *latest = NULL;

	for (unsigned i = 0; i < pool->config.count; i++) {
		struct opf_member *member = &pool->volumes[i];

		if (!member->host || opf_member_read_label(member))
			continue;
		survey->term = opf_max(survey->term, member->label.header.term);
		if (!has_state(member))
			continue;
		if (latest && latest->label.state.pool != member->label.state.pool)
			return opf_pool_fail(pool, -EINVAL, "%s and %s belong to different pools",
					     latest->volume->name, member->volume->name);
		if (!latest || member->label.state.stamp > latest->label.state.stamp)
			latest = member;
	}
	if (latest)
		survey->state = latest->label.state;
	survey->term = opf_max(survey->term, opf_stamp_term(survey->state.stamp));
	return 0;
}

/* By its label, or else by its NQN. Returns -1 if the state does not know it. */
static int known_index(const struct opf_member *member, const struct opf_pool_state *state)
{
	if (has_state(member) && member->label.header.member < state->member_count)
		return member->label.header.member;
	for (uint32_t i = 0; i < state->member_count; i++) {
		if (state->members[i].name == name_of(member))
			return i;
	}
	return -1;
}

/* Its place has gone to another volume since it last stored a state. A copy under a new NQN has
 * not. */
static bool is_replaced(const struct opf_member *member, const struct opf_pool_state *state,
			int index)
{
	return has_state(member) && state->members[index].name != name_of(member) &&
	       state->members[index].name != member->label.state.members[index].name;
}

static int refuse_old_file(struct opf_pool *pool, const struct opf_member *member)
{
	return opf_pool_fail(
		pool, -ESTALE,
		"%s is not in the pool, so this file is out of date. Copy the newest one, "
		"or run nvmeopf pool create again",
		member->volume->name);
}

static int place_known(struct opf_pool *pool, bool takes_newcomers,
		       const struct opf_pool_state *state)
{
	memset(pool->members, 0, sizeof(pool->members));
	for (unsigned i = 0; i < pool->config.count; i++) {
		struct opf_member *member = &pool->volumes[i];
		const int index = known_index(member, state);

		if (!takes_newcomers && state->pool &&
		    (index < 0 || is_replaced(member, state, index)))
			return refuse_old_file(pool, member);
		member->index = index;
		if (index >= 0 && pool->members[index])
			return opf_pool_fail(
				pool, -EINVAL, "%s and %s are the same part of the pool",
				pool->members[index]->volume->name, member->volume->name);
		if (index >= 0)
			pool->members[index] = member;
	}
	return 0;
}

/* Each takes the place of a member that the file no longer lists, or else a new one. */
static int place_newcomers(struct opf_pool *pool, bool takes_newcomers, struct opf_survey *survey)
{
	uint32_t index = 0;

	for (unsigned i = 0; i < pool->config.count; i++) {
		struct opf_member *member = &pool->volumes[i];

		if (member->index < OPF_POOL_MAX_MEMBERS)
			continue;
		if (!member->host)
			return opf_pool_fail(pool, -EIO, "%s: %s", member->volume->name,
					     member->why);
		if (!takes_newcomers)
			return opf_pool_fail(pool, -ENODATA,
					     "%s is in no pool yet: run nvmeopf pool create",
					     member->volume->name);
		while (pool->members[index])
			index++;
		pool->members[member->index = index] = member;
		survey->newcomers |= 1u << index;
	}
	survey->count = pool->config.count;
	if (survey->count < survey->state.member_count)
		return opf_pool_fail(pool, -EINVAL,
				     "the pool has %" PRIu32 " volumes, and only %u are listed",
				     survey->state.member_count, pool->config.count);
	return 0;
}

int opf_pool_survey(struct opf_pool *pool, bool takes_newcomers, struct opf_survey *survey)
{
	int rc;

	memset(survey, 0, sizeof(*survey));
	rc = find_latest(pool, survey) ?: place_known(pool, takes_newcomers, &survey->state);
	if ((rc = rc ?: place_newcomers(pool, takes_newcomers, survey)))
		return rc;
	opf_layout_init(&pool->layout, &survey->state);
	for (uint32_t i = 0; i < survey->count; i++) {
		struct opf_member *member = pool->members[i];

		pool->targets[i] = 0;
		for (uint32_t other = 0; other < survey->count; other++)
			pool->targets[i] |= !strcmp(member->volume->target,
						    pool->members[other]->volume->target)
					    << other;
		if (member->host && member->info.size < pool->layout.used[i])
			return opf_pool_fail(pool, -ENOSPC, "%s must have %" PRIu64 " MiB or more",
					     member->volume->name, pool->layout.used[i] / OPF_MIB);
		if (i < survey->state.member_count && has_state(member) &&
		    !opf_member_has_forgotten(member, &survey->state))
			survey->present |= 1u << i;
		survey->state.members[i].name = name_of(member);
	}
	return 0;
}

const char *opf_survey_trouble(const struct opf_survey *survey, const struct opf_member *member)
{
	if (!member->host)
		return member->why;
	if (!(survey->present >> member->index & 1))
		return "it has lost its data, or has an older state of it";
	return survey->state.stale >> member->index & 1 ? "it has missed writes" : NULL;
}

static int refuse(struct opf_pool *pool, const struct opf_survey *survey, const char *reason)
{
	char list[OPF_POOL_WHY_SIZE] = "";
	size_t length = 0;

	for (uint32_t i = 0; i < survey->state.member_count && length < sizeof(list); i++) {
		const char *trouble = opf_survey_trouble(survey, pool->members[i]);

		if (trouble)
			length += snprintf(list + length, sizeof(list) - length, ". %s: %s",
					   pool->members[i]->volume->name, trouble);
	}
	return opf_pool_fail(pool, -EIO, "%s%s", reason, list);
}

int opf_survey_check(struct opf_pool *pool, const struct opf_survey *survey, bool is_forced)
{
	const struct opf_pool_state *state = &survey->state;

	for (uint32_t i = 0; i < state->mirror_count; i++) {
		const uint8_t *pair = state->mirrors[i].members;

		if (pool->targets[pair[0]] >> pair[1] & 1)
			return opf_pool_fail(
				pool, -EINVAL,
				"%s and %s hold copies of the same data, and must be on "
				"different targets",
				pool->members[pair[0]]->volume->name,
				pool->members[pair[1]]->volume->name);
	}
	if (!state->mirror_count)
		return 0;
	switch (opf_pool_quorum(state, survey->present, pool->targets, pool->witness.note)) {
	case OPF_QUORUM_TWO_TARGETS:
		return refuse(pool, survey, "the pool can spare only one target");
	case OPF_QUORUM_UNSURE:
		if (!is_forced)
			return refuse(
				pool, survey,
				"the only copy that can be reached may be stale. Bring the "
				"other back, or vouch for this one: nvmeopf pool repair FILE --force");
		break;
	default:
		break;
	}
	return 0;
}
