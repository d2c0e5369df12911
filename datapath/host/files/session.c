/* One process's use of the volume: its lock, its keep-alives, and what a fork does to them. */
#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>

#include "host/files/private.h"
#include "os/thread.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local volatile unsigned depth;
static bool is_started;

int opf_files_lock(void)
{
	if (depth++)
		return -EDEADLK;
	pthread_mutex_lock(&lock);
	return 0;
}

int opf_files_leave(int rc)
{
	if (depth == 1)
		pthread_mutex_unlock(&lock);
	depth--;
	return rc;
}

/* A program may compute for hours between two calls. */
static void *keep_alive(void *unused)
{
	for (;;) {
		sleep(1);
		opf_files_lock();
		opf_disk_keep_alive();
		opf_files_leave(0);
	}
	return unused;
}

static int start_keeping_alive(void)
{
	int rc = opf_thread_start(keep_alive, NULL);

	return rc ? opf_files_fail(rc, "cannot start a thread: %s", strerror(-rc)) : 0;
}

static void before_fork(void)
{
	opf_files_lock();
}

static void in_parent(void)
{
	opf_files_leave(0);
}

static void in_child(void)
{
	opf_files_abandon();
	opf_disk_disconnect();
	opf_files_forget_failures();
	memset(&opf_files_counts, 0, sizeof(opf_files_counts));
	is_started = false;
	opf_files_leave(0);
}

static void watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

int opf_files_enter(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int rc;

	pthread_once(&once, watch_forks);
	if ((rc = opf_files_lock()))
		return rc;
	if (!is_started)
		rc = opf_files_read_settings() ?: start_keeping_alive();
	is_started = !rc;
	return rc ?: opf_disk_connect();
}

void opf_files_sleep(unsigned microseconds)
{
	uint64_t end = opf_clock_ns() + microseconds * OPF_NS_PER_US;
	const struct timespec until = {end / OPF_NS_PER_S, end % OPF_NS_PER_S};

	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
		continue;
}

uint64_t opf_files_random(void)
{
	uint64_t value = 0;

	if (getrandom(&value, sizeof(value), 0) != sizeof(value))
		value = opf_clock_ns() ^ (uint64_t)getpid() << 40;
	return value ?: 1;
}
