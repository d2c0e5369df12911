/* The verdict on a p99 target, on a virtual clock. */
#include "core/sched/p99_target.h"
#include "tests/support/test.h"

#define TARGET_NS OPF_NS_PER_MS

static enum opf_verdict verdict_at(struct opf_goal *goal, uint64_t ms)
{
	opf_goal_tick(goal, ms * OPF_NS_PER_MS);
	return goal->record.verdict;
}

TEST(a_verdict_ends_with_the_first_idle_second)
{
	struct opf_goal goal = {.target_ns = TARGET_NS};

	opf_goal_count(&goal, 2 * TARGET_NS, 5000 * OPF_NS_PER_MS);
	assert_int_equal(verdict_at(&goal, 5999), OPF_VERDICT_NONE);
	assert_int_equal(verdict_at(&goal, 6000), OPF_VERDICT_MISSED);
	assert_int_equal(verdict_at(&goal, 6999), OPF_VERDICT_MISSED);
	assert_int_equal(verdict_at(&goal, 7000), OPF_VERDICT_NONE);
	assert_int_equal(goal.record.seconds, 1);
	assert_int_equal(goal.record.seconds_met, 0);
}

TEST(a_verdict_stands_while_the_next_second_is_under_way)
{
	struct opf_goal goal = {.target_ns = TARGET_NS};

	opf_goal_count(&goal, 2 * TARGET_NS, 5000 * OPF_NS_PER_MS);
	opf_goal_count(&goal, TARGET_NS, 6900 * OPF_NS_PER_MS);
	assert_int_equal(verdict_at(&goal, 7899), OPF_VERDICT_MISSED);
	assert_int_equal(verdict_at(&goal, 7900), OPF_VERDICT_MET);
}

TEST(io_after_a_pause_does_not_bring_an_old_verdict_back)
{
	struct opf_goal goal = {.target_ns = TARGET_NS};

	opf_goal_count(&goal, 2 * TARGET_NS, 5000 * OPF_NS_PER_MS);
	opf_goal_count(&goal, TARGET_NS, 60000 * OPF_NS_PER_MS);
	assert_int_equal(verdict_at(&goal, 60500), OPF_VERDICT_NONE);
	assert_int_equal(goal.record.seconds, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_verdict_ends_with_the_first_idle_second),
		cmocka_unit_test(a_verdict_stands_while_the_next_second_is_under_way),
		cmocka_unit_test(io_after_a_pause_does_not_bring_an_old_verdict_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
