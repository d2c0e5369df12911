/*
 * The worker of authentication. Anybody who reaches the port can give it work, so there is only
 * one, and it keeps off the reactors' cores.
 */
#include "spdk/log.h"

#include "target/thread/sleep.h"
#include "target/transport/transport.h"

/* Not in the reactors, whose threads may end before the worker does. */
static struct opf_work_queue finished[SPDK_CPUSET_SIZE];

static struct opf_link *link_of(struct opf_work *work)
{
	return opf_container_of(work, struct opf_link, auth.job.work);
}

static void run_job(struct opf_workers *workers, struct opf_work *work)
{
	struct opf_link *link = link_of(work);
	uint32_t core = link->auth.job.core;

	(void)workers;
	link->auth.job.run(link);
	opf_work_push(&finished[core], work);
	opf_wake(core);
}

static struct opf_workers worker = {.run = run_job, .limit = 1, .computes = true};

bool opf_auth_start(void)
{
	int rc;

	if (!opf_openssl_load()) {
		SPDK_ERRLOG("Cannot load OpenSSL 3's " OPF_OPENSSL_LIBRARY "\n");
		return false;
	}
	if ((rc = opf_workers_start(&worker)))
		SPDK_ERRLOG("Cannot start the worker of authentication: %s\n", strerror(-rc));
	return !rc;
}

void opf_auth_stop(void)
{
	opf_workers_stop(&worker);
}

void opf_auth_submit(struct opf_link *link, void (*run)(struct opf_link *link),
		     void (*done)(struct opf_link *link))
{
	link->auth.job = (struct opf_auth_job){.run = run, .done = done, .core = opf_reactor.id};
	opf_workers_add(&worker, &link->auth.job.work);
}

void opf_auth_poll(void)
{
	struct opf_work *work = opf_work_take_all(&finished[opf_reactor.id]), *next;

	for (; work; work = next) {
		struct opf_link *link = link_of(work);
		void (*done)(struct opf_link *link) = link->auth.job.done;

		next = work->next;
		link->auth.job.done = NULL;
		done(link);
	}
}
