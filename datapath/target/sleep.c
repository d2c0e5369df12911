#include "target/sleep.h"

#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "spdk/env.h"
#include "spdk/thread.h"

/*
 * Traffic and messages end a sleep at once; RPCs, new connections and timers wait for it. Waking
 * costs about 4% of a core each millisecond in a virtual machine, so after a quiet spell sleeps are
 * as long as SPDK's own interval for RPCs.
 */
#define SHORT_SLEEP_MS 1
#define LONG_SLEEP_MS 4
#define QUIET_NS (50 * OPF_NS_PER_MS)

enum {
	AWAKE,
	ASLEEP,
	RUNG
};

/*
 * A sender enqueues and then exchanges `state`, and the core exchanges it and then waits. So either
 * the core sees RUNG and does not wait, or the sender sees ASLEEP and writes to `fd`.
 */
static struct bell {
	_Alignas(64) atomic_int state;
	int fd;
	struct spdk_thread_waker waker;
} bells[SPDK_CPUSET_SIZE];

static __thread uint64_t awake_until_ns, busy_ticks;

static struct bell *own_bell(void)
{
	return &bells[spdk_env_get_current_core()];
}

static void ring(struct spdk_thread_waker *waker)
{
	struct bell *bell = opf_container_of(waker, struct bell, waker);

	if (atomic_exchange(&bell->state, RUNG) == ASLEEP)
		eventfd_write(bell->fd, 1);
}

void opf_wake(uint32_t core)
{
	ring(&bells[core].waker);
}

void opf_wake_on_messages(void)
{
	struct spdk_thread_waker *waker = &own_bell()->waker;

	if (!waker->wake)
		waker->wake = ring;
	spdk_thread_set_waker(waker);
}

int opf_sleep_init(int epoll_fd)
{
	/* Edge-triggered, so it need never be read. It stays open, since a sender may be late. */
	struct epoll_event event = {EPOLLIN | EPOLLET, {.ptr = NULL}};
	struct bell *bell = own_bell();

	bell->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return bell->fd < 0 ? -1 : epoll_ctl(epoll_fd, EPOLL_CTL_ADD, bell->fd, &event);
}

void opf_stay_awake(uint64_t until_ns)
{
	awake_until_ns = opf_max(awake_until_ns, until_ns);
}

int opf_sleep_begin(uint64_t now_ns)
{
	struct spdk_thread_stats stats;

	if (now_ns >= awake_until_ns && spdk_thread_get_stats(&stats) == 0 &&
	    stats.busy_tsc != busy_ticks) {
		busy_ticks = stats.busy_tsc;
		opf_stay_awake(now_ns + OPF_STEP_NS);
	}
	if (now_ns < awake_until_ns)
		return 0;
	if (atomic_exchange(&own_bell()->state, ASLEEP) != RUNG)
		return now_ns - awake_until_ns < QUIET_NS ? SHORT_SLEEP_MS : LONG_SLEEP_MS;
	atomic_exchange(&own_bell()->state, AWAKE);
	opf_stay_awake(now_ns + OPF_STEP_NS);
	return 0;
}

void opf_sleep_end(uint64_t now_ns)
{
	if (atomic_exchange(&own_bell()->state, AWAKE) == RUNG)
		opf_stay_awake(now_ns + OPF_STEP_NS);
}
