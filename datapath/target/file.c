#include "target/file.h"

#include <libaio.h>
#include <sys/file.h>

#include "spdk/bdev_module.h"
#include "spdk/env.h"
#include "spdk/json.h"
#include "spdk/log.h"
#include "spdk/string.h"
#include "spdk/thread.h"

#include "core/util.h"

#define BLOCK_SIZE (4 * OPF_KIB)
#define AIO_DEPTH 1024
#define AIO_BATCH 64

struct task {
	struct iocb iocb;
	struct iovec bounce; /* Stands in for buffers that direct I/O would refuse. */
	int error;
	STAILQ_ENTRY(task) link;
};

STAILQ_HEAD(task_list, task);

struct file {
	struct spdk_bdev bdev;
	char *path;
	int fd;
	/* The worker makes the calls that block. */
	pthread_t worker;
	pthread_mutex_t lock;
	pthread_cond_t wake;
	struct task_list tasks;
	bool stopping;
};

struct channel {
	const struct file *file;
	io_context_t aio;
	struct spdk_poller *poller;
	struct task_list unsubmitted;
	unsigned in_flight;
};

static struct spdk_bdev_module module;

static uint64_t length_of(const struct spdk_bdev_io *io)
{
	return io->u.bdev.num_blocks * BLOCK_SIZE;
}

static void task_complete(void *argument)
{
	struct task *task = argument;
	struct spdk_bdev_io *io = spdk_bdev_io_from_ctx(task);

	if (task->bounce.iov_base) {
		if (io->type == SPDK_BDEV_IO_TYPE_READ && !task->error)
			spdk_iovcpy(&task->bounce, 1, io->u.bdev.iovs, io->u.bdev.iovcnt);
		free(task->bounce.iov_base);
	}
	if (!task->error)
		return spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_SUCCESS);
	SPDK_ERRLOG("%s: %s\n", io->bdev->name, spdk_strerror(task->error));
	spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_FAILED);
}

/* Flush, Deallocate and Write Zeroes */

static int write_zeros(int fd, uint64_t at, uint64_t length)
{
	static uint8_t zeros[OPF_MIB] __attribute__((aligned(BLOCK_SIZE)));

	while (length) {
		ssize_t written = pwrite(fd, zeros, opf_min(length, sizeof(zeros)), at);

		if (written <= 0)
			return written ? errno : EIO;
		at += written;
		length -= written;
	}
	return 0;
}

static int punch_hole(int fd, const struct spdk_bdev_io *io)
{
	uint64_t at = io->u.bdev.offset_blocks * BLOCK_SIZE;

	if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, length_of(io)) == 0)
		return 0;
	return errno == EOPNOTSUPP ? write_zeros(fd, at, length_of(io)) : errno;
}

/* All the flushes were asked for before the first began, so one serves them all. */
static void run_tasks(struct file *file, struct task_list *tasks)
{
	int sync_error = -1;
	struct task *task;

	while ((task = STAILQ_FIRST(tasks))) {
		struct spdk_bdev_io *io = spdk_bdev_io_from_ctx(task);

		STAILQ_REMOVE_HEAD(tasks, link);
		if (io->type != SPDK_BDEV_IO_TYPE_FLUSH) {
			task->error = punch_hole(file->fd, io);
		} else {
			if (sync_error < 0)
				sync_error = fdatasync(file->fd) ? errno : 0;
			task->error = sync_error;
		}
		while (spdk_thread_send_msg(spdk_bdev_io_get_thread(io), task_complete, task) ==
		       -ENOMEM)
			usleep(1000);
	}
}

static void *work(void *argument)
{
	struct task_list tasks = STAILQ_HEAD_INITIALIZER(tasks);
	struct file *file = argument;

	for (;;) {
		pthread_mutex_lock(&file->lock);
		while (STAILQ_EMPTY(&file->tasks) && !file->stopping)
			pthread_cond_wait(&file->wake, &file->lock);
		STAILQ_CONCAT(&tasks, &file->tasks);
		pthread_mutex_unlock(&file->lock);
		if (STAILQ_EMPTY(&tasks))
			return NULL;
		run_tasks(file, &tasks);
	}
}

/* Reads and writes */

static bool is_aligned(const struct spdk_bdev_io *io)
{
	uintptr_t bits = 0;

	for (int i = 0; i < io->u.bdev.iovcnt; i++)
		bits |= (uintptr_t)io->u.bdev.iovs[i].iov_base | io->u.bdev.iovs[i].iov_len;
	return bits % BLOCK_SIZE == 0;
}

void opf_file_transfer(struct spdk_io_channel *own, struct spdk_bdev_io *io, uint64_t at)
{
	struct channel *channel = spdk_io_channel_get_ctx(own);
	struct task *task = (struct task *)io->driver_ctx;
	bool is_read = io->type == SPDK_BDEV_IO_TYPE_READ;
	struct iovec *iov = io->u.bdev.iovs;
	int count = io->u.bdev.iovcnt;

	task->bounce.iov_base = NULL;
	task->error = 0;
	if (!is_aligned(io)) {
		task->bounce =
			(struct iovec){aligned_alloc(BLOCK_SIZE, length_of(io)), length_of(io)};
		if (!task->bounce.iov_base)
			return spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_FAILED);
		if (!is_read)
			spdk_iovcpy(iov, count, &task->bounce, 1);
		iov = &task->bounce;
		count = 1;
	}
	(is_read ? io_prep_preadv : io_prep_pwritev)(&task->iocb, channel->file->fd, iov, count,
						     at);
	STAILQ_INSERT_TAIL(&channel->unsubmitted, task, link);
}

static void transfer(struct spdk_io_channel *channel, struct spdk_bdev_io *io, bool has_buffer)
{
	if (has_buffer)
		opf_file_transfer(channel, io, io->u.bdev.offset_blocks * BLOCK_SIZE);
	else
		spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_FAILED);
}

static int submit_batch(struct channel *channel)
{
	struct iocb *iocbs[AIO_BATCH];
	struct task *task;
	int count = 0;

	STAILQ_FOREACH(task, &channel->unsubmitted, link) {
		if (count == AIO_BATCH || channel->in_flight + count == AIO_DEPTH)
			break;
		iocbs[count++] = &task->iocb;
	}
	count = count ? io_submit(channel->aio, count, iocbs) : 0;
	if (count < 0 && count != -EAGAIN) {
		task = STAILQ_FIRST(&channel->unsubmitted);
		STAILQ_REMOVE_HEAD(&channel->unsubmitted, link);
		task->error = -count;
		task_complete(task);
	}
	for (int i = 0; i < count; i++, channel->in_flight++)
		STAILQ_REMOVE_HEAD(&channel->unsubmitted, link);
	return count > 0;
}

static int reap_batch(struct channel *channel)
{
	struct io_event events[AIO_BATCH];
	struct timespec no_wait = {0};
	int count =
		channel->in_flight ? io_getevents(channel->aio, 0, AIO_BATCH, events, &no_wait) : 0;

	for (int i = 0; i < count; i++) {
		struct task *task = opf_container_of(events[i].obj, struct task, iocb);
		long result = events[i].res;

		if (result < 0)
			task->error = -result;
		else if ((uint64_t)result != length_of(spdk_bdev_io_from_ctx(task)))
			task->error = EIO;
		channel->in_flight--;
		task_complete(task);
	}
	return count > 0;
}

static int channel_poll(void *channel)
{
	int busy = submit_batch(channel);

	return reap_batch(channel) | busy;
}

static int channel_create(void *file, void *context)
{
	struct channel *channel = context;
	int rc = io_setup(AIO_DEPTH, &channel->aio);

	channel->file = file;
	if (rc) {
		SPDK_ERRLOG("io_setup: %s (see the sysctl fs.aio-max-nr)\n", spdk_strerror(-rc));
		return rc;
	}
	STAILQ_INIT(&channel->unsubmitted);
	channel->poller = SPDK_POLLER_REGISTER(channel_poll, channel, 0);
	return 0;
}

static void channel_destroy(void *file, void *context)
{
	struct channel *channel = context;

	(void)file;
	spdk_poller_unregister(&channel->poller);
	io_destroy(channel->aio);
}

/* The bdev */

static bool supports(void *file, enum spdk_bdev_io_type type)
{
	(void)file;
	return type == SPDK_BDEV_IO_TYPE_READ || type == SPDK_BDEV_IO_TYPE_WRITE ||
	       type == SPDK_BDEV_IO_TYPE_FLUSH || type == SPDK_BDEV_IO_TYPE_UNMAP ||
	       type == SPDK_BDEV_IO_TYPE_WRITE_ZEROES;
}

static void submit(struct spdk_io_channel *channel, struct spdk_bdev_io *io)
{
	struct task *task = (struct task *)io->driver_ctx;
	struct file *file = io->bdev->ctxt;

	if (io->type == SPDK_BDEV_IO_TYPE_READ)
		return spdk_bdev_io_get_buf(io, transfer, length_of(io));
	if (io->type == SPDK_BDEV_IO_TYPE_WRITE)
		return transfer(channel, io, true);
	if (!supports(file, io->type))
		return spdk_bdev_io_complete(io, SPDK_BDEV_IO_STATUS_FAILED);
	task->bounce.iov_base = NULL;
	pthread_mutex_lock(&file->lock);
	STAILQ_INSERT_TAIL(&file->tasks, task, link);
	pthread_cond_signal(&file->wake);
	pthread_mutex_unlock(&file->lock);
}

static void file_free(void *argument)
{
	struct file *file = argument;

	if (file->fd >= 0)
		close(file->fd);
	free(file->bdev.name);
	free(file->path);
	free(file);
}

static int destruct(void *argument)
{
	struct file *file = argument;

	pthread_mutex_lock(&file->lock);
	file->stopping = true;
	pthread_cond_signal(&file->wake);
	pthread_mutex_unlock(&file->lock);
	pthread_join(file->worker, NULL);
	/* Now, so that it can be opened again at once: other cores let go of their channels later.
	 */
	close(file->fd);
	file->fd = -1;
	spdk_io_device_unregister(file, file_free);
	return 0;
}

static int describe(void *file, struct spdk_json_write_ctx *w)
{
	return spdk_json_write_named_string(w, "path", ((struct file *)file)->path);
}

static const struct spdk_bdev_fn_table functions = {
	.dump_info_json = describe,
	.destruct = destruct,
	.submit_request = submit,
	.io_type_supported = supports,
	.get_io_channel = spdk_get_io_channel,
};

static int open_locked(struct file *file, const char *path)
{
	struct stat status;

	file->fd = open(path, O_RDWR | O_CLOEXEC);
	if (file->fd < 0 || fstat(file->fd, &status) || flock(file->fd, LOCK_EX | LOCK_NB))
		return -errno;
	if (!S_ISREG(status.st_mode) || status.st_size < BLOCK_SIZE)
		return -EINVAL;
	if (fcntl(file->fd, F_SETFL, O_DIRECT))
		SPDK_WARNLOG("%s has no direct I/O, so it is served through the page cache\n",
			     path);
	file->bdev.blockcnt = status.st_size / BLOCK_SIZE;
	return 0;
}

static void *start_worker(void *file)
{
	return (void *)(intptr_t)pthread_create(&((struct file *)file)->worker, NULL, work, file);
}

int opf_file_open(const char *name, const char *path)
{
	struct file *file = calloc(1, sizeof(*file));
	int rc;

	if (!file)
		return -ENOMEM;
	*file = (struct file){
		.bdev.ctxt = file,
		.bdev.name = strdup(name),
		.bdev.product_name = "nvmeopf file",
		.bdev.module = &module,
		.bdev.fn_table = &functions,
		.bdev.write_cache = 1,
		.bdev.blocklen = BLOCK_SIZE,
		.path = strdup(path),
		.fd = -1,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wake = PTHREAD_COND_INITIALIZER,
		.tasks = STAILQ_HEAD_INITIALIZER(file->tasks),
	};
	rc = file->bdev.name && file->path ? open_locked(file, path) : -ENOMEM;
	/* A thread would otherwise inherit the reactor's core, and wait there for time slices. */
	rc = rc ?: -(intptr_t)spdk_call_unaffinitized(start_worker, file);
	if (rc) {
		file_free(file);
		return rc;
	}
	spdk_io_device_register(file, channel_create, channel_destroy, sizeof(struct channel),
				name);
	rc = spdk_bdev_register(&file->bdev);
	if (rc)
		destruct(file);
	return rc;
}

void opf_file_close(const char *name, void (*done)(void *argument, int rc), void *argument)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);

	if (bdev && bdev->module == &module)
		spdk_bdev_unregister(bdev, done, argument);
	else
		done(argument, -ENODEV);
}

static int module_init(void)
{
	return 0;
}

static int context_size(void)
{
	return sizeof(struct task);
}

static struct spdk_bdev_module module = {
	.name = "opf_file",
	.module_init = module_init,
	.get_ctx_size = context_size,
};

SPDK_BDEV_MODULE_REGISTER(opf_file, &module)
