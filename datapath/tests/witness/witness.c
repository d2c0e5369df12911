/*
 * A host for the fault test, which checks every byte that it reads. Its record is in a mapped file,
 * so it outlives a kill, and the test can watch it.
 *
 * Usage: witness RECORD KEY FLAGS ADDRESS PORT SUBNQN HOSTNQN HOSTID
 *
 * SIGTERM makes it read all once more, and exit with 0.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/util.h"
#include "host/opf.h"

#define BLOCK 4096
#define BLOCKS 512
#define LONGEST 32
#define DEPTH 12
#define EXIT_STALE 3

/*
 * The Python that runs this program maps the same layout. A block may hold any version from `least`
 * to `issued`.
 */
static struct record {
	uint64_t completed, failed, checked, sweeps, reconnects, has_shm;
	uint32_t issued[BLOCKS], least[BLOCKS], flushed[BLOCKS];
} *record;

static struct io {
	uint64_t *words;
	uint32_t first, count, flags;
	bool active, writes;
} ios[DEPTH];

static struct opf_host *host;
static uint64_t key, random_state;
static bool busy[BLOCKS], flushing;
static uint32_t covered[BLOCKS], outstanding;
static volatile sig_atomic_t stopping;

/* Version 0 is a new volume's zeros. */
static void fill(uint64_t *words, uint32_t block, uint32_t version)
{
	uint64_t state = key << 48 ^ (uint64_t)block << 32 ^ version, base = opf_random(&state);

	words[0] = version;
	for (size_t i = 1; i < BLOCK / sizeof(*words); i++)
		words[i] = version ? base + i : 0;
}

static void check(const uint64_t *words, uint32_t block)
{
	uint64_t expected[BLOCK / sizeof(*words)];
	uint32_t version = words[0];

	fill(expected, block, version);
	if (memcmp(words, expected, BLOCK))
		errx(1, "block %u holds bytes that were never written there", block);
	if (version < record->least[block] || version > record->issued[block])
		errx(1, "block %u holds version %u, and not %u to %u", block, version,
		     record->least[block], record->issued[block]);
	record->checked++;
}

static bool count(int status)
{
	outstanding--;
	record->completed += !status;
	record->failed += status > 0;
	return !status;
}

static void io_done(void *argument, int status)
{
	struct io *io = argument;
	bool succeeded = count(status);

	if (!io->active)
		errx(1, "a callback fired twice");
	io->active = false;
	for (uint32_t i = 0, block = io->first; i < io->count; i++, block++) {
		busy[block] = false;
		if (succeeded && !io->writes)
			check(io->words + i * BLOCK / sizeof(*io->words), block);
		if (succeeded && io->writes)
			record->least[block] = record->issued[block];
		if (succeeded && io->flags & OPF_FUA)
			record->flushed[block] = record->issued[block];
	}
}

static void flush_done(void *argument, int status)
{
	(void)argument;
	flushing = false;
	if (!count(status))
		return;
	for (uint32_t block = 0; block < BLOCKS; block++)
		record->flushed[block] = opf_max(record->flushed[block], covered[block]);
}

static void submitted(int rc)
{
	if (rc < 0)
		errx(1, "a request was refused: %s", opf_error(host) ?: opf_strstatus(rc));
	outstanding++;
}

static void start(struct io *io, uint32_t first, uint32_t blocks, bool writes, unsigned flags)
{
	*io = (struct io){io->words, first, blocks, flags, true, writes};
	for (uint32_t i = 0; i < blocks; i++) {
		uint64_t *words = io->words + i * BLOCK / sizeof(*words);

		busy[first + i] = true;
		if (writes)
			fill(words, first + i, ++record->issued[first + i]);
		else
			memset(words, 0xaa, BLOCK);
	}
	first *= BLOCK;
	submitted(writes ? opf_write(host, io->words, first, blocks * BLOCK, flags, io_done, io) :
			   opf_read(host, io->words, first, blocks * BLOCK, flags, io_done, io));
}

static uint32_t below(uint32_t limit)
{
	return opf_random(&random_state) % limit;
}

static void start_any(struct io *io)
{
	static const unsigned classes[] = {0, OPF_TC, OPF_TC, OPF_LS};
	uint32_t blocks = 1 + below(below(8) ? 2 : LONGEST), first = below(BLOCKS - blocks + 1);
	bool writes = below(2);

	if (!flushing && !below(200)) {
		flushing = true;
		memcpy(covered, record->least, sizeof(covered));
		submitted(opf_flush(host, 0, flush_done, NULL));
	}
	if (!memchr(busy + first, true, blocks))
		start(io, first, blocks, writes,
		      classes[below(4)] | (writes && !below(100) ? OPF_FUA : 0));
}

static void wait_for_some(void)
{
	int rc = opf_wait(host, 10);
	struct opf_info info;

	opf_get_info(host, &info, sizeof(info));
	record->reconnects = info.reconnects;
	record->has_shm = info.has_shm;
	if (rc >= 0 && !opf_error(host))
		return;
	rc = opf_poll(host);
	errx(rc == -ESTALE ? EXIT_STALE : 1, "%s", opf_error(host));
}

static void drain(void)
{
	while (outstanding)
		wait_for_some();
}

static void sweep(void)
{
	drain();
	for (uint32_t first = 0; first < BLOCKS;) {
		uint64_t checked = record->checked;

		start(ios, first, LONGEST, false, OPF_TC);
		drain();
		first += record->checked - checked;
	}
	record->sweeps++;
}

static void stop(int number)
{
	stopping = number;
}

static void open_host(char **argv)
{
	const struct opf_options options =
		OPF_OPTIONS(.flags = atoi(argv[3]), .address = argv[4], .port = atoi(argv[5]),
			    .subnqn = argv[6], .hostnqn = argv[7], .hostid = argv[8],
			    .depth = DEPTH + 1, .poll_us = OPF_POLL_NEVER, .reconnect_ms = 60000);
	char why[256];

	if (opf_connect(&options, &host, why, sizeof(why)))
		errx(1, "%s", why);
	for (struct io *io = ios; io < ios + DEPTH; io++)
		io->words = opf_alloc(host, LONGEST * BLOCK);
}

int main(int argc, char **argv)
{
	if (argc != 9)
		errx(2, "takes eight arguments");
	signal(SIGTERM, stop);
	record = mmap(NULL, sizeof(*record), PROT_READ | PROT_WRITE, MAP_SHARED,
		      open(argv[1], O_RDWR), 0);
	if (record == MAP_FAILED)
		err(1, "%s", argv[1]);
	key = atoi(argv[2]);
	random_state = key + record->completed;
	open_host(argv);
	/* After each reconnect too, before new writes can hide a loss. */
	for (uint64_t swept = UINT64_MAX; !stopping; wait_for_some()) {
		if (swept != record->reconnects) {
			swept = record->reconnects;
			sweep();
		}
		for (struct io *io = ios; io < ios + DEPTH; io++) {
			if (!io->active)
				start_any(io);
		}
	}
	sweep();
	opf_disconnect(host);
	return 0;
}
