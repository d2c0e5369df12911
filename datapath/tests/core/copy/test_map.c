/* A copy whose reads, writes and hosts take their steps in a random order. */
#include "core/copy/map.h"
#include "tests/support/test.h"

#define BLOCK (32 * OPF_KIB)
/* The last chunk is a short one. */
#define BLOCKS 403
#define HOSTS 24
#define CHANGES 600

struct host {
	enum {
		IDLE,
		DEMANDING,
		WRITING
	} state;
	struct opf_copy_demand demand;
};

static struct trial {
	struct opf_copy_map map;
	uint64_t random;
	uint32_t source[BLOCKS], destination[BLOCKS], at_start[BLOCKS];
	uint32_t buffers[OPF_COPY_SPANS][OPF_COPY_CHUNK / BLOCK];
	struct host hosts[HOSTS];
	unsigned begun, ended;
} t;

static void step_span(unsigned index)
{
	struct opf_copy_span *span = &t.map.spans[index];
	uint32_t *buffer = t.buffers[index], first = span->offset / BLOCK;

	if (!span->length) {
		if (index < OPF_SWEEP_SPANS)
			opf_copy_map_sweep(&t.map, span);
	} else if (span->is_reading) {
		memcpy(buffer, t.source + first, span->length / BLOCK * sizeof(*buffer));
		opf_copy_map_read(&t.map, span);
	} else {
		for (unsigned i = 0; i < span->length / BLOCK; i++) {
			if (buffer[i] || !span->is_first)
				t.destination[first + i] = buffer[i];
		}
		span->length = 0;
	}
}

static bool must_demand(const struct opf_copy_demand *demand, enum opf_copy_mode mode)
{
	return t.map.mode == mode &&
	       opf_copy_map_concerns(&t.map, demand->offset, demand->end - demand->offset);
}

static void end_change(struct host *host)
{
	host->state = IDLE;
	t.ended++;
}

static void step_host(struct host *host)
{
	struct opf_copy_demand *demand = &host->demand;

	if (host->state == IDLE && t.begun < CHANGES) {
		uint64_t first = below(&t.random, BLOCKS), end = first + 1 + below(&t.random, 9);

		*demand = (struct opf_copy_demand){first * BLOCK, opf_min(end, BLOCKS) * BLOCK,
						   first * BLOCK, !below(&t.random, 4)};
		host->state = must_demand(demand, OPF_COPY_INSTANT) ? DEMANDING : WRITING;
		t.begun++;
	} else if (host->state == WRITING) {
		for (uint64_t at = demand->offset; at < demand->end; at += BLOCK)
			t.source[at / BLOCK] = demand->is_clear ? 0 : opf_random(&t.random) | 1;
		if (must_demand(demand, OPF_COPY_MIRROR))
			host->state = DEMANDING;
		else
			end_change(host);
	} else if (host->state == DEMANDING && !opf_copy_map_serve(&t.map, demand) &&
		   opf_copy_map_has_met(&t.map, demand)) {
		if (t.map.mode == OPF_COPY_INSTANT)
			host->state = WRITING;
		else
			end_change(host);
	}
}

static void copy_under_changes(enum opf_copy_mode mode, uint64_t seed)
{
	unsigned steps = 0;

	t = (struct trial){.random = seed};
	for (unsigned i = 0; i < BLOCKS; i++)
		t.at_start[i] = t.source[i] = i % 7 ? i : 0;
	assert_true(opf_copy_map_init(&t.map, mode, BLOCKS * BLOCK));
	while (t.ended < CHANGES || t.map.left || opf_copy_map_overlap(&t.map, 0, t.map.size)) {
		if (below(&t.random, 2 + seed % 5))
			step_host(&t.hosts[below(&t.random, HOSTS)]);
		else
			step_span(below(&t.random, OPF_COPY_SPANS));
		assert_true(++steps < 10000000);
	}
	assert_memory_equal(t.destination, mode == OPF_COPY_INSTANT ? t.at_start : t.source,
			    sizeof(t.destination));
	opf_copy_map_fini(&t.map);
}

TEST(an_instant_copy_is_the_source_as_it_was_at_the_start)
{
	for (uint64_t seed = 1; seed <= 40; seed++)
		copy_under_changes(OPF_COPY_INSTANT, seed);
}

TEST(a_mirror_is_the_source_as_it_is_at_the_end)
{
	for (uint64_t seed = 1; seed <= 40; seed++)
		copy_under_changes(OPF_COPY_MIRROR, seed);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_instant_copy_is_the_source_as_it_was_at_the_start),
		cmocka_unit_test(a_mirror_is_the_source_as_it_is_at_the_end),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
