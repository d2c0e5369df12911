/*
 * The file library's volume, if that is a pool. The pool has one owner and hides lost connections,
 * so the library sees a volume that is never away and has no other session.
 */
#include "host/pool/volume.h"

#include "core/pool/label.h"
#include "host/files/private.h"

#define MAX_QUEUED 256

struct opf_files_settings opf_files_settings;

static struct {
	struct opf_pool *pool;
	uint64_t epoch, session;
	struct opf_pool_io queued[MAX_QUEUED];
	size_t count;
	int error;
} disk;

int opf_files_read_settings(void)
{
	opf_files_settings = (struct opf_files_settings){.merges = true, .rank = -1};
	return 0;
}

/* A new pool is all zeros. */
static int give_table(void)
{
	uint8_t root[OPF_FILES_BLOCK];
	int rc = opf_disk_move(OPF_DISK_READ, 0, root, 1, true);

	return rc || !opf_is_zero(root, sizeof(root)) ? rc : opf_store_create();
}

static int attach(const char *path, char *why)
{
	int rc = opf_pool_open(path, 0, &disk.pool, why);

	if (rc)
		return rc;
	disk.session = opf_files_random();
	disk.epoch++;
	if ((rc = give_table())) {
		strcpy(why, opf_pool_error(disk.pool) ?: strerror(-rc));
		opf_disk_end();
	}
	return rc;
}

int opf_files_open_pool(const char *path, struct opf_pool **pool, char why[OPF_POOL_WHY_SIZE])
{
	int rc = opf_files_lock() ?: disk.pool ? -EBUSY : 0;

	strcpy(why, "this process has a pool open already");
	rc = rc ?: attach(path, why);
	*pool = disk.pool;
	if (opf_files_leave(rc) || !(rc = opf_files_start()))
		return rc;
	snprintf(why, OPF_POOL_WHY_SIZE, "cannot load the pool's file table: %s", strerror(-rc));
	opf_files_finish();
	return rc;
}

/* Once a pool has been closed, or left to the parent of a fork, none is opened unasked. */
int opf_disk_connect(void)
{
	const char *path = disk.epoch ? NULL : getenv("OPF_POOL");
	char why[OPF_POOL_WHY_SIZE] = "this process has no pool open";

	return disk.pool || (path && !attach(path, why)) ? 0 : opf_files_fail(-EIO, "%s", why);
}

void opf_disk_end(void)
{
	if (disk.pool)
		opf_pool_close(disk.pool);
	disk.pool = NULL;
}

void opf_disk_forget(void)
{
	disk.pool = NULL;
}

/* Nothing is ever in doubt, since no connection is lost. */
void opf_disk_suspend(void)
{
}

bool opf_disk_poll(void)
{
	return disk.pool && !opf_pool_error(disk.pool);
}

uint64_t opf_disk_epoch(void)
{
	return disk.epoch;
}

uint64_t opf_disk_session(void)
{
	return disk.session;
}

uint64_t opf_disk_blocks(void)
{
	return opf_pool_size(disk.pool) / OPF_FILES_BLOCK;
}

int opf_disk_sessions(const struct opf_sessions **sessions)
{
	static struct opf_sessions only_ours = {.instance = 1, .age_ms = UINT64_MAX, .count = 1};

	only_ours.ids[0] = disk.session;
	*sessions = &only_ours;
	return 0;
}

size_t opf_disk_areas(const struct opf_extent **areas)
{
	static struct opf_extent ranked[OPF_POOL_MAX_MIRRORS];
	struct opf_pool_range ranges[OPF_POOL_MAX_MIRRORS];
	const size_t count = opf_pool_rank_ranges(disk.pool, ranges, opf_count_of(ranges));

	for (size_t i = 0; i < count; i++)
		ranked[i] = (struct opf_extent){.block = ranges[i].offset / OPF_FILES_BLOCK,
						.count = ranges[i].length / OPF_FILES_BLOCK};
	*areas = ranked;
	return count;
}

void *opf_files_alloc(size_t size)
{
	return aligned_alloc(OPF_FILES_BLOCK, opf_blocks_for(size) * OPF_FILES_BLOCK);
}

static int explain(int rc)
{
	return rc ? opf_files_fail(-EIO, "%s", opf_pool_error(disk.pool) ?: strerror(-rc)) : 0;
}

static void run_queued(void)
{
	if (disk.count && !disk.error)
		disk.error = explain(opf_pool_transfer(disk.pool, disk.queued, disk.count));
	disk.count = 0;
}

static void enqueue(struct opf_pool_io io)
{
	if (disk.count == MAX_QUEUED)
		run_queued();
	disk.queued[disk.count++] = io;
}

void opf_disk_transfer(enum opf_disk_op op, uint64_t offset, void *data, uint64_t length,
		       bool is_metadata)
{
	enqueue((struct opf_pool_io){op == OPF_DISK_READ ? OPF_POOL_READ : OPF_POOL_WRITE,
				     is_metadata ? OPF_LS : OPF_TC, offset, length, data});
}

/* The library also swaps where it only guesses that a block is zero, so that much is checked. */
void opf_disk_swap(uint64_t offset, const void *expected, const void *block, bool is_metadata,
		   bool *swapped)
{
	uint8_t found[OPF_FILES_BLOCK];

	*swapped = true;
	if (opf_is_zero(expected, OPF_FILES_BLOCK)) {
		opf_disk_transfer(OPF_DISK_READ, offset, found, sizeof(found), is_metadata);
		run_queued();
		*swapped = !disk.error && opf_is_zero(found, sizeof(found));
	}
	if (*swapped)
		opf_disk_transfer(OPF_DISK_WRITE, offset, (void *)block, OPF_FILES_BLOCK,
				  is_metadata);
}

void opf_disk_zero(uint64_t block, uint64_t count)
{
	for (uint64_t at = 0, part; at < count; at += part) {
		part = opf_min(count - at, OPF_DISK_MAX_ZERO_BLOCKS);
		enqueue((struct opf_pool_io){OPF_POOL_ZERO, OPF_TC, (block + at) * OPF_FILES_BLOCK,
					     part * OPF_FILES_BLOCK, NULL});
		/* A slow device must not make the last of many time out. */
		if (part == OPF_DISK_MAX_ZERO_BLOCKS)
			run_queued();
	}
}

int opf_disk_wait(void)
{
	int rc;

	run_queued();
	rc = disk.error;
	disk.error = 0;
	return rc;
}

int opf_disk_flush(void)
{
	return opf_disk_wait() ?: explain(opf_pool_flush(disk.pool));
}
