#include "target/sleep.h"

#include "spdk/thread.h"

/*
 * Traffic ends a sleep at once; RPCs, new connections and timers wait for it. Waking costs about
 * 4% of a core each millisecond in a virtual machine, so after a quiet spell sleeps are as long as
 * SPDK's own interval for RPCs.
 */
#define SHORT_SLEEP_MS 1
#define LONG_SLEEP_MS 4
#define QUIET_NS (50 * OPF_NS_PER_MS)

static uint64_t awake_until_ns, busy_ticks;

void opf_stay_awake(uint64_t until_ns)
{
	awake_until_ns = opf_max(awake_until_ns, until_ns);
}

int opf_sleep_ms(uint64_t now_ns)
{
	struct spdk_thread_stats stats;

	if (now_ns >= awake_until_ns && spdk_thread_get_stats(&stats) == 0 &&
	    stats.busy_tsc != busy_ticks) {
		busy_ticks = stats.busy_tsc;
		opf_stay_awake(now_ns + OPF_STEP_NS);
	}
	if (now_ns < awake_until_ns)
		return 0;
	return now_ns - awake_until_ns < QUIET_NS ? SHORT_SLEEP_MS : LONG_SLEEP_MS;
}
