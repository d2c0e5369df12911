/* Priorities, windows, shares and deadlines, one situation at a time. */
#include "tests/support/fixture.h"

static struct fixture *fixture;
static struct opf_tenant *bulk, *other, *quick;
static struct pair *pairs[4];
static size_t pair_count;
static uint8_t data[64 * OPF_KIB];

static int set_up(void **state)
{
	(void)state;
	fixture = fixture_new();
	bulk = fixture_tenant(fixture, OPF_CLASS_THROUGHPUT);
	other = fixture_tenant(fixture, OPF_CLASS_THROUGHPUT);
	quick = fixture_tenant(fixture, OPF_CLASS_LATENCY);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	while (pair_count)
		pair_free(fixture, pairs[--pair_count]);
	free(bulk);
	free(other);
	free(quick);
	fixture_free(fixture);
	return 0;
}

#define connect(tenant, ...) \
	(pairs[pair_count++] = pair_new(fixture, tenant, (struct pair_options){__VA_ARGS__}))

/* Submits `count` commands, tagged from `first` on, and lets them arrive. */
static void send(struct pair *pair, uint8_t opcode, uint32_t first, uint32_t count, uint32_t length,
		 enum opf_priority priority)
{
	for (uint32_t tag = first; tag < first + count; tag++)
		pair_submit(pair, opcode, tag, data, length, priority);
	opf_queue_flush(&pair->host, true);
	pair_settle(fixture, pair);
}

static void finish_all(struct pair *pair)
{
	do {
		while (fixture->executing_count)
			fixture_finish(fixture, 0, 0);
		pair_settle(fixture, pair);
	} while (fixture->executing_count);
}

static void expect(struct pair *pair, uint32_t tag, int status)
{
	struct opf_outcome outcome;

	assert_true(opf_queue_reap(&pair->host, &outcome));
	assert_int_equal((uintptr_t)outcome.argument, tag);
	assert_int_equal(outcome.status, status);
}

static uint32_t reap_all(struct pair *pair)
{
	struct opf_outcome outcome;
	uint32_t count = 0;

	for (; opf_queue_reap(&pair->host, &outcome); count++)
		assert_int_equal(outcome.status, 0);
	return count;
}

TEST(a_window_has_one_completion)
{
	struct pair *pair = connect(bulk, .depth = 128, .window = 32);

	send(pair, OPF_OP_WRITE, 0, 128, 4096, OPF_PRIORITY_TC);
	finish_all(pair);
	assert_int_equal(reap_all(pair), 128);
	assert_int_equal(pair->host.completions, 4);
	assert_int_equal(bulk->stats.completions, 4);
	assert_int_equal(bulk->stats.bytes_written, 128 * 4096);
}

TEST(a_window_completes_only_when_all_of_it_has_finished)
{
	struct pair *pair = connect(bulk, .depth = 8, .window = 4);

	send(pair, OPF_OP_READ, 0, 4, 512, OPF_PRIORITY_TC);
	for (int i = 0; i < 3; i++)
		fixture_finish(fixture, 1, 0);
	pair_settle(fixture, pair);
	assert_int_equal(pair->host.completions, 0);
	finish_all(pair);
	for (uint32_t tag = 0; tag < 4; tag++)
		expect(pair, tag, 0);
}

TEST(a_failed_drain_command_does_not_strand_or_taint_its_window)
{
	struct pair *pair = connect(bulk, .depth = 8, .window = 3);

	send(pair, OPF_OP_WRITE, 0, 3, 512, OPF_PRIORITY_TC);
	fixture_finish(fixture, 2, 0x280);
	pair_settle(fixture, pair);
	assert_int_equal(reap_all(pair), 0);
	finish_all(pair);
	expect(pair, 0, 0);
	expect(pair, 1, 0);
	expect(pair, 2, 0x280);
}

TEST(the_target_changes_the_window_at_run_time)
{
	struct pair *pair = connect(bulk, .depth = 64);

	assert_int_equal(opf_queue_window(&pair->host), OPF_DEFAULT_WINDOW);
	bulk->window = 4;
	send(pair, OPF_OP_FLUSH, 0, 32, 0, OPF_PRIORITY_TENANT);
	finish_all(pair);
	assert_int_equal(pair->host.completions, 1);
	send(pair, OPF_OP_FLUSH, 0, 32, 0, OPF_PRIORITY_TENANT);
	finish_all(pair);
	assert_int_equal(pair->host.completions, 1 + 8);
}

TEST(a_change_of_class_reaches_a_host_that_only_reads)
{
	struct pair *pair = connect(quick, .depth = 8);

	quick->class = OPF_CLASS_THROUGHPUT;
	send(pair, OPF_OP_READ, 0, 1, 512, OPF_PRIORITY_TENANT);
	finish_all(pair);
	assert_true(pair_submit(pair, OPF_OP_READ, 1, data, 512, OPF_PRIORITY_TENANT)->in_window);
}

TEST(a_part_filled_window_waits_only_behind_a_full_one)
{
	struct pair *pair = connect(bulk, .depth = 16, .window = 4);

	for (uint32_t tag = 0; tag < 6; tag++)
		pair_submit(pair, OPF_OP_FLUSH, tag, NULL, 0, OPF_PRIORITY_TC);
	finish_all(pair);
	assert_int_equal(reap_all(pair), 4);
	finish_all(pair);
	assert_int_equal(reap_all(pair), 2);
}

TEST(ls_in_flight_holds_no_tc_back)
{
	struct pair *pair = connect(quick, .depth = 16, .window = 4);

	send(pair, OPF_OP_READ, 0, 6, 512, OPF_PRIORITY_LS);
	pair_submit(pair, OPF_OP_FLUSH, 9, NULL, 0, OPF_PRIORITY_TC);
	pair_settle(fixture, pair);
	assert_int_equal(fixture->engine.tc_executing, 1);
}

TEST(a_tenant_clears_one_range_at_a_time_and_never_as_ls)
{
	struct pair *pair = connect(quick, .depth = 16);

	send(pair, OPF_OP_WRITE_ZEROES, 0, 8, 0, OPF_PRIORITY_LS);
	assert_int_equal(fixture->executing_count, 1);
	assert_int_equal(fixture->engine.tc_executing, 1);
	finish_all(pair);
	assert_int_equal(reap_all(pair), 8);
}

static void serve_all(struct pair *pair)
{
	do {
		while (fixture->executing_count)
			fixture_finish(fixture, 0, 0);
		pair_settle(fixture, pair);
	} while (fixture->executing_count);
}

TEST(write_data_that_piles_up_pauses_the_connection_and_ends_nothing)
{
	struct pair *pair = connect(bulk, .depth = 64), *idle = connect(bulk, .depth = 64);

	fixture->scheduler.tc_limit = 1;
	fixture->engine.pool.quota = 16 * OPF_KIB;
	bulk->spill_limit = 64 * OPF_KIB;
	send(pair, OPF_OP_WRITE, 0, 19, 4096, OPF_PRIORITY_TC);
	assert_false(opf_conn_must_pause(&pair->conn));
	send(pair, OPF_OP_WRITE, 0, 10, 4096, OPF_PRIORITY_TC);
	assert_true(opf_conn_must_pause(&pair->conn));
	assert_false(opf_conn_must_pause(&idle->conn));
	serve_all(pair);
	assert_false(opf_conn_must_pause(&pair->conn));
	assert_null(pair->failure);
	assert_int_equal(bulk->stats.ios, 29);
	assert_int_equal(bulk->spilled, 0);
}

TEST(a_write_is_not_asked_for_its_data_while_the_capsules_before_that_might_not_fit)
{
	struct pair *pair = connect(bulk, .depth = 64);

	fixture->scheduler.tc_limit = 1;
	fixture->engine.pool.quota = 64 * OPF_KIB;
	bulk->spill_limit = 64 * OPF_KIB;
	send(pair, OPF_OP_WRITE, 0, 1, 4096, OPF_PRIORITY_TC);
	send(pair, OPF_OP_WRITE, 1, 1, 32 * OPF_KIB, OPF_PRIORITY_TC);
	send(pair, OPF_OP_WRITE, 2, 40, 4096, OPF_PRIORITY_TC);
	fixture_finish(fixture, 0, 0);
	opf_engine_dispatch(&fixture->engine, OPF_MIB, OPF_MIB);
	assert_false(opf_conn_owes_data(&pair->conn));
	serve_all(pair);
	assert_int_equal(bulk->stats.ios, 42);
	assert_int_equal(bulk->unstoppable, 0);
}

static void strip_drain(struct pair *pair, bool to_target, uint8_t *bytes, size_t length)
{
	(void)pair;
	for (size_t at = 0; to_target && at < length; at += sizeof(struct opf_pdu_command))
		bytes[at + offsetof(struct opf_pdu_common, flags)] &= ~OPF_PDU_DRAIN;
}

TEST(on_drain_holds_requests_and_closes_a_window_left_open)
{
	struct pair *pair = connect(bulk, .depth = 16, .window = 8);

	fixture->engine.config.execute_on_drain = true;
	pair->tamper = strip_drain;
	send(pair, OPF_OP_FLUSH, 0, 3, 0, OPF_PRIORITY_TC);
	assert_int_equal(fixture->executing_count, 0);
	fixture->engine.now_ns += fixture->engine.config.drain_timeout_ns;
	finish_all(pair);
	assert_int_equal(reap_all(pair), 3);
}

TEST(ls_passes_a_full_device_and_the_bytes_queued_before_it)
{
	struct pair *pair = connect(bulk, .depth = 64, .window = 8);

	fixture->scheduler.tc_limit = 4;
	send(pair, OPF_OP_READ, 0, 32, 32 * OPF_KIB, OPF_PRIORITY_TC);
	assert_int_equal(fixture->executing_count, 4);
	send(pair, OPF_OP_READ, 99, 1, 512, OPF_PRIORITY_LS);
	assert_int_equal(fixture->executing_count, 5);
	for (int i = 0; i < 4; i++)
		fixture_finish(fixture, 0, 0);
	assert_ptr_equal(pair->conn.writers, &fixture->engine.bulk_writers);
	fixture_finish(fixture, 0, 0);
	assert_ptr_equal(pair->conn.writers, &fixture->engine.urgent_writers);
	pair_to_host(pair, sizeof(struct opf_pdu_data) + 512);
	expect(pair, 99, 0);
}

TEST(ls_leaves_the_host_before_tc_that_was_submitted_earlier)
{
	struct pair *pair = connect(bulk, .depth = 64, .window = 4);

	for (uint32_t tag = 0; tag < 8; tag++)
		pair_submit(pair, OPF_OP_WRITE, tag, data, 4096, OPF_PRIORITY_TC);
	pair_submit(pair, OPF_OP_READ, 99, data, 512, OPF_PRIORITY_LS);
	pair_to_target(pair, sizeof(struct opf_pdu_command));
	assert_int_equal(fixture->executing_count, 1);
	assert_int_equal(fixture->executing[0]->cmd.cdw10, 99);
}

TEST(only_sockets_with_ls_to_come_are_read_first)
{
	struct pair *tc = connect(bulk, .depth = 64), *ls = connect(quick, .depth = 64);

	assert_false(opf_conn_is_urgent(&tc->conn));
	assert_true(opf_conn_is_urgent(&ls->conn));
	send(ls, OPF_OP_READ, 0, 20, 512, OPF_PRIORITY_LS);
	assert_false(opf_conn_is_urgent(&ls->conn));
}

TEST(ls_past_the_budget_is_served_as_tc_across_connections)
{
	struct pair *first = connect(quick, .depth = 32), *second = connect(quick, .depth = 32);

	fixture->scheduler.tc_limit = 1;
	send(first, OPF_OP_READ, 0, 6, 512, OPF_PRIORITY_LS);
	send(second, OPF_OP_READ, 0, 6, 512, OPF_PRIORITY_LS);
	assert_int_equal(fixture->engine.ls_executing, 8);
	assert_int_equal(fixture->engine.tc_executing, 1);
	assert_int_equal(quick->stats.demoted, 4);
	finish_all(second);
	assert_int_equal(reap_all(second), 6);
}

TEST(large_ls_requests_use_up_the_budget_by_their_cost)
{
	struct pair *ls = connect(quick, .depth = 32);

	send(ls, OPF_OP_READ, 0, 6, 64 * OPF_KIB, OPF_PRIORITY_LS);
	assert_int_equal(fixture->engine.ls_executing, 4);
	assert_int_equal(quick->stats.demoted, 2);
}

TEST(a_plain_hosts_deep_queue_leaves_budget_to_its_other_queues)
{
	struct pair *deep = connect(quick, .depth = 32, .plain = true);
	struct pair *other = connect(quick, .depth = 32, .plain = true);

	send(deep, OPF_OP_READ, 0, 32, 512, OPF_PRIORITY_LS);
	for (int i = 0; i < 8; i++)
		fixture_finish(fixture, 0, 0);
	pair_settle(fixture, deep);
	assert_int_equal(reap_all(deep), 8);
	send(deep, OPF_OP_READ, 0, 8, 512, OPF_PRIORITY_LS);
	assert_int_equal(fixture->engine.ls_executing, 4);
	send(other, OPF_OP_READ, 0, 1, 512, OPF_PRIORITY_LS);
	assert_int_equal(fixture->engine.ls_executing, 5);
}

TEST(flushes_leave_half_of_the_device_to_reads)
{
	struct pair *flusher = connect(bulk, .depth = 32), *reader = connect(quick, .depth = 32);

	fixture->scheduler.tc_limit = 8;
	send(flusher, OPF_OP_FLUSH, 0, 16, 0, OPF_PRIORITY_TC);
	assert_int_equal(fixture->engine.tc_executing, 4);
	send(reader, OPF_OP_READ, 0, 16, 512, OPF_PRIORITY_TC);
	assert_int_equal(fixture->engine.tc_executing, 8);
}

TEST(a_plain_host_gets_its_tenants_class_and_no_coalescing)
{
	struct pair *tc = connect(bulk, .depth = 32, .plain = true, .flow_control = true);
	struct pair *ls = connect(quick, .depth = 32, .plain = true, .flow_control = true);

	send(tc, OPF_OP_WRITE, 0, 16, 512, OPF_PRIORITY_LS);
	send(ls, OPF_OP_READ, 0, 1, 512, OPF_PRIORITY_TC);
	assert_int_equal(fixture->engine.tc_executing, 16);
	assert_int_equal(fixture->engine.ls_executing, 1);
	finish_all(tc);
	assert_int_equal(tc->host.completions, 16);
}

TEST(backlogged_tenants_get_equal_bytes_whatever_their_io_size)
{
	struct pair *small = connect(bulk, .depth = 1024), *large = connect(other, .depth = 1024);
	uint64_t bytes[2] = {0};

	fixture->scheduler.tc_limit = 1;
	send(small, OPF_OP_READ, 0, 1024, 4096, OPF_PRIORITY_TC);
	send(large, OPF_OP_READ, 0, 1024, 64 * OPF_KIB, OPF_PRIORITY_TC);
	while (bytes[0] < 2 * OPF_MIB) {
		bytes[fixture->executing[0]->conn == &large->conn] += fixture->executing[0]->length;
		fixture_finish(fixture, 0, 0);
		pair_settle(fixture, small);
		pair_settle(fixture, large);
	}
	assert_in_range(bytes[1], bytes[0] - 192 * OPF_KIB, bytes[0] + 192 * OPF_KIB);
}

TEST(backlogged_tenants_share_by_weight)
{
	struct pair *light = connect(bulk, .depth = 1024), *heavy = connect(other, .depth = 1024);
	uint32_t count[2] = {0};

	other->weight = 4;
	fixture->scheduler.tc_limit = 1;
	send(light, OPF_OP_READ, 0, 1024, 4096, OPF_PRIORITY_TC);
	send(heavy, OPF_OP_READ, 0, 1024, 4096, OPF_PRIORITY_TC);
	while (count[1] < 1000) {
		count[fixture->executing[0]->conn == &heavy->conn]++;
		fixture_finish(fixture, 0, 0);
		pair_settle(fixture, light);
		pair_settle(fixture, heavy);
	}
	/* The first to arrive had a whole turn before it had company. */
	assert_in_range(count[0], 240, 250 + 32);
}

/* Lets `ms` pass a millisecond at a time, with a back end that takes none. */
static void run_for(struct pair *pair, uint32_t ms)
{
	while (ms--) {
		fixture->engine.now_ns += OPF_NS_PER_MS;
		finish_all(pair);
	}
}

TEST(a_cap_holds_a_tenant_to_its_rate_and_no_other)
{
	struct pair *capped = connect(bulk, .depth = 1024, .plain = true);
	struct pair *unbound = connect(other, .depth = 64);

	opf_cap_set(&bulk->iops_cap, 300);
	send(capped, OPF_OP_READ, 0, 1024, 512, OPF_PRIORITY_TENANT);
	run_for(capped, 2000);
	assert_in_range(reap_all(capped), 600 + 15, 600 + 16);
	assert_in_range(bulk->stats.throttled, 600, 601);
	send(unbound, OPF_OP_READ, 0, 64, 512, OPF_PRIORITY_TC);
	finish_all(unbound);
	assert_int_equal(reap_all(unbound), 64);
}

TEST(a_cap_on_bytes_binds_ls_too_and_lifting_it_takes_effect_at_once)
{
	struct pair *pair = connect(quick, .depth = 8);

	opf_cap_set(&quick->bytes_cap, 64 * OPF_KIB);
	send(pair, OPF_OP_READ, 0, 8, 64 * OPF_KIB, OPF_PRIORITY_LS);
	run_for(pair, 2000);
	assert_int_equal(quick->stats.ios, 3);
	assert_int_equal(quick->stats.demoted, 0);
	opf_cap_set(&quick->bytes_cap, 0);
	finish_all(pair);
	assert_int_equal(reap_all(pair), 8);
}

TEST(idle_time_buys_only_a_short_burst)
{
	struct pair *pair = connect(bulk, .depth = 128, .plain = true);

	opf_cap_set(&bulk->iops_cap, 1000);
	fixture->engine.now_ns += 3600 * OPF_NS_PER_S;
	send(pair, OPF_OP_READ, 0, 128, 512, OPF_PRIORITY_TENANT);
	finish_all(pair);
	assert_int_equal(reap_all(pair), 51);
}

TEST(a_host_that_stops_reading_holds_only_its_quota_until_its_deadline)
{
	struct pair *frozen = connect(bulk, .depth = 512), *live = connect(other, .depth = 8);

	send(frozen, OPF_OP_READ, 0, 512, 64 * OPF_KIB, OPF_PRIORITY_TC);
	opf_conn_written(&frozen->conn, 0, true);
	finish_all(frozen);
	assert_int_equal(fixture->engine.pool.in_use, fixture->engine.pool.quota);
	send(live, OPF_OP_READ, 0, 8, 64 * OPF_KIB, OPF_PRIORITY_TC);
	finish_all(live);
	assert_int_equal(reap_all(live), 8);

	assert_null(opf_conn_overdue(&frozen->conn));
	fixture->engine.now_ns += fixture->engine.config.stall_timeout_ns + 1;
	assert_non_null(opf_conn_overdue(&frozen->conn));
	assert_null(opf_conn_overdue(&live->conn));
}

TEST(a_read_that_succeeds_with_too_little_data_fails_at_the_host)
{
	struct pair *pair = connect(bulk, .depth = 8);

	send(pair, OPF_OP_READ, 0, 1, 4096, OPF_PRIORITY_TC);
	fixture->executing[0]->length = 512;
	finish_all(pair);
	expect(pair, 0, OPF_SC_TRANSPORT);
}

TEST(abort_hits_only_the_named_command_and_only_before_it_starts)
{
	struct pair *pair = connect(bulk, .depth = 8, .window = 3);
	uint16_t cids[3];

	fixture->scheduler.tc_limit = 1;
	for (uint32_t tag = 0; tag < 3; tag++)
		cids[tag] = pair_submit(pair, OPF_OP_READ, tag, data, 512, OPF_PRIORITY_TC)->cid;
	pair_settle(fixture, pair);
	assert_false(opf_conn_abort(&pair->conn, cids[0]));
	assert_true(opf_conn_abort(&pair->conn, cids[1]));
	assert_false(opf_conn_abort(&pair->conn, cids[1]));
	finish_all(pair);
	expect(pair, 0, 0);
	expect(pair, 1, OPF_SC_ABORTED);
	expect(pair, 2, 0);
}

TEST(fused_commands_execute_back_to_back_even_if_their_data_must_be_fetched)
{
	struct pair *pair = connect(bulk, .depth = 8);
	struct opf_cmd compare = {.opcode = OPF_OP_COMPARE, .flags = OPF_CMD_FUSE_FIRST};
	struct opf_cmd write = {.opcode = OPF_OP_WRITE, .flags = OPF_CMD_FUSE_SECOND};

	opf_queue_submit(&pair->host, &compare, data, 512, OPF_PRIORITY_TC);
	opf_queue_submit(&pair->host, &write, data, 16 * OPF_KIB, OPF_PRIORITY_TC);
	send(pair, OPF_OP_READ, 0, 1, 512, OPF_PRIORITY_TC);
	assert_int_equal(fixture->executing_count, 3);
	assert_int_equal(fixture->executing[0]->cmd.opcode, OPF_OP_READ);
	assert_int_equal(fixture->executing[1]->cmd.opcode, OPF_OP_COMPARE);
	assert_int_equal(fixture->executing[2]->cmd.opcode, OPF_OP_WRITE);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

TEST(the_high_bits_of_a_result_are_not_taken_for_a_credit)
{
	const uint64_t capabilities = 1ull << 59 | 1ull << 37 | 127;
	struct pair *pair = connect(quick, .depth = 4);
	struct pair *plain = connect(quick, .depth = 4, .plain = true);
	struct opf_outcome outcome;

	for (size_t i = 0; i < pair_count; i++) {
		send(pairs[i], OPF_OP_FLUSH, 0, 1, 0, OPF_PRIORITY_LS);
		opf_request_complete(fixture->executing[--fixture->executing_count], 0,
				     capabilities);
		pair_settle(fixture, pairs[i]);
	}
	assert_true(opf_queue_reap(&pair->host, &outcome));
	assert_int_equal((uint32_t)outcome.result, 127);
	assert_int_equal(pair->host.credit, 0);
	assert_true(opf_queue_reap(&plain->host, &outcome));
	assert_int_equal(outcome.result, capabilities);
}

TEST(a_queue_that_has_yet_to_authenticate_executes_no_io)
{
	struct pair *pair = connect(NULL, .depth = 4);

	pair->conn.authenticating = true;
	send(pair, OPF_OP_WRITE, 0, 1, 4096, OPF_PRIORITY_LS);
	assert_int_equal(fixture->executing_count, 0);
	expect(pair, 0, OPF_SC_AUTH_REQUIRED);

	pair->conn.authenticating = false;
	pair->conn.tenant = quick;
	send(pair, OPF_OP_WRITE, 1, 1, 4096, OPF_PRIORITY_LS);
	finish_all(pair);
	expect(pair, 1, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(a_window_has_one_completion),
		CASE(a_window_completes_only_when_all_of_it_has_finished),
		CASE(a_failed_drain_command_does_not_strand_or_taint_its_window),
		CASE(the_target_changes_the_window_at_run_time),
		CASE(a_change_of_class_reaches_a_host_that_only_reads),
		CASE(a_part_filled_window_waits_only_behind_a_full_one),
		CASE(ls_in_flight_holds_no_tc_back),
		CASE(a_tenant_clears_one_range_at_a_time_and_never_as_ls),
		CASE(write_data_that_piles_up_pauses_the_connection_and_ends_nothing),
		CASE(a_write_is_not_asked_for_its_data_while_the_capsules_before_that_might_not_fit),
		CASE(on_drain_holds_requests_and_closes_a_window_left_open),
		CASE(ls_passes_a_full_device_and_the_bytes_queued_before_it),
		CASE(ls_leaves_the_host_before_tc_that_was_submitted_earlier),
		CASE(only_sockets_with_ls_to_come_are_read_first),
		CASE(ls_past_the_budget_is_served_as_tc_across_connections),
		CASE(large_ls_requests_use_up_the_budget_by_their_cost),
		CASE(a_plain_hosts_deep_queue_leaves_budget_to_its_other_queues),
		CASE(flushes_leave_half_of_the_device_to_reads),
		CASE(a_plain_host_gets_its_tenants_class_and_no_coalescing),
		CASE(backlogged_tenants_get_equal_bytes_whatever_their_io_size),
		CASE(backlogged_tenants_share_by_weight),
		CASE(a_cap_holds_a_tenant_to_its_rate_and_no_other),
		CASE(a_cap_on_bytes_binds_ls_too_and_lifting_it_takes_effect_at_once),
		CASE(idle_time_buys_only_a_short_burst),
		CASE(a_host_that_stops_reading_holds_only_its_quota_until_its_deadline),
		CASE(a_read_that_succeeds_with_too_little_data_fails_at_the_host),
		CASE(abort_hits_only_the_named_command_and_only_before_it_starts),
		CASE(fused_commands_execute_back_to_back_even_if_their_data_must_be_fetched),
		CASE(the_high_bits_of_a_result_are_not_taken_for_a_credit),
		CASE(a_queue_that_has_yet_to_authenticate_executes_no_io),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
