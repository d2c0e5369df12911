#include "core/target/local.h"

void opf_local_prepare(struct opf_local_io *io, enum opf_kind kind, uint8_t *buffer,
		       uint32_t length)
{
	io->req = (struct opf_request){
		.cmd.opcode = kind == OPF_KIND_READ ? OPF_OP_READ : OPF_OP_WRITE,
		/* As a direct request, it takes no buffer of the pool's. */
		.data = buffer,
		.shared = buffer,
		.length = length,
		.lane = OPF_LANE_TC,
		.priority = OPF_QUEUE_MEDIUM,
		.kind = kind,
		.arrived_ns = io->engine->now_ns,
	};
}

void opf_local_enqueue(struct opf_local_io *io)
{
	opf_sched_enqueue(io->tenant, &io->req, OPF_REQ_QUEUED, io->engine->now_ns);
}

void opf_local_start(struct opf_request *req)
{
	struct opf_local_io *io = opf_container_of(req, struct opf_local_io, req);

	req->state = OPF_REQ_EXECUTING;
	req->since_ns = io->engine->now_ns;
	io->engine->tc_executing++;
	opf_sched_started(io->tenant, req);
	io->execute(io);
}

void opf_local_start_now(struct opf_local_io *io)
{
	struct opf_scheduler *scheduler = io->tenant->scheduler;

	opf_ceiling_charge(&scheduler->ceiling, opf_sched_price(scheduler, &io->req),
			   io->engine->now_ns);
	opf_local_start(&io->req);
}

void opf_local_complete(struct opf_local_io *io, bool has_succeeded)
{
	struct opf_request *req = &io->req;
	uint64_t now_ns = io->engine->now_ns;

	io->engine->tc_executing--;
	req->state = OPF_REQ_FINISHED;
	req->status = has_succeeded ? 0 : OPF_SC_INTERNAL;
	req->device_ns = now_ns - req->since_ns;
	opf_sched_completed(io->tenant, req, now_ns);
	if (req->picked_ns)
		opf_sched_end(io->tenant, req, now_ns);
}
