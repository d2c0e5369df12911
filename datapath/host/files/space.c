/* Gives free blocks to files. A free block is zero, so a file needs no record of what it wrote. */
#include <inttypes.h>

#include "host/files/private.h"

#define LEAST_SPARE (OPF_MIB / OPF_FILES_BLOCK)
#define MAX_GAPS 32
/* How long we wait for a peer to let go of blocks that it may not need, or to wipe some more. */
#define RELEASE_NS OPF_NS_PER_S
#define WIPE_NS (40 * OPF_NS_PER_S)

struct reserving {
	const struct opf_file *file;
	uint64_t first, end; /* In blocks. */
	bool expects_more;
};

static struct opf_extent next_free(uint64_t block)
{
	return opf_table_next_free(&opf_table, block, opf_disk_blocks());
}

/* The first gap that takes `count` blocks whole in the best area that has one, or else 0. */
static uint64_t choose_by_area(uint64_t count)
{
	const struct opf_extent *areas;
	const size_t area_count = opf_disk_areas(&areas);

	for (size_t i = 0; i < area_count; i++) {
		const uint64_t end = areas[i].block + areas[i].count;
		struct opf_extent gap = opf_table_next_free(&opf_table, areas[i].block, end);

		while (gap.count && gap.count < count)
			gap = opf_table_next_free(&opf_table, gap.block + gap.count, end);
		if (gap.count)
			return gap.block;
	}
	return 0;
}

/*
 * Where to look for `count` blocks: right after `before`, in one of the next few gaps from the last
 * choice on, or after all that is used. If none takes them whole, they begin at the last choice.
 */
static uint64_t choose_start(struct opf_extent before, uint64_t count)
{
	static uint64_t last_choice;
	const struct opf_extent *last_used = &opf_table.used.items[opf_table.used.count - 1];
	struct opf_extent gap = next_free(before.block + 1);

	if (before.block && gap.block == before.block + 1)
		return gap.block;
	gap = next_free(last_choice);
	for (unsigned i = 0; i < MAX_GAPS && gap.count && gap.count < count; i++)
		gap = next_free(gap.block + gap.count);
	if (gap.count < count)
		gap = next_free(last_used->block + last_used->count);
	if (gap.count < count)
		gap = next_free(last_choice);
	return last_choice = gap.block;
}

/* It fills one hole at most, since the table does not yet show the blocks that it has taken. */
void opf_space_map(uint64_t id, uint64_t offset, uint64_t count)
{
	static const struct opf_extents none;
	const struct opf_inode *inode = opf_table_inode(&opf_table, id);
	const struct opf_extents *extents = inode ? &inode->extents : &none;
	const uint64_t end = offset + count;
	struct opf_extent hole = opf_extents_at(extents, offset), gap;

	while (hole.block)
		hole = opf_extents_at(extents, hole.offset + hole.count);
	if (hole.offset >= end)
		return;
	hole.count = opf_min(hole.count, end - hole.offset);
	gap = next_free(choose_by_area(hole.count) ?:
				choose_start(opf_extents_at(extents, hole.offset - !!hole.offset),
					     hole.count));
	for (; gap.count && hole.count && opf_log_has_room();
	     gap = next_free(gap.block + gap.count)) {
		const uint64_t taken = opf_min(gap.count, hole.count);

		opf_log_edit(OPF_EDIT(MAP, id, .map = {hole.offset, gap.block, taken}));
		hole.offset += taken;
		hole.count -= taken;
	}
}

static int64_t available(void)
{
	return opf_table_available_blocks(&opf_table, opf_disk_blocks());
}

int opf_space_check(void)
{
	return available() > 0 ? opf_checkpoint_check() : -ENOSPC;
}

int opf_space_check_slack(void)
{
	return available() + OPF_SLACK_BLOCKS / 2 > 0 ? opf_checkpoint_check() : -ENOSPC;
}

/* The blocks of nameless inodes that a peer holds with any of those flags. */
static uint64_t held_by_peers(uint64_t flags)
{
	const struct opf_inode *inode;
	uint64_t blocks = 0;

	TAILQ_FOREACH(inode, &opf_table.nameless, nameless_link)
		blocks +=
			opf_inode_other_hold(inode, opf_self.id, flags) ? inode->extents.blocks : 0;
	return blocks;
}

int opf_space_commit(int (*build)(void *argument), void *argument)
{
	uint64_t least = UINT64_MAX, since_ns = 0;
	int rc = opf_log_commit(build, argument);

	while (rc == -ENOSPC) {
		const uint64_t held = held_by_peers(UINT64_MAX);

		if (held < least) {
			least = held;
			since_ns = opf_clock_ns();
		} else if (!held || opf_clock_ns() - since_ns >
					    (held_by_peers(OPF_HOLD_WIPE) ? WIPE_NS : RELEASE_NS)) {
			break;
		} else {
			opf_files_sleep(20000);
		}
		rc = opf_peers_settle() ?: opf_wipe_all() ?: opf_checkpoint_write(false);
		rc = rc ?: opf_log_commit(build, argument);
	}
	return rc;
}

/* The blocks of the range that are holes, and the first of them. */
static uint64_t count_holes(const struct opf_inode *inode, uint64_t *first, uint64_t end)
{
	uint64_t count = 0;

	for (uint64_t at = *first; at < end;) {
		const struct opf_extent found = opf_extents_at(&inode->extents, at);
		const uint64_t part = opf_min(found.count, end - at);

		if (!found.block && !count)
			*first = at;
		count += found.block ? 0 : part;
		at += part;
	}
	return count;
}

/* A writer gets more than it asks for, so that it asks less often, while space is plentiful. */
static int build_reservation(void *argument)
{
	const struct reserving *reserving = argument;
	const struct opf_inode *inode;
	uint64_t first = reserving->first, needed, spare = 0;
	int rc = opf_file_held(reserving->file, &inode);

	if (rc || !(needed = count_holes(inode, &first, reserving->end)))
		return rc;
	if (available() < (int64_t)needed || opf_checkpoint_check())
		return -ENOSPC;
	if (reserving->expects_more) {
		spare = opf_max(reserving->file->written_bytes / 2 / OPF_FILES_BLOCK, LEAST_SPARE);
		spare = opf_min(spare, (available() - needed) / 64);
		spare = opf_min(spare, OPF_FILES_MAX_SIZE / OPF_FILES_BLOCK - reserving->end);
	}
	/* Scattered writes then fill the file in a few large extents. */
	if (spare >= LEAST_SPARE &&
	    opf_extents_is_hole(&inode->extents, first - first % LEAST_SPARE, first % LEAST_SPARE))
		first -= first % LEAST_SPARE;
	opf_space_map(inode->id, first, reserving->end + spare - first);
	return 0;
}

int opf_space_reserve(struct opf_file *file, uint64_t offset, uint64_t length, bool expects_more)
{
	struct reserving reserving = {file, offset / OPF_FILES_BLOCK,
				      length ? opf_blocks_for(offset + length) : 0, expects_more};
	const struct opf_inode *inode;
	int rc;

	while (!(rc = opf_file_held(file, &inode)) &&
	       count_holes(inode, &reserving.first, reserving.end)) {
		rc = opf_space_commit(build_reservation, &reserving);
		if (rc == -ENOSPC)
			return opf_files_fail(
				rc, "the volume is full: %s cannot grow to %" PRIu64 " bytes",
				opf_file_name(file), offset + length);
		if (rc || (rc = opf_checkpoint_write(false)))
			break;
	}
	return rc;
}

static int describe(struct statvfs *status)
{
	const uint64_t usable = opf_max(available() + (int64_t)opf_wipe_pending(), 0);

	*status = (struct statvfs){
		.f_bsize = OPF_FILES_BLOCK,
		.f_frsize = OPF_FILES_BLOCK,
		.f_blocks = opf_disk_blocks() - OPF_FIRST_BLOCK - OPF_LOG_BLOCKS,
		.f_bfree = usable,
		.f_bavail = usable,
		.f_files = opf_table.inode_count + usable,
		.f_ffree = usable,
		.f_favail = usable,
		.f_namemax = OPF_FILES_MAX_NAME,
	};
	return 0;
}

int opf_files_statvfs(struct statvfs *status)
{
	return OPF_RUN(opf_log_catch_up() ?: describe(status));
}
