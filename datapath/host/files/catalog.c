/*
 * The file table on the volume, shared by processes that know nothing of each other.
 *
 * A change puts a lock in the root by compare-and-swap, writes the new table to an area that is not
 * in use, and swaps in a root that points there. So a change is whole or has not happened, whenever
 * a process dies. A lock that stays too long is taken over, and its holder's swap then fails. Each
 * holder is given the next area, so a late write by an earlier holder harms nothing.
 */
#include "core/crc32c.h"
#include "host/files/private.h"

#define LOCK_LIFE_NS (10 * OPF_NS_PER_S)
/*
 * A holder starts no write later than this, which leaves the rest of the lock's life for the write
 * to arrive.
 */
#define LOCK_USE_NS (LOCK_LIFE_NS / 2)
#define TIMEOUT_NS (120 * OPF_NS_PER_S)
#define MAX_PAUSE_US 20000
#define READ_TRIES 5
#define AGAIN 2

struct opf_filetable opf_catalog;

static struct {
	struct opf_root root;
	uint8_t block[OPF_FILES_BLOCK]; /* That root as it is stored. */
	uint64_t since_ns;		/* When we first saw it. */
	bool is_loaded;			/* opf_catalog is its table. */
	uint8_t bytes[OPF_FILES_AREA_SIZE];
} known;

static int move_table(enum opf_disk_op op, uint32_t area, uint32_t length)
{
	uint32_t blocks = (length + OPF_FILES_BLOCK - 1) / OPF_FILES_BLOCK;

	opf_disk_transfer(op, OPF_FILES_CHUNK + area * OPF_FILES_AREA_SIZE, known.bytes,
			  blocks * OPF_FILES_BLOCK, true);
	return opf_disk_wait();
}

static void remember(const struct opf_root *root, const uint8_t *block)
{
	if (memcmp(block, known.block, OPF_FILES_BLOCK))
		known.since_ns = opf_clock_ns();
	memcpy(known.block, block, OPF_FILES_BLOCK);
	known.root = *root;
}

static int load(void)
{
	uint8_t block[OPF_FILES_BLOCK];
	struct opf_root root;
	int rc;

	opf_disk_transfer(OPF_DISK_READ, 0, block, sizeof(block), true);
	rc = opf_disk_wait() ?: opf_root_decode(&root, block);
	if (rc)
		return rc;
	known.is_loaded &=
		root.generation == known.root.generation && root.checksum == known.root.checksum;
	remember(&root, block);
	if (known.is_loaded)
		return 0;
	rc = move_table(OPF_DISK_READ, root.area, root.length);
	if (!rc && opf_crc32c(known.bytes, root.length) != root.checksum)
		rc = -EBADMSG;
	rc = rc ?: opf_filetable_decode(&opf_catalog, known.bytes, root.length);
	known.is_loaded = !rc;
	return rc;
}

int opf_catalog_probe(void)
{
	int rc = -EBADMSG;

	/*
	 * A table that is rewritten while we read it looks damaged. The root then changes too,
	 * which restarts the count of tries.
	 */
	for (int tries = 0; rc == -EBADMSG && tries < READ_TRIES; tries++) {
		uint64_t before = known.since_ns;

		rc = load();
		tries = known.since_ns == before ? tries : 0;
	}
	if (rc == -EBADMSG)
		return opf_files_fail(-EUCLEAN, "the volume's file table is damaged");
	if (rc == -ENOTSUP)
		return opf_files_fail(rc, "the volume's files were stored by a later nvmeopf");
	return rc;
}

int opf_catalog_refresh(void)
{
	int rc = opf_catalog_probe();

	return rc == -ENODATA ? opf_files_fail(rc, "the volume has no file table") : rc;
}

/* Returns 0, AGAIN if the root is not the one that we know, or a negative errno. */
static int swap_root(const struct opf_root *root)
{
	uint8_t block[OPF_FILES_BLOCK];
	bool swapped;
	int rc;

	opf_root_encode(root, block);
	opf_disk_swap(0, known.block, block, true, &swapped);
	rc = opf_disk_wait();
	if (!rc && swapped)
		remember(root, block);
	return rc ?: swapped ? 0 : AGAIN;
}

static int take_lock(void)
{
	struct opf_root root = known.root;

	root.lock = opf_files_random();
	do
		root.lock_area = (root.lock_area + 1) % OPF_FILES_AREAS;
	while (root.lock_area == root.area);
	return swap_root(&root);
}

static int store(const struct opf_change *change, uint32_t length)
{
	const uint64_t deadline = opf_clock_ns() + LOCK_USE_NS;
	struct opf_root root;
	int rc = take_lock();

	if (rc || opf_clock_ns() > deadline)
		return rc ?: AGAIN;
	root = known.root;
	opf_disk_zero(change->wipe.first * OPF_FILES_CHUNK, change->wipe.count * OPF_FILES_CHUNK);
	rc = move_table(OPF_DISK_WRITE, root.lock_area, length) ?: opf_disk_flush();
	if (rc)
		return rc;
	root.generation++;
	root.lock = 0;
	root.area = root.lock_area;
	root.length = length;
	root.checksum = opf_crc32c(known.bytes, length);
	return swap_root(&root) ?: opf_disk_flush();
}

/* A full table must still let a file be closed and deleted, and those never make it longer. */
static long encode(void)
{
	long length = opf_filetable_encode(&opf_catalog, known.bytes, sizeof(known.bytes));

	return length < 0 ? opf_files_fail(length, "the volume's file table is full") : length;
}

static int try_change(struct opf_change *change)
{
	long rc = opf_catalog_refresh();

	if (rc)
		return rc;
	change->wipe = (struct opf_chunks){0};
	rc = change->edit(change, &opf_catalog);
	if (rc == OPF_UNCHANGED)
		return 0;
	if (!rc && known.root.lock && opf_clock_ns() - known.since_ns < LOCK_LIFE_NS)
		rc = AGAIN;
	if (!rc && (rc = encode()) >= 0)
		rc = store(change, rc);
	known.is_loaded = !rc;
	return rc;
}

int opf_catalog_change(struct opf_change *change)
{
	const uint64_t deadline = opf_clock_ns() + TIMEOUT_NS;
	unsigned pause_us = 100;
	int rc;

	while ((rc = try_change(change)) == AGAIN) {
		if (opf_clock_ns() > deadline)
			return opf_files_fail(-ETIMEDOUT, "the volume's file table stays locked");
		opf_files_sleep(opf_files_random() % pause_us);
		pause_us = opf_min(2 * pause_us, MAX_PAUSE_US);
	}
	return rc;
}

int opf_catalog_create(void)
{
	const struct opf_root root = {.generation = 1, .checksum = opf_crc32c("", 0)};
	int rc;

	memset(known.block, 0, sizeof(known.block));
	known.is_loaded = false;
	rc = swap_root(&root);
	return rc < 0 ? rc : opf_disk_flush() ?: opf_catalog_refresh();
}
