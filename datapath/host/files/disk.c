/* The volume: commands on one connection, each in its class, and timed. */
#include <stdio.h>

#include "host/files/private.h"

#define MAX_DEPTH 1024
#define RETRY_US 100000
#define LIST_TRIES 100
#define QUIET_WAIT_MS 3000
#define COMPARE_FAILED 0x285
#define LEAST_SIZE (2 * OPF_MIB + 128 * OPF_KIB)

struct command {
	SLIST_ENTRY(command) link;
	struct opf_files_class_counts *counts; /* NULL if it moves no data. */
	uint64_t began_ns;
	bool *swapped;
};

/* From opf_files_alloc(). */
struct buffer {
	LIST_ENTRY(buffer) link;
	struct opf_host *host;
	void *start;
};

static struct {
	struct opf_host *host;
	struct opf_info info;
	uint64_t epoch, reconnects, busy_since_ns;
	uint64_t told_epoch; /* In which we last said that the target is away. */
	unsigned depth, outstanding;
	int error;
	bool is_lost, has_waited;
	struct command commands[MAX_DEPTH];
	SLIST_HEAD(, command) spare;
	LIST_HEAD(, buffer) buffers;
} disk;

uint64_t opf_disk_epoch(void)
{
	return disk.epoch;
}

uint64_t opf_disk_session(void)
{
	return disk.info.session;
}

uint64_t opf_disk_blocks(void)
{
	return disk.info.size / OPF_FILES_BLOCK;
}

size_t opf_disk_areas(const struct opf_extent **areas)
{
	*areas = NULL;
	return 0;
}

/* The program may still have buffers of the host's, so the connection ends with the process. */
void opf_disk_end(void)
{
}

/* A host that has failed stays for as long as the program has buffers of its. */
static void release(struct opf_host *host)
{
	const struct buffer *buffer;

	LIST_FOREACH(buffer, &disk.buffers, link) {
		if (buffer->host == host)
			return;
	}
	opf_disconnect(host);
}

void opf_disk_forget(void)
{
	LIST_INIT(&disk.buffers);
	opf_disconnect(disk.host);
	disk.host = NULL;
	disk.epoch = 0;
	disk.has_waited = false;
}

/* A job's process may start while the target restarts. Any other fails at once. */
static int connect_patiently(const struct opf_options *options)
{
	const bool waits = opf_files_settings.job && !disk.epoch && !disk.has_waited;
	const uint64_t deadline = opf_clock_ns() + waits * options->reconnect_ms * OPF_NS_PER_MS;
	char why[256];

	while (opf_connect(options, &disk.host, why, sizeof(why))) {
		if (opf_clock_ns() >= deadline)
			return opf_files_fail(-EIO, "cannot reach the volume: %s", why);
		if (!disk.has_waited)
			fprintf(stderr, "nvmeopf: waiting for the volume: %s\n", why);
		disk.has_waited = true;
		opf_files_sleep(RETRY_US);
	}
	return 0;
}

static int connect_anew(void)
{
	struct opf_options options = opf_files_settings.volume;
	int rc;

	release(disk.host);
	disk.host = NULL;
	/* A swap takes two places. */
	options.depth = opf_max(options.depth, 2);
	if ((rc = connect_patiently(&options)))
		return rc;
	opf_get_info(disk.host, &disk.info, sizeof(disk.info));
	if (disk.info.block_size > OPF_FILES_BLOCK || disk.info.depth < 2 ||
	    disk.info.size < LEAST_SIZE) {
		opf_disconnect(disk.host);
		disk.host = NULL;
		return opf_files_fail(-ENOSPC,
				      "files need a volume of 3 MiB or more, in blocks of 4096");
	}
	disk.depth = opf_files_settings.volume.depth;
	SLIST_INIT(&disk.spare);
	for (unsigned i = 0; i < disk.depth; i++)
		SLIST_INSERT_HEAD(&disk.spare, &disk.commands[i], link);
	return 0;
}

/* libopf moves to a new connection only while it is polled, so this holds until the next poll. */
static bool is_lost(void)
{
	if (!disk.host)
		return disk.is_lost = true;
	opf_get_info(disk.host, &disk.info, sizeof(disk.info));
	disk.is_lost |= disk.info.reconnects != disk.reconnects || opf_error(disk.host);
	return disk.is_lost;
}

int opf_disk_connect(void)
{
	int rc;

	if (!is_lost())
		return 0;
	if ((!disk.host || opf_error(disk.host)) && (rc = connect_anew()))
		return rc;
	disk.reconnects = disk.info.reconnects;
	disk.is_lost = false;
	disk.epoch++;
	return 0;
}

void opf_disk_suspend(void)
{
	disk.is_lost = true;
}

bool opf_disk_poll(void)
{
	if (!disk.host || opf_poll(disk.host) < 0)
		return false;
	opf_get_info(disk.host, &disk.info, sizeof(disk.info));
	return !disk.info.is_reconnecting;
}

int opf_disk_sessions(const struct opf_sessions **sessions)
{
	static struct opf_sessions listed;
	int rc = -EAGAIN;

	*sessions = &listed;
	/* Those two errors mean that the target is changing the volume's subsystem. */
	for (int tries = 0; (rc == -EAGAIN || rc == -EIO) && tries < LIST_TRIES && !is_lost();
	     tries++) {
		if (tries)
			opf_files_sleep(RETRY_US);
		rc = opf_list_sessions(disk.host, &listed);
		disk.is_lost |= rc == -ECONNRESET;
	}
	if (is_lost())
		return -ERESTART;
	if (rc && rc != -ENOTSUP)
		return opf_files_fail(-EIO, "the target does not list its sessions: %s",
				      opf_strstatus(rc));
	return rc;
}

void *opf_files_alloc(size_t size)
{
	struct buffer *buffer = calloc(1, sizeof(*buffer));
	void *start = NULL;

	if (!opf_files_lock() && buffer && !opf_session_connect())
		start = opf_alloc(disk.host, size);
	if (start) {
		*buffer = (struct buffer){.host = disk.host, .start = start};
		LIST_INSERT_HEAD(&disk.buffers, buffer, link);
	} else {
		free(buffer);
	}
	opf_files_leave(0);
	return start;
}

bool opf_files_free(void *start)
{
	struct buffer *buffer;
	bool is_ours;

	opf_files_lock();
	LIST_FOREACH(buffer, &disk.buffers, link) {
		if (buffer->start == start)
			break;
	}
	if ((is_ours = buffer)) {
		LIST_REMOVE(buffer, link);
		opf_free(buffer->host, start);
		if (buffer->host != disk.host)
			release(buffer->host);
		free(buffer);
	}
	return opf_files_leave(is_ours);
}

static void note_failure(int status)
{
	if (status < 0)
		disk.is_lost = true;
	else if (!disk.error)
		disk.error = opf_files_fail(-EIO, "the volume failed: %s", opf_strstatus(status));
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

/* A program that hangs should say why. */
static void wait_for_any(void)
{
	if (opf_wait(disk.host, QUIET_WAIT_MS) || disk.told_epoch == disk.epoch)
		return;
	opf_get_info(disk.host, &disk.info, sizeof(disk.info));
	if (!disk.info.is_reconnecting)
		return;
	fprintf(stderr, "nvmeopf: waiting for the volume's target to come back, for up to %u s\n",
		opf_files_settings.volume.reconnect_ms / 1000);
	disk.told_epoch = disk.epoch;
}

/* Waits until there is room for one that takes `places` in the queue. NULL after a failure. */
static struct command *begin(unsigned places, struct opf_files_class_counts *counts, bool *swapped)
{
	struct command *command;

	while (!is_lost() && !disk.error &&
	       (SLIST_EMPTY(&disk.spare) || disk.info.outstanding + places > disk.info.depth))
		wait_for_any();
	if (disk.is_lost || disk.error)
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

void opf_disk_zero(uint64_t block, uint64_t count)
{
	struct command *command;

	for (uint64_t at = 0, part; at < count && (command = begin(1, NULL, NULL)); at += part) {
		part = opf_min(count - at, OPF_DISK_MAX_ZERO_BLOCKS);
		submitted(command, opf_write_zeroes(disk.host, (block + at) * OPF_FILES_BLOCK,
						    part * OPF_FILES_BLOCK, OPF_TC, done, command));
		/* A slow device must not make the last of many time out. */
		while (part == OPF_DISK_MAX_ZERO_BLOCKS && disk.outstanding > 1)
			wait_for_any();
	}
}

int opf_disk_wait(void)
{
	int rc;

	/*
	 * A push closes the last TC window. It reaps nothing until all is sent, so it would keep a
	 * latency rank's first completions waiting for the data of all its other writes.
	 */
	if (disk.outstanding && opf_files_settings.priority != OPF_LS)
		opf_push(disk.host);
	while (disk.outstanding)
		wait_for_any();
	rc = is_lost() ? -ERESTART : 0;
	rc = disk.error ?: rc;
	disk.error = 0;
	opf_files_counts.info = disk.info;
	return rc;
}

int opf_disk_flush(void)
{
	int rc = opf_disk_wait();
	struct command *command = rc ? NULL : begin(1, NULL, NULL);

	if (command)
		submitted(command, opf_flush(disk.host, priority(true), done, command));
	return rc ?: opf_disk_wait();
}
