/* The volume: commands on one connection, each in its class, and timed. */
#include "host/files/private.h"

#define MAX_DEPTH 1024
#define COMPARE_FAILED 0x285
/* Short enough that a volume's other users get their turns. */
#define MAX_ZEROES (16 * OPF_MIB)

struct command {
	SLIST_ENTRY(command) link;
	struct opf_files_class_counts *counts; /* NULL if it moves no data. */
	uint64_t began_ns;
	bool *swapped;
};

static struct {
	struct opf_host *host;
	struct opf_info info;
	uint64_t epoch, busy_since_ns;
	unsigned depth, outstanding;
	int error;
	struct command commands[MAX_DEPTH];
	SLIST_HEAD(, command) spare;
} disk;

uint64_t opf_disk_epoch(void)
{
	return disk.epoch;
}

uint32_t opf_disk_chunks(void)
{
	return opf_min(disk.info.size / OPF_FILES_CHUNK, UINT32_MAX);
}

void opf_disk_disconnect(void)
{
	opf_disconnect(disk.host);
	disk.host = NULL;
}

int opf_disk_connect(void)
{
	struct opf_options options = opf_files_settings.volume;
	char why[256];
	int rc;

	if (disk.host && !opf_error(disk.host))
		return 0;
	opf_disk_disconnect();
	/* A swap takes two places. */
	options.depth = opf_max(options.depth, 2);
	rc = opf_connect(&options, &disk.host, why, sizeof(why));
	if (rc)
		return opf_files_fail(-EIO, "cannot reach the volume: %s", why);
	opf_get_info(disk.host, &disk.info, sizeof(disk.info));
	if (disk.info.block_size > OPF_FILES_BLOCK || disk.info.depth < 2 ||
	    opf_disk_chunks() <= OPF_FILES_FIRST_CHUNK) {
		opf_disk_disconnect();
		return opf_files_fail(-ENOSPC,
				      "files need a volume of 3 MiB or more, in blocks of 4096");
	}
	disk.depth = opf_files_settings.volume.depth;
	disk.epoch++;
	SLIST_INIT(&disk.spare);
	for (unsigned i = 0; i < disk.depth; i++)
		SLIST_INSERT_HEAD(&disk.spare, &disk.commands[i], link);
	return 0;
}

void opf_disk_keep_alive(void)
{
	if (disk.host)
		opf_poll(disk.host);
}

static void note_failure(int status)
{
	const char *why = status < 0 ? opf_error(disk.host) : NULL;

	if (!disk.error)
		disk.error =
			opf_files_fail(-EIO, "the volume failed: %s", why ?: opf_strstatus(status));
}

static void done(void *argument, int status)
{
	struct command *command = argument;
	uint64_t now = opf_clock_ns();

	if (command->swapped)
		*command->swapped = !status;
	if (status && !(command->swapped && status == COMPARE_FAILED))
		note_failure(status);
	else if (command->counts)
		opf_histogram_add(&command->counts->latency, now - command->began_ns);
	if (!--disk.outstanding)
		opf_files_counts.busy_ns += now - disk.busy_since_ns;
	SLIST_INSERT_HEAD(&disk.spare, command, link);
}

static unsigned priority(bool is_metadata)
{
	return opf_files_settings.priority ?: is_metadata ? OPF_LS : OPF_TC;
}

static struct opf_files_class_counts *counts_of(bool is_metadata)
{
	struct opf_files_counts *counts = &opf_files_counts;

	return priority(is_metadata) == OPF_LS ? &counts->latency : &counts->throughput;
}

/* Waits until there is room for one that takes `places` in the queue. NULL after a failure. */
static struct command *begin(unsigned places, struct opf_files_class_counts *counts, bool *swapped)
{
	struct command *command;

	while (!disk.error) {
		opf_get_info(disk.host, &disk.info, sizeof(disk.info));
		if (!SLIST_EMPTY(&disk.spare) && disk.info.outstanding + places <= disk.info.depth)
			break;
		opf_wait(disk.host, -1);
	}
	if (disk.error)
		return NULL;
	command = SLIST_FIRST(&disk.spare);
	SLIST_REMOVE_HEAD(&disk.spare, link);
	*command =
		(struct command){.counts = counts, .began_ns = opf_clock_ns(), .swapped = swapped};
	if (!disk.outstanding++)
		disk.busy_since_ns = command->began_ns;
	return command;
}

static void submitted(struct command *command, int ticket)
{
	if (ticket < 0)
		done(command, ticket);
}

void opf_disk_transfer(enum opf_disk_op op, uint64_t offset, void *data, uint64_t length,
		       bool is_metadata)
{
	const uint64_t most = opf_min(opf_files_settings.io_size, disk.info.max_io_size);
	struct opf_files_class_counts *counts = counts_of(is_metadata);
	unsigned flags = priority(is_metadata);
	struct command *command;

	for (uint64_t at = 0; at < length && (command = begin(1, counts, NULL)); at += most) {
		uint64_t size = opf_min(length - at, most);
		uint8_t *part = (uint8_t *)data + at;

		if (op == OPF_DISK_READ) {
			counts->reads++;
			counts->read_bytes += size;
			submitted(command, opf_read(disk.host, part, offset + at, size, flags, done,
						    command));
		} else {
			counts->writes++;
			counts->written_bytes += size;
			submitted(command, opf_write(disk.host, part, offset + at, size, flags,
						     done, command));
		}
	}
}

void opf_disk_swap(uint64_t offset, const void *expected, const void *block, bool is_metadata,
		   bool *swapped)
{
	struct opf_files_class_counts *counts = counts_of(is_metadata);
	struct command *command = begin(2, counts, swapped);

	*swapped = false;
	if (!command)
		return;
	counts->writes++;
	counts->written_bytes += OPF_FILES_BLOCK;
	submitted(command,
		  opf_compare_and_write(disk.host, expected, block, offset, OPF_FILES_BLOCK,
					priority(is_metadata), done, command));
}

void opf_disk_zero(uint64_t offset, uint64_t length)
{
	struct command *command;

	for (uint64_t at = 0; at < length && (command = begin(1, NULL, NULL)); at += MAX_ZEROES) {
		submitted(command,
			  opf_write_zeroes(disk.host, offset + at, opf_min(length - at, MAX_ZEROES),
					   OPF_TC, done, command));
		/* A slow device must not make the last of many time out. */
		while (disk.outstanding > 1)
			opf_wait(disk.host, -1);
	}
}

int opf_disk_wait(void)
{
	int rc;

	if (disk.outstanding)
		opf_push(disk.host);
	while (disk.outstanding)
		opf_wait(disk.host, -1);
	opf_get_info(disk.host, &opf_files_counts.info, sizeof(opf_files_counts.info));
	rc = disk.error;
	disk.error = 0;
	return rc;
}

int opf_disk_flush(void)
{
	int rc = opf_disk_wait();
	struct command *command;

	if (rc)
		return rc;
	command = begin(1, NULL, NULL);
	submitted(command, opf_flush(disk.host, priority(true), done, command));
	return opf_disk_wait();
}
