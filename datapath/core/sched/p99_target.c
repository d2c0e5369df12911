#include "core/sched/p99_target.h"

/*
 * A late request cuts the ceiling, and each timely one raises it a little. The two balance when
 * LATE_SHARE are late. That share and MARGIN are both stricter than the target, because a second
 * has few samples in its last percent, and the host sees the network's latency too.
 */
#define MARGIN 0.85
#define LATE_SHARE 0.004
#define CUT 0.08
/*
 * Many late requests mean that the neighbours' load has changed. Cut deeper then, before 1% of this
 * second's requests are late.
 */
#define DEEP_CUT 0.2
#define DEEP_CUT_SHARE (2 * LATE_SHARE)
#define DEEP_CUT_AFTER 3

void opf_p99_target_record_add(struct opf_p99_target_record *total,
			       const struct opf_p99_target_record *more)
{
	total->seconds += more->seconds;
	total->seconds_met += more->seconds_met;
	if (more->judged_ns > total->judged_ns) {
		total->judged_ns = more->judged_ns;
		total->verdict = more->verdict;
	}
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
	p99_target->samples = p99_target->misses = p99_target->cuts = 0;
}

void opf_p99_target_tick(struct opf_p99_target *p99_target, uint64_t now_ns)
{
	if (p99_target->samples && now_ns - p99_target->second_ns >= OPF_NS_PER_S)
		evaluate(p99_target);
	if (!p99_target->samples && now_ns - p99_target->record.judged_ns >= OPF_NS_PER_S)
		p99_target->record.verdict = OPF_VERDICT_NONE;
}

void opf_p99_target_count(struct opf_p99_target *p99_target, uint64_t latency_ns, uint64_t now_ns)
{
	opf_p99_target_tick(p99_target, now_ns);
	if (!p99_target->samples++)
		p99_target->second_ns = now_ns;
	p99_target->misses += latency_ns > p99_target->target_ns;
}

static void cut(struct opf_p99_target *p99_target, uint64_t now_ns, double delivered)
{
	bool deep = p99_target->cuts >= DEEP_CUT_AFTER &&
		    p99_target->cuts > DEEP_CUT_SHARE * p99_target->samples;
	double from =
		p99_target->ceiling ? opf_min(p99_target->ceiling, delivered * 1.25) : delivered;

	p99_target->ceiling = from * (1 - (deep ? DEEP_CUT : CUT));
	p99_target->cut_ns = now_ns;
	p99_target->cuts++;
}

void opf_p99_target_adjust(struct opf_p99_target *p99_target, uint64_t latency_ns, uint64_t now_ns,
			   double delivered, bool binding)
{
	if (latency_ns <= MARGIN * p99_target->target_ns) {
		if (binding)
			p99_target->ceiling *= 1 + CUT * LATE_SHARE;
	} else if (delivered && now_ns - latency_ns >= p99_target->cut_ns) {
		/*
		 * A request that arrived before the last cut says nothing about that cut's effect.
		 */
		cut(p99_target, now_ns, delivered);
	}
}
