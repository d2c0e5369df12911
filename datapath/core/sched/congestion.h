/*
 * Congestion control: sets the rate at which a device is given work, from the latency that it shows
 * (docs/guides/fairness.md).
 */
#ifndef OPF_CONGESTION_H
#define OPF_CONGESTION_H

#include "core/util.h"

#define OPF_MIN_RATE (1.0 * OPF_MIB)
#define OPF_MAX_RATE (65536.0 * OPF_MIB)

/* In the order of severity. */
enum opf_load {
	OPF_LOAD_IDLE,
	OPF_LOAD_UNDERUSED,  /* Latency is below `min_ns`. */
	OPF_LOAD_STEADY,     /* It is above that, and not rising. */
	OPF_LOAD_CONGESTED,  /* It is above `threshold_ns`. */
	OPF_LOAD_OVERLOADED, /* It is above `max_ns`. */
};

/* The latency of reads, or of writes. */
struct opf_monitor {
	double latency_ns; /* As measured, on average. */
	/* These are scaled to a small request: see opf_congestion_sample(). */
	double min_ns, max_ns, threshold_ns, average_ns;
	double unloaded_ns; /* The latency of requests that found the device empty. */
	bool falling;

	/* The totals of this round. */
	double scaled_ns;
	uint64_t sum_ns, count;
};

struct opf_congestion {
	double rate;	  /* Cost per second. */
	double delivered; /* The cost per second that TC requests have recently had. */
	enum opf_load load;
	bool calibrated;
	bool shallow; /* So few TC requests are in the device that they cannot be queueing. */
	struct opf_monitor monitors[2]; /* Reads, then writes. */

	/* The rate changes once a round, which lasts until the last change has shown its effect. */
	uint64_t round_ns, round_cost, round_busy_ns;
	bool limited; /* The rate has held a request back in this round. */
};

struct opf_sample {
	uint64_t latency_ns;
	uint32_t length;
	uint32_t cost; /* 0 unless the rate applied to it. */
	bool write;
	bool unloaded; /* It found the device with nothing to do. */
};

/* With thresholds of 0, they follow the latency of the unloaded device. */
void opf_congestion_init(struct opf_congestion *congestion, uint64_t min_ns, uint64_t max_ns,
			 uint64_t now_ns);

/*
 * A large request takes longer on the same load, since it waits for the slowest of its pieces. So
 * that one set of thresholds serves all sizes, one of 64 KiB counts for half of its latency, and
 * one of 128 KiB or more for a third.
 */
void opf_congestion_sample(struct opf_congestion *congestion, const struct opf_sample *sample);

/* Ends the round if it is due, and returns whether it did. */
bool opf_congestion_update(struct opf_congestion *congestion, uint64_t now_ns);

#endif
