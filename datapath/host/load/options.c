#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "host/lib/host.h"
#include "host/load/load.h"
#include "host/size.h"

#define OPEN_LOOP_DEPTH 128
#define MAX_BURST 65536
#define MAX_ZIPF 10

static const char usage[] =
	"Usage: opf-load [OPTION]... --tenant NAME [OPTION]... [--tenant NAME [OPTION]...]...\n"
	"Runs a workload for each tenant from one thread, and prints the results as JSON.\n"
	"\n"
	"  --seconds S         time measured (10)\n"
	"  --warmup S          time before that (1)\n"
	"  --interval S        also report each tenant in steps of this length\n"
	"  --samples N         measure on until the latency tenants together have N I/Os\n"
	"  --until-signal      measure on until SIGUSR1 has come\n"
	"  --start-after FILE  once connected, say so on standard error and wait for FILE\n"
	"  --seed N            of offsets, arrivals, the mix and the data (1)\n"
	"\n"
	"A tenant's options; before the first --tenant they apply to all:\n"
	"  --address HOST      the target (127.0.0.1)\n"
	"  --port N            (4420)\n"
	"  --subnqn NQN        required\n"
	"  --hostnqn NQN, --hostid UUID, --nsid N\n"
	"  --key-file FILE     with the host's DH-HMAC-CHAP key ($OPF_DHCHAP_KEY_FILE)\n"
	"  --ctrl-key-file FILE  with the key that the target must prove\n"
	"                      ($OPF_DHCHAP_CTRL_KEY_FILE)\n"
	"  --tls-key-file FILE  use TLS, with the key in FILE ($OPF_TLS_KEY_FILE)\n"
	"  --class CLASS       latency or throughput (as the target says)\n"
	"  --priority LEVEL    of throughput requests within their tenant: high, medium or low\n"
	"  --pattern PATTERN   read, write, rw, randread, randwrite or randrw (read)\n"
	"  --read-percent N    for rw and randrw (50)\n"
	"  --addresses KIND    of a random pattern: uniform, or zipf:EXPONENT (uniform)\n"
	"  --io-size SIZE      or a mix with percentages, as in 4k/90:128k/10 (4KiB)\n"
	"  --trace FILE        replay these records, and again when they end\n"
	"  --trace-speed N     times its own speed, or max for a closed loop (1)\n"
	"  --fua               write with Force Unit Access\n"
	"  --flush-every N     send a Flush for every N writes that complete\n"
	"  --trim-percent N, --zeroes-percent N\n"
	"                      the share of I/Os that are Deallocate, and Write Zeroes (0)\n"
	"  --clear-size SIZE   what each of those covers (1MiB)\n"
	"  --operation KIND    io; or in its place admin commands, or connect and disconnect (io)\n"
	"  --connections N     I/O queues, each with a controller of its own (1)\n"
	"  --depth N           the most on each connection (1, or 128 in an open loop)\n"
	"  --window N          auto for what the target says, or scan to measure every one (auto)\n"
	"  --rate N            I/Os a second\n"
	"  --arrivals KIND     closed; or with a rate the open loops uniform, poisson and bursts:N\n"
	"                      (uniform for --class latency with a rate, or else closed)\n"
	"  --start S, --stop S its part of the measured time (all, and the warm-up)\n"
	"  --timeout S         for connecting and for each I/O (30)\n"
	"  --reconnect S       when a connection fails, try this long to carry on (not at all)\n"
	"  --fill              first write the whole volume\n"
	"  --scatter           first write every other I/O's worth of the volume\n"
	"  --fragment          after that, write twice as much at random places\n"
	"  --verify            fill, check every read, and read all back at the end\n"
	"  --channel CHANNEL   tcp, shm or auto ($OPF_CHANNEL, or auto)\n"
	"  --copy              on shared memory, keep the buffers outside it\n"
	"  --busy-poll US      sleep after polling this long, or auto; for one connection (never sleep)\n"
	"  --plain             do not offer oPF\n"
	"  --header-digest, --data-digest\n"
	"\n"
	"Writing patterns, traces, trims, zeroes, --fill, --scatter, --fragment and --verify overwrite the volume.\n"
	"Exits with 1 if an I/O failed or was wrong, and with 2 if the run could not start.\n";

#define VALUE(name) {name, required_argument, NULL, 0}
#define FLAG(name) {name, no_argument, NULL, 0}

static const struct option options[] = {
	VALUE("seconds"),	VALUE("warmup"),	 VALUE("seed"),	      VALUE("tenant"),
	VALUE("address"),	VALUE("port"),		 VALUE("subnqn"),     VALUE("hostnqn"),
	VALUE("hostid"),	VALUE("nsid"),		 VALUE("class"),      VALUE("pattern"),
	VALUE("read-percent"),	VALUE("io-size"),	 VALUE("depth"),      VALUE("window"),
	VALUE("rate"),		VALUE("timeout"),	 FLAG("fill"),	      FLAG("verify"),
	FLAG("plain"),		FLAG("header-digest"),	 FLAG("data-digest"), FLAG("help"),
	VALUE("samples"),	VALUE("start-after"),	 FLAG("fragment"),    VALUE("interval"),
	VALUE("connections"),	VALUE("start"),		 VALUE("stop"),	      VALUE("channel"),
	FLAG("copy"),		VALUE("busy-poll"),	 VALUE("reconnect"),  VALUE("key-file"),
	VALUE("ctrl-key-file"), VALUE("tls-key-file"),	 FLAG("fua"),	      VALUE("flush-every"),
	VALUE("trim-percent"),	VALUE("zeroes-percent"), VALUE("clear-size"), VALUE("operation"),
	FLAG("scatter"),	FLAG("until-signal"),	 VALUE("arrivals"),   VALUE("addresses"),
	VALUE("trace"),		VALUE("trace-speed"),	 VALUE("priority"),   {NULL, 0, NULL, 0},
};

void load_die(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	fputs("opf-load: ", stderr);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	va_end(arguments);
	exit(2);
}

void *load_alloc(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory)
		load_die("out of memory");
	return memory;
}

uint64_t load_ns(double seconds)
{
	return seconds * OPF_NS_PER_S + 0.5;
}

static uint64_t integer(const char *name, uint64_t low, uint64_t high)
{
	uint64_t value;
	char *end;

	errno = 0;
	value = strtoull(optarg, &end, 10);
	if (errno || *end || !*optarg || strchr(optarg, '-') || value < low || value > high)
		load_die("--%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
			 name, low, high, optarg);
	return value;
}

static double duration(const char *name, double low)
{
	char *end;
	double value = strtod(optarg, &end);

	if (*end || !*optarg || !(value >= low && value <= 1e6))
		load_die("--%s takes seconds from %g to 1000000, not '%s'", name, low, optarg);
	return value;
}

static uint64_t clear_size(void)
{
	uint64_t value = opf_parse_size(optarg);

	if (value < 512)
		load_die("--clear-size takes a size of 512 or more, such as 64MiB, not '%s'",
			 optarg);
	return value;
}

static double percentage(const char *name)
{
	char *end;
	double value = strtod(optarg, &end);

	if (*end || !*optarg || !(value >= 0 && value <= 100))
		load_die("--%s takes a number from 0 to 100, not '%s'", name, optarg);
	return value;
}

static enum operation operation(void)
{
	if (strcmp(optarg, "io") == 0)
		return OPERATION_IO;
	if (strcmp(optarg, "admin") == 0)
		return OPERATION_ADMIN;
	if (strcmp(optarg, "connect") == 0)
		return OPERATION_CONNECT;
	load_die("--operation takes io, admin or connect, not '%s'", optarg);
}

static unsigned priority(void)
{
	if (strcmp(optarg, "latency") == 0)
		return OPF_LS;
	if (strcmp(optarg, "throughput") == 0)
		return OPF_TC;
	load_die("--class takes latency or throughput, not '%s'", optarg);
}

static unsigned priority_within_tenant(void)
{
	if (strcmp(optarg, "high") == 0)
		return OPF_TC_HIGH;
	if (strcmp(optarg, "medium") == 0)
		return OPF_TC;
	if (strcmp(optarg, "low") == 0)
		return OPF_TC_LOW;
	load_die("--priority takes high, medium or low, not '%s'", optarg);
}

static double trace_speed(void)
{
	char *end;
	double value = strtod(optarg, &end);

	if (strcmp(optarg, "max") == 0)
		return 0;
	if (*end || !(value >= 0.001 && value <= 1e6))
		load_die("--trace-speed takes a number from 0.001 to 1000000, or max, not '%s'",
			 optarg);
	return value;
}

static void set_pattern(struct workload *w)
{
	const char *kind;

	w->random = strncmp(optarg, "rand", 4) == 0;
	kind = w->random ? optarg + 4 : optarg;
	w->reads = strcmp(kind, "read") == 0 || strcmp(kind, "rw") == 0;
	w->writes = strcmp(kind, "write") == 0 || strcmp(kind, "rw") == 0;
	if (!w->reads && !w->writes)
		load_die("--pattern takes read, write, rw or a rand form of them, not '%s'",
			 optarg);
}

/* Whether the argument begins with `prefix`, which is then taken off it. */
static bool take_prefix(const char *prefix)
{
	if (strncmp(optarg, prefix, strlen(prefix)))
		return false;
	optarg += strlen(prefix);
	return true;
}

static void set_arrivals(struct workload *w)
{
	w->arrivals = ARRIVALS_POISSON;
	w->burst = 1;
	if (strcmp(optarg, "closed") == 0)
		w->arrivals = ARRIVALS_CLOSED;
	else if (strcmp(optarg, "uniform") == 0)
		w->arrivals = ARRIVALS_UNIFORM;
	else if (take_prefix("bursts:"))
		w->burst = integer("arrivals bursts", 1, MAX_BURST);
	else if (strcmp(optarg, "poisson"))
		load_die("--arrivals takes closed, uniform, poisson or bursts:N, not '%s'", optarg);
}

static double zipf_exponent(void)
{
	const char *given = optarg;
	double exponent;
	char *end;

	if (strcmp(optarg, "uniform") == 0)
		return 0;
	if (take_prefix("zipf:") && (exponent = strtod(optarg, &end)) > 0 && exponent <= MAX_ZIPF &&
	    !*end)
		return exponent;
	load_die("--addresses takes uniform, or zipf: and a number above 0 and up to %d, not '%s'",
		 MAX_ZIPF, given);
}

static void set_window(struct workload *w)
{
	w->scan = strcmp(optarg, "scan") == 0;
	if (w->scan || strcmp(optarg, "auto") == 0)
		w->connection.window = 0;
	else if (isalpha((unsigned char)*optarg))
		load_die("--window takes a number, auto or scan, not '%s'", optarg);
	else
		w->connection.window = integer("window", 1, 1024);
}

static void set_channel(struct opf_options *c)
{
	c->flags &= ~(OPF_TCP_ONLY | OPF_SHM_ONLY);
	if (strcmp(optarg, "tcp") == 0)
		c->flags |= OPF_TCP_ONLY;
	else if (strcmp(optarg, "shm") == 0)
		c->flags |= OPF_SHM_ONLY;
	else if (strcmp(optarg, "auto"))
		load_die("--channel takes tcp, shm or auto, not '%s'", optarg);
}

static void set_busy_poll(struct workload *w)
{
	bool is_auto = strcmp(optarg, "auto") == 0;

	w->sleeps = true;
	w->connection.poll_us = is_auto ? 0 : integer("busy-poll", 0, 1000000) ?: OPF_POLL_NEVER;
}

#define IS(option) (strcmp(name, option) == 0)

static void set_connection(struct opf_options *c, const char *name)
{
	if (IS("address"))
		c->address = optarg;
	else if (IS("port"))
		c->port = integer(name, 1, UINT16_MAX);
	else if (IS("subnqn"))
		c->subnqn = optarg;
	else if (IS("hostnqn"))
		c->hostnqn = optarg;
	else if (IS("hostid"))
		c->hostid = optarg;
	else if (IS("key-file"))
		c->key_file = optarg;
	else if (IS("ctrl-key-file"))
		c->ctrl_key_file = optarg;
	else if (IS("tls-key-file"))
		c->tls_key_file = optarg;
	else if (IS("nsid"))
		c->nsid = integer(name, 1, UINT32_MAX - 1);
	else if (IS("depth"))
		c->depth = integer(name, 1, 1024);
	else if (IS("timeout"))
		c->timeout_ms = duration(name, 0.1) * 1000;
	else if (IS("reconnect"))
		c->reconnect_ms = duration(name, 0) * 1000;
	else if (IS("channel"))
		set_channel(c);
	else if (IS("plain"))
		c->flags |= OPF_PLAIN;
	else if (IS("header-digest"))
		c->flags |= OPF_HEADER_DIGEST;
	else if (IS("data-digest"))
		c->flags |= OPF_DATA_DIGEST;
}

static void set_workload(struct workload *w, const char *name)
{
	if (IS("class"))
		w->priority = priority();
	else if (IS("priority"))
		w->priority = priority_within_tenant();
	else if (IS("trace"))
		trace_open(&w->trace, optarg);
	else if (IS("trace-speed"))
		w->trace.speed = trace_speed();
	else if (IS("pattern"))
		set_pattern(w);
	else if (IS("read-percent"))
		w->read_percent = integer(name, 0, 100);
	else if (IS("io-size"))
		w->io_size = sizes_parse(&w->sizes, optarg);
	else if (IS("fua"))
		w->fua = true;
	else if (IS("flush-every"))
		w->flush_every = integer(name, 1, UINT32_MAX);
	else if (IS("trim-percent"))
		w->trim_percent = percentage(name);
	else if (IS("zeroes-percent"))
		w->zeroes_percent = percentage(name);
	else if (IS("clear-size"))
		w->clear_size = clear_size();
	else if (IS("operation"))
		w->operation = operation();
	else if (IS("scatter"))
		w->scatter = true;
	else if (IS("rate"))
		w->rate = integer(name, 1, 100000000);
	else if (IS("arrivals"))
		set_arrivals(w);
	else if (IS("addresses"))
		w->zipf = zipf_exponent();
	else if (IS("connections"))
		w->connections = integer(name, 1, 128);
	else if (IS("start"))
		w->start_ns = load_ns(duration(name, 0));
	else if (IS("stop"))
		w->stop_ns = load_ns(duration(name, 0));
	else if (IS("window"))
		set_window(w);
	else if (IS("fragment"))
		w->fragment = true;
	else if (IS("copy"))
		w->copies = true;
	else if (IS("busy-poll"))
		set_busy_poll(w);
	else if (IS("fill"))
		w->fill = true;
	else if (IS("verify"))
		w->verify = true;
	else
		set_connection(&w->connection, name);
}

static void check_times(const struct settings *settings, const struct workload *w, bool open_ended)
{
	if (w->start_ns >= opf_min(w->stop_ns, load_ns(settings->seconds)))
		load_die("%s: --start must be less than --stop and --seconds", w->name);
	if (open_ended && (w->start_ns || w->stop_ns != UINT64_MAX))
		load_die(
			"%s: --start and --stop cannot go with --samples, --until-signal or a scan",
			w->name);
}

static void check_commands(const struct workload *w)
{
	bool clears = w->trim_percent || w->zeroes_percent;

	if (w->trim_percent + w->zeroes_percent > 100)
		load_die("%s: --trim-percent and --zeroes-percent come to more than 100", w->name);
	if (clears && w->verify)
		load_die("%s: --verify cannot go with trims or zeroes", w->name);
	if (w->verify && (w->sizes.count > 1 || w->trace.count))
		load_die("%s: --verify cannot go with a mix of sizes, or with a trace", w->name);
	if ((w->fua || w->flush_every) && !w->writes)
		load_die("%s: --fua and --flush-every need a pattern that writes", w->name);
	if (w->zipf && !w->random)
		load_die("%s: --addresses needs a random pattern", w->name);
	if (w->operation == OPERATION_IO)
		return;
	if (clears || w->writes || w->verify || w->sleeps || w->connection.reconnect_ms)
		load_die("%s: writes, trims, zeroes, --verify, --busy-poll and --reconnect need "
			 "--operation io",
			 w->name);
	/* One place in the admin queue is left for the keep-alive. */
	if (w->operation == OPERATION_ADMIN &&
	    (w->connection.depth >= OPF_ADMIN_DEPTH || w->io_size < OPF_IDENTIFY_SIZE))
		load_die("%s: --operation admin needs a --depth below %d, and an --io-size of 4KiB",
			 w->name, OPF_ADMIN_DEPTH);
}

static void finish_arrivals(struct workload *w)
{
	if (w->trace.count && (w->rate || w->arrivals != ARRIVALS_BY_CLASS || w->flush_every))
		load_die("%s: --trace cannot go with --rate, --arrivals or --flush-every", w->name);
	if (w->trace.speed && w->trace.lap_ns)
		w->arrivals = ARRIVALS_TRACE;
	if (w->arrivals == ARRIVALS_BY_CLASS)
		w->arrivals = w->rate && w->priority == OPF_LS ? ARRIVALS_UNIFORM : ARRIVALS_CLOSED;
	if (w->arrivals != ARRIVALS_CLOSED && !w->rate && !w->trace.count)
		load_die("%s: an open loop needs a --rate", w->name);
	if (!w->connection.depth && w->arrivals != ARRIVALS_CLOSED && w->operation == OPERATION_IO)
		w->connection.depth = OPEN_LOOP_DEPTH;
	w->connection.depth = w->connection.depth ?: 1;
}

static void finish(struct settings *settings)
{
	bool open_ended = settings->samples || settings->until_signal;

	for (size_t i = 0; i < settings->count; i++)
		open_ended |= settings->workloads[i].scan;
	if (!settings->count)
		load_die("name at least one --tenant; see --help");
	for (struct workload *w = settings->workloads; w < settings->workloads + settings->count;
	     w++) {
		if (!w->connection.subnqn)
			load_die("%s: --subnqn is required", w->name);
		if (w->sleeps && (settings->count > 1 || w->connections > 1))
			load_die("%s: with --busy-poll a process has one connection", w->name);
		finish_arrivals(w);
		w->connection.buffer_size = (uint64_t)w->connection.depth * w->io_size;
		check_times(settings, w, open_ended);
		check_commands(w);
		if (w->reads != w->writes)
			w->read_percent = w->reads ? 100 : 0;
	}
}

void load_parse(int argc, char **argv, struct settings *settings)
{
	struct workload defaults = {
		.connection = OPF_OPTIONS(.address = "127.0.0.1"),
		.reads = true,
		.read_percent = 50,
		.trace.speed = 1,
		.clear_size = OPF_MIB,
		.connections = 1,
		.stop_ns = UINT64_MAX,
	};
	struct workload *current = &defaults;
	int index, found;

	*settings = (struct settings){.seconds = 10, .warmup = 1, .seed = 1};
	defaults.io_size = sizes_parse(&defaults.sizes, "4KiB");
	settings->workloads = load_alloc(argc, sizeof(*settings->workloads));
	while ((found = getopt_long(argc, argv, "", options, &index)) == 0) {
		const char *name = options[index].name;

		if (IS("help")) {
			fputs(usage, stdout);
			exit(0);
		} else if (IS("seconds")) {
			settings->seconds = duration(name, 0.001);
		} else if (IS("warmup")) {
			settings->warmup = duration(name, 0);
		} else if (IS("interval")) {
			settings->interval_ns = load_ns(duration(name, 0.001));
		} else if (IS("samples")) {
			settings->samples = integer(name, 0, UINT32_MAX);
		} else if (IS("until-signal")) {
			settings->until_signal = true;
		} else if (IS("start-after")) {
			settings->start_after = optarg;
		} else if (IS("seed")) {
			settings->seed = integer(name, 0, UINT64_MAX);
		} else if (IS("tenant")) {
			current = &settings->workloads[settings->count++];
			*current = defaults;
			current->name = optarg;
		} else {
			set_workload(current, name);
		}
	}
	if (found != -1)
		load_die("see --help");
	if (optind < argc)
		load_die("unexpected argument '%s'; see --help", argv[optind]);
	finish(settings);
}
