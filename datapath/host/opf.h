/*
 * libopf: an NVMe/TCP host with request priorities, for any user on any Linux machine.
 *
 * A host is one controller with one I/O queue on one namespace. It needs no thread of its own:
 * requests are sent, and callbacks fire, inside opf_poll() and opf_wait(). Use a host from one
 * thread at a time, and call one of those two at least every few seconds, for the keep-alive.
 *
 * Against a target that does not speak oPF there are no windows, and requests complete in any
 * order. Priorities then only decide what is sent first, and that TC requests go in batches.
 */
#ifndef OPF_H
#define OPF_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct opf_host;

/* Flags of a connection. */
#define OPF_HEADER_DIGEST 0x1u
#define OPF_DATA_DIGEST 0x2u
#define OPF_PLAIN 0x4u /* Do not offer oPF: be an ordinary NVMe/TCP host. */

/*
 * A host on its target's machine moves to shared memory as it connects, and any other stays on TCP.
 * These insist on one. With neither, the variable OPF_CHANNEL may: `tcp`, `shm` or `auto`.
 */
#define OPF_TCP_ONLY 0x8u
#define OPF_SHM_ONLY 0x10u

/*
 * With `reconnect_ms`: once the new connection is up, every request from before it completes with
 * -ECONNRESET, and is not sent there. `opf_info.reconnects` has risen by then, which it does only
 * inside opf_poll() and opf_wait().
 */
#define OPF_NO_RESEND 0x20u

/* Send TC requests beyond the target's credit too. They then wait in the target. */
#define OPF_NO_CREDIT 0x40u

/* For `poll_us`. */
#define OPF_POLL_NEVER UINT32_MAX

/* Zero or NULL selects the default. Start from OPF_OPTIONS(), which sets `size`. */
struct opf_options {
	size_t size;
	const char *address; /* A name, or an IPv4 or IPv6 address. Required. */
	const char *subnqn;  /* Required. */
	const char *hostnqn; /* Default: made from the host ID. */
	const char *hostid;  /* A UUID. Default: random. */
	uint32_t port;	     /* Default: 4420. */
	uint32_t nsid;	     /* Default: 1. */
	uint32_t depth;	     /* At most 1,024; the target may grant less. Default: 128. */
	uint32_t window;     /* Default: whatever the target says, as it changes. */
	uint32_t flags;
	uint32_t timeout_ms;	/* For connecting, and for each request. Default: 30 s. */
	uint32_t keep_alive_ms; /* How long the target waits for a sign of life. Default: 30 s. */
	uint32_t reserved;
	/* Where targets' sockets may be, parted by colons. Default: $OPF_SHM_FOLDER. */
	const char *shm_folder;
	/* Shared memory for opf_alloc(). Default: `depth` of the largest I/Os, up to 256 MiB. */
	uint64_t buffer_size;
	/* How long opf_wait() polls before it sleeps. Default: chosen by the workload. */
	uint32_t poll_us;
	/*
	 * When the connection fails, connect again and send the outstanding requests again, for
	 * this long. Requests are taken meanwhile, and a thread does the connecting. Default: fail
	 * at once.
	 */
	uint32_t reconnect_ms;
	/*
	 * A file with the host's DH-HMAC-CHAP key, as "DHHC-1:...:". It is read at each connection
	 * to a target that asks. Default: $OPF_DHCHAP_KEY_FILE.
	 */
	const char *key_file;
	/*
	 * A file with the controller's DH-HMAC-CHAP key. With it, a target that does not prove that
	 * key is refused. Default: $OPF_DHCHAP_CTRL_KEY_FILE.
	 */
	const char *ctrl_key_file;
	/*
	 * A file with the host's TLS key, as "NVMeTLSkey-1:...:". With it, every connection uses
	 * TLS or fails. Default: $OPF_TLS_KEY_FILE.
	 */
	const char *tls_key_file;
};

#define OPF_OPTIONS(...) ((struct opf_options){.size = sizeof(struct opf_options), __VA_ARGS__})

/* Returns 0, or a negative errno with a sentence in `why`, which may be NULL. */
int opf_connect(const struct opf_options *options, struct opf_host **host, char *why,
		size_t why_size);

/* Outstanding requests complete with -ECANCELED first. Must not be called from a callback. */
void opf_disconnect(struct opf_host *host);

struct opf_info {
	uint64_t size;	      /* Of the namespace, in bytes. */
	uint64_t completions; /* PDUs received that completed one request or more. */
	uint32_t block_size, max_io_size;
	uint32_t depth, outstanding;
	uint32_t window;  /* In force now. */
	uint32_t has_opf; /* Both ends speak it. */
	/*
	 * From the fair scheduler, as of a recent completion; all 0 without one. TC requests beyond
	 * the credit wait in libopf. The headroom is what the whole device has to spare, in bytes
	 * per second of large reads, or else of large writes.
	 */
	uint64_t credit, read_headroom, write_headroom;
	uint64_t has_shm;    /* Its I/O goes through shared memory. */
	uint64_t copies;     /* Requests there whose buffers were not, and so were copied. */
	const char *why_tcp; /* NULL on shared memory. */
	uint64_t reconnects; /* That have succeeded. */
	uint64_t is_reconnecting;
	uint64_t session; /* Its ID in opf_list_sessions(). It is never 0, and never changes. */
	uint64_t has_tls;
};

/* Pass sizeof(*info) as `size`. */
void opf_get_info(const struct opf_host *host, struct opf_info *info, size_t size);

#define OPF_MAX_SESSIONS 4096

struct opf_sessions {
	/*
	 * Never 0. It changes when the target restarts, exports the volume anew, or ends the last
	 * session's connection. While it is young, absent hosts may be about to reconnect.
	 */
	uint64_t instance, age_ms;
	uint64_t count;
	uint64_t ids[OPF_MAX_SESSIONS]; /* In rising order. */
};

/*
 * Asks the target which of the subsystem's sessions are connected, or still have commands in the
 * device. No command that an absent session has sent so far can take effect any more.
 *
 * It blocks until the target answers. Meanwhile no request is sent, and no callback fires. Returns
 * 0, -ENOTSUP if the target keeps no such list for this host, -ECONNRESET if the connection has
 * failed or is being made again, -EOVERFLOW if the list does not fit, or another negative errno.
 */
int opf_list_sessions(struct opf_host *host, struct opf_sessions *sessions);

/*
 * A buffer of whole pages with any contents, or NULL. On shared memory it is in the region while
 * there is room, and then this host's requests copy nothing. Any buffer works with any host.
 * opf_disconnect() frees those that are left.
 */
void *opf_alloc(struct opf_host *host, size_t size);
void opf_free(struct opf_host *host, void *buffer);

/* Applies from the next window on. 0 follows the target again. Returns 0 or -EINVAL. */
int opf_set_window(struct opf_host *host, uint32_t window);

/*
 * Flags of a request. With neither OPF_LS nor OPF_TC it has its tenant's class.
 *
 * An LS request overtakes all that waits, and completes by itself. TC requests complete a window at
 * a time, in the order of their submission. As always in NVMe, outstanding requests may execute in
 * any order: a Flush covers only the writes that had completed before it was submitted.
 */
#define OPF_LS 0x1u
#define OPF_TC 0x2u
#define OPF_FUA 0x4u /* A write completes only once it is on the medium. */

/*
 * Each of these stands in place of OPF_TC. While a tenant's requests wait for the device, 16 high
 * ones start for every 4 plain TC ones and every low one. They do not change the tenant's share.
 * Such a request completes by itself, and does not wait for credit.
 */
#define OPF_TC_HIGH 0x8u
#define OPF_TC_LOW 0x10u

/*
 * `status` is 0, an NVMe status as (type << 8 | code), or a negative errno if the connection
 * failed, in which case a write may or may not have happened.
 */
typedef void (*opf_callback)(void *argument, int status);

/*
 * Each of these returns a ticket (0 or more), and then `callback`, unless NULL, fires exactly once.
 * Until it does, the buffer belongs to libopf. Or it returns a negative errno, and nothing fires:
 * -EAGAIN if the queue is full, -EINVAL for a range that is not whole blocks or for bad flags,
 * -E2BIG past `max_io_size`, or the error with which the connection failed. Ranges are in bytes.
 */
int opf_read(struct opf_host *host, void *buffer, uint64_t offset, size_t length, unsigned flags,
	     opf_callback callback, void *argument);
int opf_write(struct opf_host *host, const void *buffer, uint64_t offset, size_t length,
	      unsigned flags, opf_callback callback, void *argument);
int opf_flush(struct opf_host *host, unsigned flags, opf_callback callback, void *argument);
/* At most 65,536 blocks. */
int opf_write_zeroes(struct opf_host *host, uint64_t offset, uint64_t length, unsigned flags,
		     opf_callback callback, void *argument);
int opf_deallocate(struct opf_host *host, uint64_t offset, uint64_t length, unsigned flags,
		   opf_callback callback, void *argument);
/* Atomic. Takes two places in the queue, and fails with status 0x285 if `expected` is not there. */
int opf_compare_and_write(struct opf_host *host, const void *expected, const void *buffer,
			  uint64_t offset, size_t length, unsigned flags, opf_callback callback,
			  void *argument);

/*
 * Asks the target to abort a request, whose callback then tells: status 0x007 if it was in time.
 * Returns 0, -ENOENT if the request is not outstanding, -EAGAIN while the host reconnects, or
 * another negative errno.
 */
int opf_abort(struct opf_host *host, int ticket);

/*
 * Sends and receives a batch without blocking, and fires callbacks, which may submit more. Returns
 * the number of requests completed, or a negative errno once the connection has failed and the last
 * callback has fired.
 *
 * While a full window is in flight, TC requests that do not fill another wait for more.
 */
int opf_poll(struct opf_host *host);

/* As opf_poll(), but sleeps until a request completes or `timeout_ms` passes (-1: no limit). */
int opf_wait(struct opf_host *host, int timeout_ms);

/* Sends all that was submitted, as far as the socket and the credit allow. No callback fires. */
int opf_push(struct opf_host *host);

/*
 * A descriptor for an event loop, or a negative errno. Call opf_poll() whenever it is readable, and
 * after submitting. It belongs to the host.
 */
int opf_fd(struct opf_host *host);

/* Why the connection failed, or NULL if it has not, or is being made again. */
const char *opf_error(const struct opf_host *host);

/* Describes a callback's status or a negative errno. */
const char *opf_strstatus(int status);

#ifdef __cplusplus
}
#endif

#endif
