#include "target/blank.h"

#include "spdk/bdev.h"
#include "spdk/env.h"
#include "spdk/thread.h"

#include "target/sleep.h"

/* Enough to keep a drive busy, in pieces that hold the reactor for microseconds. */
#define READERS 16
#define READ_SIZE (128 * OPF_KIB)

struct reader {
	struct check *check;
	uint8_t *buffer;
	size_t length;
};

struct check {
	struct spdk_bdev_desc *desc;
	struct spdk_io_channel *channel;
	uint8_t *buffers;
	uint64_t next, size, deadline_ns;
	unsigned reading;
	bool blank; /* So far. */
	struct reader readers[READERS];
	opf_blank_fn done;
	void *argument;
};

static void check_free(struct check *check)
{
	if (check->channel)
		spdk_put_io_channel(check->channel);
	if (check->desc)
		spdk_bdev_close(check->desc);
	spdk_dma_free(check->buffers);
	free(check);
}

static void check_put(struct check *check)
{
	if (--check->reading)
		return;
	check->done(check->argument, check->blank);
	check_free(check);
}

static void read_next(struct reader *reader);

static void read_done(struct spdk_bdev_io *io, bool success, void *argument)
{
	struct reader *reader = argument;
	const uint8_t *data = reader->buffer;

	spdk_bdev_free_io(io);
	if (!success || data[0] || memcmp(data, data + 1, reader->length - 1))
		reader->check->blank = false;
	read_next(reader);
	check_put(reader->check);
}

static void read_next(struct reader *reader)
{
	struct check *check = reader->check;
	uint64_t at = check->next, now_ns = opf_clock_ns();

	if (!check->blank || at == check->size)
		return;
	reader->length = opf_min(check->size - at, READ_SIZE);
	check->next += reader->length;
	/* A device that succeeds without filling the buffer proves nothing. */
	reader->buffer[0] = reader->buffer[reader->length - 1] = 1;
	if (now_ns < check->deadline_ns &&
	    spdk_bdev_read(check->desc, check->channel, reader->buffer, at, reader->length,
			   read_done, reader) == 0)
		check->reading++;
	else
		check->blank = false;
	opf_stay_awake(now_ns + OPF_STEP_NS);
}

static void bdev_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *check)
{
	(void)type;
	(void)bdev;
	((struct check *)check)->blank = false;
}

static int prepare(struct check *check, const char *name)
{
	const struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);

	if (!bdev || spdk_bdev_open_ext(name, false, bdev_event, check, &check->desc))
		return -ENODEV;
	check->size = spdk_bdev_get_num_blocks(bdev) * spdk_bdev_get_block_size(bdev);
	check->channel = spdk_bdev_get_io_channel(check->desc);
	check->buffers = spdk_dma_malloc(READERS * READ_SIZE, 4 * OPF_KIB, NULL);
	return check->channel && check->buffers ? 0 : -ENOMEM;
}

int opf_blank_check(const char *name, uint32_t seconds, opf_blank_fn done, void *argument)
{
	struct check *check = malloc(sizeof(*check));
	int rc;

	if (!check)
		return -ENOMEM;
	*check = (struct check){
		.deadline_ns = opf_clock_ns() + seconds * OPF_NS_PER_S,
		.reading = 1,
		.blank = true,
		.done = done,
		.argument = argument,
	};
	if ((rc = prepare(check, name))) {
		check_free(check);
		return rc;
	}
	for (unsigned i = 0; i < READERS; i++) {
		check->readers[i] = (struct reader){check, check->buffers + i * READ_SIZE, 0};
		read_next(&check->readers[i]);
	}
	check_put(check);
	return 0;
}
