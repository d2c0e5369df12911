/* Whose work a request holds back, when it is late for its p99 target. */
#include "core/target/conn_private.h"
#include "tests/support/fixture.h"
#include "tests/support/test.h"

/* The ceiling on another device of the core, after a request has waited for that core. */
static double ceiling_of_a_device_with(double rate)
{
	struct fixture *fixture = fixture_new();
	struct opf_tenant *tenant = fixture_tenant(fixture, OPF_CLASS_LATENCY);
	struct pair *pair = pair_new(fixture, tenant, (struct pair_options){.depth = 4});
	struct opf_request late = {.conn = &pair->conn, .lane = OPF_LANE_LS};
	struct opf_scheduler other;

	opf_scheduler_init(&other);
	opf_engine_add_scheduler(&fixture->engine, &other);
	other.ceiling.recent = rate;
	opf_p99_target_set(&tenant->p99_target, 80 * OPF_NS_PER_US);
	late.sent_ns = late.arrived_ns = fixture->engine.now_ns += OPF_NS_PER_S;
	fixture->engine.now_ns += OPF_NS_PER_MS;
	opf_request_judge(&late);

	TAILQ_REMOVE(&fixture->engine.schedulers, &other, link);
	pair_free(fixture, pair);
	fixture_free(fixture);
	free(tenant);
	return other.ceiling.rate;
}

TEST(a_busy_device_on_the_same_core_is_held_back)
{
	assert_in_range(ceiling_of_a_device_with(1000 * OPF_MIB), 500 * OPF_MIB, 999 * OPF_MIB);
}

TEST(a_thousand_small_reads_a_second_are_left_alone)
{
	assert_int_equal(ceiling_of_a_device_with(1000 * 4 * OPF_KIB), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_busy_device_on_the_same_core_is_held_back),
		cmocka_unit_test(a_thousand_small_reads_a_second_are_left_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
