#include "target/thread/cores.h"

#include "spdk/env.h"
#include "spdk/event.h"

#include "target/thread/sleep.h"
#include "target/transport/transport.h"

static void receive(void *fn, void *argument)
{
	opf_core_init();
	opf_release_run_event(fn, argument);
}

/* To the reactor: its SPDK threads come after the first RPCs, and go before the last messages. */
void opf_cores_send(uint32_t core, void (*fn)(void *argument), void *argument)
{
	struct spdk_event *event;

	while (!(event = spdk_event_allocate(core, receive, fn, argument)))
		usleep(1000);
	spdk_event_call(event);
	opf_wake(core);
}

static void visit(void *argument);

static void finish(void *argument)
{
	struct opf_errand *errand = argument;

	errand->done(errand);
}

static void go_on(struct opf_errand *errand)
{
	uint32_t here = spdk_env_get_current_core();
	uint32_t next =
		here == errand->home ? spdk_env_get_first_core() : spdk_env_get_next_core(here);

	if (next == errand->home)
		next = spdk_env_get_next_core(next);
	if (next != UINT32_MAX)
		opf_cores_send(next, visit, errand);
	else if (here != errand->home)
		opf_cores_send(errand->home, finish, errand);
	else
		finish(errand);
}

static void visit(void *argument)
{
	struct opf_errand *errand = argument;

	if (errand->visit)
		errand->visit(errand);
	go_on(errand);
}

void opf_errand_start(struct opf_errand *errand)
{
	opf_core_init();
	errand->home = spdk_env_get_current_core();
	visit(errand);
}

bool opf_cores_include(uint64_t core)
{
	uint32_t each;

	SPDK_ENV_FOREACH_CORE(each) {
		if (each == core)
			return true;
	}
	return false;
}
