/*
 * An SPDK application, built from the installed headers alone. tests/test_spdk_host.py runs it
 * against real targets: app SCENARIO TRANSPORT_ID HOSTNQN [digests]
 */
#include <err.h>

#include "spdk/env.h"
#include "spdk/nvme_opf.h"
#include "spdk/util.h"

#define LS SPDK_NVME_IO_FLAGS_OPF_LS
#define TC SPDK_NVME_IO_FLAGS_OPF_TC
#define BLOCK 4096
#define BLOCKS 768 /* More than any target takes in one command. */
#define SIZE (BLOCKS * BLOCK)
#define DEPTH 32

#define CHECK(condition) \
	do { \
		if (!(condition)) \
			errx(1, "line %d: not true: %s", __LINE__, #condition); \
	} while (0)

struct io {
	int completed;
	struct spdk_nvme_cpl cpl;
	/* For a scattered payload. */
	const struct iovec *pieces;
	size_t piece, skip;
};

static struct spdk_nvme_transport_id g_trid;
static const char *g_hostnqn;
static bool g_digests;
static struct spdk_nvme_ctrlr *g_ctrlr;
static struct spdk_nvme_ns *g_ns;
static struct spdk_nvme_qpair *g_qpair;
static uint8_t g_out[SIZE], g_in[SIZE];
static struct io g_ios[BLOCKS];
static uint32_t g_timeout_ms;
static int g_events;

static void done(void *arg, const struct spdk_nvme_cpl *cpl)
{
	struct io *io = arg;

	CHECK(io->completed++ == 0);
	io->cpl = *cpl;
}

static struct io *fresh(int index)
{
	g_ios[index] = (struct io){0};
	return &g_ios[index];
}

static int status_of(const struct io *io)
{
	CHECK(io->completed == 1);
	return io->cpl.status.sct << 8 | io->cpl.status.sc;
}

static int finish(const struct io *io)
{
	while (!io->completed) {
		CHECK(spdk_nvme_qpair_process_completions(g_qpair, 0) >= 0);
		CHECK(spdk_nvme_ctrlr_process_admin_completions(g_ctrlr) >= 0);
	}
	return status_of(io);
}

static void shuffle(void)
{
	for (size_t i = 0; i < SIZE; i++)
		g_out[i] = random();
	memset(g_in, 0, SIZE);
}

static void start_read(struct spdk_nvme_qpair *qpair, int block, uint32_t flags)
{
	CHECK(spdk_nvme_ns_cmd_read(g_ns, qpair, g_in + block * BLOCK, block, 1, done, fresh(block),
				    flags) == 0);
}

static void write_all(uint32_t flags)
{
	shuffle();
	CHECK(spdk_nvme_ns_cmd_write(g_ns, g_qpair, g_out, 0, BLOCKS, done, fresh(0), flags) == 0);
	CHECK(finish(g_ios) == 0);
}

/* Far more at once than the queue holds. */
static void verify_by_block(uint32_t flags)
{
	memset(g_in, 0, SIZE);
	for (int i = 0; i < BLOCKS; i++)
		start_read(g_qpair, i, flags);
	for (int i = 0; i < BLOCKS; i++)
		CHECK(finish(&g_ios[i]) == 0);
	CHECK(memcmp(g_in, g_out, SIZE) == 0);
}

static struct spdk_nvme_opf_status opf_status(void)
{
	struct spdk_nvme_opf_status status;

	CHECK(spdk_nvme_opf_qpair_get_status(g_qpair, &status) == 0);
	return status;
}

static struct spdk_nvme_qpair *new_qpair(bool create_only)
{
	struct spdk_nvme_io_qpair_opts opts;
	struct spdk_nvme_qpair *qpair;

	spdk_nvme_ctrlr_get_default_io_qpair_opts(g_ctrlr, &opts, sizeof(opts));
	opts.io_queue_size = DEPTH + 1;
	opts.io_queue_requests = 2 * BLOCKS;
	opts.create_only = create_only;
	CHECK((qpair = spdk_nvme_ctrlr_alloc_io_qpair(g_ctrlr, &opts, sizeof(opts))));
	return qpair;
}

/* One split LS write, BLOCKS TC reads, and one read with no flag. */
static void flags(void)
{
	uint64_t before;

	CHECK(spdk_nvme_ns_cmd_read(g_ns, g_qpair, g_in, 0, 1, done, NULL, LS | TC) == -EINVAL);
	CHECK(spdk_nvme_opf_qpair_set_window(g_qpair, SPDK_NVME_OPF_MAX_WINDOW + 1) == -EINVAL);
	CHECK(spdk_nvme_opf_qpair_set_window(g_qpair, 8) == 0);
	write_all(LS);
	before = opf_status().completions;
	verify_by_block(TC);
	printf("{\"opf\": %d, \"window\": %u, \"parts\": %u, \"reads\": %d, \"completions\": %" PRIu64
	       "}\n",
	       opf_status().negotiated, opf_status().window,
	       SIZE / spdk_nvme_ns_get_max_io_xfer_size(g_ns), BLOCKS,
	       opf_status().completions - before);
	start_read(g_qpair, 0, 0);
	CHECK(finish(g_ios) == 0);
}

static void seek_piece(void *arg, uint32_t offset)
{
	struct io *io = arg;

	for (io->piece = 0; offset >= io->pieces[io->piece].iov_len; io->piece++)
		offset -= io->pieces[io->piece].iov_len;
	io->skip = offset;
}

static int next_piece(void *arg, void **address, uint32_t *length)
{
	struct io *io = arg;
	const struct iovec *piece = &io->pieces[io->piece++];

	*address = (uint8_t *)piece->iov_base + io->skip;
	*length = piece->iov_len - io->skip;
	io->skip = 0;
	return piece->iov_base ? 0 : -1;
}

static void scattered(void)
{
	/* Pieces that are not whole blocks, and that lie in another order in memory. */
	const struct iovec out[] = {{g_out + SIZE - 5001, 5001}, {g_out, SIZE - 5001}};
	const struct iovec in[] = {
		{g_in + SIZE - 5001, 7}, {g_in + SIZE - 4994, 4994}, {g_in, SIZE - 5001}};
	const struct iovec broken[] = {{g_out, 100}, {NULL, SIZE - 100}};

	shuffle();
	fresh(0)->pieces = out;
	CHECK(!spdk_nvme_ns_cmd_writev(g_ns, g_qpair, 0, BLOCKS, done, g_ios, TC, seek_piece,
				       next_piece));
	CHECK(finish(g_ios) == 0);
	fresh(0)->pieces = in;
	CHECK(!spdk_nvme_ns_cmd_readv(g_ns, g_qpair, 0, BLOCKS, done, g_ios, LS, seek_piece,
				      next_piece));
	CHECK(finish(g_ios) == 0 && memcmp(g_in, g_out, SIZE) == 0);
	start_read(g_qpair, 0, 0);
	CHECK(finish(g_ios) == 0 && memcmp(g_in, out[0].iov_base, BLOCK) == 0);
	fresh(0)->pieces = broken;
	CHECK(!spdk_nvme_ns_cmd_writev(g_ns, g_qpair, 0, 1, done, g_ios, 0, seek_piece,
				       next_piece));
	CHECK(finish(g_ios) == SPDK_NVME_SC_DATA_SGL_LENGTH_INVALID);
}

/* Replaces block 0 behind `ahead` reads, with a poll between the two halves. */
static int compare_and_write(int ahead, void *expected, void *replacement)
{
	for (int i = 0; i < ahead; i++)
		start_read(g_qpair, 2 + i, TC);
	CHECK(!spdk_nvme_ns_cmd_compare(g_ns, g_qpair, expected, 0, 1, done, fresh(0),
					SPDK_NVME_IO_FLAGS_FUSE_FIRST));
	CHECK(spdk_nvme_qpair_process_completions(g_qpair, 0) >= 0);
	CHECK(!spdk_nvme_ns_cmd_write(g_ns, g_qpair, replacement, 0, 1, done, fresh(1),
				      SPDK_NVME_IO_FLAGS_FUSE_SECOND));
	for (int i = 0; i < ahead; i++)
		CHECK(finish(&g_ios[2 + i]) == 0);
	CHECK(!finish(&g_ios[0]) == !finish(&g_ios[1]));
	return status_of(g_ios);
}

static void fused(void)
{
	write_all(0);
	for (int i = 0; i < 4; i++)
		CHECK(!compare_and_write(DEPTH - 2 + i, g_out + i * BLOCK,
					 g_out + (i + 1) * BLOCK));
	CHECK(compare_and_write(0, g_out, g_out) != 0);
	start_read(g_qpair, 0, 0);
	CHECK(finish(g_ios) == 0 && memcmp(g_in, g_out + 4 * BLOCK, BLOCK) == 0);
}

static void one_failure_in_a_window(void)
{
	uint64_t end = spdk_nvme_ns_get_num_sectors(g_ns);

	start_read(g_qpair, 0, TC);
	CHECK(spdk_nvme_ns_cmd_read(g_ns, g_qpair, g_out, end, 1, done, fresh(1), TC) == 0);
	start_read(g_qpair, 2, TC);
	CHECK(finish(&g_ios[0]) == 0 && finish(&g_ios[2]) == 0);
	CHECK(finish(&g_ios[1]) == SPDK_NVME_SC_LBA_OUT_OF_RANGE);
}

static void count_disconnect(struct spdk_nvme_qpair *qpair, void *ctx)
{
	CHECK(qpair && ctx == &g_events);
	g_events++;
}

static void group(void)
{
	struct spdk_nvme_poll_group *polled = spdk_nvme_poll_group_create(&g_events);
	struct spdk_nvme_qpair *qpairs[] = {new_qpair(true), new_qpair(true)};

	write_all(TC);
	for (int i = 0; i < 2; i++) {
		CHECK(spdk_nvme_poll_group_add(polled, qpairs[i]) == 0);
		CHECK(spdk_nvme_ctrlr_connect_io_qpair(g_ctrlr, qpairs[i]) == 0);
	}
	for (int i = 0; i < BLOCKS; i++)
		start_read(qpairs[i % 2], i, i % 3 ? TC : LS);
	for (int64_t total = 0, count; total < BLOCKS; total += count) {
		count = spdk_nvme_poll_group_process_completions(polled, 5, count_disconnect);
		CHECK(count >= 0 && count <= 10);
	}
	CHECK(g_events == 0 && memcmp(g_in, g_out, SIZE) == 0);
	spdk_nvme_ctrlr_disconnect_io_qpair(qpairs[0]);
	CHECK(spdk_nvme_poll_group_process_completions(polled, 0, count_disconnect) == 0);
	CHECK(g_events == 1 && spdk_nvme_poll_group_destroy(polled) == -EBUSY);
	start_read(qpairs[1], 0, TC);
	for (int i = 0; i < 2; i++)
		CHECK(spdk_nvme_ctrlr_free_io_qpair(qpairs[i]) == 0);
	CHECK(status_of(g_ios) == SPDK_NVME_SC_ABORTED_SQ_DELETION && g_ios->cpl.status.dnr);
	CHECK(spdk_nvme_poll_group_destroy(polled) == 0);
}

static void reset(void)
{
	write_all(TC);
	CHECK(spdk_nvme_opf_qpair_set_window(g_qpair, 4) == 0);
	for (int i = 0; i < 3 * DEPTH; i++)
		start_read(g_qpair, i, i % 2 ? TC : LS);
	CHECK(spdk_nvme_qpair_process_completions(g_qpair, 1) >= 0);
	CHECK(spdk_nvme_ctrlr_reset(g_ctrlr) == 0);
	CHECK(spdk_nvme_qpair_process_completions(g_qpair, 0) == -ENXIO);
	for (int i = 0; i < 3 * DEPTH; i++)
		CHECK(g_ios[i].completed == 1);
	/* This one waits for the connection. */
	start_read(g_qpair, 0, TC);
	CHECK(spdk_nvme_ctrlr_reconnect_io_qpair(g_qpair) == 0);
	CHECK(finish(g_ios) == 0);
	verify_by_block(TC);
	CHECK(opf_status().window == (opf_status().negotiated ? 4 : 1));
}

static void data(void)
{
	scattered();
	fused();
	one_failure_in_a_window();
	group();
	reset();
}

/* The tenant has a cap, which keeps the last read from starting. */
static void abort_one(void)
{
	struct io *last = &g_ios[DEPTH - 1], *command = fresh(DEPTH);

	for (int i = 0; i < DEPTH; i++)
		start_read(g_qpair, i, LS);
	CHECK(finish(g_ios) == 0);
	CHECK(spdk_nvme_ctrlr_cmd_abort_ext(g_ctrlr, g_qpair, last, done, command) == 0);
	CHECK(finish(command) == 0 && spdk_nvme_cpl_is_abort_success(&command->cpl));
	CHECK(finish(last) == SPDK_NVME_SC_ABORTED_BY_REQUEST && !last[-1].completed);
}

static void count_timeout(void *arg, struct spdk_nvme_ctrlr *ctrlr, struct spdk_nvme_qpair *qpair,
			  uint16_t cid __attribute__((unused)))
{
	CHECK(arg == &g_events && ctrlr == g_ctrlr);
	g_events += qpair == g_qpair;
}

static void retry(void *arg, const struct spdk_nvme_cpl *cpl)
{
	done(arg, cpl);
	CHECK(spdk_nvme_ns_cmd_write(g_ns, g_qpair, g_out, 0, BLOCKS, retry, arg, TC) == -ENXIO);
}

/* The test kills or freezes the target, and then closes our input. */
static void lose(void)
{
	write_all(0);
	spdk_nvme_ctrlr_register_timeout_callback(g_ctrlr, 1, count_timeout, &g_events);
	printf("connected\n");
	fflush(stdout);
	CHECK(getchar() == EOF);
	for (int i = 0; i < 3 * DEPTH; i++)
		CHECK(!spdk_nvme_ns_cmd_write(g_ns, g_qpair, g_out, 0, 1, retry, fresh(i),
					      i % 2 ? TC : LS));
	while (spdk_nvme_qpair_process_completions(g_qpair, 0) == 0)
		usleep(1000);
	for (int i = 0; i < 3 * DEPTH; i++)
		CHECK(status_of(&g_ios[i]) != 0);
	CHECK(spdk_nvme_qpair_get_failure_reason(g_qpair) == SPDK_NVME_QPAIR_FAILURE_REMOTE);
	CHECK(spdk_nvme_ctrlr_reset(g_ctrlr) != 0);
	printf("%d timed out\n", g_events);
}

static bool choose(void *ctx __attribute__((unused)),
		   const struct spdk_nvme_transport_id *trid __attribute__((unused)),
		   struct spdk_nvme_ctrlr_opts *opts)
{
	snprintf(opts->hostnqn, sizeof(opts->hostnqn), "%s", g_hostnqn);
	opts->header_digest = opts->data_digest = g_digests;
	opts->admin_timeout_ms = g_timeout_ms ?: opts->admin_timeout_ms;
	opts->disable_error_logging = true;
	return true;
}

static void attached(void *ctx __attribute__((unused)),
		     const struct spdk_nvme_transport_id *trid __attribute__((unused)),
		     struct spdk_nvme_ctrlr *ctrlr,
		     const struct spdk_nvme_ctrlr_opts *opts __attribute__((unused)))
{
	CHECK(!g_ctrlr);
	g_ctrlr = ctrlr;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
		uint32_t timeout_ms;
	} scenarios[] = {
		{"flags", flags, 0},
		{"data", data, 0},
		{"abort", abort_one, 0},
		{"lose", lose, 1500},
	};
	struct spdk_env_opts env;
	size_t chosen = 0;

	CHECK(argc >= 4);
	while (strcmp(scenarios[chosen].name, argv[1]))
		CHECK(++chosen < SPDK_COUNTOF(scenarios));
	strcpy(g_trid.subnqn, SPDK_NVMF_DISCOVERY_NQN);
	CHECK(spdk_nvme_transport_id_parse(&g_trid, argv[2]) == 0);
	g_hostnqn = argv[3];
	g_digests = argc > 4;
	g_timeout_ms = scenarios[chosen].timeout_ms;

	spdk_env_opts_init(&env);
	env.core_mask = getenv("CORE_MASK") ?: env.core_mask;
	CHECK(spdk_env_init(&env) == 0);
	CHECK(spdk_nvme_probe(&g_trid, NULL, choose, attached, NULL) == 0 && g_ctrlr);
	g_ns = spdk_nvme_ctrlr_get_ns(g_ctrlr, 1);
	g_qpair = new_qpair(false);
	scenarios[chosen].run();
	CHECK(spdk_nvme_ctrlr_free_io_qpair(g_qpair) == 0 && spdk_nvme_detach(g_ctrlr) == 0);
	return 0;
}
