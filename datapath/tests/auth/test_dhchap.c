#include "tests/support/auth.h"

#define NO_MESSAGE 5

static struct dhchap_ends ends;

static int set_up(void **state __attribute__((unused)))
{
	dhchap_ends_init(&ends);
	return 0;
}

static int tear_down(void **state __attribute__((unused)))
{
	opf_dhchap_controller_fini(&ends.controller);
	return 0;
}

static int run(void)
{
	return dhchap_ends_run(&ends, NO_MESSAGE, opf_bytes(NULL, 0));
}

TEST(each_end_proves_its_key_as_often_as_the_host_likes)
{
	assert_int_equal(run(), 0);
	assert_true(opf_dhchap_has_succeeded(&ends.controller));
	ends.host_keys.ctrl.length = 0;
	assert_int_equal(run(), 0);
	assert_true(opf_dhchap_has_succeeded(&ends.controller));
}

TEST(after_a_wrong_key_the_right_one_is_refused_too)
{
	ends.host_keys.host.secret[31] ^= 1;
	assert_int_equal(run(), -EACCES);
	ends.host_keys.host.secret[31] ^= 1;
	assert_int_equal(run(), -EACCES);
	assert_false(opf_dhchap_has_succeeded(&ends.controller));
}

TEST(a_host_refuses_a_controller_with_another_key)
{
	ends.controller_keys.ctrl.secret[0] ^= 1;
	assert_int_equal(run(), -EACCES);
	assert_string_equal(ends.host.why, "the target has not proved the controller key");
}

TEST(a_controller_without_a_key_does_not_answer_a_challenge)
{
	ends.controller_keys.ctrl.length = 0;
	assert_int_equal(run(), -EACCES);
	assert_int_equal(ends.controller.state, OPF_DHCHAP_FAILED);
}

static void expect_failure(const void *message, size_t length, enum opf_dhchap_failure explanation)
{
	struct opf_dhchap_message answer;

	opf_dhchap_take(&ends.controller, message, length);
	assert_true(opf_dhchap_answer(&ends.controller, &answer, sizeof(answer)));
	assert_int_equal(answer.kind, OPF_DHCHAP_FAILURE1);
	assert_int_equal(answer.failure.explanation, explanation);
}

TEST(no_group_and_the_largest_are_refused)
{
	struct opf_dhchap_message message;
	int length = opf_dhchap_negotiate(&ends.host, &message);

	message.negotiate.descriptors->group_count = 2;
	message.negotiate.descriptors->groups[1] = OPF_FFDHE8192;
	expect_failure(&message, length, OPF_DHCHAP_GROUP_UNUSABLE);
}

TEST(a_public_value_of_one_is_refused)
{
	struct opf_dhchap_message ours, theirs;
	int length = opf_dhchap_negotiate(&ends.host, &ours);

	opf_dhchap_take(&ends.controller, &ours, length);
	opf_dhchap_answer(&ends.controller, &theirs, sizeof(theirs));
	length = opf_dhchap_reply(&ends.host, &theirs, &ours);
	memset((uint8_t *)&ours + length - ours.dh_length, 0, ours.dh_length);
	((uint8_t *)&ours)[length - 1] = 1;
	expect_failure(&ours, length, OPF_DHCHAP_INCORRECT_PAYLOAD);
}

TEST(a_success_cannot_be_claimed_in_place_of_a_reply)
{
	struct opf_dhchap_message ours, theirs;

	opf_dhchap_take(&ends.controller, &ours, opf_dhchap_negotiate(&ends.host, &ours));
	opf_dhchap_answer(&ends.controller, &theirs, sizeof(theirs));
	ours.kind = OPF_DHCHAP_SUCCESS2;
	expect_failure(&ours, OPF_DHCHAP_HEADER_SIZE, OPF_DHCHAP_INCORRECT_MESSAGE);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(each_end_proves_its_key_as_often_as_the_host_likes),
		CASE(after_a_wrong_key_the_right_one_is_refused_too),
		CASE(a_host_refuses_a_controller_with_another_key),
		CASE(a_controller_without_a_key_does_not_answer_a_challenge),
		CASE(no_group_and_the_largest_are_refused),
		CASE(a_public_value_of_one_is_refused),
		CASE(a_success_cannot_be_claimed_in_place_of_a_reply),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
