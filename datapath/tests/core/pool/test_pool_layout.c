/* How a pool's space is paired, what its labels keep, and when it may be opened. */
#include "core/pool/layout.h"
#include "tests/support/test.h"

#define SEGMENT (UINT64_C(1) << OPF_POOL_LEAST_SHIFT)

static const uint32_t apart[] = {1, 2, 4};

/* Returns the segments that no pairing could beat. */
static uint64_t draw_members(uint64_t *random, struct opf_pool_state *pool, uint64_t *sizes,
			     uint32_t *targets)
{
	uint64_t on_target[4] = {0}, total = 0, most = 0;
	unsigned target_of[OPF_POOL_MAX_MEMBERS];

	*pool = (struct opf_pool_state){.member_count = 2 + below(random, 15)};
	for (unsigned i = 0; i < pool->member_count; i++) {
		sizes[i] = OPF_POOL_DATA_START + below(random, 200) * SEGMENT;
		target_of[i] = below(random, opf_count_of(on_target));
		on_target[target_of[i]] += sizes[i] / SEGMENT;
		total += sizes[i] / SEGMENT;
		most = opf_max(most, on_target[target_of[i]]);
	}
	for (unsigned i = 0; i < pool->member_count; i++) {
		targets[i] = 0;
		for (unsigned other = 0; other < pool->member_count; other++)
			targets[i] |= (target_of[i] == target_of[other]) << other;
	}
	return opf_min(total / 2, total - most);
}

TEST(all_space_that_can_be_paired_is_and_never_within_a_target)
{
	uint64_t sizes[OPF_POOL_MAX_MEMBERS], random = 1;
	uint32_t targets[OPF_POOL_MAX_MEMBERS];
	struct opf_pool_state pool;
	struct opf_layout layout;

	for (int trial = 0; trial < 200; trial++) {
		const uint64_t best = draw_members(&random, &pool, sizes, targets);

		opf_layout_grow(&pool, sizes, targets);
		opf_layout_init(&layout, &pool);
		assert_int_equal(layout.segments, best);
		for (unsigned i = 0; i < pool.member_count; i++)
			assert_true(layout.used[i] <= sizes[i]);
		for (unsigned i = 0; i < layout.count; i++) {
			const uint8_t *pair = layout.mirrors[i].members;

			assert_false(targets[pair[0]] >> pair[1] & 1);
		}
	}
}

TEST(growing_moves_nothing_and_large_drives_get_large_segments)
{
	uint64_t sizes[] = {UINT64_C(15) << 40, UINT64_C(15) << 40, 0};
	struct opf_pool_state pool = {.member_count = 3};
	struct opf_layout before, after;

	opf_layout_grow(&pool, sizes, apart);
	opf_layout_init(&before, &pool);
	assert_in_range(before.segments, 2048, 4096);
	sizes[1] *= 2;
	sizes[2] = sizes[0];
	opf_layout_grow(&pool, sizes, apart);
	opf_layout_init(&after, &pool);
	assert_true(after.segments >= 2 * before.segments);
	for (unsigned i = 0; i < before.count; i++)
		assert_memory_equal(after.mirrors[i].offsets, before.mirrors[i].offsets, 16);
}

TEST(a_torn_slot_leaves_the_state_before_it)
{
	static uint8_t blocks[OPF_POOL_LABEL_BLOCKS][OPF_POOL_BLOCK];
	struct opf_pool_state pool = {
		.pool = 7, .stamp = 1, .segment_shift = OPF_POOL_LEAST_SHIFT, .member_count = 2};
	struct opf_pool_label label;

	assert_int_equal(opf_pool_label_decode(&label, *blocks), -ENODATA);
	opf_pool_header_encode(&(struct opf_pool_header){.pool = 7, .member = 1}, blocks[0]);
	opf_pool_state_encode(&pool, blocks[1]);
	pool.stamp++;
	opf_pool_state_encode(&pool, blocks[2]);
	assert_int_equal(opf_pool_label_decode(&label, *blocks), 0);
	assert_true(label.state.stamp == 2 && label.free_slot == 0);
	blocks[2][3000] ^= 1;
	assert_int_equal(opf_pool_label_decode(&label, *blocks), 0);
	assert_true(label.state.stamp == 1 && label.free_slot == 1);
	blocks[0][100] ^= 1;
	assert_int_equal(opf_pool_label_decode(&label, *blocks), -EBADMSG);
}

TEST(one_target_of_two_needs_its_own_word_or_the_witnesses)
{
	static const uint32_t two_each[] = {3, 3, 12, 12};
	static const struct {
		const uint32_t *targets;
		uint32_t count, stale, present;
		struct opf_witness_note note;
		enum opf_quorum expected;
	} cases[] = {
		{apart, 2, 0, 3, {0}, OPF_QUORUM_MET},
		{apart, 2, 0, 1, {0}, OPF_QUORUM_UNSURE},
		{apart, 2, 0, 1, {5, 0}, OPF_QUORUM_MET},
		{apart, 2, 0, 1, {4, 0}, OPF_QUORUM_UNSURE},
		{apart, 2, 0, 1, {5, 1}, OPF_QUORUM_UNSURE},
		{apart, 2, 0, 1, {5, 2}, OPF_QUORUM_MET},
		{apart, 2, 2, 1, {0}, OPF_QUORUM_MET},
		{apart, 2, 1, 1, {5, 0}, OPF_QUORUM_TWO_TARGETS},
		{apart, 3, 0, 6, {0}, OPF_QUORUM_MET},
		{apart, 3, 2, 6, {0}, OPF_QUORUM_TWO_TARGETS},
		{apart, 3, 0, 4, {5, 0}, OPF_QUORUM_TWO_TARGETS},
		{two_each, 4, 0, 3, {0}, OPF_QUORUM_UNSURE},
		{two_each, 4, 0, 7, {0}, OPF_QUORUM_MET},
	};

	for (size_t i = 0; i < opf_count_of(cases); i++) {
		const struct opf_pool_state pool = {.stamp = UINT64_C(5) << 32 | 9,
						    .member_count = cases[i].count,
						    .stale = cases[i].stale};

		assert_int_equal(
			opf_pool_quorum(&pool, cases[i].present, cases[i].targets, cases[i].note),
			cases[i].expected);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(all_space_that_can_be_paired_is_and_never_within_a_target),
		cmocka_unit_test(growing_moves_nothing_and_large_drives_get_large_segments),
		cmocka_unit_test(a_torn_slot_leaves_the_state_before_it),
		cmocka_unit_test(one_target_of_two_needs_its_own_word_or_the_witnesses),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
