/* Finds the table on the volume: the root, and the checkpoint that it points to. */
#include "core/crc32c.h"
#include "core/pool/label.h"
#include "host/files/private.h"

/* A process of version 1 gave up its lock of the table after half this time. */
#define VERSION1_LOCK_NS (10 * OPF_NS_PER_S)

struct opf_store opf_store;

/* The root as it was last read. */
static uint8_t stored[OPF_FILES_BLOCK];

/* Does nothing if the root has changed since it was read. */
static int swap_root(const struct opf_root *root)
{
	uint8_t block[OPF_FILES_BLOCK];
	bool swapped;

	opf_root_encode(root, block);
	opf_disk_swap(0, stored, block, true, &swapped);
	return opf_disk_wait() ?: opf_session_flush();
}

int opf_store_create(void)
{
	const struct opf_root root = opf_root_new(opf_files_random());

	memset(stored, 0, sizeof(stored));
	return swap_root(&root);
}

static int read_checkpoint_extents(const struct opf_checkpoint *at, uint8_t *data)
{
	const size_t skipped = at->version == 1 ? 0 : sizeof(struct opf_next_extent);
	struct opf_next_extent next = {at->block, at->count};

	for (uint64_t done = 0, part; done < at->length; done += part) {
		const uint64_t count =
			opf_min(next.count, opf_blocks_for(at->length - done + skipped));
		int rc;

		if (!count || next.block > opf_disk_blocks() ||
		    count > opf_disk_blocks() - next.block)
			return -EBADMSG;
		if ((rc = opf_disk_move(OPF_DISK_READ, next.block, data + done, count, false)))
			return rc;
		part = count * OPF_FILES_BLOCK - skipped;
		next.count = 0;
		memcpy(&next, data + done, skipped);
		memmove(data + done, data + done + skipped, part);
	}
	return opf_crc32c(data, at->length) == at->checksum ? 0 : -EBADMSG;
}

int opf_store_read_checkpoint(const struct opf_checkpoint *at, uint8_t **data)
{
	int rc;

	if (!at->version || at->length / OPF_FILES_BLOCK > opf_disk_blocks())
		return -EBADMSG;
	if (!(*data = malloc(at->length + 2 * OPF_FILES_BLOCK)))
		return -ENOMEM;
	if ((rc = read_checkpoint_extents(at, *data)))
		free(*data);
	return rc;
}

static int load_checkpoint(const struct opf_root *root, const struct opf_checkpoint *at)
{
	uint8_t *data;
	int rc = opf_store_read_checkpoint(at, &data);

	if (rc)
		return rc;
	opf_table_clear(&opf_table);
	rc = opf_table_init(&opf_table, root->log_block, at->position);
	if (!rc && at->version == 1)
		rc = opf_table_decode_version1(&opf_table, data, at);
	else if (!rc)
		rc = opf_table_decode(&opf_table, data, at->length);
	free(data);
	return rc == -EINVAL ? -EBADMSG : rc;
}

/* A table that cannot be read whole is left as it is. */
static int upgrade(uint64_t since_ns)
{
	struct opf_root root;
	bool is_locked;
	int rc = opf_root_upgrade(&root, stored, opf_files_random(), &is_locked);

	if (!rc && is_locked && opf_clock_ns() - since_ns < VERSION1_LOCK_NS) {
		opf_files_sleep(50000);
		return 0;
	}
	return rc ?: load_checkpoint(&root, &root.checkpoints[0]) ?: swap_root(&root);
}

static int read_root(struct opf_root *root)
{
	const uint64_t since_ns = opf_clock_ns();

	for (;;) {
		int rc = opf_disk_move(OPF_DISK_READ, 0, stored, 1, true) ?:
									    opf_root_version(stored);

		if (rc == OPF_FILES_VERSION)
			return opf_root_decode(root, stored);
		if (rc < 0 || (rc = upgrade(since_ns)))
			return rc;
	}
}

static int load(void)
{
	const struct opf_root *root = &opf_store.root;
	int rc = read_root(&opf_store.root);

	opf_store.has_fallen_back = opf_store.is_log_damaged = false;
	if (!rc && (rc = load_checkpoint(root, &root->checkpoints[0])) == -EBADMSG) {
		opf_store.has_fallen_back = true;
		rc = load_checkpoint(root, &root->checkpoints[1]);
	}
	return rc ?: opf_log_open();
}

int opf_store_load(void)
{
	uint8_t before[OPF_FILES_BLOCK];
	int rc = load();

	/* What others replace while we read it looks damaged too, but then the root changes. */
	while (rc == -EBADMSG || (!rc && opf_store.has_fallen_back)) {
		memcpy(before, stored, sizeof(before));
		rc = load();
		if (!memcmp(before, stored, sizeof(before)))
			break;
	}
	return rc;
}

int opf_store_refuse_member(const uint8_t *root)
{
	if (memcmp(root, OPF_POOL_MAGIC, strlen(OPF_POOL_MAGIC)))
		return 0;
	return opf_files_fail(-EEXIST, "the volume is a part of a pool: give the pool's file in "
				       "its place, such as ./db.pool");
}

int opf_store_explain(int rc)
{
	if (rc == -ENODATA)
		return opf_store_refuse_member(stored) ?:
			       opf_files_fail(rc, "the volume has no file table");
	if (rc == -ENOTSUP)
		return opf_files_fail(rc, "the volume's files were stored by a later nvmeopf");
	if (rc == -EBADMSG)
		return opf_files_fail(
			-EUCLEAN, "the volume's file table is damaged: run nvmeopf files check");
	return rc;
}

bool opf_store_is_published(void)
{
	return opf_store.root.checkpoints[0].position >= opf_table.checkpoints[0].at.position;
}

int opf_store_refresh(void)
{
	struct opf_root root;
	int rc = read_root(&root);

	if (rc == -ERESTART || rc == -EIO)
		return rc;
	if (rc || root.volume != opf_store.root.volume)
		return opf_session_doubt();
	opf_store.root = root;
	return 0;
}

int opf_store_publish(void)
{
	const struct opf_stored_checkpoint *kept = opf_table.checkpoints;
	int rc;

	while (!opf_store_is_published()) {
		struct opf_root root;

		if ((rc = opf_store_refresh()) || opf_store_is_published())
			return rc;
		root = opf_store.root;
		root.checkpoints[1] = kept[1].inode ? kept[1].at : root.checkpoints[0];
		root.checkpoints[0] = kept[0].at;
		/* The record that keeps the checkpoint from being wiped goes first. */
		if ((rc = opf_session_flush() ?: swap_root(&root)))
			return rc;
	}
	return 0;
}
