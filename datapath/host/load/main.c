/* The phases of a run, and the order in which tenants are polled. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/load/load.h"

/* The longest that LS tenants go unpolled between two TC tenants that had nothing to do. */
#define LS_INTERVAL_NS (10 * OPF_NS_PER_US)

struct run {
	struct tenant *tenants;
	size_t count;
	struct connection **ls, **others;
	size_t ls_count, other_count;
	struct scan scan;
};

static volatile sig_atomic_t signalled;

static void note_signal(int number)
{
	signalled = number;
}

static void step_ls(const struct run *run)
{
	for (size_t i = 0; i < run->ls_count; i++)
		connection_step(run->ls[i]);
}

/*
 * LS tenants are polled after every batch of another's, whatever the target, so that their latency
 * is the target's doing and not this loop's.
 */
static void step_all(const struct run *run)
{
	uint64_t polled = opf_clock_ns();

	step_ls(run);
	for (size_t i = 0; i < run->other_count; i++) {
		connection_step(run->others[i]);
		if (opf_clock_ns() - polled > LS_INTERVAL_NS && i + 1 < run->other_count) {
			step_ls(run);
			polled = opf_clock_ns();
		}
	}
}

static bool all_done(const struct run *run)
{
	for (size_t i = 0; i < run->count; i++) {
		if (!tenant_done(&run->tenants[i]))
			return false;
	}
	return true;
}

static void enter(const struct run *run, enum phase phase)
{
	for (size_t i = 0; i < run->count; i++)
		tenant_enter(&run->tenants[i], phase);
}

static void run_until(const struct run *run, uint64_t deadline_ns)
{
	while (!all_done(run) && opf_clock_ns() < deadline_ns)
		step_all(run);
}

static void run_to_end(const struct run *run, enum phase phase)
{
	enter(run, phase);
	run_until(run, UINT64_MAX);
}

/* Leaves in each tenant the count of completion PDUs since the call before. */
static void count_completions(const struct run *run)
{
	for (struct tenant *t = run->tenants; t < run->tenants + run->count; t++) {
		uint64_t before = t->info.completions;

		tenant_update_info(t);
		t->measured.completions = t->info.completions - before;
	}
}

static void await_start(const struct run *run, const char *file)
{
	fputs("Ready to start\n", stderr);
	while (access(file, F_OK)) {
		step_all(run);
		usleep(1000);
	}
}

static void set_measured_time(const struct run *run, uint64_t from, uint64_t until)
{
	for (size_t i = 0; i < run->count; i++) {
		run->tenants[i].measure_from_ns = from;
		run->tenants[i].measure_until_ns = until;
	}
}

/* Whether to go on past the time asked for. After an error, more may never come. */
static bool wants_more(const struct run *run, const struct settings *settings)
{
	uint64_t samples = 0;

	for (const struct tenant *t = run->tenants; t < run->tenants + run->count; t++) {
		if (t->errors)
			return false;
		if (t->workload->priority == OPF_LS)
			samples += t->measured.samples;
	}
	return (run->ls_count && samples < settings->samples) || !scan_has_all(&run->scan) ||
	       (settings->until_signal && !signalled);
}

/* Returns the nanoseconds measured. */
static uint64_t measure(struct run *run, const struct settings *settings)
{
	uint64_t from = opf_clock_ns() + load_ns(settings->warmup);
	uint64_t until = from + load_ns(settings->seconds), now;

	set_measured_time(run, from, until);
	for (size_t i = 0; i < run->count; i++)
		tenant_run(&run->tenants[i], from);
	run_until(run, from);
	count_completions(run);
	while (!all_done(run) && (now = opf_clock_ns()) < until) {
		scan_step(&run->scan, now);
		step_all(run);
	}
	if (wants_more(run, settings)) {
		/* The round of polling that crossed `until` was not counted. Nor is its time. */
		uint64_t resumed = opf_clock_ns();

		set_measured_time(run, from + (resumed - until), UINT64_MAX);
		while (wants_more(run, settings)) {
			scan_step(&run->scan, opf_clock_ns());
			step_all(run);
		}
		until += opf_clock_ns() - resumed;
	}
	count_completions(run);
	/* Should every tenant have stopped early, what follows is still not measured. */
	set_measured_time(run, from, opf_min(until, opf_clock_ns()));
	for (size_t i = 0; i < run->count; i++)
		tenant_count_unsent(&run->tenants[i]);
	run_to_end(run, PHASE_DRAIN);
	set_measured_time(run, 0, 0);
	for (size_t i = 0; i < run->count; i++)
		timeline_close(&run->tenants[i].measured.timeline);
	return until - from;
}

/* It goes by the name, so that the tenants of several processes with one seed all differ. */
static uint64_t seed_of(const struct settings *settings, const struct workload *workload)
{
	uint64_t seed = settings->seed;

	for (const char *letter = workload->name; *letter; letter++)
		seed = opf_random(&seed) ^ (unsigned char)*letter;
	return seed;
}

static void open_all(struct run *run, const struct settings *settings)
{
	size_t connections = 0;

	for (size_t i = 0; i < settings->count; i++)
		connections += settings->workloads[i].connections;
	run->tenants = load_alloc(settings->count, sizeof(*run->tenants));
	run->ls = load_alloc(connections, sizeof(*run->ls));
	run->others = load_alloc(connections, sizeof(*run->others));
	for (size_t i = 0; i < settings->count; i++) {
		const struct workload *workload = &settings->workloads[i];
		struct tenant *tenant = &run->tenants[run->count++];

		tenant_open(tenant, workload, seed_of(settings, workload), settings->interval_ns);
		for (uint32_t c = 0; c < workload->connections; c++) {
			if (workload->priority == OPF_LS)
				run->ls[run->ls_count++] = &tenant->connections[c];
			else
				run->others[run->other_count++] = &tenant->connections[c];
		}
		/* Poll, so that the hosts connected so far send their keep-alives. */
		step_all(run);
	}
	scan_init(&run->scan, run->tenants, run->count, settings->seed);
}

int main(int argc, char **argv)
{
	struct settings settings;
	struct run run = {0};
	bool failed = false;
	uint64_t measured_ns;

	load_parse(argc, argv, &settings);
	if (settings.until_signal)
		signal(SIGUSR1, note_signal);
	opf_raise_descriptor_limit();
	open_all(&run, &settings);
	run_to_end(&run, PHASE_FILL);
	run_to_end(&run, PHASE_SCATTER);
	run_to_end(&run, PHASE_FRAGMENT);
	if (settings.start_after)
		await_start(&run, settings.start_after);
	measured_ns = measure(&run, &settings);
	run_to_end(&run, PHASE_CHECK);
	load_report(stdout, measured_ns, run.tenants, run.count, &run.scan);
	if (fflush(stdout))
		load_die("cannot write the results: %m");
	for (struct tenant *t = run.tenants; t < run.tenants + run.count; t++) {
		if (t->errors)
			fprintf(stderr, "opf-load: %s: %s\n", t->workload->name, t->first_error);
		failed |= t->errors > 0;
		tenant_close(t);
	}
	free(run.tenants);
	free(run.ls);
	free(run.others);
	free(settings.workloads);
	return failed;
}
