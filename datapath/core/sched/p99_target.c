#include "core/sched/p99_target.h"

/* Each share is three standard deviations short of 1%, in a second with that many rounds. */
#define FEW_ROUNDS 2500
#define FEW_ROUNDS_SHARE 0.004
#define MANY_ROUNDS 22500
#define MANY_ROUNDS_SHARE 0.008

void opf_p99_target_record_add(struct opf_p99_target_record *total,
			       const struct opf_p99_target_record *more)
{
	total->seconds += more->seconds;
	total->seconds_met += more->seconds_met;
	total->judged_ns = opf_max(total->judged_ns, more->judged_ns);
	/* A verdict lasts for a second, so each is current, and the worst one stands. */
	total->verdict = opf_max(total->verdict, more->verdict);
}

void opf_p99_target_set(struct opf_p99_target *p99_target, uint64_t target_ns)
{
	if (target_ns != p99_target->target_ns)
		*p99_target = (struct opf_p99_target){
			.target_ns = target_ns,
			.record = {p99_target->record.seconds, p99_target->record.seconds_met},
		};
}

static void evaluate(struct opf_p99_target *p99_target)
{
	bool met = p99_target->misses * 100 <= p99_target->samples;

	p99_target->record.seconds++;
	p99_target->record.seconds_met += met;
	p99_target->record.judged_ns = p99_target->second_ns + OPF_NS_PER_S;
	p99_target->record.verdict = met ? OPF_VERDICT_MET : OPF_VERDICT_MISSED;
	p99_target->last_rounds = p99_target->rounds;
	p99_target->samples = p99_target->misses = p99_target->rounds = 0;
}

void opf_p99_target_tick(struct opf_p99_target *p99_target, uint64_t now_ns)
{
	if (p99_target->samples && now_ns - p99_target->second_ns >= OPF_NS_PER_S)
		evaluate(p99_target);
	if (!p99_target->samples && now_ns - p99_target->record.judged_ns >= OPF_NS_PER_S) {
		p99_target->record.verdict = OPF_VERDICT_NONE;
		p99_target->last_rounds = 0;
	}
}

void opf_p99_target_count(struct opf_p99_target *p99_target, uint64_t latency_ns,
			  uint64_t arrived_ns, uint64_t now_ns)
{
	opf_p99_target_tick(p99_target, now_ns);
	if (!p99_target->samples++)
		p99_target->second_ns = now_ns;
	p99_target->misses += latency_ns > p99_target->target_ns;
	if (arrived_ns >= p99_target->round_ns) {
		p99_target->rounds++;
		p99_target->round_ns = now_ns;
	}
}

double opf_p99_target_late_share(const struct opf_p99_target *p99_target)
{
	const double slope = (MANY_ROUNDS_SHARE - FEW_ROUNDS_SHARE) / (MANY_ROUNDS - FEW_ROUNDS);
	const double rounds = opf_max(p99_target->last_rounds, p99_target->rounds);

	return opf_min(FEW_ROUNDS_SHARE + slope * opf_max(rounds - FEW_ROUNDS, 0.0),
		       MANY_ROUNDS_SHARE);
}
