/*
 * A pool: several volumes that serve one process as a single range of blocks, each of which has a
 * copy on two targets. docs/reference/pools.md says why a stale copy is never read.
 *
 * Any thread may call, and many at once. A call waits while no copy can be reached. Each returns 0
 * or a negative errno.
 */
#ifndef OPF_POOL_H
#define OPF_POOL_H

#include <stdio.h>

#include "core/util.h"

#define OPF_POOL_WHY_SIZE 1024

struct opf_pool;

/* Takes in the blank volumes and the unused space that the pool does not have yet. */
#define OPF_POOL_GROW 0x1u
/* With that: a new volume need not be blank, and is erased. */
#define OPF_POOL_ERASE 0x2u
/* The caller vouches that the last owner has ended, and that a missing target has no later data. */
#define OPF_POOL_FORCE 0x4u

/* Becomes the owner of the pool that the file at `path` lists. A failure is explained in `why`. */
int opf_pool_open(const char *path, unsigned flags, struct opf_pool **pool,
		  char why[OPF_POOL_WHY_SIZE]);
/* No other call may be under way. */
void opf_pool_close(struct opf_pool *pool);
/* Prints the state of a pool as JSON, without becoming its owner. */
int opf_pool_describe(const char *path, FILE *out, char why[OPF_POOL_WHY_SIZE]);

uint64_t opf_pool_size(const struct opf_pool *pool);
/* Why the pool has failed for good, or NULL. */
const char *opf_pool_error(struct opf_pool *pool);

enum opf_pool_op {
	OPF_POOL_READ,
	OPF_POOL_WRITE,
	OPF_POOL_ZERO,
};

struct opf_pool_io {
	enum opf_pool_op op;
	unsigned flags;		 /* OPF_LS or OPF_TC. */
	uint64_t offset, length; /* In bytes that are whole blocks of 4,096. */
	void *data;
};

/* Does all of them, in any order. A write has then reached every copy that may ever be read. */
int opf_pool_transfer(struct opf_pool *pool, const struct opf_pool_io *ios, size_t count);
/* Puts every write that has returned on the medium. */
int opf_pool_flush(struct opf_pool *pool);
/* Waits until both copies of everything are alike. It fails if a volume cannot be reached. */
int opf_pool_await_whole(struct opf_pool *pool, char why[OPF_POOL_WHY_SIZE]);

struct opf_pool_range {
	uint64_t offset, length;
};

/* Lists the ranges that lie on one pair of volumes each, those with the most headroom first. */
size_t opf_pool_rank_ranges(struct opf_pool *pool, struct opf_pool_range *ranges, size_t most);

/* What libopf says of the connections, which are all alike unless the targets differ. */
struct opf_pool_info {
	bool has_opf, has_shm;
};

struct opf_pool_info opf_pool_get_info(struct opf_pool *pool);

#endif
