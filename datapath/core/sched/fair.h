/*
 * Fair sharing of one device (docs/guides/fairness.md): how fast the scheduler may give it TC work,
 * and how much of that one tenant may have outstanding. sched.c decides which tenant goes next.
 */
#ifndef OPF_FAIR_H
#define OPF_FAIR_H

#include "core/sched/congestion.h"
#include "core/sched/cost.h"
#include "core/sched/p99_target.h"

#include "core/sched/slots.h"
#include "core/target/request.h"

struct opf_fair_config {
	bool enabled;
	uint32_t min_latency_us, max_latency_us; /* Both 0 if the device is not calibrated. */
	uint32_t command_cost, worst_write_cost_percent;
	uint64_t capacity_bytes_per_s; /* 0 if unknown. */
};

#define OPF_FAIR_DEFAULTS \
	((struct opf_fair_config){.command_cost = OPF_DEFAULT_COMMAND_COST, \
				  .worst_write_cost_percent = OPF_DEFAULT_WORST_WRITE_PERCENT})

/* What a device has to spare, in bytes per second of large reads, or else of large writes. */
struct opf_headroom {
	uint64_t read, write;
};

/*
 * The dual token bucket. Reads and writes each get half of the rate, and what one bucket cannot
 * hold goes to the other. So an expensive write does not stop reads while its tokens accumulate.
 */
struct opf_pacer {
	/* For reads, then writes. A request that starts may leave its bucket negative. */
	double tokens[2];
};

static inline void opf_pacer_fill(struct opf_pacer *pacer, double tokens, double depth)
{
	double reads = pacer->tokens[0] + tokens / 2, writes = pacer->tokens[1] + tokens / 2;

	pacer->tokens[0] = opf_min(reads + opf_max(writes - depth, 0), depth);
	pacer->tokens[1] = opf_min(writes + opf_max(reads - depth, 0), depth);
}

static inline void opf_pacer_drain(struct opf_pacer *pacer)
{
	opf_pacer_fill(pacer, 0, 0);
}

struct opf_fair {
	struct opf_fair_config config;
	struct opf_congestion congestion;
	struct opf_costs costs;
	struct opf_pacer pacer;
	struct opf_headroom headroom;
	double rate; /* The rate in force: the lesser of the congestion control's and `ceiling`. */
	uint32_t slots; /* For all tenants together. */
	uint64_t filled_ns, wrote_ns, tc_ns, held_ns;
	uint64_t waited_ns, congested_ns;
	/*
	 * Requests of both classes in the device. The engine counts them even if `enabled` is
	 * false.
	 */
	uint32_t executing;

	/* The lowest rate that any tenant's p99 target asks for. */
	double ceiling;
	/* The target that set `ceiling`. It may have been freed, so it is only compared. */
	const struct opf_p99_target *p99_target;
	uint64_t ceiling_ns;
};

/* May be called under I/O. A change starts the estimates afresh. */
void opf_fair_configure(struct opf_fair *fair, const struct opf_fair_config *config,
			uint64_t now_ns);

/* Before each batch. */
void opf_fair_tick(struct opf_fair *fair, uint64_t now_ns);

/* Whether the rate lets `req` start now. */
bool opf_fair_admits(struct opf_fair *fair, const struct opf_request *req, uint64_t now_ns);
void opf_fair_charge(struct opf_fair *fair, const struct opf_request *req, uint32_t cost);

/* Call these when a read or write enters the device, and when it leaves. */
void opf_fair_started(struct opf_fair *fair, struct opf_request *req, uint64_t now_ns);
void opf_fair_completed(struct opf_fair *fair, const struct opf_request *req, uint64_t now_ns);

/* Call it when an LS request of a tenant with a p99 target has been answered. */
void opf_fair_adjust(struct opf_fair *fair, struct opf_p99_target *p99_target, uint64_t latency_ns,
		     uint64_t now_ns);

/* Whether a p99 target has recently held TC work back. */
bool opf_fair_is_held(const struct opf_fair *fair, uint64_t now_ns);

static inline uint32_t opf_fair_cost(const struct opf_fair *fair, const struct opf_request *req)
{
	return opf_cost_of(&fair->costs, opf_request_writes(req), req->length) ?: 4 * OPF_KIB;
}

#endif
