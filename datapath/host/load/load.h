/*
 * opf-load: many tenants' workloads from one thread. docs/reference/load-generator.md has the
 * manual.
 */
#ifndef OPF_LOAD_H
#define OPF_LOAD_H

#include <inttypes.h>
#include <stdio.h>

#include "core/histogram.h"
#include "host/opf.h"
#include "host/zipf.h"

/* What a tenant keeps outstanding. */
enum operation {
	OPERATION_IO,
	OPERATION_ADMIN,
	OPERATION_CONNECT, /* A further controller is set up, and dropped at once. */
};

enum arrival_kind {
	ARRIVALS_BY_CLASS, /* Only while the options are read. */
	ARRIVALS_CLOSED,   /* An I/O is due when there is room for it, and the rate allows. */
	ARRIVALS_UNIFORM,
	ARRIVALS_POISSON, /* Of bursts, which may be single I/Os. */
	ARRIVALS_TRACE,
};

enum io_kind {
	IO_READ,
	IO_WRITE,
	IO_TRIM,
	IO_ZEROES,
	IO_FLUSH,
	IO_ADMIN,
	IO_CONNECT,
	IO_KINDS
};

#define MAX_SIZES 16

/* The sizes of a tenant's reads and writes. */
struct sizes {
	uint32_t count, smallest;
	uint32_t bytes[MAX_SIZES];
	double below[MAX_SIZES]; /* The share of its I/Os that have this size, or an earlier one. */
};

/* One command, as nvmeopf/experiment/traces.py writes it. */
struct trace_record {
	uint64_t time_ns, offset;
	uint32_t length;
	uint16_t kind; /* IO_READ, IO_WRITE, IO_TRIM or IO_FLUSH. */
	uint16_t fua;
};

struct trace {
	const struct trace_record *records;
	uint64_t count;
	uint64_t lap_ns; /* From one start to the next, at its own speed. */
	double speed;	 /* 0 to send each command as soon as there is room. */
};

struct workload {
	const char *name;
	struct opf_options connection;
	unsigned priority; /* The flag of its requests, or 0 for its class on the target. */
	bool reads, writes, random, fua, fill, scatter, fragment, verify, scan;
	bool copies; /* Its buffers are its own, also on shared memory. */
	bool sleeps; /* In opf_wait(). */
	uint32_t read_percent, connections;
	uint32_t io_size; /* The largest. */
	struct sizes sizes;
	struct trace trace; /* If it has records, they take the place of a pattern. */
	enum operation operation;
	uint32_t flush_every; /* Writes, or 0. */
	double trim_percent, zeroes_percent;
	uint64_t clear_size; /* Of a trim or a Write Zeroes. */
	uint64_t rate;	     /* I/Os a second, or 0. */
	enum arrival_kind arrivals;
	uint32_t burst; /* The I/Os that are due together. */
	double zipf;	/* The exponent of its random addresses, or 0 if all are as likely. */
	/* From the start of the measured time. A start of 0 includes the warm-up. */
	uint64_t start_ns, stop_ns;
};

struct settings {
	double seconds, warmup;
	uint64_t seed;
	uint64_t interval_ns; /* The step of the timeline, or 0 for none. */
	uint64_t samples;     /* Measuring goes on until the LS tenants together have this many. */
	bool until_signal;    /* It also goes on until SIGUSR1 has come. */
	const char *start_after;
	struct workload *workloads;
	size_t count;
};

enum phase {
	PHASE_FILL,	/* Writing the whole volume once. */
	PHASE_SCATTER,	/* Writing every other unit. */
	PHASE_FRAGMENT, /* Writing as much again twice, at random places. */
	PHASE_RUN,	/* The workload, whether measured or not. */
	PHASE_CHECK,	/* Reading the whole volume back. */
	PHASE_DRAIN,	/* Submitting nothing. */
};

struct io {
	struct connection *connection;
	uint8_t *buffer;
	uint64_t offset, length;
	uint64_t unit; /* Of the verifier, or the number of an admin command. */
	bool fua;
	uint64_t began_ns; /* When it was submitted, or in an open loop when it was due. */
	enum io_kind kind;
	struct connector *connector; /* With OPERATION_CONNECT. */
	SLIST_ENTRY(io) link;
};

/* One I/O queue, with a depth of its own. */
struct connection {
	struct tenant *tenant;
	struct opf_host *host;
	struct io *ios;
	SLIST_HEAD(, io) idle;
	uint32_t turn; /* The I/O whose connector gets the next step. */
};

struct bucket {
	unsigned index;
	uint64_t count;
};

/* An interval in which something completed. */
struct interval {
	STAILQ_ENTRY(interval) link;
	uint64_t index, sum_ns;
	size_t used;
	struct bucket buckets[];
};

struct timeline {
	uint64_t step_ns, index;
	struct opf_histogram *current;
	STAILQ_HEAD(, interval) past;
};

/* What was seen between the start and the end of the measurement. */
struct measurement {
	uint64_t counts[IO_KINDS], bytes[IO_KINDS], completions;
	uint64_t offered;    /* The I/Os of an open loop that fell due. */
	uint64_t samples;    /* In `latency`: all but the flushes of `flush_every`. */
	uint64_t longest_ns; /* Also of those that were still outstanding at the end. */
	struct opf_histogram latency;
	struct timeline timeline;
};

/* What each unit of the volume should hold. A unit is one I/O's worth. */
struct verifier {
	uint32_t *versions;
	bool *busy;
	uint64_t key;
};

struct arrivals {
	const struct workload *workload;
	uint64_t due_ns; /* Of the next I/O. */
	double fraction_ns;
	uint64_t random;
	uint32_t burst_left;
	uint64_t start_ns, taken; /* Of a trace. */
};

struct tenant {
	const struct workload *workload;
	struct connection *connections;
	struct opf_info info; /* The first connection's, but with the completions of all. */
	/* A unit is its largest I/O as it prepares the volume, and its smallest in the workload. */
	uint64_t units, cursor, seed, random;
	struct zipf zipf;
	struct io *ios;
	uint8_t *buffers; /* NULL if the buffers come from opf_alloc(). */
	uint32_t outstanding;
	uint64_t unflushed, clears;
	double trims_due, zeroes_due; /* In percent of a command. */

	enum phase phase;
	/* In PHASE_RUN: when it may next submit, and when it ends. */
	struct arrivals arrivals;
	uint64_t stop_ns;
	uint64_t measure_from_ns, measure_until_ns;
	struct measurement measured;

	struct verifier verifier;
	uint64_t verified, errors;
	char first_error[256];
};

/* The scanning tenants together, in all the turns of one window. */
struct scanned {
	uint32_t window;
	uint64_t ios, ns;
};

struct scan {
	struct tenant *tenants;
	size_t tenant_count, count;
	struct scanned windows[11], *current; /* Powers of two up to 1,024. */
	uint32_t had_turn;		      /* A bit for each, in this round. */
	bool settled, waited;
	uint64_t depths, random, since_ns, since_ios, seen_ios;
};

/* options.c: exits with a message on bad input. */
void load_parse(int argc, char **argv, struct settings *settings);
__attribute__((noreturn, format(printf, 1, 2))) void load_die(const char *format, ...);
void *load_alloc(size_t count, size_t size);
uint64_t load_ns(double seconds);

/* tenant.c */
/* Connects, or exits with a message. */
void tenant_open(struct tenant *tenant, const struct workload *workload, uint64_t seed,
		 uint64_t step_ns);
void tenant_close(struct tenant *tenant);
void tenant_enter(struct tenant *tenant, enum phase phase);
/* Enters PHASE_RUN, for a measured time that begins at `from_ns`. */
void tenant_run(struct tenant *tenant, uint64_t from_ns);
/* Counts the I/Os of an open loop that were due in the measured time, and are still to be sent. */
void tenant_count_unsent(struct tenant *tenant);
void tenant_update_info(struct tenant *tenant);
uint64_t tenant_reconnects(const struct tenant *tenant);
/* Submits what is due and polls. */
void connection_step(struct connection *connection);
/* Whether it has nothing outstanding and nothing left to submit in its phase. */
bool tenant_done(const struct tenant *tenant);

/* arrivals.c */
void arrivals_start(struct arrivals *arrivals, const struct workload *workload, uint64_t seed,
		    uint64_t start_ns);
/* For an I/O that is due. Returns when that one's latency begins. */
uint64_t arrivals_take(struct arrivals *arrivals, uint64_t now);
/* How many I/Os of an open loop are due between those times, and have not been taken. */
uint64_t arrivals_unsent(const struct arrivals *arrivals, uint64_t from_ns, uint64_t until_ns);

/* sizes.c: a size, or a mix as in fio's bssplit. Returns the largest, or exits with a message. */
uint32_t sizes_parse(struct sizes *sizes, const char *text);
uint32_t sizes_draw(const struct sizes *sizes, uint64_t *random);

/* trace.c: a trace starts again when it ends, and its commands are numbered through all laps. */
void trace_open(struct trace *trace, const char *path);
/* From the start of the replay. */
uint64_t trace_due_ns(const struct trace *trace, uint64_t number);
/* The number of the first command that is due at `ns` or later. */
uint64_t trace_first_from(const struct trace *trace, uint64_t ns);
/* Makes `io` that command, within the volume. */
void trace_command(const struct trace *trace, uint64_t number, const struct opf_info *info,
		   struct io *io);

/* command.c */
bool command_flush_is_due(const struct tenant *tenant);
/* Sets the kind and the range of `io`. The last one of a phase ends the phase. */
void command_choose(struct tenant *tenant, struct io *io);
/* Returns a negative errno if it was not sent. connector_step() tells the end of a connect. */
int command_send(struct io *io, opf_callback done);
/* As in "read at byte 4096". */
void command_describe(const struct io *io, char *text, size_t size);

/* connector.c: connects and disconnects without blocking. Free it while it is not at work. */
struct connector *connector_new(const struct opf_options *options);
void connector_start(struct connector *connector);
/* Goes on as far as it can without waiting. Returns true once, at the end, with 0 or an errno. */
bool connector_step(struct connector *connector, int *status);
const char *connector_error(const struct connector *connector);

/* timeline.c */
void timeline_init(struct timeline *timeline, uint64_t step_ns);
void timeline_fini(struct timeline *timeline);
/* `at_ns` counts from the start of the measured time, and never goes back. */
void timeline_add(struct timeline *timeline, uint64_t at_ns, uint64_t latency_ns);
/* Moves the current interval to the past ones. */
void timeline_close(struct timeline *timeline);
/* Into an empty histogram. */
void interval_expand(const struct interval *interval, struct opf_histogram *histogram);

/* verify.c */
void verifier_init(struct verifier *verifier, uint64_t units, uint64_t key);
void verifier_fini(struct verifier *verifier);
/* Fills `buffer` with the next version of `unit`. */
void verifier_fill(struct verifier *verifier, uint64_t unit, void *buffer, size_t length);
/* After a failed write: the unit may hold anything until it is written again. */
void verifier_forget(struct verifier *verifier, uint64_t unit);
bool verifier_matches(const struct verifier *verifier, uint64_t unit, const void *buffer,
		      size_t length);

/* scan.c */
void scan_init(struct scan *scan, struct tenant *tenants, size_t count, uint64_t seed);
/* Call it after each round of polling in the measured time. */
void scan_step(struct scan *scan, uint64_t now);
/* Whether every window has had a whole turn. */
bool scan_has_all(const struct scan *scan);

/* report.c */
void load_report(FILE *out, uint64_t measured_ns, const struct tenant *tenants, size_t count,
		 const struct scan *scan);

#endif
