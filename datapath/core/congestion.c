#include "core/congestion.h"

/* The paper's thresholds, for a drive that reads 4 KiB in 80 microseconds. */
#define DEFAULT_MIN_NS 250e3
#define MIN_PER_UNLOADED 3
#define MAX_PER_MIN 6

#define ROUND_SAMPLES 16
#define LONGEST_ROUND_NS (100 * OPF_NS_PER_MS)
#define SHALLOW_DEPTH 2

static void scale(struct opf_monitor *monitor)
{
	monitor->min_ns = opf_max(DEFAULT_MIN_NS, MIN_PER_UNLOADED * monitor->unloaded_ns);
	monitor->max_ns = MAX_PER_MIN * monitor->min_ns;
}

void opf_congestion_init(struct opf_congestion *congestion, uint64_t min_ns, uint64_t max_ns,
			 uint64_t now_ns)
{
	struct opf_monitor monitor = {.min_ns = min_ns, .max_ns = max_ns};

	if (!min_ns)
		scale(&monitor);
	*congestion = (struct opf_congestion){
		.rate = OPF_MAX_RATE,
		.calibrated = min_ns,
		.monitors = {monitor, monitor},
		.round_ns = now_ns,
	};
}

/* Moves `average` by `weight` of the way to `value`, or all of it the first time. */
static void blend(double *average, double value, double weight)
{
	*average = *average ? *average + weight * (value - *average) : value;
}

void opf_congestion_unloaded(struct opf_congestion *congestion, bool write, uint64_t latency_ns)
{
	struct opf_monitor *monitor = &congestion->monitors[write];

	if (congestion->calibrated)
		return;
	/* One stall must not loosen the thresholds for good: a busy device is never empty again. */
	if (monitor->unloaded_ns)
		latency_ns = opf_min(latency_ns, monitor->min_ns);
	blend(&monitor->unloaded_ns, latency_ns, latency_ns < monitor->unloaded_ns ? 0.25 : 0.0625);
	scale(monitor);
}

static enum opf_load judge(struct opf_monitor *monitor)
{
	if (!monitor->count)
		return OPF_LOAD_IDLE;
	blend(&monitor->average_ns, (double)monitor->sum_ns / monitor->count, 0.5);
	monitor->sum_ns = monitor->count = 0;
	if (monitor->average_ns > monitor->max_ns) {
		monitor->threshold_ns = monitor->max_ns;
		return OPF_LOAD_OVERLOADED;
	}
	if (monitor->average_ns > opf_max(monitor->threshold_ns, monitor->min_ns)) {
		monitor->threshold_ns = (monitor->threshold_ns + monitor->max_ns) / 2;
		return OPF_LOAD_CONGESTED;
	}
	blend(&monitor->threshold_ns, monitor->average_ns, 0.5);
	return monitor->average_ns > monitor->min_ns ? OPF_LOAD_STEADY : OPF_LOAD_UNDERUSED;
}

static double next_rate(const struct opf_congestion *congestion)
{
	double rate = congestion->rate, real = opf_min(rate, congestion->delivered * 17 / 16);
	enum opf_load load = congestion->load;

	/* Then something else makes the device slow, and to give it less would only starve TC. */
	if (congestion->shallow && load > OPF_LOAD_STEADY)
		load = OPF_LOAD_STEADY;
	switch (load) {
	case OPF_LOAD_OVERLOADED:
		return real * 3 / 4;
	case OPF_LOAD_CONGESTED:
		return real * 15 / 16;
	case OPF_LOAD_STEADY:
		return congestion->limited ? rate * 65 / 64 : rate;
	default:
		return congestion->limited ? rate * 9 / 8 : rate;
	}
}

static bool round_is_over(const struct opf_congestion *congestion, uint64_t elapsed_ns)
{
	const struct opf_monitor *reads = &congestion->monitors[0], *writes = reads + 1;
	uint64_t count = reads->count + writes->count;

	if (elapsed_ns >= LONGEST_ROUND_NS)
		return true;
	return count >= ROUND_SAMPLES && elapsed_ns >= opf_min(reads->min_ns, writes->min_ns) &&
	       elapsed_ns * count >= reads->sum_ns + writes->sum_ns;
}

bool opf_congestion_update(struct opf_congestion *congestion, uint64_t now_ns)
{
	uint64_t elapsed_ns = now_ns - congestion->round_ns;
	enum opf_load reads, writes;

	if (!round_is_over(congestion, elapsed_ns))
		return false;
	reads = judge(&congestion->monitors[0]);
	writes = judge(&congestion->monitors[1]);
	congestion->load = opf_max(reads, writes);
	congestion->shallow = congestion->round_busy_ns < SHALLOW_DEPTH * elapsed_ns;
	blend(&congestion->delivered, congestion->round_cost * 1e9 / elapsed_ns, 0.5);
	congestion->rate = next_rate(congestion);
	congestion->rate = opf_min(opf_max(congestion->rate, OPF_MIN_RATE), OPF_MAX_RATE);
	congestion->round_ns = now_ns;
	congestion->round_cost = congestion->round_busy_ns = 0;
	congestion->limited = false;
	return true;
}
