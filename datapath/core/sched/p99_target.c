#include "core/sched/p99_target.h"

/*
 * A late request cuts the ceiling, and each timely one raises it a little. The two balance when
 * LATE_SHARE are late. That share and MARGIN are both stricter than the target, because a second
 * has few samples in its last percent, and the host sees the network's latency too.
 */
#define MARGIN 0.85
#define LATE_SHARE 0.004
#define CUT 0.08
/* Neighbours have come, or changed their ways: cut deeper before the second's one percent is up. */
#define DEEP_CUT 0.2
#define DEEP_CUT_SHARE (2 * LATE_SHARE)
#define DEEP_CUT_AFTER 3

void opf_goal_record_add(struct opf_goal_record *total, const struct opf_goal_record *more)
{
	total->seconds += more->seconds;
	total->seconds_met += more->seconds_met;
	if (more->judged_ns > total->judged_ns) {
		total->judged_ns = more->judged_ns;
		total->verdict = more->verdict;
	}
}

void opf_goal_set(struct opf_goal *goal, uint64_t target_ns)
{
	if (target_ns != goal->target_ns)
		*goal = (struct opf_goal){
			.target_ns = target_ns,
			.record = {goal->record.seconds, goal->record.seconds_met},
		};
}

static void judge(struct opf_goal *goal)
{
	bool met = goal->misses * 100 <= goal->samples;

	goal->record.seconds++;
	goal->record.seconds_met += met;
	goal->record.judged_ns = goal->second_ns + OPF_NS_PER_S;
	goal->record.verdict = met ? OPF_VERDICT_MET : OPF_VERDICT_MISSED;
	goal->samples = goal->misses = goal->cuts = 0;
}

void opf_goal_tick(struct opf_goal *goal, uint64_t now_ns)
{
	if (goal->samples && now_ns - goal->second_ns >= OPF_NS_PER_S)
		judge(goal);
	if (!goal->samples && now_ns - goal->record.judged_ns >= OPF_NS_PER_S)
		goal->record.verdict = OPF_VERDICT_NONE;
}

void opf_goal_count(struct opf_goal *goal, uint64_t latency_ns, uint64_t now_ns)
{
	opf_goal_tick(goal, now_ns);
	if (!goal->samples++)
		goal->second_ns = now_ns;
	goal->misses += latency_ns > goal->target_ns;
}

static void cut(struct opf_goal *goal, uint64_t now_ns, double delivered)
{
	bool deep = goal->cuts >= DEEP_CUT_AFTER && goal->cuts > DEEP_CUT_SHARE * goal->samples;
	double from = goal->ceiling ? opf_min(goal->ceiling, delivered * 1.25) : delivered;

	goal->ceiling = from * (1 - (deep ? DEEP_CUT : CUT));
	goal->cut_ns = now_ns;
	goal->cuts++;
}

void opf_goal_steer(struct opf_goal *goal, uint64_t latency_ns, uint64_t now_ns, double delivered,
		    bool binding)
{
	if (latency_ns <= MARGIN * goal->target_ns) {
		if (binding)
			goal->ceiling *= 1 + CUT * LATE_SHARE;
	} else if (delivered && now_ns - latency_ns >= goal->cut_ns) {
		/* One that arrived before the last cut says nothing about it. */
		cut(goal, now_ns, delivered);
	}
}
