/* The measured time, the failures and the completions of one namespace on one core. */
#include "host/spdk/perf/perf.h"

void perf_tally_attach(struct perf_tally *tally, struct spdk_nvme_qpair **qpairs, int count)
{
	tally->qpairs = qpairs;
	tally->qpair_count = count;
	for (int i = 0; i < count; i++)
		perf_driver_set_window(qpairs[i], g_perf.window);
}

void perf_tally_place_buffer(struct perf_tally *tally, struct iovec *buffer)
{
	void *shared = NULL;

	if (tally->qpair_count)
		shared = perf_driver_shared_buffer(tally->qpairs[0], buffer->iov_len);
	if (shared)
		buffer->iov_base = memcpy(shared, buffer->iov_base, buffer->iov_len);
	tally->has_shm |= shared != NULL;
}

/* The queues of a namespace differ only in their completions, which this adds up. */
static void read_status(struct perf_tally *tally)
{
	uint64_t completions = 0;

	for (int i = 0; i < tally->qpair_count; i++) {
		tally->has_status = perf_driver_get_status(tally->qpairs[i], &tally->status);
		completions += tally->status.completions;
	}
	tally->status.completions = completions;
}

void perf_tally_start(struct perf_tally *tally, uint64_t now)
{
	read_status(tally);
	tally->started = now;
	tally->measuring = true;
}

void perf_tally_stop(struct perf_tally *tally, uint64_t now)
{
	uint64_t before;

	if (!tally->measuring)
		perf_tally_start(tally, now);
	before = tally->status.completions;
	read_status(tally);
	tally->status.completions -= before;
	tally->seconds = (double)(now - tally->started) / spdk_get_ticks_hz();
	tally->measuring = false;
}

void perf_tally_fail(struct perf_tally *tally, uint64_t count, const char *format, ...)
{
	va_list arguments;

	if (!tally->errors) {
		va_start(arguments, format);
		vsnprintf(tally->first_error, sizeof(tally->first_error), format, arguments);
		va_end(arguments);
	}
	tally->errors += count;
}

void perf_tally_abandon(struct perf_tally *tally, uint64_t outstanding)
{
	if (outstanding)
		perf_tally_fail(tally, outstanding, "abandoned: %s", perf_aborted());
}
