/* Workers: threads beside the reactors, for calls that block. */
#ifndef OPF_WORKER_H
#define OPF_WORKER_H

#include <semaphore.h>
#include <stdatomic.h>

#include "spdk/thread.h"

#define OPF_MAX_WORKERS 32

/* As pthread_create(), but off the reactors' cores if there are others. Returns 0 or a negative
 * errno. */
int opf_worker_start(pthread_t *thread, void *(*run)(void *argument), void *argument);

/* From a worker to one of SPDK's threads. It waits while SPDK is out of messages. */
void opf_worker_send(struct spdk_thread *to, spdk_msg_fn fn, void *argument);

/*
 * Call it on a reactor that is waiting for a worker, ours or the kernel's. If no core is idle,
 * Linux may have queued the worker behind this reactor, and would leave it there for milliseconds.
 */
void opf_worker_yield(void);

struct opf_work {
	struct opf_work *next;
};

/*
 * Passes work between threads. Unlike a lock, or SPDK's ring of messages, it makes nobody wait for
 * a worker that has lost its CPU halfway.
 */
struct opf_work_queue {
	struct opf_work *_Atomic newest;
};

void opf_work_push(struct opf_work_queue *queue, struct opf_work *work);
/* Returns the oldest, which leads to the others by `next`. */
struct opf_work *opf_work_take_all(struct opf_work_queue *queue);

/*
 * Workers that serve one queue, the oldest work first. Most of them mostly wait, and requests wait
 * for them, so they may run on any core.
 */
struct opf_workers {
	/* The owner sets these, and zeroes the rest. */
	void (*run)(struct opf_workers *workers, struct opf_work *work);
	unsigned limit; /* There is one worker at first, and more while all are busy. */
	bool takes_all; /* `run` gets all the work that waits, linked by `next`. */
	bool computes;	/* They keep off the reactors' cores, if there are others. */

	struct opf_work_queue added;
	sem_t wake;
	/* The rest is under this lock, which only workers take. */
	pthread_mutex_t lock;
	struct opf_work *waiting; /* The oldest first. */
	pthread_t threads[OPF_MAX_WORKERS];
	unsigned count, busy;
	bool stopping;
};

/* Returns 0 or a negative errno. */
int opf_workers_start(struct opf_workers *workers);
/* Waits for all work to end, so it is not for a reactor. They need not have been started. */
void opf_workers_stop(struct opf_workers *workers);
/* From any thread. */
void opf_workers_add(struct opf_workers *workers, struct opf_work *work);

#endif
