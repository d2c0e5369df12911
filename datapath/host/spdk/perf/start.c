/* Holds the workers back until all are connected, and the file of --start-after exists. */
#include <stdatomic.h>

#include "spdk/string.h"

#include "host/spdk/perf/perf.h"

static atomic_int g_ready_workers;
static atomic_bool g_all_ready, g_started;

void perf_worker_ready(int workers)
{
	if (++g_ready_workers < workers)
		return;
	if (g_perf.start_after) {
		printf("Ready to start\n");
		fflush(stdout);
	}
	g_all_ready = true;
}

static bool is_released(void)
{
	if (!g_perf.start_after || access(g_perf.start_after, F_OK) == 0)
		return true;
	if (errno != ENOENT)
		perf_die("cannot wait for %s: %s", g_perf.start_after, spdk_strerror(errno));
	return false;
}

bool perf_may_start(void)
{
	if (g_started)
		return true;
	if (perf_aborted())
		perf_die("%s", perf_aborted());
	if (g_all_ready && is_released())
		return g_started = true;
	usleep(1000);
	return false;
}
