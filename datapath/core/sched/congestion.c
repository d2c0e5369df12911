#include "core/sched/congestion.h"

/* The thresholds of the Gimbal paper, for a drive that reads 4 KiB in 80 microseconds. */
#define DEFAULT_MIN_NS 250e3
#define MIN_PER_UNLOADED 3
#define MAX_PER_MIN 6

#define HALVING_LENGTH (64.0 * OPF_KIB)
#define LONGEST_SCALED (128 * OPF_KIB)

/* How far one round moves the rate. */
#define PROBE 0.004
#define SPARE_PROBE 0.125
#define SHALLOW_PROBE 0.03
#define LEAST_CUT 0.03
#define EXCESS_CUT 0.2

#define ROUND_SAMPLES 16
#define LONGEST_ROUND_NS (100 * OPF_NS_PER_MS)
#define SHALLOW_DEPTH 2

static void scale(struct opf_monitor *monitor, double unloaded_ns)
{
	monitor->min_ns = opf_max(DEFAULT_MIN_NS, MIN_PER_UNLOADED * unloaded_ns);
	monitor->max_ns = MAX_PER_MIN * monitor->min_ns;
}

void opf_congestion_init(struct opf_congestion *congestion, uint64_t min_ns, uint64_t max_ns,
			 uint64_t now_ns)
{
	struct opf_monitor monitor = {.min_ns = min_ns, .max_ns = max_ns};

	if (!min_ns)
		scale(&monitor, 0);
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

static void note_unloaded(struct opf_congestion *congestion, bool write, double latency_ns)
{
	struct opf_monitor *monitor = &congestion->monitors[write];
	struct opf_monitor *other = &congestion->monitors[!write];

	if (congestion->calibrated)
		return;
	/*
	 * One stall must not loosen the thresholds for good, since a busy device may never be empty
	 * again to correct them.
	 */
	if (monitor->unloaded_ns)
		latency_ns = opf_min(latency_ns, monitor->min_ns);
	blend(&monitor->unloaded_ns, latency_ns, latency_ns < monitor->unloaded_ns ? 0.25 : 0.0625);
	scale(monitor, monitor->unloaded_ns);
	if (!other->unloaded_ns)
		scale(other, monitor->unloaded_ns);
}

void opf_congestion_sample(struct opf_congestion *congestion, const struct opf_sample *sample)
{
	struct opf_monitor *monitor = &congestion->monitors[sample->write];
	uint32_t length = opf_min(sample->length, LONGEST_SCALED);
	double scaled_ns = sample->latency_ns * HALVING_LENGTH / (HALVING_LENGTH + length);

	monitor->scaled_ns += scaled_ns;
	monitor->sum_ns += sample->latency_ns;
	monitor->count++;
	congestion->round_cost += sample->cost;
	congestion->round_busy_ns += sample->cost ? sample->latency_ns : 0;
	if (sample->unloaded)
		note_unloaded(congestion, sample->write, scaled_ns);
}

static enum opf_load evaluate(struct opf_monitor *monitor)
{
	if (!monitor->count)
		return OPF_LOAD_IDLE;
	monitor->falling = monitor->scaled_ns / monitor->count < monitor->average_ns;
	blend(&monitor->average_ns, monitor->scaled_ns / monitor->count, 0.5);
	blend(&monitor->latency_ns, (double)monitor->sum_ns / monitor->count, 0.5);
	monitor->scaled_ns = monitor->sum_ns = monitor->count = 0;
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

/* The rate that one monitor asks for. It grows only if it was what held requests back. */
static double rate_for(const struct opf_congestion *congestion, const struct opf_monitor *monitor,
		       enum opf_load load)
{
	double spare = 1 - monitor->average_ns / monitor->min_ns;
	double excess = -spare * monitor->min_ns / (monitor->max_ns - monitor->min_ns);
	double cut = LEAST_CUT + EXCESS_CUT * opf_min(excess, 1), growth;

	if (load == OPF_LOAD_IDLE) {
		growth = 1;
	} else if (load == OPF_LOAD_UNDERUSED) {
		growth = PROBE + SPARE_PROBE * spare * spare;
	} else if (congestion->shallow) {
		/* Something else makes the device slow, so a cut would only starve TC work. */
		growth = SHALLOW_PROBE;
	} else if (load == OPF_LOAD_STEADY && congestion->limited) {
		growth = PROBE;
	} else if (monitor->falling && congestion->limited) {
		growth = 0;
	} else {
		/*
		 * This includes a steady load at a depth that hosts or slots set. Round robin does
		 * not decide the shares until the rate holds requests back.
		 */
		return opf_min(congestion->rate, congestion->delivered * (1 - cut));
	}
	return congestion->rate * (congestion->limited ? 1 + growth : 1);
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
	double rate = OPF_MAX_RATE;

	if (!round_is_over(congestion, elapsed_ns))
		return false;
	congestion->load = OPF_LOAD_IDLE;
	congestion->shallow = congestion->round_busy_ns < SHALLOW_DEPTH * elapsed_ns;
	blend(&congestion->delivered, congestion->round_cost * 1e9 / elapsed_ns, 0.5);
	for (int write = 0; write < 2; write++) {
		struct opf_monitor *monitor = &congestion->monitors[write];
		enum opf_load load = evaluate(monitor);
		double own = rate_for(congestion, monitor, load);

		rate = opf_min(rate, own);
		congestion->load = opf_max(congestion->load, load);
		/* The device is slower than was thought, and may never be empty to show it. */
		if (congestion->shallow && congestion->limited && load > OPF_LOAD_UNDERUSED)
			note_unloaded(congestion, write, monitor->average_ns);
	}
	congestion->rate = opf_max(rate, OPF_MIN_RATE);
	congestion->round_ns = now_ns;
	congestion->round_cost = congestion->round_busy_ns = 0;
	congestion->limited = false;
	return true;
}
