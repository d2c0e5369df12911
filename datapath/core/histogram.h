/* Latencies in nanoseconds, in buckets at most 1/64 of their value wide. */
#ifndef OPF_HISTOGRAM_H
#define OPF_HISTOGRAM_H

#include "core/util.h"

#define OPF_HISTOGRAM_BITS 6
#define OPF_HISTOGRAM_RANGE 37 /* 2^37 ns is 137 s; longer ones land in the last bucket. */
#define OPF_HISTOGRAM_BUCKETS ((OPF_HISTOGRAM_RANGE - OPF_HISTOGRAM_BITS + 1) << OPF_HISTOGRAM_BITS)

struct opf_histogram {
	uint64_t sum_ns;
	uint64_t counts[OPF_HISTOGRAM_BUCKETS];
};

static inline unsigned opf_histogram_bucket(uint64_t ns)
{
	unsigned shift;

	if (ns >> OPF_HISTOGRAM_RANGE)
		return OPF_HISTOGRAM_BUCKETS - 1;
	shift = 63 - __builtin_clzll(ns | 1u << OPF_HISTOGRAM_BITS) - OPF_HISTOGRAM_BITS;
	return (shift << OPF_HISTOGRAM_BITS) + (ns >> shift);
}

/* The least value in `bucket`. The next bucket's is its exclusive upper bound. */
static inline uint64_t opf_histogram_floor(unsigned bucket)
{
	unsigned shift = opf_max(bucket >> OPF_HISTOGRAM_BITS, 1u) - 1;

	return (uint64_t)(bucket - (shift << OPF_HISTOGRAM_BITS)) << shift;
}

static inline void opf_histogram_add(struct opf_histogram *histogram, uint64_t ns)
{
	histogram->sum_ns += ns;
	histogram->counts[opf_histogram_bucket(ns)]++;
}

static inline void opf_histogram_merge(struct opf_histogram *total,
				       const struct opf_histogram *more)
{
	total->sum_ns += more->sum_ns;
	for (unsigned i = 0; i < OPF_HISTOGRAM_BUCKETS; i++)
		total->counts[i] += more->counts[i];
}

#endif
