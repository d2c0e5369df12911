/* How long a host polls before it sleeps. */
#include "core/host/spin.h"
#include "tests/support/test.h"

/* Returns the share of waits, in percent, that polled. Polling lengthens a wait by `harm`. */
static int wait_often(struct opf_spin *spin, uint64_t wait_us, bool harm)
{
	const int waits = 10000;
	int polled = 0;

	for (int i = 0; i < waits; i++) {
		uint64_t budget_ns = opf_spin_budget(spin);

		polled += budget_ns > 0;
		opf_spin_note(spin, wait_us * OPF_NS_PER_US + (harm ? budget_ns : 0));
	}
	return 100 * polled / waits;
}

TEST(short_waits_are_polled_for_and_long_ones_slept_through)
{
	struct opf_spin spin = {0};

	assert_in_range(wait_often(&spin, 5, false), 99, 100);
	assert_in_range(wait_often(&spin, 60, false), 99, 100);
	assert_in_range(opf_spin_budget(&spin), 60 * OPF_NS_PER_US, 120 * OPF_NS_PER_US);
	assert_int_equal(wait_often(&spin, 2000, false), 0);
	assert_in_range(wait_often(&spin, 5, false), 99, 100);
}

TEST(a_host_that_keeps_the_target_off_its_core_gives_up_polling_until_that_ends)
{
	struct opf_spin spin = {0};

	assert_int_equal(wait_often(&spin, 10, true), 0);
	assert_in_range(wait_often(&spin, 10, false), 89, 100);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(short_waits_are_polled_for_and_long_ones_slept_through),
		cmocka_unit_test(
			a_host_that_keeps_the_target_off_its_core_gives_up_polling_until_that_ends),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
