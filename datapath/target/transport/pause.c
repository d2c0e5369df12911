#include "target/transport/pause.h"

#include "spdk/thread.h"

#include "target/transport/transport.h"

#define RECHECK_US 100
/* Far less than a host's own timeout. */
#define LONGEST_NS (10 * OPF_NS_PER_S)

static struct spdk_nvmf_subsystem *subsystem_of(const struct opf_volume *volume)
{
	struct spdk_nvmf_subsystem *subsystem =
		opf_reactor.group ?
			spdk_nvmf_subsystem_get_first(opf_reactor.group->transport->tgt) :
			NULL;

	for (; subsystem; subsystem = spdk_nvmf_subsystem_get_next(subsystem)) {
		struct spdk_nvmf_ns *ns = spdk_nvmf_subsystem_get_first_ns(subsystem);

		for (; ns; ns = spdk_nvmf_subsystem_get_next_ns(subsystem, ns)) {
			if (spdk_nvmf_ns_get_bdev(ns) == &volume->bdev)
				return subsystem;
		}
	}
	return NULL;
}

const char *opf_pause_why_not(const struct opf_volume *volume)
{
	struct spdk_nvmf_subsystem *subsystem = subsystem_of(volume);
	struct spdk_nvmf_subsystem_listener *at;

	if (!subsystem)
		return NULL;
	if (spdk_nvmf_subsystem_get_next_ns(subsystem, spdk_nvmf_subsystem_get_first_ns(subsystem)))
		return "its subsystem has several namespaces";
	for (at = spdk_nvmf_subsystem_get_first_listener(subsystem); at;
	     at = spdk_nvmf_subsystem_get_next_listener(subsystem, at)) {
		if (strcasecmp(spdk_nvmf_subsystem_listener_get_trid(at)->trstring, "OPF") != 0)
			return "its subsystem listens on another transport than OPF";
	}
	return NULL;
}

static struct opf_pause *pause_of(struct opf_core_iter *iter)
{
	return opf_container_of(iter, struct opf_pause, iter);
}

static void for_each_link(struct opf_pause *pause,
			  void (*visit)(struct opf_pause *pause, struct opf_link *link))
{
	struct opf_link_list *lists[] = {&opf_reactor.links, &opf_reactor.ending};
	struct opf_link *link;

	for (size_t i = 0; i < opf_count_of(lists); i++) {
		TAILQ_FOREACH(link, lists[i], link) {
			if (opf_link_is_to(link, pause->subnqn))
				visit(pause, link);
		}
	}
}

/* A queue that connects from now on learns the same from its hand-off. */
static struct spdk_nvmf_subsystem *set_paused(struct opf_pause *pause, bool is_paused)
{
	struct spdk_nvmf_subsystem *subsystem = subsystem_of(pause->volume);

	pause->volume->is_paused = is_paused;
	strcpy(pause->subnqn, subsystem ? spdk_nvmf_subsystem_get_nqn(subsystem) : "");
	return subsystem;
}

static void pause_link(struct opf_pause *pause, struct opf_link *link)
{
	if (link->core_tenant) {
		link->core_tenant->tenant.is_paused = true;
		pause->is_executing |= opf_conn_has_started_requests(&link->conn);
	}
}

static void pause_here(struct opf_core_iter *iter)
{
	for_each_link(pause_of(iter), pause_link);
}

static int check(void *argument)
{
	struct opf_pause *pause = argument;

	spdk_poller_unregister(&pause->poller);
	pause->is_executing = false;
	opf_for_each_core(&pause->iter);
	return SPDK_POLLER_BUSY;
}

static void checked(struct opf_core_iter *iter)
{
	struct opf_pause *pause = pause_of(iter);

	if (!pause->is_executing)
		pause->done(pause->argument, 0, NULL);
	else if (opf_clock_ns() > pause->deadline_ns ||
		 !(pause->poller = SPDK_POLLER_REGISTER(check, pause, RECHECK_US)))
		pause->done(pause->argument, -ETIMEDOUT, "a host's command has not ended in 10 s");
}

void opf_pause_begin(struct opf_pause *pause)
{
	set_paused(pause, true);
	pause->deadline_ns = opf_clock_ns() + LONGEST_NS;
	pause->iter = (struct opf_core_iter){.visit = pause_here, .done = checked};
	check(pause);
}

/* Without memory, a tenant stays with its old scheduler until its hosts have gone. */
static void resume_link(struct opf_pause *pause, struct opf_link *link)
{
	const struct opf_device *device = pause->volume->device;
	struct opf_scheduler *scheduler;

	memcpy(link->device, device->label.uuid, sizeof(link->device));
	link->shm.direct = device->kind.takes_any_memory;
	opf_conn_set_direct(&link->conn, link->shm.direct);
	if (!link->core_tenant)
		return;
	link->core_tenant->tenant.is_paused = false;
	scheduler = opf_schedulers_get(spdk_bdev_get_name(device->bdev));
	if (scheduler &&
	    (!pause->shared_scheduler || opf_lease_join(scheduler, pause->shared_scheduler)))
		opf_sched_transfer(&link->core_tenant->tenant, scheduler,
				   opf_reactor.engine.now_ns);
	opf_reactor_stay_awake();
}

static void resume_here(struct opf_core_iter *iter)
{
	for_each_link(pause_of(iter), resume_link);
}

static void resumed(struct opf_core_iter *iter)
{
	struct opf_pause *pause = pause_of(iter);

	pause->done(pause->argument, 0, NULL);
}

void opf_pause_end(struct opf_pause *pause)
{
	const struct opf_volume *volume = pause->volume;
	const struct opf_device *device = volume->device;
	struct spdk_nvmf_subsystem *subsystem = set_paused(pause, false);

	if (subsystem)
		opf_namespaces_refresh(subsystem);
	opf_schedulers_share(spdk_bdev_get_name(device->bdev), device->core,
			     subsystem && !opf_volume_is_at_home(volume), &pause->shared_scheduler);
	pause->iter = (struct opf_core_iter){.visit = resume_here, .done = resumed};
	opf_for_each_core(&pause->iter);
}
