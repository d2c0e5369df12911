/* How a large transfer is cut into chunks. */
#include "core/wire/writer.h"
#include "tests/support/fixture.h"

#define GBIT (UINT64_C(1000000000) / 8)

TEST(a_faster_link_has_larger_chunks)
{
	assert_int_equal(opf_chunk_limit(0), OPF_CHUNK_MIN);
	assert_int_equal(opf_chunk_limit(GBIT), OPF_CHUNK_MIN);
	assert_int_equal(opf_chunk_limit(10 * GBIT), 128 * OPF_KIB);
	assert_int_equal(opf_chunk_limit(25 * GBIT), 512 * OPF_KIB);
	assert_int_equal(opf_chunk_limit(UINT64_MAX), OPF_CHUNK_MAX);
}

TEST(a_transfer_has_the_fewest_chunks_and_no_sliver)
{
	for (uint32_t limit = OPF_CHUNK_MIN; limit <= OPF_CHUNK_MAX; limit *= 2) {
		for (uint32_t whole = 512; whole <= OPF_MIB; whole += 512) {
			uint32_t count = 0;

			for (uint32_t left = whole, chunk; left; left -= chunk, count++) {
				chunk = opf_chunk_next(left, limit);
				assert_in_range(chunk, opf_min(whole, limit / 3), limit);
			}
			assert_int_equal(count, (whole + limit - 1) / limit);
		}
	}
}

TEST(ls_passes_between_the_chunks_of_a_large_read)
{
	static uint8_t large[64 * OPF_KIB], small[512];
	struct fixture *fixture = fixture_new();
	struct opf_tenant *tenant = fixture_tenant(fixture, OPF_CLASS_LATENCY);
	struct pair *pair = pair_new(fixture, tenant, (struct pair_options){.depth = 2});
	struct opf_outcome outcome;
	size_t sent;

	pair->conn.writer.chunk = 16 * OPF_KIB;
	pair_submit(pair, OPF_OP_READ, 1, large, sizeof(large), OPF_PRIORITY_TC);
	pair_settle(fixture, pair);
	pair_submit(pair, OPF_OP_READ, 2, small, sizeof(small), OPF_PRIORITY_LS);
	pair_settle(fixture, pair);
	fixture_finish(fixture, 0, 0);
	sent = pair_to_host(pair, 1000);
	fixture_finish(fixture, 0, 0);
	while (!opf_queue_reap(&pair->host, &outcome))
		sent += pair_to_host(pair, 100);
	assert_int_equal((uintptr_t)outcome.argument, 2);
	assert_in_range(sent, 16 * OPF_KIB, 17 * OPF_KIB);
	pair_settle(fixture, pair);
	assert_true(opf_queue_reap(&pair->host, &outcome));
	assert_int_equal(outcome.status, 0);
	pair_free(fixture, pair);
	free(tenant);
	fixture_free(fixture);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_faster_link_has_larger_chunks),
		cmocka_unit_test(a_transfer_has_the_fewest_chunks_and_no_sliver),
		cmocka_unit_test(ls_passes_between_the_chunks_of_a_large_read),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
