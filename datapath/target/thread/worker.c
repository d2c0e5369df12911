#include "target/thread/worker.h"

#include "spdk/env.h"

#include "core/util.h"

/* A yield this long went to a program that computes. It would take a whole time slice each time. */
#define LONG_YIELD_NS (2 * OPF_NS_PER_MS)
#define NO_YIELDS_NS (20 * OPF_NS_PER_MS)

/* A thread would otherwise inherit its creator's CPUs, and a reactor has only its own core. */
static int start_on(pthread_t *thread, void *(*run)(void *argument), void *argument,
		    bool spares_reactors)
{
	pthread_attr_t attributes;
	cpu_set_t cpus;
	uint32_t core;
	int error;

	memset(&cpus, 0xff, sizeof(cpus));
	SPDK_ENV_FOREACH_CORE(core) {
		if (spares_reactors)
			CPU_CLR(core, &cpus);
	}
	pthread_attr_init(&attributes);
	error = pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus) ?:
			pthread_create(thread, &attributes, run, argument);
	pthread_attr_destroy(&attributes);
	/* It would otherwise pass for the reactor that started it. */
	if (!error)
		pthread_setname_np(*thread, "opf_worker");
	return -error;
}

int opf_worker_start(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
	int rc = start_on(thread, run, argument, true);

	/* The reactors have all the CPUs that this process may use. */
	return rc == -EINVAL ? start_on(thread, run, argument, false) : rc;
}

void opf_worker_send(struct spdk_thread *to, spdk_msg_fn fn, void *argument)
{
	while (spdk_thread_send_msg(to, fn, argument) == -ENOMEM)
		usleep(1000);
}

void opf_worker_yield(void)
{
	static __thread uint64_t not_before_ns;
	uint64_t began_ns = opf_clock_ns(), ended_ns;

	if (began_ns < not_before_ns)
		return;
	sched_yield();
	ended_ns = opf_clock_ns();
	if (ended_ns - began_ns > LONG_YIELD_NS)
		not_before_ns = ended_ns + NO_YIELDS_NS;
}

void opf_work_push(struct opf_work_queue *queue, struct opf_work *work)
{
	work->next = queue->newest;
	while (!atomic_compare_exchange_weak(&queue->newest, &work->next, work))
		continue;
}

struct opf_work *opf_work_take_all(struct opf_work_queue *queue)
{
	struct opf_work *work = queue->newest ? atomic_exchange(&queue->newest, NULL) : NULL;
	struct opf_work *result = NULL, *next;

	for (; work; work = next) {
		next = work->next;
		work->next = result;
		result = work;
	}
	return result;
}

static struct opf_work *take(struct opf_workers *workers)
{
	struct opf_work *work = workers->waiting ?: opf_work_take_all(&workers->added);

	workers->waiting = work && !workers->takes_all ? work->next : NULL;
	return work;
}

static void *serve(void *argument);

/* A worker starts the next, so that no reactor has to. If that fails, the work only waits longer.
 */
static void keep_one_idle(struct opf_workers *workers)
{
	if (workers->busy == workers->count && workers->count < workers->limit &&
	    !workers->stopping &&
	    !pthread_create(&workers->threads[workers->count], NULL, serve, workers))
		workers->count++;
}

/* `wake` is posted once for each piece of work, and once for each worker that is to stop. */
static void *serve(void *argument)
{
	struct opf_workers *workers = argument;
	bool stops = false;

	while (!stops) {
		struct opf_work *work;

		if (sem_wait(&workers->wake))
			continue;
		pthread_mutex_lock(&workers->lock);
		work = take(workers);
		stops = !work && workers->stopping;
		if (work) {
			workers->busy++;
			keep_one_idle(workers);
			pthread_mutex_unlock(&workers->lock);
			workers->run(workers, work);
			pthread_mutex_lock(&workers->lock);
			workers->busy--;
		}
		pthread_mutex_unlock(&workers->lock);
	}
	return NULL;
}

int opf_workers_start(struct opf_workers *workers)
{
	int rc;

	sem_init(&workers->wake, 0, 0);
	pthread_mutex_init(&workers->lock, NULL);
	rc = workers->computes ? opf_worker_start(&workers->threads[0], serve, workers) :
				 start_on(&workers->threads[0], serve, workers, false);
	workers->count = !rc;
	return rc;
}

void opf_workers_stop(struct opf_workers *workers)
{
	pthread_mutex_lock(&workers->lock);
	workers->stopping = true;
	pthread_mutex_unlock(&workers->lock);
	for (unsigned i = 0; i < workers->count; i++)
		sem_post(&workers->wake);
	for (unsigned i = 0; i < workers->count; i++)
		pthread_join(workers->threads[i], NULL);
}

void opf_workers_add(struct opf_workers *workers, struct opf_work *work)
{
	opf_work_push(&workers->added, work);
	sem_post(&workers->wake);
}
