/* What a pool makes of its targets' credit and headroom. */
#include "host/pool/private.h"
#include "tests/support/test.h"

static struct opf_pool pool;

/* Three members, with a mirror of one segment on each pair. */
static int set_up(void **state __attribute__((unused)))
{
	pool = (struct opf_pool){.lock = PTHREAD_MUTEX_INITIALIZER,
				 .config = {.limits = 1, .balances = 1},
				 .wanted = {.segment_shift = OPF_POOL_LEAST_SHIFT,
					    .member_count = 3,
					    .mirror_count = 3,
					    .mirrors = {{{0, 1}, 1}, {{1, 2}, 1}, {{2, 0}, 1}}}};
	for (unsigned i = 0; i < 3; i++) {
		pool.members[i] = &pool.volumes[i];
		pool.volumes[i] = (struct opf_member){
			.pool = &pool, .index = i, .state = OPF_MEMBER_UP, .info.credit = 64};
	}
	opf_layout_init(&pool.layout, &pool.wanted);
	return 0;
}

static bool may_send(unsigned flags, uint64_t length)
{
	return opf_member_take_credit(&(struct opf_member_command){
		.member = pool.volumes, .flags = flags, .length = length, .data = &pool});
}

TEST(the_limiter_holds_back_only_tc_work_beyond_the_credit)
{
	assert_true(may_send(OPF_TC, 128 * OPF_KIB) && may_send(OPF_TC, 128 * OPF_KIB));
	assert_false(may_send(OPF_TC, 4 * OPF_KIB));
	assert_true(may_send(OPF_LS, 128 * OPF_KIB));
	pool.config.limits = 0;
	assert_true(may_send(OPF_TC, 128 * OPF_KIB));
	pool.config.limits = 1;
	pool.volumes->credit_used = 0;
	pool.volumes->info.credit = 1;
	assert_true(may_send(OPF_TC, 128 * OPF_KIB));
}

TEST(a_read_goes_where_more_credit_is_left_and_never_to_a_stale_copy)
{
	const struct opf_placed_mirror *mirror = pool.layout.mirrors;

	pool.volumes[0].load = 1;
	assert_int_equal(opf_pool_choose_copy(&pool, mirror), 1);
	pool.volumes[0].info.credit = 128;
	assert_int_equal(opf_pool_choose_copy(&pool, mirror), 0);
	pool.wanted.stale = 1;
	assert_int_equal(opf_pool_choose_copy(&pool, mirror), 1);
	pool.volumes[1].state = OPF_MEMBER_AWAY;
	assert_int_equal(opf_pool_choose_copy(&pool, mirror), -1);
}

static uint64_t best_segment(void)
{
	struct opf_pool_range ranges[3];

	assert_int_equal(opf_pool_rank_ranges(&pool, ranges, 3), 3);
	return ranges->offset >> OPF_POOL_LEAST_SHIFT;
}

TEST(new_data_goes_to_the_whole_mirror_with_most_headroom_and_equals_take_turns)
{
	assert_int_equal(1 << best_segment() | 1 << best_segment() | 1 << best_segment(), 7);
	pool.volumes[1].info.write_headroom = 10;
	pool.volumes[2].info.write_headroom = 20;
	assert_true(best_segment() == 1 && best_segment() == 1);
	pool.wanted.stale = 4;
	assert_int_equal(best_segment(), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(the_limiter_holds_back_only_tc_work_beyond_the_credit,
				       set_up),
		cmocka_unit_test_setup(
			a_read_goes_where_more_credit_is_left_and_never_to_a_stale_copy, set_up),
		cmocka_unit_test_setup(
			new_data_goes_to_the_whole_mirror_with_most_headroom_and_equals_take_turns,
			set_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
