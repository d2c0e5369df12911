/* Ends perf when its target is gone. SPDK's own TCP driver would wait for it for ever. */
#include <stdatomic.h>

#include "core/util.h"
#include "host/spdk/perf/perf.h"

#define DEFAULT_TIMEOUT_MS 10000

static uint32_t g_timeout_ms;
static char g_overdue[128];
static const char *_Atomic g_cause;
static _Thread_local timer_t g_deadline;
static _Thread_local bool g_has_deadline;

static void on_deadline(int signal __attribute__((unused)))
{
	(void)!write(STDERR_FILENO, g_overdue, strlen(g_overdue));
	_exit(1);
}

void perf_watch_init(uint32_t keep_alive_ms)
{
	g_timeout_ms = keep_alive_ms ?: DEFAULT_TIMEOUT_MS;
	snprintf(g_overdue, sizeof(g_overdue), "error: the target did not answer in %u ms (-k)\n",
		 g_timeout_ms);
	signal(SIGALRM, on_deadline);
	signal(SIGPIPE, SIG_IGN);
	/* So that nothing is lost at a deadline, and no line of the log lands inside another. */
	setvbuf(stdout, NULL, _IOLBF, 0);
	opf_raise_descriptor_limit();
}

void perf_die(const char *format, ...)
{
	static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;
	char cause[1024];
	va_list arguments;

	/* Only one thread may call exit(). */
	pthread_mutex_lock(&first);
	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	fprintf(stderr, "error: %s\n", cause);
	exit(1);
}

void perf_abort(const char *format, ...)
{
	static atomic_flag taken = ATOMIC_FLAG_INIT;
	static char cause[1024];
	va_list arguments;

	if (atomic_flag_test_and_set(&taken))
		return;
	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	g_cause = cause;
}

const char *perf_aborted(void)
{
	return g_cause;
}

void perf_watch_silence(struct perf_tally *tally, uint64_t outstanding, const char *name)
{
	if (tally->heard || !outstanding) {
		tally->heard = false;
		tally->heard_at = 0;
	} else if (!tally->heard_at) {
		tally->heard_at = spdk_get_ticks();
	} else if (spdk_get_ticks() - tally->heard_at > spdk_get_ticks_hz() / 1000 * g_timeout_ms) {
		perf_abort("no answer in %u ms (-k) from %s", g_timeout_ms, name);
	}
}

void perf_deadline_start(void)
{
	const struct itimerspec when = {
		.it_value = {g_timeout_ms / 1000, g_timeout_ms % 1000 * OPF_NS_PER_MS},
	};

	if (timer_create(CLOCK_MONOTONIC, NULL, &g_deadline) ||
	    timer_settime(g_deadline, 0, &when, NULL))
		perf_die("cannot set a timer: %m");
	g_has_deadline = true;
}

void perf_deadline_stop(void)
{
	if (g_has_deadline)
		timer_delete(g_deadline);
	g_has_deadline = false;
}

void perf_admin_sleep(void)
{
	usleep(opf_min(g_timeout_ms * UINT64_C(1000) / 4, 999999));
}
