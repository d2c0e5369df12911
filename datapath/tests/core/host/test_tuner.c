/* The tuner on a virtual clock, against made-up curves of speed by window. */
#include "core/host/tuner.h"
#include "tests/support/test.h"

#define DEPTH 128

struct world {
	struct opf_tuner tuner;
	uint64_t now_ns, random;
	unsigned noise_percent;
};

/* Each doubling away from `peak` costs a fifth more. */
static double cost_ns(uint16_t window, uint16_t peak)
{
	return 2000 * (1 + 0.2 * abs(__builtin_clz(window) - __builtin_clz(peak)));
}

/* Returns the speed as a share of the best window's. */
static double run(struct world *world, uint16_t peak, unsigned seconds)
{
	uint64_t end = world->now_ns + seconds * OPF_NS_PER_S, requests = 0;
	double spent = 0;

	while (world->now_ns < end) {
		uint16_t window = world->tuner.window;
		double ns = window * cost_ns(window, peak);
		/* The machine's speed changes every 50 ms. */
		uint64_t epoch = world->random + world->now_ns / (50 * OPF_NS_PER_MS);

		assert_in_range(window, 1, world->tuner.depth);
		world->now_ns += ns * (100 + opf_random(&epoch) % (world->noise_percent + 1)) / 100;
		spent += ns;
		requests += window;
		opf_tuner_drained(&world->tuner, window, world->now_ns);
	}
	return requests * cost_ns(peak, peak) / spent;
}

TEST(it_finds_any_peak_from_any_start_and_then_rests)
{
	for (uint16_t start = 1; start <= DEPTH; start *= 2) {
		for (uint16_t peak = 1; peak <= DEPTH; peak *= 2) {
			struct world world = {0};

			opf_tuner_init(&world.tuner, start, DEPTH, 0);
			run(&world, peak, 1);
			assert_int_equal(world.tuner.best, peak);
			assert_true(run(&world, peak, 2) > 0.99);
		}
	}
}

TEST(it_follows_a_change_through_noise)
{
	for (uint64_t seed = 0; seed < 10; seed++) {
		struct world world = {.random = seed << 32, .noise_percent = 30};

		opf_tuner_init(&world.tuner, 32, DEPTH, 0);
		assert_true(run(&world, 32, 10) > 0.95);
		run(&world, 4, 6);
		assert_true(run(&world, 4, 10) > 0.95);
	}
}

TEST(it_stays_within_any_depth)
{
	for (uint16_t depth = 1; depth < 12; depth++) {
		struct world world = {0};

		opf_tuner_init(&world.tuner, 1, depth, 0);
		run(&world, DEPTH, 1);
		assert_in_range(world.tuner.best, depth / 2 + 1, depth);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_finds_any_peak_from_any_start_and_then_rests),
		cmocka_unit_test(it_follows_a_change_through_noise),
		cmocka_unit_test(it_stays_within_any_depth),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
