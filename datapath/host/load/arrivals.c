/* When a tenant's I/Os are due. In an open loop that does not depend on when others complete. */
#include <math.h>

#include "host/load/load.h"

/* A closed loop makes up for short delays, but never with a long burst. */
#define CLOSED_SLACK_NS (10 * OPF_NS_PER_MS)

static bool is_open(const struct arrivals *arrivals)
{
	return arrivals->workload->arrivals != ARRIVALS_CLOSED;
}

static double mean_gap_ns(const struct arrivals *arrivals)
{
	return (double)OPF_NS_PER_S / arrivals->workload->rate;
}

static void advance(struct arrivals *arrivals, double gap_ns)
{
	uint64_t whole = arrivals->fraction_ns += gap_ns;

	arrivals->due_ns += whole;
	arrivals->fraction_ns -= whole;
}

static void await_next_burst(struct arrivals *arrivals)
{
	arrivals->burst_left = arrivals->workload->burst;
	advance(arrivals, -log(1 - opf_random_fraction(&arrivals->random)) * arrivals->burst_left *
				  mean_gap_ns(arrivals));
}

void arrivals_start(struct arrivals *arrivals, const struct workload *workload, uint64_t seed,
		    uint64_t start_ns)
{
	*arrivals = (struct arrivals){
		.workload = workload, .random = seed, .due_ns = start_ns, .start_ns = start_ns};
	/* Tenants with one rate would otherwise all be due at the same instants. */
	if (workload->arrivals == ARRIVALS_UNIFORM)
		advance(arrivals, opf_random_fraction(&arrivals->random) * mean_gap_ns(arrivals));
	else if (workload->arrivals == ARRIVALS_POISSON)
		await_next_burst(arrivals);
}

uint64_t arrivals_take(struct arrivals *arrivals, uint64_t now)
{
	const uint64_t due_ns = arrivals->due_ns;

	arrivals->taken++;
	if (arrivals->workload->arrivals == ARRIVALS_TRACE) {
		arrivals->due_ns = arrivals->start_ns +
				   trace_due_ns(&arrivals->workload->trace, arrivals->taken);
		return due_ns;
	}
	if (!arrivals->workload->rate)
		return now;
	if (!is_open(arrivals))
		arrivals->due_ns = opf_max(due_ns, now - CLOSED_SLACK_NS);
	if (arrivals->workload->arrivals != ARRIVALS_POISSON)
		advance(arrivals, mean_gap_ns(arrivals));
	else if (!--arrivals->burst_left)
		await_next_burst(arrivals);
	return is_open(arrivals) ? due_ns : now;
}

/* An overloaded tenant may be behind by too many to draw, so this is their expected number. */
uint64_t arrivals_unsent(const struct arrivals *arrivals, uint64_t from_ns, uint64_t until_ns)
{
	const struct trace *trace = &arrivals->workload->trace;

	from_ns = opf_max(from_ns, arrivals->due_ns);
	if (from_ns >= until_ns)
		return 0;
	if (!trace->count)
		return ceil((until_ns - from_ns) / mean_gap_ns(arrivals));
	return trace_first_from(trace, until_ns - arrivals->start_ns) -
	       opf_max(trace_first_from(trace, from_ns - arrivals->start_ns), arrivals->taken);
}
