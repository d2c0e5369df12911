#include "target/device/scan.h"

#include "spdk/bdev.h"
#include "spdk/env.h"
#include "spdk/thread.h"

#include "core/format/label.h"
#include "target/bdev/bdev.h"
#include "target/thread/sleep.h"

/* Enough to keep a drive busy, in pieces that hold the reactor for microseconds. */
#define READERS 16
#define READ_SIZE (128 * OPF_KIB)

struct reader {
	struct scan *scan;
	uint8_t *buffer;
	uint64_t at;
	size_t length;
};

struct scan {
	struct spdk_bdev_desc *desc;
	struct spdk_io_channel *channel;
	uint8_t *buffers;
	uint64_t next, size, deadline_ns;
	unsigned reading;
	enum opf_finding finding; /* So far. */
	struct reader readers[READERS];
	opf_scan_fn done;
	void *argument;
};

static void scan_free(struct scan *scan)
{
	if (scan->channel)
		spdk_put_io_channel(scan->channel);
	if (scan->desc)
		spdk_bdev_close(scan->desc);
	spdk_dma_free(scan->buffers);
	free(scan);
}

static void scan_put(struct scan *scan)
{
	if (--scan->reading)
		return;
	scan->done(scan->argument, scan->finding);
	scan_free(scan);
}

static void note(struct scan *scan, enum opf_finding finding)
{
	if (finding > scan->finding)
		scan->finding = finding;
}

static enum opf_finding examine(const struct reader *reader)
{
	const uint8_t *data = reader->buffer;

	if (!reader->at && memcmp(data, OPF_LABEL_MAGIC, strlen(OPF_LABEL_MAGIC)) == 0)
		return OPF_FOUND_LABEL;
	if (!opf_is_zero(data, reader->length))
		return OPF_FOUND_DATA;
	return OPF_FOUND_BLANK;
}

static void read_next(struct reader *reader);

static void read_done(struct spdk_bdev_io *io, bool success, void *argument)
{
	struct reader *reader = argument;

	spdk_bdev_free_io(io);
	note(reader->scan, success ? examine(reader) : OPF_FOUND_UNREADABLE);
	read_next(reader);
	scan_put(reader->scan);
}

static void read_next(struct reader *reader)
{
	struct scan *scan = reader->scan;
	uint64_t at = scan->next, now_ns = opf_clock_ns();

	if (scan->finding != OPF_FOUND_BLANK || at == scan->size)
		return;
	if (now_ns >= scan->deadline_ns)
		return note(scan, OPF_FOUND_UNFINISHED);
	reader->at = at;
	reader->length = opf_min(scan->size - at, READ_SIZE);
	scan->next += reader->length;
	/*
	 * Mark the buffer, so that a device which succeeds without filling it is not taken for
	 * blank.
	 */
	reader->buffer[0] = reader->buffer[reader->length - 1] = 1;
	if (spdk_bdev_read(scan->desc, scan->channel, reader->buffer, at, reader->length, read_done,
			   reader) == 0)
		scan->reading++;
	else
		note(scan, OPF_FOUND_UNREADABLE);
	opf_stay_awake(now_ns + OPF_STEP_NS);
}

static void bdev_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *scan)
{
	(void)type;
	(void)bdev;
	note(scan, OPF_FOUND_UNREADABLE);
}

static int prepare(struct scan *scan, const char *name)
{
	const struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);

	if (!bdev || spdk_bdev_open_ext(name, false, bdev_event, scan, &scan->desc))
		return -ENODEV;
	scan->size = opf_bdev_size(bdev);
	scan->channel = spdk_bdev_get_io_channel(scan->desc);
	scan->buffers = spdk_dma_malloc(READERS * READ_SIZE, 4 * OPF_KIB, NULL);
	return scan->channel && scan->buffers ? 0 : -ENOMEM;
}

int opf_scan(const char *name, uint32_t seconds, opf_scan_fn done, void *argument)
{
	struct scan *scan = malloc(sizeof(*scan));
	int rc;

	if (!scan)
		return -ENOMEM;
	*scan = (struct scan){
		.deadline_ns = opf_clock_ns() + seconds * OPF_NS_PER_S,
		.reading = 1,
		.done = done,
		.argument = argument,
	};
	if ((rc = prepare(scan, name))) {
		scan_free(scan);
		return rc;
	}
	for (unsigned i = 0; i < READERS; i++) {
		scan->readers[i] = (struct reader){scan, scan->buffers + i * READ_SIZE, 0, 0};
		read_next(&scan->readers[i]);
	}
	scan_put(scan);
	return 0;
}
