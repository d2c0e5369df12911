/*
 * How a link's host proves that it has its keys: by a TLS handshake before its first PDU, and by
 * DH-HMAC-CHAP after its Connect. A worker does the arithmetic of both.
 */
#ifndef OPF_AUTH_H
#define OPF_AUTH_H

#include "auth/tls.h"
#include "target/auth/keys.h"
#include "target/thread/worker.h"

struct opf_link;
struct opf_request;

/* A link's work for the worker. While it is there, the link keeps its socket and its core. */
struct opf_auth_job {
	struct opf_work work;
	void (*run)(struct opf_link *link);  /* On the worker. */
	void (*done)(struct opf_link *link); /* On the link's core. NULL while there is no job. */
	uint32_t core;
};

struct opf_link_auth {
	struct opf_auth_job job;

	struct opf_tls *tls; /* NULL on a plain connection. */
	struct opf_host_keys *tls_keys;
	bool tls_is_for_discovery;
	bool is_established; /* It has turned out to be plain, or its handshake is done. */
	bool missed_data;    /* Some came while the worker had the socket. */
	int handshake_rc;
	const char *handshake_why;

	struct opf_link_dhchap *dhchap; /* NULL unless its host has such a key. */
	bool discovers_only_open; /* Its host has keys, and need not prove one to discovery. */
};

/* job.c */
/* Returns false, and logs why, if this process cannot authenticate hosts. */
bool opf_auth_start(void);
void opf_auth_stop(void);
void opf_auth_submit(struct opf_link *link, void (*run)(struct opf_link *link),
		     void (*done)(struct opf_link *link));
/* Finishes this core's jobs that the worker has done. */
void opf_auth_poll(void);

static inline bool opf_auth_is_busy(const struct opf_link_auth *auth)
{
	return auth->job.done;
}

/* connect.c */
/*
 * On the main core, once the link has the identity of its Connect. Returns the status that refuses
 * it, or 0. It then must authenticate if it has `dhchap`.
 */
uint16_t opf_auth_check_connect(struct opf_link *link);
/* Whether discovery should say that the subsystem requires TLS. On the main core. */
bool opf_auth_requires_tls(const char *subnqn);
void opf_auth_fini(struct opf_link *link);

/* handshake.c */
/* Call it when a link that is not established is readable. Returns whether PDUs are to be read. */
bool opf_handshake_step(struct opf_link *link);

/* dhchap.c */
/* Gives the link room for `count` keys. Returns false without memory. */
bool opf_link_dhchap_init(struct opf_link *link, size_t count);
/* Adds keys, of which the host may prove any. */
void opf_link_dhchap_accept(struct opf_link *link, struct opf_host_keys *keys);
void opf_link_dhchap_fini(struct opf_link *link);
/* Executes an Authentication Send or Receive. */
void opf_link_dhchap_execute(struct opf_request *req);
/* Whether the host has failed, and has been told so. */
bool opf_link_dhchap_has_failed(const struct opf_link *link);

#endif
