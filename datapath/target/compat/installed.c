/* compat.h for an installed SPDK, which has no patch of ours. */
#include "target/compat/compat.h"

#include "spdk/env.h"
#include "spdk/version.h"

#include "target/transport/transport.h"

#if SPDK_VERSION_MAJOR != 26 || (SPDK_VERSION_MINOR != 1 && SPDK_VERSION_MINOR != 5)
#error "An installed SPDK must be 26.01 or 26.05"
#endif

#include "spdk/init.h"

const char opf_spdk_version[] = SPDK_VERSION_MAJOR_STRING SPDK_VERSION_MINOR_STRING;

/* Twice what the longest change to a subsystem takes, with a namespace's event after it. */
#define STEPS_OF_A_CHANGE 8

static struct spdk_poller *acceptor;
static const char *rpc_address;
static unsigned quiet_steps;
static bool saw_io_queue;

static void end_io_queues(struct spdk_io_channel_iter *step)
{
	struct spdk_nvmf_poll_group *group =
		spdk_io_channel_get_ctx(spdk_io_channel_iter_get_channel(step));
	struct spdk_nvmf_qpair *qpair, *next;

	TAILQ_FOREACH_SAFE(qpair, &group->qpairs, link, next) {
		if (!qpair->qid || !qpair->ctrlr)
			continue;
		saw_io_queue = true;
		if (qpair->state == SPDK_NVMF_QPAIR_ENABLED)
			spdk_nvmf_qpair_disconnect(qpair);
	}
	spdk_for_each_channel_continue(step, 0);
}

/*
 * Each step of a change to a subsystem visits the poll groups, and waits there only for I/O. So
 * once no I/O queue is left, a visit of ours ends after every step that began before it.
 */
static void follow_changes(struct spdk_io_channel_iter *step, int status)
{
	struct spdk_nvmf_tgt *target = spdk_nvmf_get_first_tgt();

	(void)step;
	(void)status;
	quiet_steps = saw_io_queue ? 0 : quiet_steps + 1;
	saw_io_queue = false;
	if (target && quiet_steps <= STEPS_OF_A_CHANGE)
		spdk_for_each_channel(target, end_io_queues, NULL, follow_changes);
	else
		spdk_app_stop(0);
}

/* SPDK would take subsystems down in the middle of an RPC's change to one, and crash. */
static void begin_stopping(void)
{
	if (rpc_address)
		spdk_rpc_server_pause(rpc_address);
	opf_listeners_close();
	follow_changes(NULL, 0);
}

/* One command line and environment serve every release. */
void opf_compat_begin_options(struct spdk_app_opts *opts, char **argv)
{
	spdk_app_opts_init(opts, sizeof(*opts));
	opts->disable_cpumask_locks = true;
	opts->no_huge = getenv("SPDK_NO_HUGE");
	for (; *argv; argv++)
		*argv = strcmp(*argv, "--pci-whitelist") ? *argv : "--pci-allowed";
}

bool opf_compat_end_options(struct spdk_app_opts *opts)
{
	rpc_address = opts->rpc_addr;
	opts->shutdown_cb = begin_stopping;
	if (opts->no_huge) {
		opts->no_pci = true;
		setenv("SPDK_NO_HUGE", "1", false);
	} else if (opts->hugepage_single_segments && opts->shm_id < 0 && !opts->hugedir) {
		opts->env_context = opts->env_context ?: "--in-memory";
	}
	if (opts->interrupt_mode)
		fputs("--interrupt-mode is not supported; an idle target sleeps anyway\n", stderr);
	return !opts->interrupt_mode;
}

static int accept_hosts(void *unused)
{
	(void)unused;
	opf_listeners_schedule_accept();
	return SPDK_POLLER_IDLE;
}

void opf_compat_start_accepting(const struct spdk_nvmf_transport_opts *opts)
{
	acceptor = SPDK_POLLER_REGISTER(accept_hosts, NULL, opts->acceptor_poll_rate);
}

static void destroy(struct spdk_nvmf_transport *transport, void (*done)(void *), void *argument)
{
	spdk_poller_unregister(&acceptor);
	opf_transport_destroy(transport);
	if (done)
		done(argument);
}

static int add_listener(struct spdk_nvmf_transport *transport,
			const struct spdk_nvme_transport_id *trid,
			struct spdk_nvmf_listen_opts *opts)
{
	/* Here a host's keys decide on TLS, so a listener cannot promise it. */
	return opts->secure_channel || opts->sock_impl ? -ENOTSUP :
							 opf_listener_add(transport, trid);
}

static struct spdk_nvmf_transport_poll_group *create_group(struct spdk_nvmf_transport *transport,
							   struct spdk_nvmf_poll_group *group)
{
	(void)group;
	return opf_transport_create_group(transport);
}

static void release_qpair(struct spdk_nvmf_qpair *qpair, void (*done)(void *), void *argument)
{
	opf_transport_release(qpair);
	if (done)
		done(argument);
}

static int add_namespace(struct spdk_nvmf_transport *transport,
			 const struct spdk_nvmf_subsystem *subsystem, struct spdk_nvmf_ns *ns)
{
	(void)transport;
	(void)ns;
	opf_namespaces_refresh((struct spdk_nvmf_subsystem *)subsystem);
	return 0;
}

static void remove_namespace(struct spdk_nvmf_transport *transport,
			     const struct spdk_nvmf_subsystem *subsystem, uint32_t nsid)
{
	(void)transport;
	(void)nsid;
	opf_namespaces_refresh((struct spdk_nvmf_subsystem *)subsystem);
}

void opf_compat_complete_ops(struct spdk_nvmf_transport_ops *ops)
{
	ops->destroy = destroy;
	ops->listen = add_listener;
	ops->poll_group_create = create_group;
	ops->qpair_fini = release_qpair;
	ops->req_free = opf_command_drop;
	ops->req_complete = opf_command_complete;
	ops->subsystem_add_ns = add_namespace;
	ops->subsystem_remove_ns = remove_namespace;
}

void opf_compat_transport_defaults(struct spdk_nvmf_transport_opts *opts)
{
	opts->acceptor_poll_rate = 1000;
	/* Copy would use the device behind the back of the caps and the scheduler. */
	opts->oncs.nvmcpys = 0;
}

bool opf_compat_qpair_is_active(struct spdk_nvmf_qpair *qpair)
{
	return spdk_nvmf_qpair_is_active(qpair);
}

/*
 * SPDK counts a queue as unassociated when it chooses its poll group, and stops at Connect. We
 * choose the group, so we have to count it.
 */
static void count_unassociated(struct spdk_nvmf_poll_group *group, int change)
{
	pthread_mutex_lock(&group->mutex);
	group->current_unassociated_qpairs += change;
	pthread_mutex_unlock(&group->mutex);
}

int opf_compat_qpair_join(struct spdk_nvmf_qpair *qpair, struct spdk_nvmf_poll_group *group)
{
	int rc = spdk_nvmf_poll_group_add(group, qpair);

	count_unassociated(group, rc == 0);
	return rc;
}

void opf_compat_qpair_leave(struct spdk_nvmf_qpair *qpair)
{
	if (!qpair->connect_received)
		count_unassociated(qpair->group, -1);
	else if (qpair->qid)
		qpair->group->stat.current_io_qpairs--;
	else
		qpair->group->stat.current_admin_qpairs--;
	qpair->connect_received = false;
	spdk_nvmf_poll_group_remove(qpair);
}

/* Here a poll group takes a queue pair only as a new one, which has yet to send its Connect. */
bool opf_compat_qpair_can_move(const struct spdk_nvmf_qpair *qpair)
{
	(void)qpair;
	return false;
}

int opf_compat_qpair_rejoin(struct spdk_nvmf_qpair *qpair, struct spdk_nvmf_poll_group *group)
{
	(void)qpair;
	(void)group;
	return -ENOTSUP;
}

void opf_compat_qpair_disconnect(struct spdk_nvmf_qpair *qpair)
{
	spdk_nvmf_qpair_disconnect(qpair);
}

void opf_compat_request_exec(struct spdk_nvmf_request *req)
{
	req->raw = 0;
	spdk_nvmf_request_exec(req);
}

void opf_compat_run_event(void (*fn)(void *argument), void *argument)
{
	if (spdk_env_get_current_core() == spdk_env_get_main_core())
		spdk_set_thread(spdk_thread_get_app_thread());
	else if (opf_reactor.group)
		spdk_set_thread(opf_reactor.group->group->thread);
	fn(argument);
	spdk_set_thread(NULL);
}

void opf_compat_wake_on_messages(void)
{
}

int opf_compat_bdev_zcopy_start(struct spdk_bdev_desc *desc, struct spdk_io_channel *channel,
				uint64_t blocks, spdk_bdev_io_completion_cb done, void *argument)
{
	return spdk_bdev_zcopy_start(desc, channel, NULL, 0, 0, blocks, false, done, argument);
}

/*
 * At shutdown SPDK would unlist a bdev that is already being unregistered, which breaks its list.
 * So it is made to wait for ours.
 */
static struct {
	void (*start)(void);
	bool (*has_none)(void);
} ending;

static void poll_ending(void *unused)
{
	if (ending.has_none())
		spdk_bdev_module_fini_start_done();
	else
		spdk_thread_send_msg(spdk_get_thread(), poll_ending, unused);
}

static void start_ending(void)
{
	ending.start();
	spdk_thread_send_msg(spdk_get_thread(), poll_ending, NULL);
}

void opf_compat_bdev_module_awaits(struct spdk_bdev_module *module, bool (*has_none)(void))
{
	ending.start = module->fini_start;
	ending.has_none = has_none;
	module->fini_start = start_ending;
	module->async_fini_start = true;
}

void opf_compat_bdev_module_ended(void)
{
	spdk_bdev_module_fini_done();
}

void opf_compat_nvme_set_timeout(struct spdk_nvme_ctrlr *ctrlr, uint64_t microseconds,
				 spdk_nvme_timeout_cb overdue, void *argument)
{
	spdk_nvme_ctrlr_register_timeout_callback(ctrlr, microseconds, microseconds, overdue,
						  argument);
}
