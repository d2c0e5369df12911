/* One process's use of the volume: its lock, its session in the table, and its background thread.
 */
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "host/files/private.h"
#include "os/thread.h"

#define MAX_TRIES 20
#define TICK_US 250000

struct opf_own_session opf_self;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local volatile unsigned depth;

static struct {
	bool has_settings, has_thread;
	uint64_t epoch; /* Of the connection on which the session was last resumed, or 0. */
	uint64_t instance;
	bool has_unflushed_names, is_failure_recorded;
	bool is_resting; /* The background thread has met an error, and waits for a call. */
	/* What the session has lost while it had no connection. They hold until it is resumed. */
	bool has_lost_holds, has_lost_writes;
	uint64_t last; /* Its `last` at that time. */
} state;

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

int opf_session_doubt(void)
{
	state.epoch = 0;
	return -ERESTART;
}

void opf_session_note_unflushed(void)
{
	state.has_unflushed_names = true;
}

/* The target tells only one flush that it has lost writes, and those may include the log's. */
int opf_session_flush(void)
{
	const uint64_t position = opf_table.position;
	int rc = opf_disk_flush();

	if (rc == -ERESTART)
		return rc;
	opf_files_flushed(rc);
	if (rc) {
		opf_session_doubt();
	} else {
		opf_self.flushed_at = position;
		state.has_unflushed_names = false;
	}
	return rc;
}

int opf_files_sync(void)
{
	return OPF_RUN(opf_session_flush());
}

/* libopf begins a new session only if it could not go on with the old, as after a power cut. */
static void judge_old_session(void)
{
	const struct opf_table_session *old = opf_table_session(&opf_table, opf_self.id);
	const bool is_new = opf_self.id != opf_disk_session();
	const bool is_behind = (old ? old->last : opf_table.position) < state.last;

	if (opf_self.last_before_loss == UINT64_MAX)
		opf_self.last_before_loss = old ? old->last : 0;
	if (is_new || is_behind)
		state.has_lost_holds = state.has_lost_writes = true;
	if (state.has_unflushed_names && (is_behind || (is_new && !old))) {
		opf_files_fail(-EIO, "the target has lost changes to the volume's folders");
		opf_report_job_failure();
		state.has_unflushed_names = false;
	}
}

static int build_resumption(void *unused __attribute__((unused)))
{
	const struct opf_inode *top = opf_table_inode(&opf_table, OPF_ROOT_ID);
	const uint64_t id = opf_disk_session();
	char host[HOST_NAME_MAX + 1] = "", process[128];

	if (!opf_table_session(&opf_table, id))
		state.has_lost_holds = true;
	else if (state.has_lost_holds)
		opf_log_edit(OPF_EDIT(END_SESSION, id));
	gethostname(host, HOST_NAME_MAX);
	snprintf(process, sizeof(process), "%.32s, process %d on %s", program_invocation_short_name,
		 getpid(), host);
	opf_log_edit(OPF_EDIT(SESSION, id, .session.instance = state.instance, .text = process));
	if (!top->is.changed)
		opf_names_touch(top, 0);
	return 0;
}

/* From our record on, no peer can evict us for what the target has told it before. */
static int resume(void)
{
	const struct opf_sessions *listed;
	int rc;

	if (!opf_self.is_resuming)
		state.last = opf_self.last;
	opf_self.is_resuming = true;
	opf_self.flushed_at = 0;
	opf_reads_forget();
	if ((rc = opf_store_load()))
		return opf_store_explain(rc);
	judge_old_session();
	rc = opf_disk_sessions(&listed);
	state.instance = rc ? 0 : listed->instance;
	if ((rc && rc != -ENOTSUP) ||
	    (rc = opf_log_commit(build_resumption, NULL) ?: opf_store_refresh()))
		return rc;
	opf_self.id = opf_disk_session();
	opf_self.is_resuming = false;
	state.epoch = opf_disk_epoch();
	if (state.has_lost_holds)
		opf_files_orphan(state.has_lost_writes);
	state.has_lost_holds = state.has_lost_writes = false;
	return 0;
}

int opf_session_resume(void)
{
	int rc = opf_session_connect();

	return rc || state.epoch == opf_disk_epoch() ? rc : resume();
}

static int build_failure(void *unused __attribute__((unused)))
{
	for (size_t i = 0; i < OPF_TABLE_FAILURES; i++) {
		if (opf_table.failures[i].job == opf_files_settings.job)
			return 0;
	}
	opf_log_edit(OPF_EDIT(FAILURE, opf_files_settings.job, .text = opf_report_why_failed()));
	return 0;
}

/* So that whoever started the job learns of it, on whichever machine. */
static int record_failure(void)
{
	int rc;

	if (!opf_files_has_job_failed() || !opf_files_settings.job || state.is_failure_recorded)
		return 0;
	rc = opf_log_commit(build_failure, NULL);
	state.is_failure_recorded = !rc;
	return rc;
}

int opf_session_prepare(void)
{
	state.is_resting = false;
	return opf_session_resume()		  ?:
		       record_failure()		  ?:
		       opf_files_release_closed() ?:
						    opf_checkpoint_write(false);
}

bool opf_session_repeats(int *rc, unsigned *tries)
{
	if (*rc == -ERESTART && ++*tries == MAX_TRIES)
		*rc = opf_files_fail(-EIO, "the connection keeps failing");
	return *rc == -ERESTART;
}

int opf_files_start(void)
{
	return OPF_RUN(0);
}

/* Returns 1 if there is more to do. */
static int tend(void)
{
	static uint64_t watched_ns;
	int rc = opf_log_catch_up();

	if (!rc && opf_clock_ns() - watched_ns >= OPF_NS_PER_S) {
		watched_ns = opf_clock_ns();
		rc = opf_length_record_buffered() ?: opf_peers_watch();
		if (rc >= 0)
			rc = state.has_unflushed_names ? opf_session_flush() : 0;
	}
	return rc ?: opf_wipe_step();
}

/* A program may compute for hours between two calls. */
static void *run_in_background(void *unused)
{
	for (;;) {
		int rc = 0;

		opf_files_lock();
		if (opf_disk_poll() && opf_self.id && !state.is_resting) {
			rc = opf_session_prepare() ?: tend();
			state.is_resting = rc < 0 && rc != -ERESTART;
		}
		opf_files_leave(0);
		opf_files_sleep(rc > 0 ? 1000 : TICK_US);
	}
	return unused;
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
	opf_files_forget();
	opf_disk_forget();
	opf_report_forget();
	memset(&state, 0, sizeof(state));
	opf_self = (struct opf_own_session){0};
	opf_files_leave(0);
}

static void watch_forks(void)
{
	pthread_atfork(before_fork, in_parent, in_child);
}

int opf_session_connect(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int rc;

	pthread_once(&once, watch_forks);
	if (!state.has_settings && (rc = opf_files_read_settings()))
		return rc;
	state.has_settings = true;
	if (!state.has_thread && (rc = opf_thread_start(run_in_background, NULL)))
		return opf_files_fail(rc, "cannot start a thread: %s", strerror(-rc));
	state.has_thread = true;
	return opf_disk_connect();
}

static int build_end(void *unused __attribute__((unused)))
{
	opf_log_edit(OPF_EDIT(END_SESSION, opf_self.id));
	return 0;
}

static int end_session(void)
{
	int rc = opf_wipe_all() ?: opf_log_commit(build_end, NULL);

	if (rc)
		return rc;
	opf_self = (struct opf_own_session){0};
	opf_session_doubt();
	return state.has_unflushed_names || opf_files_has_job_failed() ? opf_session_flush() : 0;
}

void opf_files_finish(void)
{
	bool has_work;

	if (opf_files_leave(opf_files_lock()))
		return;
	opf_files_close_all();
	/* With nothing at stake, it does not wait for a target that is away. */
	opf_files_lock();
	has_work = opf_self.id && (state.has_unflushed_names || opf_disk_poll());
	opf_files_leave(0);
	if (has_work && OPF_RUN(end_session()) && state.has_unflushed_names)
		opf_report_job_failure();
	opf_files_report();
	opf_files_lock();
	opf_disk_end();
	opf_files_leave(0);
}

void opf_files_report(void)
{
	opf_files_lock();
	if (opf_disk_epoch())
		opf_report_write();
	opf_files_leave(0);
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
	return value >> 1 | UINT64_C(1) << 32;
}

int64_t opf_files_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * OPF_NS_PER_S + now.tv_nsec;
}
