/* A file's own thread, which makes the system calls that block. */
#ifndef OPF_FILE_WORKER_H
#define OPF_FILE_WORKER_H

#include <stdatomic.h>

#include "spdk/thread.h"

#include "core/util.h"

enum opf_file_operation {
	OPF_FILE_SYNC,
	OPF_FILE_ZERO,	   /* Keeps the blocks. */
	OPF_FILE_PUNCH,	   /* Gives them back to the filesystem. */
	OPF_FILE_ALLOCATE, /* Changes no data. With a length of 0 it only measures. */
};

struct opf_file_job {
	enum opf_file_operation operation;
	uint64_t at, length;
	/* Called with the job, on the thread that submitted it. */
	spdk_msg_fn done;
	int error; /* An errno, or 0. */

	/* Allocating fails at once if the file cannot grow to `promised`, nor by `needed`. */
	uint64_t promised, needed;
	/*
	 * No host has used the range, so zeros may be written if the filesystem has no fallocate().
	 */
	bool is_unused;
	/* Results: the bytes that the file had before the job, and how many more it could get. */
	uint64_t allocated, room;

	struct spdk_thread *thread;
	STAILQ_ENTRY(opf_file_job) link;
};

struct opf_file_worker {
	int fd;
	/* Syncs are numbered from 1. */
	_Atomic uint64_t last_started, last_synced;
	/*
	 * Linux drops what a sync could not write, and says so only once. So from then on every
	 * sync fails with this errno, until someone has noted whose writes they were and clears it.
	 */
	atomic_int sync_error;
	atomic_uint failed_syncs;

	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t wake;
	STAILQ_HEAD(opf_file_job_list, opf_file_job) jobs;
	bool stopping;
};

/* Returns 0 or a negative errno. */
int opf_file_worker_start(struct opf_file_worker *worker, int fd);
void opf_file_worker_stop(struct opf_file_worker *worker);
/* From any SPDK thread. */
void opf_file_worker_submit(struct opf_file_worker *worker, struct opf_file_job *job);

#endif
