/* A pool's state. An input is laid over a sound one by exclusive or, and given its checksum. */
#include "core/pool/layout.h"
#include "tests/support/test.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	static uint8_t blocks[OPF_POOL_LABEL_BLOCKS][OPF_POOL_BLOCK];
	struct opf_pool_state state = {.pool = 1,
				       .stamp = 1,
				       .segment_shift = OPF_POOL_LEAST_SHIFT,
				       .member_count = 3,
				       .mirror_count = 2,
				       .mirrors = {{{0, 1}, 5}, {{2, 1}, 7}}};
	struct opf_segment_set own = {0};
	struct opf_pool_label label;
	struct opf_layout layout;

	for (size_t i = 0; i < opf_min(size, sizeof(state)); i++)
		((uint8_t *)&state)[i] ^= input[i];
	opf_pool_header_encode(&(struct opf_pool_header){.pool = 1}, blocks[0]);
	opf_pool_state_encode(&state, blocks[1]);
	assert_int_equal(opf_pool_label_decode(&label, *blocks), 0);
	assert_true(size || label.state.stamp);
	opf_layout_init(&layout, &label.state);
	opf_layout_collect(&layout, 1, &label.state.dirty, &own);
	if (layout.segments) {
		const uint32_t last = layout.segments - 1;
		const struct opf_placed_mirror *mirror = opf_layout_mirror(&layout, last);
		const uint64_t offset = opf_layout_offset(&layout, mirror, 1,
							  (uint64_t)last << layout.segment_shift);

		assert_in_range(offset, OPF_POOL_DATA_START, layout.used[mirror->members[1]] - 1);
	}
	return 0;
}
