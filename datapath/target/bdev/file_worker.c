#include "target/bdev/file_worker.h"

#include <sys/statvfs.h>

#include "target/thread/worker.h"

/*
 * Space that is left for the filesystem's own metadata, and for a database and logs that share it.
 */
#define SPARE_ROOM (16 * OPF_MIB)

static int write_zeros(int fd, uint64_t at, uint64_t end)
{
	static uint8_t zeros[OPF_MIB] __attribute__((aligned(4 * OPF_KIB)));

	while (at < end) {
		ssize_t written = pwrite(fd, zeros, opf_min(end - at, sizeof(zeros)), at);

		if (written <= 0)
			return written ? errno : EIO;
		at += written;
	}
	return 0;
}

/* Holes, and blocks that are allocated but unwritten, read as zero already. */
static int overwrite_data(int fd, uint64_t at, uint64_t end)
{
	int error = 0;

	while (!error && at < end) {
		off_t data = lseek(fd, at, SEEK_DATA);
		off_t hole = data < 0 ? -1 : lseek(fd, data, SEEK_HOLE);

		if (hole < 0)
			return errno == ENXIO ? 0 : errno;
		at = opf_min((uint64_t)hole, end);
		error = write_zeros(fd, data, at);
	}
	return error;
}

/* Even to clear a range, a filesystem may need a block for its map of the file. */
static int clear(int fd, const struct opf_file_job *job, int mode)
{
	if (fallocate(fd, mode | FALLOC_FL_KEEP_SIZE, job->at, job->length) == 0)
		return 0;
	if (errno != EOPNOTSUPP && errno != ENOSPC)
		return errno;
	return overwrite_data(fd, job->at, job->at + job->length);
}

static int measure(int fd, struct opf_file_job *job)
{
	struct statvfs filesystem;
	struct stat status;
	uint64_t available;

	if (fstat(fd, &status) || fstatvfs(fd, &filesystem))
		return errno;
	/* A filesystem that states no size has no limit. */
	available = filesystem.f_blocks ? filesystem.f_bavail * filesystem.f_frsize : INT64_MAX;
	job->room = available - opf_min(available, SPARE_ROOM);
	job->allocated = status.st_blocks * 512;
	return 0;
}

static int allocate(int fd, struct opf_file_job *job)
{
	int error = measure(fd, job);

	if (error || !job->length)
		return error;
	/*
	 * Fail without trying, which would fill the filesystem for a moment and fail its other
	 * users.
	 */
	if (job->needed > job->room && job->promised > job->allocated + job->room)
		return ENOSPC;
	if (fallocate(fd, FALLOC_FL_KEEP_SIZE, job->at, job->length) == 0)
		return 0;
	if (errno != EOPNOTSUPP)
		return errno;
	if (job->is_unused)
		return write_zeros(fd, job->at, job->at + job->length);
	return job->allocated >= job->promised ? 0 : EOPNOTSUPP;
}

static int sync_data(struct opf_file_worker *worker)
{
	int error = worker->sync_error;

	if (error)
		return error;
	worker->last_started++;
	if (fdatasync(worker->fd)) {
		worker->failed_syncs++;
		return worker->sync_error = errno;
	}
	worker->last_synced = worker->last_started;
	return 0;
}

/* All the syncs were asked for before the first began, so one serves them all. */
static void run(struct opf_file_worker *worker, struct opf_file_job_list *jobs)
{
	struct opf_file_job *job;
	int sync_error = -1;

	while ((job = STAILQ_FIRST(jobs))) {
		STAILQ_REMOVE_HEAD(jobs, link);
		switch (job->operation) {
		case OPF_FILE_SYNC:
			job->error = sync_error = sync_error < 0 ? sync_data(worker) : sync_error;
			break;
		case OPF_FILE_ZERO:
			job->error = clear(worker->fd, job, FALLOC_FL_ZERO_RANGE);
			break;
		case OPF_FILE_PUNCH:
			job->error = clear(worker->fd, job, FALLOC_FL_PUNCH_HOLE);
			break;
		case OPF_FILE_ALLOCATE:
			job->error = allocate(worker->fd, job);
			break;
		}
		opf_worker_send(job->thread, job->done, job);
	}
}

static void *work(void *argument)
{
	struct opf_file_job_list jobs = STAILQ_HEAD_INITIALIZER(jobs);
	struct opf_file_worker *worker = argument;

	for (;;) {
		pthread_mutex_lock(&worker->lock);
		while (STAILQ_EMPTY(&worker->jobs) && !worker->stopping)
			pthread_cond_wait(&worker->wake, &worker->lock);
		STAILQ_CONCAT(&jobs, &worker->jobs);
		pthread_mutex_unlock(&worker->lock);
		if (STAILQ_EMPTY(&jobs))
			return NULL;
		run(worker, &jobs);
	}
}

int opf_file_worker_start(struct opf_file_worker *worker, int fd)
{
	*worker = (struct opf_file_worker){
		.fd = fd,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wake = PTHREAD_COND_INITIALIZER,
		.jobs = STAILQ_HEAD_INITIALIZER(worker->jobs),
	};
	return opf_worker_start(&worker->thread, work, worker);
}

void opf_file_worker_stop(struct opf_file_worker *worker)
{
	pthread_mutex_lock(&worker->lock);
	worker->stopping = true;
	pthread_cond_signal(&worker->wake);
	pthread_mutex_unlock(&worker->lock);
	pthread_join(worker->thread, NULL);
}

void opf_file_worker_submit(struct opf_file_worker *worker, struct opf_file_job *job)
{
	job->thread = spdk_get_thread();
	pthread_mutex_lock(&worker->lock);
	STAILQ_INSERT_TAIL(&worker->jobs, job, link);
	pthread_cond_signal(&worker->wake);
	pthread_mutex_unlock(&worker->lock);
}
