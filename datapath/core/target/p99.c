/* Judges a request by its tenant's p99 target, and steers the slices and ceilings that protect it.
 */
#include "core/target/conn_private.h"

/* A request counts as late before it misses the target, since its host sees the network too. */
#define MARGIN 0.85
/* For this long after a demotion, a tenant's lateness is taken to be its own doing. */
#define DEMOTED_NS (20 * OPF_NS_PER_MS)
/* A device with less work than this takes about a hundredth of a core, whatever its capacity. */
#define SLIGHT_RATE (16.0 * OPF_MIB)

/* Holding others back would not help a tenant that is past its budget, or whose host reads slowly.
 */
static bool is_own_doing(const struct opf_request *req)
{
	const struct opf_conn *conn = req->conn;
	uint64_t demoted_ns = conn->tenant->demoted_ns;

	return (demoted_ns && demoted_ns + DEMOTED_NS > conn->engine->now_ns) ||
	       conn->blocked_ns >= req->arrived_ns;
}

/*
 * Shorter slices cost less throughput than a ceiling, which leaves the core idle. So they come
 * first for a request that spent little time in the device. Returns whether its device needs a
 * ceiling.
 */
static bool steer_slices(const struct opf_request *req, uint64_t latency_ns,
			 const struct opf_timing *timing)
{
	struct opf_engine *engine = req->conn->engine;
	const struct opf_tenant *tenant = req->conn->tenant;

	if (timing->late)
		return req->device_ns >= latency_ns / 4 ||
		       !opf_slice_shorten(&engine->slice, req->sent_ns, engine->now_ns);
	if (!opf_ceiling_is_holding(&tenant->scheduler->ceiling, engine->now_ns))
		opf_slice_lengthen(&engine->slice, timing->target_ns, timing->late_share);
	return false;
}

/*
 * Other devices' work and control work share only the core with it, so they are held back only for
 * a request that spent a good part of its time outside the device.
 */
void opf_request_judge(const struct opf_request *req)
{
	struct opf_engine *engine = req->conn->engine;
	struct opf_tenant *tenant = req->conn->tenant;
	uint64_t latency_ns = engine->now_ns - req->sent_ns - req->host_ns;
	bool late = latency_ns > MARGIN * tenant->p99_target.target_ns;
	bool waited_for_core = late && req->device_ns < latency_ns / 4 * 3;
	struct opf_timing timing = {tenant->shared, tenant->p99_target.target_ns, req->sent_ns,
				    late, opf_p99_target_late_share(&tenant->p99_target)};
	struct opf_scheduler *scheduler;

	opf_p99_target_count(&tenant->p99_target, engine->now_ns - req->sent_ns, req->arrived_ns,
			     engine->now_ns);
	if (req->lane != OPF_LANE_LS || (late && is_own_doing(req)))
		return;
	late = steer_slices(req, latency_ns, &timing);
	TAILQ_FOREACH(scheduler, &engine->schedulers, link) {
		bool is_in_the_way = waited_for_core && scheduler->ceiling.recent > SLIGHT_RATE;

		timing.late = scheduler == tenant->scheduler ? late : is_in_the_way;
		opf_sched_move_ceiling(scheduler, &timing, engine->now_ns);
	}
	timing.late = waited_for_core;
	opf_ceiling_move(&engine->control, &timing, engine->now_ns);
}
