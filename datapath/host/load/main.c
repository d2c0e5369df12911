/* The phases of a run, and the order in which tenants are polled. */
#include <stdlib.h>

#include "host/load/load.h"

/* The longest that LS tenants go unpolled between two TC tenants that had nothing to do. */
#define LS_INTERVAL_NS (10 * OPF_NS_PER_US)

struct run {
	struct tenant *tenants;
	size_t count;
	struct tenant **ls, **others;
	size_t ls_count, other_count;
};

static void step_ls(const struct run *run)
{
	for (size_t i = 0; i < run->ls_count; i++)
		tenant_step(run->ls[i]);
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
		tenant_step(run->others[i]);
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

		opf_get_info(t->host, &t->info, sizeof(t->info));
		t->measured.completions = t->info.completions - before;
	}
}

static void measure(const struct run *run, const struct settings *settings)
{
	uint64_t from = opf_clock_ns() + (uint64_t)(settings->warmup * OPF_NS_PER_S);
	uint64_t until = from + (uint64_t)(settings->seconds * OPF_NS_PER_S);

	for (size_t i = 0; i < run->count; i++) {
		run->tenants[i].measure_from_ns = from;
		run->tenants[i].measure_until_ns = until;
	}
	enter(run, PHASE_RUN);
	run_until(run, from);
	count_completions(run);
	run_until(run, until);
	count_completions(run);
	run_to_end(run, PHASE_DRAIN);
	/* Should every tenant have stopped early, what follows is still not measured. */
	for (size_t i = 0; i < run->count; i++)
		run->tenants[i].measure_until_ns = 0;
}

static void open_all(struct run *run, const struct settings *settings)
{
	uint64_t seed = settings->seed;

	run->tenants = load_alloc(settings->count, sizeof(*run->tenants));
	run->ls = load_alloc(settings->count, sizeof(*run->ls));
	run->others = load_alloc(settings->count, sizeof(*run->others));
	for (size_t i = 0; i < settings->count; i++) {
		struct tenant *tenant = &run->tenants[run->count++];

		tenant_open(tenant, &settings->workloads[i], opf_random(&seed));
		if (tenant->workload->priority == OPF_LS)
			run->ls[run->ls_count++] = tenant;
		else
			run->others[run->other_count++] = tenant;
		/* For the keep-alives of those connected so far. */
		step_all(run);
	}
}

int main(int argc, char **argv)
{
	struct settings settings;
	struct run run = {0};
	bool failed = false;

	load_parse(argc, argv, &settings);
	opf_raise_descriptor_limit();
	open_all(&run, &settings);
	run_to_end(&run, PHASE_FILL);
	measure(&run, &settings);
	run_to_end(&run, PHASE_CHECK);
	load_report(stdout, &settings, run.tenants);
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
