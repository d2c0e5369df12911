/* Queues on shared memory, and hosts that abuse it. */
#include <errno.h>

#include "tests/support/fixture.h"

#define SPARE (64 * OPF_KIB)

static struct fixture *fixture;
static struct opf_tenant *tenant;
static struct pair *pair;
static uint8_t own[SPARE];

static int set_up(void **state)
{
	(void)state;
	fixture = fixture_new();
	tenant = fixture_tenant(fixture, OPF_CLASS_THROUGHPUT);
	pair = pair_new(fixture, tenant,
			(struct pair_options){.depth = 8, .window = 4, .digests = 3});
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	pair_free(fixture, pair);
	free(tenant);
	fixture_free(fixture);
	return 0;
}

/* Returns it as the device has it. */
static struct opf_request *start(uint8_t opcode, void *data, uint32_t length)
{
	pair_submit(pair, opcode, 0, data, length, OPF_PRIORITY_TC);
	pair_settle(fixture, pair);
	assert_int_equal(fixture->executing_count, 1);
	return fixture->executing[0];
}

static int outcome(void)
{
	struct opf_outcome found;

	pair_settle(fixture, pair);
	assert_true(opf_queue_reap(&pair->host, &found));
	return found.status;
}

static void finish(uint16_t status)
{
	fixture_finish(fixture, 0, status);
	assert_int_equal(outcome(), status);
}

TEST(the_device_uses_the_applications_own_buffer)
{
	uint8_t *buffer = pair_share(pair, SPARE, true);

	for (uint8_t opcode = OPF_OP_WRITE; opcode <= OPF_OP_READ; opcode++) {
		assert_ptr_equal(start(opcode, buffer, SPARE)->data, buffer);
		assert_int_equal(fixture->engine.pool.in_use, 0);
		finish(0);
	}
	assert_int_equal(pair->host.copies, 0);
}

TEST(a_large_write_is_one_command_and_one_response)
{
	start(OPF_OP_WRITE, pair_share(pair, SPARE, true), SPARE);
	finish(0);
	assert_int_equal(pair->at_host.commands.at, sizeof(struct opf_pdu_command));
	assert_int_equal(pair->at_host.responses.at, sizeof(struct opf_pdu_response));
}

TEST(a_window_still_has_one_completion)
{
	uint8_t *buffer = pair_share(pair, SPARE, true);

	for (int i = 0; i < 8; i++)
		pair_submit(pair, OPF_OP_READ, i, buffer + i * 4096, 4096, OPF_PRIORITY_TC);
	pair_settle(fixture, pair);
	while (fixture->executing_count)
		fixture_finish(fixture, 0, 0);
	for (int i = 0; i < 8; i++)
		assert_int_equal(outcome(), 0);
	assert_int_equal(pair->at_host.responses.at, 2 * sizeof(struct opf_pdu_response));
}

TEST(a_failed_read_leaves_a_buffer_outside_the_region_alone)
{
	pair_share(pair, 0, true);
	memset(own, 'a', sizeof(own));
	memset(start(OPF_OP_READ, own, 4096)->data, 'b', 4096);
	finish(0x281);
	assert_int_equal(own[0], 'a');
	assert_int_equal(pair->host.copies, 1);
}

TEST(what_the_target_looks_into_cannot_change_under_it)
{
	static const uint8_t opcodes[] = {OPF_OP_DATASET, OPF_OP_COMPARE};
	uint8_t *buffer = pair_share(pair, SPARE, true);

	for (size_t i = 0; i < opf_count_of(opcodes); i++) {
		struct opf_request *req;

		memset(buffer, 'a', 4096);
		req = start(opcodes[i], buffer, 4096);
		memset(buffer, 'b', 4096);
		assert_true(req->data[0] == 'a' && req->data[4095] == 'a');
		finish(0);
	}
}

TEST(a_device_that_cannot_use_the_region_gets_buffers_of_the_pool)
{
	uint8_t *buffer = pair_share(pair, SPARE, false);
	struct opf_request *req = start(OPF_OP_READ, buffer, SPARE);

	assert_int_equal(fixture->engine.pool.in_use, SPARE);
	memset(req->data, 'r', SPARE);
	finish(0);
	assert_true(buffer[0] == 'r' && buffer[SPARE - 1] == 'r');
}

TEST(data_outside_the_region_fails_the_command_before_the_device)
{
	const uint64_t end = pair_share(pair, SPARE, true) + SPARE - pair->at_host.data;
	const struct {
		uint64_t offset;
		uint32_t length;
		uint8_t type;
		int status;
	} cases[] = {
		{end - 4095, 4096, OPF_SGL_SHARED, OPF_SC_SGL_LENGTH},
		{end, 4096, OPF_SGL_SHARED, OPF_SC_SGL_LENGTH},
		{UINT64_MAX - 100, 4096, OPF_SGL_SHARED, OPF_SC_SGL_LENGTH},
		{0, UINT32_MAX, OPF_SGL_SHARED, OPF_SC_SGL_LENGTH},
		{0, 128 * OPF_KIB, OPF_SGL_SHARED, OPF_SC_SGL_LENGTH},
		{0, 4096, OPF_SGL_TRANSPORT, OPF_SC_SGL_TYPE},
	};

	for (size_t i = 0; i < opf_count_of(cases); i++) {
		struct opf_cmd *cmd = &pair_submit(pair, OPF_OP_READ, 0, own, 4096, OPF_PRIORITY_LS)
					       ->capsule_out.pdu.command.cmd;

		cmd->sgl_offset = cases[i].offset;
		cmd->sgl_length = cases[i].length;
		cmd->sgl_type = cases[i].type;
		assert_int_equal(outcome(), cases[i].status);
		assert_int_equal(fixture->executing_count, 0);
	}
}

TEST(a_host_on_tcp_cannot_name_shared_memory)
{
	struct pair *bare = pair_new(fixture, tenant, (struct pair_options){.depth = 2});
	struct opf_outcome found;

	pair_submit(bare, OPF_OP_READ, 0, own, 4096, OPF_PRIORITY_LS)
		->capsule_out.pdu.command.cmd.sgl_type = OPF_SGL_SHARED;
	pair_settle(fixture, bare);
	assert_true(opf_queue_reap(&bare->host, &found));
	assert_int_equal(found.status, OPF_SC_SGL_TYPE);
	pair_free(fixture, bare);
}

TEST(a_connection_with_work_under_way_is_not_quiet)
{
	start(OPF_OP_READ, own, 4096);
	assert_false(opf_conn_is_quiet(&pair->conn));
	finish(0);
	assert_true(opf_conn_is_quiet(&pair->conn));
	pair_inject(pair, "\4\0", 2);
	assert_false(opf_conn_is_quiet(&pair->conn));
}

TEST(a_ring_works_on_as_its_count_wraps)
{
	struct opf_ring *rings[] = {&pair->at_host.commands, &pair->at_target.commands,
				    &pair->at_host.responses, &pair->at_target.responses};

	pair_share(pair, 0, true);
	for (size_t i = 0; i < opf_count_of(rings); i++)
		rings[i]->words->produced = rings[i]->at = UINT32_MAX - 1000;
	for (int i = 0; i < 500; i++) {
		start(OPF_OP_READ, own, 512);
		finish(i % 2 ? 0x281 : 0);
	}
}

TEST(no_count_leads_the_consumer_outside_its_ring)
{
	struct opf_ring *ring = &pair->at_target.commands;
	uint64_t random = 1;
	struct iovec iov[2];

	pair_share(pair, 0, true);
	for (int i = 0; i < 10000; i++) {
		uint32_t more = i % 2 ? opf_random(&random) : below(&random, 2 * ring->size);

		ring->words->produced = ring->at + more;
		assert_int_equal(opf_ring_consume(ring, iov), more > ring->size ? -1L : more);
		for (int part = 0; part < 2 && more <= ring->size; part++)
			assert_in_range((uint8_t *)iov[part].iov_base - ring->bytes, 0,
					ring->size - iov[part].iov_len);
	}
}

TEST(a_sleeping_consumer_gets_one_doorbell)
{
	pair_share(pair, 0, true);
	assert_false(opf_ring_take_doorbell(&pair->at_host.commands));
	opf_ring_want_doorbell(&pair->at_target.commands, true);
	assert_true(opf_ring_take_doorbell(&pair->at_host.commands));
	assert_false(opf_ring_take_doorbell(&pair->at_host.commands));
}

static void share_a_devices_memory(void)
{
	pair_share(pair, 0, true);
	opf_region_set_canary(&pair->at_host, 1);
}

TEST(a_read_fails_if_its_region_was_unplugged_while_its_data_was_copied)
{
	share_a_devices_memory();
	start(OPF_OP_READ, own, SPARE);
	fixture_finish(fixture, 0, 0);
	pair_settle(fixture, pair);
	assert_true(opf_queue_check_region(&pair->host));
	memset(pair->at_host.base, 0xff, OPF_PAGE);
	assert_false(opf_queue_check_region(&pair->host));
	assert_int_equal(opf_queue_next_done(&pair->host)->status, -ECONNRESET);
	assert_non_null(strstr(pair->host.why, "unplugged"));
}

TEST(no_write_is_copied_to_what_has_taken_an_unplugged_regions_place)
{
	share_a_devices_memory();
	memset(pair->at_host.base, 0,
	       opf_region_size(pair->at_host.commands.size, pair->at_host.data_size));
	own[0] = 1;
	pair_submit(pair, OPF_OP_WRITE, 0, own, SPARE, OPF_PRIORITY_LS);
	assert_false(opf_queue_check_region(&pair->host));
	assert_int_equal(*opf_queue_next_done(&pair->host)->slot, 0);
	assert_int_equal(opf_queue_next_done(&pair->host)->status, -ECONNRESET);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(the_device_uses_the_applications_own_buffer),
		CASE(a_large_write_is_one_command_and_one_response),
		CASE(a_window_still_has_one_completion),
		CASE(a_failed_read_leaves_a_buffer_outside_the_region_alone),
		CASE(what_the_target_looks_into_cannot_change_under_it),
		CASE(a_device_that_cannot_use_the_region_gets_buffers_of_the_pool),
		CASE(data_outside_the_region_fails_the_command_before_the_device),
		CASE(a_host_on_tcp_cannot_name_shared_memory),
		CASE(a_connection_with_work_under_way_is_not_quiet),
		CASE(a_ring_works_on_as_its_count_wraps),
		CASE(no_count_leads_the_consumer_outside_its_ring),
		CASE(a_sleeping_consumer_gets_one_doorbell),
		CASE(a_read_fails_if_its_region_was_unplugged_while_its_data_was_copied),
		CASE(no_write_is_copied_to_what_has_taken_an_unplugged_regions_place),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
