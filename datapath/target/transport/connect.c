/*
 * Takes a Connect to SPDK. Connections start on the main core, which alone may read subsystems and
 * tenants. It reads the Connect, and sends the connection on: an admin queue to the home
 * core of the subsystem's device, and an I/O queue to the core that placement.c chooses.
 */
#include "spdk/log.h"

#include "target/tenant/tenants.h"
#include "target/thread/cores.h"
#include "target/transport/marks.h"
#include "target/transport/queue_limits.h"
#include "target/transport/transport.h"
#include "target/volume/volume.h"

/*
 * The status never has Do Not Retry, since Linux would then give up a controller that it is
 * reconnecting.
 */
static void refuse(struct opf_link *link, uint16_t status)
{
	opf_connect_failed(link);
	opf_request_complete(link->connect, status, 0);
}

/* Returns the status that refuses the Connect, or 0. */
static uint16_t identify(struct opf_link *link)
{
	const struct opf_request *req = link->connect;
	struct opf_connect_data *identity = &link->identity;
	uint16_t refusal;

	if (req->length != sizeof(*identity))
		return OPF_SC_INVALID_FIELD;
	memcpy(identity, req->data, sizeof(*identity));
	if (!memchr(identity->subnqn, 0, OPF_NQN_MAX + 1) ||
	    !memchr(identity->hostnqn, 0, OPF_NQN_MAX + 1))
		return OPF_SC_CONNECT_INVALID;
	if (!opf_access_allows_source(link))
		return OPF_SC_CONNECT_HOST;
	refusal = opf_auth_check_connect(link);
	link->identified = !refusal;
	return refusal;
}

/* Returns the status that refuses an I/O queue, or 0. */
static uint16_t prepare_handoff(struct opf_link *link, struct spdk_nvmf_subsystem *subsystem,
				struct spdk_bdev *bdev)
{
	const char *subnqn = link->identity.subnqn, *hostnqn = link->identity.hostnqn;
	const char *device = bdev ? spdk_bdev_get_name(opf_volume_device(bdev)) : "";
	const struct opf_volume *volume = opf_volume_of(bdev);
	uint32_t home = volume ? volume->device->core : link->placement->home;
	const struct opf_tenant_entry *entry;

	if (!subsystem || opf_link_is_discovery(link))
		return OPF_SC_CONNECT_INVALID;
	if (!spdk_nvmf_subsystem_host_allowed(subsystem, hostnqn))
		return OPF_SC_CONNECT_HOST;
	entry = opf_tenants_find(subnqn, hostnqn) ?: opf_tenants_get(subnqn, "");
	if (entry && entry->policy.channel == OPF_CHANNEL_SHM &&
	    !(link->conn.features & OPF_FEATURE_SHM)) {
		SPDK_WARNLOG("%s has channel shm, which its host %s lacks\n", subnqn, hostnqn);
		return OPF_SC_CONNECT_HOST;
	}
	if (!entry || !(link->handoff = malloc(sizeof(*link->handoff) + strlen(device) + 1)))
		return OPF_SC_INTERNAL;
	link->handoff->id = entry->id;
	link->handoff->policy = entry->policy;
	link->handoff->is_paused = volume && volume->is_paused;
	link->handoff->totals = entry->totals;
	entry->totals->references++;
	strcpy(link->handoff->bdev, device);
	if (opf_schedulers_share(device, home, link->placement->core != home,
				 &link->handoff->shared_scheduler))
		return 0;
	opf_handoff_free(link->handoff);
	link->handoff = NULL;
	return OPF_SC_INTERNAL;
}

/* A volume that has moved is served from its new device's cores, once its hosts have all gone. */
static void follow_device(struct opf_link *link, struct opf_volume *volume)
{
	const struct opf_device *device = volume->device;

	memcpy(link->device, device->label.uuid, sizeof(link->device));
	link->shm.direct = device->kind.takes_any_memory;
	if (link->connect->cmd.connect.qid ||
	    (volume->core == device->core && volume->spread == device->spread) ||
	    opf_queue_limits_has(link->identity.subnqn))
		return;
	volume->core = device->core;
	volume->spread = device->spread;
}

/* Returns the link's core. Discovery, and whatever else has no volume, stays on this one. */
static uint32_t route(struct opf_link *link)
{
	struct spdk_nvmf_subsystem *subsystem = opf_namespaces_subsystem(link->identity.subnqn);
	struct spdk_bdev *bdev = opf_namespaces_bdev(link->identity.subnqn, 0);
	uint32_t home;

	link->shm.direct = false;
	if (opf_volume_of(bdev))
		follow_device(link, opf_volume_of(bdev));
	home = opf_volume_core(bdev, opf_reactor.id);
	link->routed = true;
	link->refusal = 0;
	/* Its namespaces may be older than the transport. */
	if (subsystem)
		opf_namespaces_refresh(subsystem);
	opf_session_stamp(link, bdev);
	if (!link->connect->cmd.connect.qid)
		return home;
	link->placement =
		opf_placement_new(link->identity.subnqn, home,
				  subsystem ? opf_namespaces_spread(subsystem) : OPF_SPREAD_NONE);
	link->refusal = link->placement ? prepare_handoff(link, subsystem, bdev) : OPF_SC_INTERNAL;
	return link->placement ? link->placement->core : home;
}

/*
 * This runs as soon as the link arrives, so that the per-core tenant exists before the next change
 * from the main core does.
 */
static void acquire_tenant(struct opf_link *link)
{
	if (link->handoff && !(link->core_tenant = opf_core_tenants_acquire(link->handoff)))
		link->refusal = OPF_SC_INTERNAL;
	opf_handoff_free(link->handoff);
	link->handoff = NULL;
}

static void arrive(void *argument)
{
	struct opf_link *link = argument;

	opf_link_attach(link);
	acquire_tenant(link);
	opf_command_hold(link->connect);
	if (!opf_reactor.group)
		opf_links_close();
}

static void move(struct opf_link *link, uint32_t core)
{
	opf_link_detach(link);
	opf_cores_send(core, arrive, link);
}

/*
 * All hosts share the discovery subsystem, so there each address has a limit of its own. So has one
 * that has yet to authenticate, or a stranger could use up a subsystem's queues.
 */
static bool acquire_limit(struct opf_link *link, bool is_trusted)
{
	struct spdk_nvme_transport_id peer;

	link->is_limited_by_address = (opf_link_is_discovery(link) || !is_trusted) &&
				      !opf_address_to_trid(&link->peer, &peer);
	link->limit = opf_queue_limits_acquire(link->is_limited_by_address ? peer.traddr :
									     link->identity.subnqn);
	return link->limit;
}

static void hosts_gone(void *subnqn)
{
	struct opf_volume *volume = opf_volume_of(opf_namespaces_bdev(subnqn, 0));

	if (volume)
		opf_volume_hosts_gone(volume);
	free(subnqn);
}

void opf_connect_release_limit(struct opf_link *link)
{
	char *subnqn;

	if (link->limit && opf_queue_limits_release(link->limit) && !link->is_limited_by_address &&
	    opf_reactor.group && (subnqn = strdup(link->identity.subnqn)))
		opf_cores_send(opf_main_core, hosts_gone, subnqn);
	link->limit = NULL;
}

static void submit(struct opf_link *link)
{
	if (link->placement && !link->has_sought_admin)
		return opf_io_queue_seek_admin(link);
	if (link->connect->cmd.connect.qid) {
		if (link->placement && !link->admin)
			return refuse(link, OPF_SC_CONNECT_INVALID);
	} else if (!opf_session_fence(link)) {
		return refuse(link, OPF_SC_CONNECT_BUSY);
	}
	if (link->refusal)
		return refuse(link, link->refusal);
	if (!acquire_limit(link, !link->auth.dhchap))
		return refuse(link, OPF_SC_CONNECT_BUSY);
	opf_link_leave_group(link);
	if (opf_compat_qpair_join(&link->qpair, opf_reactor.group->group))
		return refuse(link, OPF_SC_INTERNAL);
	link->connecting = true;
	opf_command_submit(link->connect);
}

void opf_connect_begin(struct opf_request *req)
{
	struct opf_link *link = opf_link_of_conn(req->conn);
	uint16_t refusal;
	uint32_t core;

	link->connect = req;
	if (link->ending)
		return refuse(link, SPDK_NVME_SC_ABORTED_SQ_DELETION);
	if (link->routed)
		return submit(link);
	link->identified = false;
	/*
	 * Its last Connect failed on this core. This one may name another subsystem, so the main
	 * core must route it.
	 */
	if (opf_reactor.id != opf_main_core)
		return move(link, opf_main_core);
	if ((refusal = identify(link)))
		return refuse(link, refusal);
	if ((core = route(link)) != opf_reactor.id)
		return move(link, core);
	acquire_tenant(link);
	submit(link);
}

static void conclude(struct opf_link *link)
{
	link->connecting = link->routed = link->has_sought_admin = false;
}

void opf_connect_failed(struct opf_link *link)
{
	conclude(link);
	opf_link_drop_references(link);
}

/* Lists an admin queue's session, or gives an I/O queue to its tenant. */
static void admit(struct opf_link *link)
{
	if (link->ending)
		return;
	link->conn.authenticating = false;
	if (!link->admin) {
		opf_session_log_add(link);
		return opf_marks_apply(link);
	}
	link->core_tenant->connections++;
	link->shm.required = link->core_tenant->channel == OPF_CHANNEL_SHM;
	link->conn.writes_through = &link->admin->controller.writes_through;
	link->conn.tenant = &link->core_tenant->tenant;
	opf_marks_apply(link);
}

uint64_t opf_connect_succeeded(struct opf_link *link, uint64_t result)
{
	conclude(link);
	link->identity.cntlid = result;
	link->conn.authenticating = true;
	opf_admin_init(link);
	if (result & OPF_CONNECT_AUTH_REQUIRED)
		opf_link_end(link, "its key is in SPDK's keyring: give it with opf_host_set_keys");
	if (link->auth.dhchap)
		return result | OPF_CONNECT_AUTH_REQUIRED;
	admit(link);
	return result;
}

void opf_connect_authenticated(struct opf_link *link)
{
	opf_connect_release_limit(link);
	if (!link->ending && !acquire_limit(link, true))
		opf_link_end(link, "its subsystem has all the queues that it may");
	admit(link);
}

/*
 * A queue that moves passes the main core, as a new one does. So it misses no change of its
 * tenant's policy or addresses, which go from there to the cores.
 */

static void settle(void *argument)
{
	struct opf_link *link = argument;

	opf_link_attach(link);
	acquire_tenant(link);
	if (!opf_reactor.group)
		return opf_links_close();
	/* SPDK and the admin queue end I/O queues core by core, and may have missed it on its way.
	 */
	if (opf_compat_qpair_rejoin(&link->qpair, opf_reactor.group->group) || link->refusal ||
	    link->admin_resets != link->admin->controller.resets)
		return opf_link_end(link, NULL);
	link->core_tenant->connections++;
	link->conn.tenant = &link->core_tenant->tenant;
	opf_marks_apply(link);
}

static void reroute(void *argument)
{
	struct opf_link *link = argument;
	const char *subnqn = link->identity.subnqn;
	struct opf_volume *volume = opf_volume_of(opf_namespaces_bdev(subnqn, 0));

	if (volume)
		link->shm.direct = volume->device->kind.takes_any_memory;
	opf_placement_move(link->placement, link->next_core);
	link->refusal = opf_access_allows_source(link) ?
				prepare_handoff(link, opf_namespaces_subsystem(subnqn),
						opf_namespaces_bdev(subnqn, 0)) :
				OPF_SC_CONNECT_HOST;
	opf_cores_call(link->placement->core, settle, link);
}

void opf_connect_move(struct opf_link *link)
{
	opf_link_detach(link);
	link->core_tenant->connections--;
	opf_core_tenant_release(link->core_tenant);
	link->core_tenant = NULL;
	link->conn.tenant = NULL;
	link->namespace = (struct opf_namespace_cache){0};
	opf_cores_send(opf_main_core, reroute, link);
}
