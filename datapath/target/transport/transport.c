/* The table of operations by which SPDK calls the transport. */
#include "target/transport/transport.h"

#include <sys/epoll.h>

#include "spdk/env.h"
#include "spdk/log.h"
#include "spdk/string.h"

#include "target/copy/copier.h"
#include "target/thread/sleep.h"
#include "target/transport/queue_limits.h"

__thread struct opf_reactor opf_reactor __attribute__((tls_model("local-exec")));
uint32_t opf_main_core;

static void *buffer_alloc(size_t size)
{
	return spdk_dma_malloc(size, 4 * OPF_KIB, NULL);
}

static void conn_failed(struct opf_conn *conn, const char *why)
{
	opf_link_end(opf_link_of_conn(conn), why);
}

/*
 * For the main core this runs before main(), since options can be set before the transport exists.
 */
__attribute__((constructor)) void opf_reactor_init(void)
{
	static const struct opf_engine_ops ops = {opf_command_execute, conn_failed};

	if (opf_reactor.engine.ops)
		return;
	opf_engine_init(&opf_reactor.engine, &ops);
	opf_reactor.engine.pool.alloc = buffer_alloc;
	opf_reactor.engine.pool.free = spdk_dma_free;
	opf_reactor.batch = OPF_DEFAULT_BATCH;
	opf_reactor.allows_zcopy = true;
	opf_reactor.spin_ns = 10 * OPF_NS_PER_MS;
	opf_reactor.shm_listener.limit = OPF_DEFAULT_SHM_LIMIT;
	TAILQ_INIT(&opf_reactor.links);
	TAILQ_INIT(&opf_reactor.ending);
	TAILQ_INIT(&opf_reactor.urgent_readers);
	TAILQ_INIT(&opf_reactor.bulk_readers);
	TAILQ_INIT(&opf_reactor.control_readers);
	TAILQ_INIT(&opf_reactor.paused_readers);
	TAILQ_INIT(&opf_reactor.polled);
	TAILQ_INIT(&opf_reactor.tenants);
	TAILQ_INIT(&opf_reactor.waiting_connects);
}

static void opts_init(struct spdk_nvmf_transport_opts *opts)
{
	opts->max_queue_depth = OPF_MAX_DEPTH + 1;
	opts->max_aq_depth = 128;
	opts->max_qpairs_per_ctrlr = 128;
	opts->in_capsule_data_size = opf_reactor.engine.config.capsule_size;
	opts->max_io_size = opf_reactor.engine.config.max_io_size;
	/* We own our buffers. */
	opts->io_unit_size = 4 * OPF_KIB;
	opts->num_shared_buffers = opts->buf_cache_size = 0;
	opf_compat_transport_defaults(opts);
}

static struct spdk_nvmf_transport *create(struct spdk_nvmf_transport_opts *opts)
{
	struct spdk_nvmf_transport *transport;

	if (!spdk_u32_is_pow2(opts->max_io_size) || opts->max_io_size < 8 * OPF_KIB ||
	    opts->max_io_size > OPF_POOL_MAX_BUFFER) {
		SPDK_ERRLOG("max_io_size must be a power of two from 8 KiB to 1 MiB\n");
		return NULL;
	}
	if (opts->in_capsule_data_size > opts->max_io_size || opts->in_capsule_data_size % 16) {
		SPDK_ERRLOG("in_capsule_data_size must be a multiple of 16, up to max_io_size\n");
		return NULL;
	}
	if (opts->dif_insert_or_strip) {
		SPDK_ERRLOG("dif_insert_or_strip is not supported\n");
		return NULL;
	}
	opf_main_core = spdk_env_get_current_core();
	if (!(transport = calloc(1, sizeof(*transport))) || !opf_auth_start()) {
		free(transport);
		return NULL;
	}
	opf_compat_start_accepting(opts);
	return transport;
}

void opf_transport_destroy(struct spdk_nvmf_transport *transport)
{
	opf_listeners_close();
	opf_auth_stop();
	free(transport);
}

static void listener_discover(struct spdk_nvmf_transport *transport,
			      struct spdk_nvme_transport_id *trid,
			      struct spdk_nvmf_discovery_log_page_entry *entry)
{
	(void)transport;
	opf_listener_describe(trid, entry);
}

static void group_destroy(struct spdk_nvmf_transport_poll_group *group)
{
	opf_steering_stop();
	opf_bypass_collect(false);
	opf_reactor.group = NULL;
	opf_copiers_shut();
	opf_links_close();
	opf_shm_listener_close();
	opf_commands_fini();
	opf_pool_trim(&opf_reactor.engine.pool);
	if (opf_reactor.epoll_fd >= 0)
		close(opf_reactor.epoll_fd);
	free(opf_reactor.scratch);
	free(opf_reactor.tls_scratch);
	free(group);
}

struct spdk_nvmf_transport_poll_group *
opf_transport_create_group(struct spdk_nvmf_transport *transport)
{
	struct spdk_nvmf_transport_poll_group *group = calloc(1, sizeof(*group));

	opf_reactor_init();
	opf_reactor.id = spdk_env_get_current_core();
	opf_reactor.engine.config.max_io_size = transport->opts.max_io_size;
	opf_reactor.engine.config.capsule_size = transport->opts.in_capsule_data_size;
	opf_reactor.scratch = malloc(OPF_SCRATCH_SIZE);
	opf_reactor.tls_scratch = malloc(sizeof(*opf_reactor.tls_scratch));
	opf_reactor.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (!group || !opf_reactor.scratch || !opf_reactor.tls_scratch ||
	    opf_reactor.epoll_fd < 0 || opf_sleep_init(opf_reactor.epoll_fd)) {
		SPDK_ERRLOG("Cannot serve on core %u: %s\n", opf_reactor.id, spdk_strerror(errno));
		group_destroy(group);
		return NULL;
	}
	opf_descriptors_preallocate(opf_reactor.epoll_fd);
	opf_pool_fill(&opf_reactor.engine.pool);
	opf_shm_listener_init();
	opf_compat_wake_on_messages();
	opf_bypass_collect(true);
	opf_steering_start();
	return opf_reactor.group = group;
}

/* A link is served from its first byte, and joins a poll group only for its Connect. */
static int group_add(struct spdk_nvmf_transport_poll_group *group, struct spdk_nvmf_qpair *qpair)
{
	(void)group;
	(void)qpair;
	return 0;
}

static int group_remove(struct spdk_nvmf_transport_poll_group *group, struct spdk_nvmf_qpair *qpair)
{
	struct opf_link *link = opf_link_of(qpair);

	(void)group;
	if (!link->moving) {
		link->disconnecting = true;
		opf_link_end(link, NULL);
	}
	return 0;
}

static int group_poll(struct spdk_nvmf_transport_poll_group *group)
{
	(void)group;
	return opf_reactor_poll();
}

void opf_transport_release(struct spdk_nvmf_qpair *qpair)
{
	group_remove(NULL, qpair);
	opf_link_of(qpair)->released = true;
}

static int peer_trid(struct spdk_nvmf_qpair *qpair, struct spdk_nvme_transport_id *trid)
{
	return opf_address_to_trid(&opf_link_of(qpair)->peer, trid);
}

static int local_trid(struct spdk_nvmf_qpair *qpair, struct spdk_nvme_transport_id *trid)
{
	return opf_address_to_trid(&opf_link_of(qpair)->local, trid);
}

/* SPDK's access check compares this with the subsystem's listeners, name of transport and all. */
static int listen_trid(struct spdk_nvmf_qpair *qpair, struct spdk_nvme_transport_id *trid)
{
	*trid = opf_link_of(qpair)->listener;
	return 0;
}

static const struct spdk_nvmf_transport_ops common_ops = {
	.name = "OPF",
	.type = SPDK_NVME_TRANSPORT_TCP,
	.opts_init = opts_init,
	.create = create,
	.stop_listen = opf_listener_remove,
	.listener_discover = listener_discover,
	.poll_group_destroy = group_destroy,
	.poll_group_add = group_add,
	.poll_group_remove = group_remove,
	.poll_group_poll = group_poll,
	.qpair_get_peer_trid = peer_trid,
	.qpair_get_local_trid = local_trid,
	.qpair_get_listen_trid = listen_trid,
	.qpair_abort_request = opf_command_abort,
};

__attribute__((constructor)) static void register_transport(void)
{
	struct spdk_nvmf_transport_ops ops = common_ops;

	opf_compat_complete_ops(&ops);
	spdk_nvmf_transport_register(&ops);
}
