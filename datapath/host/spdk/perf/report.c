/* The lines that we add to perf's output. */
#include "host/spdk/perf/perf.h"

void perf_report_begin(void)
{
	printf("Measuring for %g s after a warm-up of %g s\n", g_perf.seconds, g_perf.warmup);
}

int perf_report(const struct perf_tally *tally, const char *name, unsigned core, uint64_t ios,
		uint32_t io_size)
{
	const struct spdk_nvme_opf_status *status = &tally->status;

	printf("Counts for %s from core %u: ios=%" PRIu64 " bytes=%" PRIu64 " seconds=%.9f", name,
	       core, ios, ios * io_size, tally->seconds);
	if (tally->has_status)
		printf(" opf=%s window=%u completions=%" PRIu64, status->negotiated ? "yes" : "no",
		       status->window, status->completions);
	if (tally->has_shm)
		printf(" channel=shm");
	printf(" errors=%" PRIu64, tally->errors);
	if (tally->errors)
		printf(" first_error=%s", tally->first_error);
	printf("\n");
	return tally->errors != 0;
}

void perf_report_end(void)
{
	printf("End of results\n");
	if (perf_aborted())
		perf_die("%s", perf_aborted());
}
