/* compat.h for the pinned SPDK 20.07, with spdk/patches applied. */
#include "target/compat/compat.h"

#include "spdk/env.h"
#include "spdk/version.h"

#include "target/thread/sleep.h"
#include "target/transport/transport.h"

#if SPDK_VERSION_MAJOR != 20 || SPDK_VERSION_MINOR != 7
#error "SPDK must be the pinned 20.07. Name an installed one with SPDK_PREFIX"
#endif

const char opf_spdk_version[] = SPDK_VERSION_MAJOR_STRING SPDK_VERSION_MINOR_STRING;

static struct spdk_thread_waker wakers[SPDK_CPUSET_SIZE];

void opf_compat_begin_options(struct spdk_app_opts *opts, char **argv)
{
	(void)argv;
	spdk_app_opts_init(opts);
}

bool opf_compat_end_options(struct spdk_app_opts *opts)
{
	(void)opts;
	return true;
}

static uint32_t accept_hosts(struct spdk_nvmf_transport *transport)
{
	(void)transport;
	opf_listeners_schedule_accept();
	return 0;
}

void opf_compat_start_accepting(const struct spdk_nvmf_transport_opts *opts)
{
	(void)opts;
}

static int destroy(struct spdk_nvmf_transport *transport)
{
	opf_transport_destroy(transport);
	return 0;
}

static int drop_request(struct spdk_nvmf_request *req)
{
	opf_command_drop(req);
	return 0;
}

static int complete_request(struct spdk_nvmf_request *req)
{
	opf_command_complete(req);
	return 0;
}

void opf_compat_complete_ops(struct spdk_nvmf_transport_ops *ops)
{
	ops->destroy = destroy;
	ops->listen = opf_listener_add;
	ops->accept = accept_hosts;
	ops->poll_group_create = opf_transport_create_group;
	ops->qpair_fini = opf_transport_release;
	ops->req_free = drop_request;
	ops->req_complete = complete_request;
	ops->namespaces_changed = opf_namespaces_refresh;
}

void opf_compat_transport_defaults(struct spdk_nvmf_transport_opts *opts)
{
	opts->num_shared_buffers = 1; /* It insists on a pool. */
}

bool opf_compat_qpair_is_active(struct spdk_nvmf_qpair *qpair)
{
	return qpair->state == SPDK_NVMF_QPAIR_ACTIVE;
}

int opf_compat_qpair_join(struct spdk_nvmf_qpair *qpair, struct spdk_nvmf_poll_group *group)
{
	return spdk_nvmf_poll_group_add(group, qpair);
}

void opf_compat_qpair_leave(struct spdk_nvmf_qpair *qpair)
{
	spdk_nvmf_poll_group_remove(qpair);
}

bool opf_compat_qpair_can_move(const struct spdk_nvmf_qpair *qpair)
{
	return qpair->state == SPDK_NVMF_QPAIR_ACTIVE;
}

int opf_compat_qpair_rejoin(struct spdk_nvmf_qpair *qpair, struct spdk_nvmf_poll_group *group)
{
	struct spdk_thread *thread = spdk_get_thread();
	int rc;

	spdk_set_thread(group->thread);
	rc = spdk_nvmf_poll_group_add(group, qpair);
	spdk_set_thread(thread);
	return rc;
}

void opf_compat_qpair_disconnect(struct spdk_nvmf_qpair *qpair)
{
	spdk_nvmf_qpair_disconnect(qpair, NULL, NULL);
}

void opf_compat_request_exec(struct spdk_nvmf_request *req)
{
	req->data = req->iov[0].iov_base;
	spdk_nvmf_request_exec(req);
}

void opf_compat_run_event(void (*fn)(void *argument), void *argument)
{
	fn(argument);
}

static void wake(struct spdk_thread_waker *waker)
{
	opf_wake(waker - wakers);
}

void opf_compat_wake_on_messages(void)
{
	struct spdk_thread_waker *waker = &wakers[spdk_env_get_current_core()];

	if (!waker->wake)
		waker->wake = wake;
	spdk_thread_set_waker(waker);
}

int opf_compat_bdev_zcopy_start(struct spdk_bdev_desc *desc, struct spdk_io_channel *channel,
				uint64_t blocks, spdk_bdev_io_completion_cb done, void *argument)
{
	return spdk_bdev_zcopy_start(desc, channel, 0, blocks, false, done, argument);
}

void opf_compat_bdev_module_awaits(struct spdk_bdev_module *module, bool (*has_none)(void))
{
	(void)module;
	(void)has_none;
}

void opf_compat_bdev_module_ended(void)
{
	spdk_bdev_module_finish_done();
}

void opf_compat_nvme_set_timeout(struct spdk_nvme_ctrlr *ctrlr, uint64_t microseconds,
				 spdk_nvme_timeout_cb overdue, void *argument)
{
	spdk_nvme_ctrlr_register_timeout_callback(ctrlr, microseconds, overdue, argument);
}
