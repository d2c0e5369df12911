/* The checksum and the histogram. */
#include "core/crc32c.h"
#include "core/histogram.h"
#include "tests/support/test.h"

TEST(crc32c_gives_the_published_values)
{
	static const uint8_t zeros[32];

	assert_int_equal(opf_crc32c("123456789", 9), 0xe3069283);
	assert_int_equal(opf_crc32c(zeros, sizeof(zeros)), 0x8a9136aa);
}

TEST(crc32c_is_the_same_in_hardware_at_any_length_and_alignment)
{
	uint8_t bytes[13000];
	uint64_t random = 1;

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = opf_random(&random);
	for (size_t from = 0; from < 9; from++) {
		for (size_t length = 0; from + length <= sizeof(bytes); length += 1 + length / 100)
			assert_int_equal(opf_crc32c(bytes + from, length),
					 opf_crc32c_portable(bytes + from, length));
	}
}

TEST(buckets_are_narrow_and_leave_no_gap)
{
	for (unsigned bucket = 0; bucket < OPF_HISTOGRAM_BUCKETS; bucket++) {
		uint64_t low = opf_histogram_floor(bucket), high = opf_histogram_floor(bucket + 1);

		assert_int_equal(opf_histogram_bucket(low), bucket);
		assert_int_equal(opf_histogram_bucket(high - 1), bucket);
		assert_true(high - low <= opf_max(low / 64, 1u));
	}
	assert_int_equal(opf_histogram_bucket(UINT64_MAX), OPF_HISTOGRAM_BUCKETS - 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(crc32c_gives_the_published_values),
		cmocka_unit_test(crc32c_is_the_same_in_hardware_at_any_length_and_alignment),
		cmocka_unit_test(buckets_are_narrow_and_leave_no_gap),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
