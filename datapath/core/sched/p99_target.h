/* A tenant's p99 target, and a record of the seconds in which it was met. */
#ifndef OPF_P99_TARGET_H
#define OPF_P99_TARGET_H

#include "core/util.h"

#define OPF_MAX_P99_TARGET_US 10000000

enum opf_verdict {
	OPF_VERDICT_NONE,
	OPF_VERDICT_MET,
	OPF_VERDICT_MISSED,
};

struct opf_p99_target_record {
	/* Seconds in which the tenant had LS requests, and those that met the target. */
	uint64_t seconds, seconds_met;
	uint64_t judged_ns; /* When the last of those ended. */
	/* The result of that second, until a second passes without LS requests. */
	enum opf_verdict verdict;
};

struct opf_p99_target {
	uint64_t target_ns; /* 0 for none. */
	uint64_t second_ns, samples, misses;
	/* This second's rounds, when the latest of them ended, and the last second's. */
	uint64_t rounds, round_ns, last_rounds;
	struct opf_p99_target_record record;
};

void opf_p99_target_record_add(struct opf_p99_target_record *total,
			       const struct opf_p99_target_record *more);

/* A new target starts afresh, but keeps the counts of seconds. */
void opf_p99_target_set(struct opf_p99_target *p99_target, uint64_t target_ns);

/* Judges the current second if it is over, and drops the verdict once a second has been idle. */
void opf_p99_target_tick(struct opf_p99_target *p99_target, uint64_t now_ns);

/* Requests that are outstanding together are late together, so they count as one round. */
void opf_p99_target_count(struct opf_p99_target *p99_target, uint64_t latency_ns,
			  uint64_t arrived_ns, uint64_t now_ns);

/* The share of requests that may be late, so that chance seldom makes it 1% in a second. */
double opf_p99_target_late_share(const struct opf_p99_target *p99_target);

#endif
