/* Reads, writes and flushes. What a member fails is simply done again, once the pool has settled.
 */
#include "host/pool/private.h"

#define FEW_COMMANDS 8

static bool overlap(const struct opf_pool_io *a, const struct opf_pool_io *b)
{
	return a->offset < b->offset + b->length && b->offset < a->offset + a->length;
}

/* Two writes never do: to keep those apart is up to the caller. */
static bool conflict(const struct opf_pool_writer *a, const struct opf_pool_writer *b)
{
	for (size_t i = 0; i < a->count && a->is_resync != b->is_resync; i++) {
		for (size_t j = 0; j < b->count; j++) {
			if (overlap(&a->ios[i], &b->ios[j]))
				return true;
		}
	}
	return false;
}

void opf_pool_begin_write(struct opf_pool *pool, struct opf_pool_writer *writer)
{
	const struct opf_pool_writer *earlier;

	TAILQ_INSERT_TAIL(&pool->writers, writer, link);
	for (earlier = TAILQ_FIRST(&pool->writers); earlier != writer;) {
		if (conflict(earlier, writer)) {
			opf_pool_await_change(pool);
			earlier = TAILQ_FIRST(&pool->writers);
		} else {
			earlier = TAILQ_NEXT(earlier, link);
		}
	}
}

void opf_pool_end_write(struct opf_pool *pool, struct opf_pool_writer *writer)
{
	const struct opf_pool_writer *other;

	TAILQ_REMOVE(&pool->writers, writer, link);
	TAILQ_FOREACH(other, &pool->writers, link) {
		if (conflict(other, writer))
			pthread_cond_broadcast(&pool->changed);
	}
}

/* Calls `visit` for each segment that it writes, while that returns true. */
static bool each_segment(const struct opf_pool *pool, const struct opf_pool_writer *writer,
			 bool (*visit)(struct opf_segment_set *set, uint32_t segment),
			 struct opf_segment_set *set)
{
	const uint32_t shift = pool->layout.segment_shift;

	for (const struct opf_pool_io *io = writer->ios; io < writer->ios + writer->count; io++) {
		if (io->op == OPF_POOL_READ || !io->length)
			continue;
		for (uint32_t at = io->offset >> shift;
		     at <= (io->offset + io->length - 1) >> shift; at++) {
			if (!visit(set, at))
				return false;
		}
	}
	return true;
}

static bool add(struct opf_segment_set *set, uint32_t segment)
{
	opf_segments_add(set, segment);
	return true;
}

static bool has(struct opf_segment_set *set, uint32_t segment)
{
	return opf_segments_have(set, segment);
}

void opf_writer_collect(const struct opf_pool *pool, const struct opf_pool_writer *writer,
			struct opf_segment_set *set)
{
	each_segment(pool, writer, add, set);
}

static uint64_t largest_command(const struct opf_pool_io *io)
{
	return io->op == OPF_POOL_ZERO ? 1u << OPF_POOL_LEAST_SHIFT : OPF_POOL_COMMAND_SIZE;
}

/* No command crosses a segment's end, so each end may add one. */
static size_t most_commands(const struct opf_pool_io *ios, size_t count)
{
	size_t total = 0;

	for (const struct opf_pool_io *io = ios; io < ios + count; io++)
		total += 2 * (io->length / largest_command(io) +
			      (io->length >> OPF_POOL_LEAST_SHIFT) + 2);
	return total;
}

/* Returns the end of the commands that it has added, or NULL if a read has no copy to go to. */
static struct opf_member_command *add_commands(struct opf_pool *pool, struct opf_pool_io io,
					       struct opf_member_command *next)
{
	const struct opf_layout *layout = &pool->layout;

	for (uint64_t done = 0, part; done < io.length; done += part) {
		const uint64_t offset = io.offset + done;
		const uint32_t segment = offset >> layout->segment_shift;
		const struct opf_placed_mirror *mirror = opf_layout_mirror(layout, segment);
		const int chosen = io.op == OPF_POOL_READ ? opf_pool_choose_copy(pool, mirror) : 0;

		if (chosen < 0)
			return NULL;
		part = opf_min(io.length - done, largest_command(&io));
		part = opf_min(part, ((uint64_t)(segment + 1) << layout->segment_shift) - offset);
		for (int copy = 0; copy < 2; copy++) {
			struct opf_member *member = pool->members[mirror->members[copy]];

			if (io.op == OPF_POOL_READ ? copy != chosen :
						     member->state != OPF_MEMBER_UP)
				continue;
			*next++ = (struct opf_member_command){
				.member = member,
				.op = (enum opf_member_op)io.op,
				.flags = io.flags,
				.offset = opf_layout_offset(layout, mirror, copy, offset),
				.length = part,
				.data = io.data ? (uint8_t *)io.data + done : NULL,
				.segment = segment};
		}
	}
	return next;
}

/* A copy that cannot be read is made anew from the other. Fails if there is no other. */
static int mend_bad_reads(struct opf_pool *pool, const struct opf_member_command *command,
			  const struct opf_member_command *end)
{
	for (; command < end; command++) {
		struct opf_member *member = command->member;

		if (command->op != OPF_MEMBER_READ || command->status <= 0)
			continue;
		if (member->state == OPF_MEMBER_UP &&
		    !opf_member_drop(member, opf_strstatus(command->status))) {
			fprintf(stderr, "nvmeopf: the pool cannot read its only copy, on %s: %s\n",
				member->volume->name, opf_strstatus(command->status));
			return -EIO;
		}
		opf_segments_add(&pool->wanted.dirty, command->segment);
	}
	return 0;
}

static bool may_write(struct opf_pool *pool, const struct opf_pool_writer *writer)
{
	opf_writer_collect(pool, writer, &pool->wanted.dirty);
	return opf_pool_is_writable(pool) && each_segment(pool, writer, has, &pool->stored.dirty);
}

static int transfer(struct opf_pool *pool, const struct opf_pool_writer *work, bool writes,
		    struct opf_member_command *commands)
{
	int rc = 0;

	while (!rc && !(rc = pool->error)) {
		struct opf_member_command *end = !writes || may_write(pool, work) ? commands : NULL;

		for (size_t i = 0; i < work->count && end; i++)
			end = add_commands(pool, work->ios[i], end);
		if (!end)
			opf_pool_settle(pool);
		else if (!opf_members_run(pool, commands, end - commands))
			break;
		else
			rc = mend_bad_reads(pool, commands, end);
	}
	return rc ? -EIO : 0;
}

static bool is_within(const struct opf_pool *pool, const struct opf_pool_io *io)
{
	return !((io->offset | io->length) % OPF_POOL_BLOCK) && io->offset <= opf_pool_size(pool) &&
	       io->length <= opf_pool_size(pool) - io->offset;
}

int opf_pool_transfer(struct opf_pool *pool, const struct opf_pool_io *ios, size_t count)
{
	struct opf_member_command few[FEW_COMMANDS], *commands = few;
	struct opf_pool_writer work = {.ios = ios, .count = count};
	bool writes = false;
	int rc;

	for (size_t i = 0; i < count; i++) {
		if (!is_within(pool, &ios[i]))
			return -EINVAL;
		writes |= ios[i].op != OPF_POOL_READ;
	}
	if (most_commands(ios, count) > FEW_COMMANDS &&
	    !(commands = malloc(most_commands(ios, count) * sizeof(*commands))))
		return -ENOMEM;
	pthread_mutex_lock(&pool->lock);
	pool->used_ns = opf_clock_ns();
	if (writes)
		opf_pool_begin_write(pool, &work);
	rc = transfer(pool, &work, writes, commands);
	if (writes) {
		opf_writer_collect(pool, &work, &pool->touched);
		opf_pool_end_write(pool, &work);
	}
	opf_pool_unlock(pool);
	if (commands != few)
		free(commands);
	return rc;
}

static int flush_once(struct opf_pool *pool)
{
	struct opf_member_command commands[OPF_POOL_MAX_MEMBERS];
	uint64_t covered[OPF_POOL_MAX_MEMBERS];
	size_t count = 0;
	int status;

	for (uint32_t i = 0; i < pool->wanted.member_count; i++) {
		struct opf_member *member = pool->members[i];

		if (member->state != OPF_MEMBER_UP || member->flushed == member->written)
			continue;
		covered[count] = member->written;
		commands[count++] = (struct opf_member_command){
			.member = member, .op = OPF_MEMBER_FLUSH, .flags = OPF_LS};
	}
	status = opf_members_run(pool, commands, count);
	for (size_t i = 0; i < count && !status; i++)
		commands[i].member->flushed = opf_max(commands[i].member->flushed, covered[i]);
	return status;
}

/*
 * A target tells only one flush that it has lost writes. If that was another thread's, the member
 * has been dropped meanwhile, and that must be stored before this one returns.
 */
int opf_pool_flush_members(struct opf_pool *pool)
{
	while (!pool->error) {
		if (!opf_pool_is_writable(pool))
			opf_pool_settle(pool);
		else if (!flush_once(pool) && opf_pool_is_writable(pool))
			break;
	}
	return pool->error ? -EIO : 0;
}

int opf_pool_flush(struct opf_pool *pool)
{
	int rc;

	pthread_mutex_lock(&pool->lock);
	rc = opf_pool_flush_members(pool);
	opf_pool_unlock(pool);
	return rc;
}
