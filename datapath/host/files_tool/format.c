/* Gives a volume an empty file table. */
#include "host/files_tool/tool.h"

/* A volume that cannot be read through in this time needs `format`, blank or not. */
#define BLANK_SECONDS 30
#define BUFFER_BLOCKS (OPF_TOOL_BUFFER / OPF_FILES_BLOCK)

/* Returns 0 if it has a root of any version or state, -ENODATA if not, or another errno. */
static int find_root(void)
{
	int rc = opf_disk_move(OPF_DISK_READ, 0, opf_tool_buffer, 1, true);

	return rc ?: opf_root_version(opf_tool_buffer) == -ENODATA ? -ENODATA : 0;
}

int opf_tool_prepare(void)
{
	const uint64_t deadline = opf_clock_ns() + BLANK_SECONDS * OPF_NS_PER_S;
	int rc = find_root();

	if (rc != -ENODATA || (rc = opf_store_refuse_member(opf_tool_buffer)))
		return rc;
	for (uint64_t at = 0; at < opf_disk_blocks(); at += BUFFER_BLOCKS) {
		const uint64_t count = opf_min(opf_disk_blocks() - at, BUFFER_BLOCKS);

		if ((rc = opf_disk_move(OPF_DISK_READ, at, opf_tool_buffer, count, false)))
			return rc;
		/* Another process may have been quicker. */
		if (!opf_is_zero(opf_tool_buffer, count * OPF_FILES_BLOCK))
			return (rc = find_root()) != -ENODATA ?
				       rc :
				       opf_files_fail(rc, "the volume holds other data");
		if (opf_clock_ns() > deadline)
			return opf_files_fail(-ENODATA,
					      "the volume is too large to be proved blank in %d s",
					      BLANK_SECONDS);
	}
	return opf_store_create();
}

/* Without a table that can be read, any other session may be one that uses files. */
static bool has_others(const struct opf_sessions *listed, bool has_table)
{
	for (uint64_t i = 0; i < listed->count; i++) {
		if (listed->ids[i] != opf_disk_session() &&
		    (!has_table || opf_table_session(&opf_table, listed->ids[i])))
			return true;
	}
	return false;
}

/* A process that has just ended may still be listed for a moment. */
int opf_tool_check_alone(bool has_table)
{
	const struct opf_sessions *listed;
	int rc;

	for (unsigned tries = 0;
	     !(rc = opf_disk_sessions(&listed)) && has_others(listed, has_table); tries++) {
		if (tries == 20)
			return opf_files_fail(
				-EBUSY, "the volume is in use: end its programs and mounts first");
		opf_files_sleep(100000);
	}
	return rc == -ENOTSUP ? 0 : rc;
}

/*
 * The root goes first, so that an interrupted format leaves no files with holes in them. A process
 * that begins its session from then on notices, and one that has begun it before is in the log.
 */
static int end_table(void)
{
	const int loaded = opf_store_load();
	uint8_t root[OPF_FILES_BLOCK];
	int rc;

	if (loaded == -ENODATA || loaded == -ERESTART)
		return loaded == -ENODATA ? 0 : loaded;
	if ((rc = opf_tool_check_alone(!loaded)))
		return rc;
	if ((rc = opf_disk_move(OPF_DISK_READ, 0, root, 1, true)))
		return rc;
	opf_disk_zero(0, 1);
	rc = opf_disk_flush() ?: opf_tool_check_alone(!loaded && !opf_log_open());
	if (rc != -EBUSY)
		return rc;
	return opf_disk_move(OPF_DISK_WRITE, 0, root, 1, true) ?: opf_disk_flush() ?: rc;
}

int opf_tool_format(void)
{
	int rc = end_table();

	if (rc)
		return rc;
	opf_disk_zero(0, opf_disk_blocks());
	return opf_disk_flush() ?: opf_store_create();
}
