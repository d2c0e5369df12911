/* Takes new volumes and new space into a pool that is being opened. */
#include "host/pool/private.h"

/* A volume that cannot be read through in this time must be erased, blank or not. */
#define BLANK_SECONDS 30
#define COMMANDS 16

/* Reads or zeroes the next part of a range, and moves `*offset` past it. */
static int step(struct opf_member *member, uint8_t *buffer, uint64_t *offset, uint64_t end)
{
	const uint64_t most = buffer ? OPF_POOL_COMMAND_SIZE : OPF_MIB;
	struct opf_member_command commands[COMMANDS];
	size_t count = 0;
	int status;

	for (; count < COMMANDS && *offset < end; *offset += commands[count++].length)
		commands[count] = (struct opf_member_command){
			.member = member,
			.op = buffer ? OPF_MEMBER_READ : OPF_MEMBER_ZERO,
			.flags = OPF_TC,
			.offset = *offset,
			.length = opf_min(most, end - *offset),
			.data = buffer ? buffer + count * most : NULL};
	status = opf_members_run(member->pool, commands, count);
	return status ? opf_pool_fail(member->pool, -EIO, "%s: %s", member->volume->name,
				      member->host ? opf_strstatus(status) : member->why) :
			0;
}

static int zero(struct opf_member *member, uint64_t offset, uint64_t end)
{
	int rc = 0;

	while (!rc && offset < end)
		rc = step(member, NULL, &offset, end);
	return rc;
}

static int prove_blank(struct opf_member *member)
{
	const uint64_t deadline = opf_clock_ns() + BLANK_SECONDS * OPF_NS_PER_S;
	const uint64_t end = member->info.size - member->info.size % OPF_POOL_BLOCK;
	uint8_t *buffer = malloc(COMMANDS * OPF_POOL_COMMAND_SIZE);
	int rc = buffer ? 0 : opf_pool_fail(member->pool, -ENOMEM, "%m");

	for (uint64_t offset = 0, from; !rc && (from = offset) < end;) {
		if ((rc = step(member, buffer, &offset, end)))
			break;
		if (!opf_is_zero(buffer, offset - from) || opf_clock_ns() > deadline)
			rc = opf_pool_fail(member->pool, -EEXIST,
					   "%s %s. To DESTROY what it holds, add --erase",
					   member->volume->name,
					   opf_clock_ns() > deadline ?
						   "is too large to be proved blank in time" :
						   "holds other data");
	}
	free(buffer);
	return rc;
}

/* One with a header and no state was about to join when a process ended. */
int opf_pool_admit(struct opf_pool *pool, const struct opf_survey *survey, bool erases)
{
	int rc = 0;

	for (uint32_t i = 0; i < survey->count && !rc; i++) {
		struct opf_member *member = pool->members[i];

		if (!(survey->newcomers >> i & 1) || member->label.header.pool)
			continue;
		rc = erases ? zero(member, 0, sizeof(member->blocks)) : prove_blank(member);
		memset(member->blocks, 0, sizeof(member->blocks));
	}
	return rc;
}

/* New space is zeroed before any state has it, so that its two copies are alike from the start. */
int opf_pool_grow(struct opf_pool *pool)
{
	struct opf_pool_state grown = pool->wanted;
	uint64_t sizes[OPF_POOL_MAX_MEMBERS] = {0};
	struct opf_layout layout;
	int rc = 0;

	for (uint32_t i = 0; i < grown.member_count; i++)
		sizes[i] =
			pool->members[i]->state == OPF_MEMBER_UP ? pool->members[i]->info.size : 0;
	if (!grown.mirror_count)
		grown.segment_shift = 0;
	opf_layout_grow(&grown, sizes, pool->targets);
	opf_layout_init(&layout, &grown);
	for (uint32_t i = 0; i < grown.member_count && !rc; i++)
		rc = zero(pool->members[i], pool->layout.used[i], layout.used[i]);
	if ((rc = rc ?: opf_pool_flush_members(pool)))
		return rc;
	pool->wanted.segment_shift = grown.segment_shift;
	pool->wanted.mirror_count = grown.mirror_count;
	memcpy(pool->wanted.mirrors, grown.mirrors, sizeof(grown.mirrors));
	pool->layout = layout;
	return opf_pool_store(pool);
}
