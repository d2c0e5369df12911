/* What our patches to SPDK's perf call. Any worker may call any of it, on a tally of its own. */
#ifndef PERF_H
#define PERF_H

#include "spdk/uuid.h"

#include "host/spdk/nvme_opf.h"

/* options.c */
struct perf_options {
	double seconds, warmup;
	const char *hostnqn, *start_after;
	uint32_t io_flags, window;
};

extern struct perf_options g_perf;

/* getopt(), except that it takes -t and our long options itself. It exits on a bad value. */
int perf_getopt(int argc, char **argv, const char *letters);
void perf_usage(void);

/* identity.c: the host that one -r connects as. */
struct perf_host {
	char nqn[SPDK_NVMF_NQN_MAX_LEN + 1];
	struct spdk_uuid id;
	bool has_id;
};

/* The value of `key` in the text of a -r, which ends at white space, or NULL. */
const char *perf_find_key(const char *text, const char *key);
/* spdk_nvme_transport_id_parse(), with the keys hostnqn and hostid. It exits on a bad one. */
int perf_parse_trid(const char *text, struct spdk_nvme_transport_id *trid, struct perf_host *host);
void perf_host_apply(const struct perf_host *host, struct spdk_nvme_ctrlr_opts *opts);
/* Exits if the controller with `opts` is another host's. */
void perf_host_check(const struct perf_host *host, const struct spdk_nvme_transport_id *trid,
		     const struct spdk_nvme_ctrlr_opts *opts);
/* Says who could not attach to what. */
void perf_host_explain(const struct perf_host *host, const struct spdk_nvme_transport_id *trid);

/* tally.c: what we add to the counts of one namespace on one core. */
struct perf_tally {
	bool measuring;
	uint64_t started; /* In SPDK's ticks, as is `heard_at`. */
	double seconds;

	uint64_t errors; /* Of the warm-up and the drain too. */
	char first_error[512];

	bool heard; /* An I/O has ended since perf_watch_silence() last looked. */
	uint64_t heard_at;

	struct spdk_nvme_qpair **qpairs;
	int qpair_count;
	bool has_status, has_shm;
	struct spdk_nvme_opf_status status; /* Once stopped, of the measured time. */
};

/* Gives connected queues their window. They must last until perf_tally_stop(). */
void perf_tally_attach(struct perf_tally *tally, struct spdk_nvme_qpair **qpairs, int count);
/* Moves a task's buffer to the first queue's shared memory, if that has any. */
void perf_tally_place_buffer(struct perf_tally *tally, struct iovec *buffer);
void perf_tally_start(struct perf_tally *tally, uint64_t now);
void perf_tally_stop(struct perf_tally *tally, uint64_t now);
__attribute__((format(printf, 3, 4))) void perf_tally_fail(struct perf_tally *tally, uint64_t count,
							   const char *format, ...);
/* Counts as failed the I/Os that an aborted run leaves `outstanding`. */
void perf_tally_abandon(struct perf_tally *tally, uint64_t outstanding);

/* report.c. nvmeopf's parse_perf() reads these lines. */
void perf_report_begin(void);
/* Returns the exit status that the tally calls for. */
int perf_report(const struct perf_tally *tally, const char *name, unsigned core, uint64_t ios,
		uint32_t io_size);
/* Exits if the run was aborted: a dead connection is not safe to take down. */
void perf_report_end(void);

/* start.c */
void perf_worker_ready(int workers);
/* If not yet, it sleeps for a moment. Exits if the run is aborted before it has started. */
bool perf_may_start(void);

/* watch.c: nothing waits for a dead target. */
void perf_watch_init(uint32_t keep_alive_ms);
__attribute__((format(printf, 1, 2), noreturn)) void perf_die(const char *format, ...);
/* Makes every worker stop without its drain. The first cause is kept. */
__attribute__((format(printf, 1, 2))) void perf_abort(const char *format, ...);
/* The cause, or NULL. */
const char *perf_aborted(void);
/* Aborts if no I/O has ended for too long. */
void perf_watch_silence(struct perf_tally *tally, uint64_t outstanding, const char *name);
/* Around a call that blocks on the target: the process exits if it takes too long. */
void perf_deadline_start(void);
void perf_deadline_stop(void);
/* The pause between polls of the admin queues. */
void perf_admin_sleep(void);

/* driver_opf.c in opf-perf, and driver_stock.c in spdk-perf. */
extern const bool g_perf_has_opf;
void perf_driver_set_window(struct spdk_nvme_qpair *qpair, uint32_t window);
/* Returns false if the driver has none for `qpair`. */
bool perf_driver_get_status(struct spdk_nvme_qpair *qpair, struct spdk_nvme_opf_status *status);
/* NULL unless `qpair` has shared memory. */
void *perf_driver_shared_buffer(struct spdk_nvme_qpair *qpair, size_t size);

#endif
