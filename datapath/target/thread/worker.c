#include "target/thread/worker.h"

#include "spdk/env.h"

struct start {
	pthread_t *thread;
	void *(*run)(void *argument);
	void *argument;
};

static void *create(void *argument)
{
	const struct start *start = argument;

	return (void *)(intptr_t)pthread_create(start->thread, NULL, start->run, start->argument);
}

int opf_worker_start(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
	struct start start = {thread, run, argument};

	/* It would otherwise inherit the reactor's core, and compete there for time slices. */
	return -(intptr_t)spdk_call_unaffinitized(create, &start);
}

void opf_worker_send(struct spdk_thread *to, spdk_msg_fn fn, void *argument)
{
	while (spdk_thread_send_msg(to, fn, argument) == -ENOMEM)
		usleep(1000);
}
