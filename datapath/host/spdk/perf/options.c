/* The options that we add to perf. */
#include <getopt.h>

#include "spdk/string.h"

#include "host/spdk/perf/perf.h"

/* In ticks it still fits 64 bits. */
#define MAX_SECONDS 1e8

enum {
	OPT_HOSTNQN = 256,
	OPT_WARMUP,
	OPT_CLASS,
	OPT_WINDOW,
	OPT_START_AFTER
};

struct perf_options g_perf;

void perf_usage(void)
{
	printf("\t[--hostnqn NQN for each -r that has no hostnqn:NQN key; -r also takes hostid:UUID]\n"
	       "\t[--warmup SECONDS before the measured time; it and -t may be fractions]\n"
	       "\t[--start-after FILE: connect, say so, and wait until FILE exists]\n");
	if (g_perf_has_opf)
		printf("\t[--class latency|throughput, default: the tenant's]\n"
		       "\t[--window N requests to a completion, default: the tenant's]\n");
}

static double parse_seconds(const char *option, const char *text, bool may_be_zero)
{
	char *end;
	double seconds = strtod(text, &end);

	if (end == text || *end || !(seconds >= 0 && seconds <= MAX_SECONDS) ||
	    (!seconds && !may_be_zero))
		perf_die("%s must be a number of seconds, %s 0 and at most %.0f, not '%s'", option,
			 may_be_zero ? "at least" : "above", MAX_SECONDS, text);
	return seconds;
}

static void require_opf(const char *option)
{
	if (!g_perf_has_opf)
		perf_die("%s needs opf-perf: SPDK's own TCP driver does not speak oPF", option);
}

static uint32_t parse_class(const char *text)
{
	require_opf("--class");
	if (strcasecmp(text, "latency") == 0)
		return SPDK_NVME_IO_FLAGS_OPF_LS;
	if (strcasecmp(text, "throughput") == 0)
		return SPDK_NVME_IO_FLAGS_OPF_TC;
	perf_die("--class must be latency or throughput, not '%s'", text);
}

static uint32_t parse_window(const char *text)
{
	long window = spdk_strtol(text, 10);

	require_opf("--window");
	if (window < 1 || window > SPDK_NVME_OPF_MAX_WINDOW)
		perf_die("--window must be from 1 to %d, not '%s'", SPDK_NVME_OPF_MAX_WINDOW, text);
	return window;
}

static bool take_option(int option, const char *value)
{
	switch (option) {
	case 't':
		g_perf.seconds = parse_seconds("-t", value, false);
		return true;
	case OPT_WARMUP:
		g_perf.warmup = parse_seconds("--warmup", value, true);
		return true;
	case OPT_HOSTNQN:
		if (!*value || strlen(value) > SPDK_NVMF_NQN_MAX_LEN)
			perf_die("--hostnqn must have 1 to %d bytes", SPDK_NVMF_NQN_MAX_LEN);
		g_perf.hostnqn = value;
		return true;
	case OPT_CLASS:
		g_perf.io_flags = parse_class(value);
		return true;
	case OPT_WINDOW:
		g_perf.window = parse_window(value);
		return true;
	case OPT_START_AFTER:
		if (!*value)
			perf_die("--start-after needs a file name");
		g_perf.start_after = value;
		return true;
	default:
		return false;
	}
}

int perf_getopt(int argc, char **argv, const char *letters)
{
	static const struct option options[] = {
		{"hostnqn", required_argument, NULL, OPT_HOSTNQN},
		{"warmup", required_argument, NULL, OPT_WARMUP},
		{"class", required_argument, NULL, OPT_CLASS},
		{"window", required_argument, NULL, OPT_WINDOW},
		{"start-after", required_argument, NULL, OPT_START_AFTER},
		{0},
	};
	int option;

	do
		option = getopt_long(argc, argv, letters, options, NULL);
	while (take_option(option, optarg));
	return option;
}
