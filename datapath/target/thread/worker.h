/* Workers: threads beside the reactors, for calls that block. */
#ifndef OPF_WORKER_H
#define OPF_WORKER_H

#include "spdk/thread.h"

/* As pthread_create(), but off the reactor's core. Returns 0 or a negative errno. */
int opf_worker_start(pthread_t *thread, void *(*run)(void *argument), void *argument);

/* From a worker to one of SPDK's threads. It waits while SPDK is out of messages. */
void opf_worker_send(struct spdk_thread *to, spdk_msg_fn fn, void *argument);

#endif
