/* The verdict on a p99 target, on a virtual clock. */
#include "core/sched/p99_target.h"
#include "tests/support/test.h"

#define TARGET_NS OPF_NS_PER_MS

static enum opf_verdict verdict_at(struct opf_p99_target *p99_target, uint64_t ms)
{
	opf_p99_target_tick(p99_target, ms * OPF_NS_PER_MS);
	return p99_target->record.verdict;
}

static void complete_at(struct opf_p99_target *p99_target, uint64_t latency_ns, uint64_t ms)
{
	const uint64_t now_ns = ms * OPF_NS_PER_MS;

	opf_p99_target_count(p99_target, latency_ns, now_ns - latency_ns, now_ns);
}

TEST(a_verdict_ends_with_the_first_idle_second)
{
	struct opf_p99_target p99_target = {.target_ns = TARGET_NS};

	complete_at(&p99_target, 2 * TARGET_NS, 5000);
	assert_int_equal(verdict_at(&p99_target, 5999), OPF_VERDICT_NONE);
	assert_int_equal(verdict_at(&p99_target, 6000), OPF_VERDICT_MISSED);
	assert_int_equal(verdict_at(&p99_target, 6999), OPF_VERDICT_MISSED);
	assert_int_equal(verdict_at(&p99_target, 7000), OPF_VERDICT_NONE);
	assert_int_equal(p99_target.record.seconds, 1);
	assert_int_equal(p99_target.record.seconds_met, 0);
}

TEST(a_verdict_stands_while_the_next_second_is_under_way)
{
	struct opf_p99_target p99_target = {.target_ns = TARGET_NS};

	complete_at(&p99_target, 2 * TARGET_NS, 5000);
	complete_at(&p99_target, TARGET_NS, 6900);
	assert_int_equal(verdict_at(&p99_target, 7899), OPF_VERDICT_MISSED);
	assert_int_equal(verdict_at(&p99_target, 7900), OPF_VERDICT_MET);
}

TEST(io_after_a_pause_does_not_bring_an_old_verdict_back)
{
	struct opf_p99_target p99_target = {.target_ns = TARGET_NS};

	complete_at(&p99_target, 2 * TARGET_NS, 5000);
	complete_at(&p99_target, TARGET_NS, 60000);
	assert_int_equal(verdict_at(&p99_target, 60500), OPF_VERDICT_NONE);
	assert_int_equal(p99_target.record.seconds, 1);
}

/* Completes `rate` requests a second, with `depth` outstanding. Returns the late share then. */
static double late_share_after_a_second(struct opf_p99_target *p99_target, uint64_t rate,
					uint64_t depth)
{
	const uint64_t gap_ns = OPF_NS_PER_S / rate;

	*p99_target = (struct opf_p99_target){.target_ns = TARGET_NS};
	for (uint64_t i = 0, now_ns = OPF_NS_PER_S; i <= rate; i++, now_ns += gap_ns)
		opf_p99_target_count(p99_target, depth * gap_ns, now_ns - depth * gap_ns, now_ns);
	return opf_p99_target_late_share(p99_target);
}

TEST(more_requests_may_be_late_when_a_second_has_more_rounds)
{
	struct opf_p99_target p99_target;

	assert_float_equal(late_share_after_a_second(&p99_target, 100, 1), 0.004, 1e-5);
	assert_float_equal(late_share_after_a_second(&p99_target, 12500, 1), 0.006, 1e-5);
	assert_float_equal(late_share_after_a_second(&p99_target, 50000, 32), 0.004, 1e-5);
	assert_float_equal(late_share_after_a_second(&p99_target, 50000, 1), 0.008, 1e-5);

	verdict_at(&p99_target, 10000);
	assert_float_equal(opf_p99_target_late_share(&p99_target), 0.004, 1e-5);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_verdict_ends_with_the_first_idle_second),
		cmocka_unit_test(a_verdict_stands_while_the_next_second_is_under_way),
		cmocka_unit_test(io_after_a_pause_does_not_bring_an_old_verdict_back),
		cmocka_unit_test(more_requests_may_be_late_when_a_second_has_more_rounds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
