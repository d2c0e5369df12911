/*
 * Ties an I/O queue to its admin queue, which may be on another core. The admin queue counts its
 * I/O queues, and is freed only after the last. So while it is gone, none of their commands can
 * reach a device: sessions and evictions rely on that.
 */
#include "spdk/env.h"

#include "target/transport/transport.h"

/* SPDK lets an I/O queue join any controller of its subsystem, even one that is going. */
static struct opf_link *find_admin_queue(const struct opf_connect_data *identity)
{
	struct opf_link *link;

	TAILQ_FOREACH(link, &opf_reactor.links, link) {
		const struct opf_connect_data *own = &link->identity;

		if (link->conn.state == OPF_CONN_CONNECTED && link->conn.qid == 0 &&
		    !link->conn.authenticating && opf_compat_qpair_is_active(&link->qpair) &&
		    own->cntlid == identity->cntlid && strcmp(own->subnqn, identity->subnqn) == 0 &&
		    strcmp(own->hostnqn, identity->hostnqn) == 0 &&
		    memcmp(own->hostid, identity->hostid, sizeof(own->hostid)) == 0)
			return link;
	}
	return NULL;
}

static void admin_found(void *argument)
{
	struct opf_link *link = argument;

	link->admin = link->found_admin;
	opf_command_hold(link->connect);
	if (!opf_reactor.group)
		opf_links_close();
}

/* The answer reaches the link's core before any word that the admin queue has ended. */
static void seek_at_home(void *argument)
{
	struct opf_link *link = argument;

	if ((link->found_admin = find_admin_queue(&link->identity))) {
		link->found_admin->io_queues++;
		link->admin_resets = link->found_admin->controller.resets;
	}
	opf_cores_call(link->placement->core, admin_found, link);
}

/* The link is not freed meanwhile, since its Connect counts as executing. */
void opf_io_queue_seek_admin(struct opf_link *link)
{
	link->has_sought_admin = true;
	opf_cores_call(link->placement->home, seek_at_home, link);
}

static void release_at_home(void *argument)
{
	struct opf_link *admin = argument;

	admin->io_queues--;
	if (!opf_reactor.group)
		opf_links_reap();
}

void opf_io_queue_release_admin(struct opf_link *link)
{
	if (link->placement->home == opf_reactor.id)
		link->admin->io_queues--;
	else
		opf_cores_send(link->placement->home, release_at_home, link->admin);
}

static void end_at_home(void *admin)
{
	opf_link_end(admin, NULL);
}

void opf_io_queue_end_controller(struct opf_link *link, const char *why)
{
	opf_link_end(link, why);
	opf_cores_call(link->placement->home, end_at_home, link->admin);
}

static struct opf_link *admin_of(struct opf_core_iter *iter)
{
	return opf_container_of(iter, struct opf_link, ending_io_queues);
}

static void end_here(struct opf_core_iter *iter)
{
	struct opf_link *link, *next;

	TAILQ_FOREACH_SAFE(link, &opf_reactor.links, link, next) {
		if (link->admin == admin_of(iter))
			opf_link_end(link, NULL);
	}
}

/* With one core this is still inside opf_links_reap(). */
static void all_ended(struct opf_core_iter *iter)
{
	if (spdk_env_get_core_count() > 1)
		release_at_home(admin_of(iter));
	else
		admin_of(iter)->io_queues--;
}

/* The visit counts as a queue, so that the admin queue outlasts it. */
void opf_io_queues_end(struct opf_link *admin)
{
	admin->controller.resets++;
	admin->io_queues++;
	admin->ending_io_queues = (struct opf_core_iter){.visit = end_here, .done = all_ended};
	opf_for_each_core(&admin->ending_io_queues);
}
