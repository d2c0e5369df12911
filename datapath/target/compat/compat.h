/*
 * All that differs between the releases of SPDK. pinned.c implements it for 20.07, and installed.c
 * for 26.01 and 26.05. No other file of the target depends on the release.
 */
#ifndef OPF_COMPAT_H
#define OPF_COMPAT_H

#include "spdk/bdev_module.h"
#include "spdk/event.h"
#include "spdk/nvmf_transport.h"

/* As "26.05". */
extern const char opf_spdk_version[];

/*
 * Call the first before the command line is parsed, and the second after. The first may change
 * `argv`, and the second returns false to refuse the options.
 */
void opf_compat_begin_options(struct spdk_app_opts *opts, char **argv);
bool opf_compat_end_options(struct spdk_app_opts *opts);

/* These fill in the transport's operations and default options that differ by release. */
void opf_compat_complete_ops(struct spdk_nvmf_transport_ops *ops);
void opf_compat_transport_defaults(struct spdk_nvmf_transport_opts *opts);
/* For as long as the transport exists, opf_listeners_schedule_accept() is called regularly. */
void opf_compat_start_accepting(const struct spdk_nvmf_transport_opts *opts);

/* Whether it takes commands. */
bool opf_compat_qpair_is_active(struct spdk_nvmf_qpair *qpair);
int opf_compat_qpair_join(struct spdk_nvmf_qpair *qpair, struct spdk_nvmf_poll_group *group);
/* Takes a queue pair that has no controller out of its poll group, without ending it. */
void opf_compat_qpair_leave(struct spdk_nvmf_qpair *qpair);
/*
 * Whether one that has a controller can leave too, now. If so, opf_compat_qpair_rejoin() puts it
 * into the poll group of another core, from an event of that core's reactor.
 */
bool opf_compat_qpair_can_move(const struct spdk_nvmf_qpair *qpair);
int opf_compat_qpair_rejoin(struct spdk_nvmf_qpair *qpair, struct spdk_nvmf_poll_group *group);
void opf_compat_qpair_disconnect(struct spdk_nvmf_qpair *qpair);

/* Executes a request that may have been used before, and whose one vector is set. */
void opf_compat_request_exec(struct spdk_nvmf_request *req);

/*
 * Call it from a reactor's event. It runs `fn` as an SPDK thread of that reactor: the application
 * thread on the main core, and otherwise the poll group's.
 */
void opf_compat_run_event(void (*fn)(void *argument), void *argument);
/* Where it can be done, has every message to the current SPDK thread call opf_wake(). */
void opf_compat_wake_on_messages(void);

int opf_compat_bdev_zcopy_start(struct spdk_bdev_desc *desc, struct spdk_io_channel *channel,
				uint64_t blocks, spdk_bdev_io_completion_cb done, void *argument);
/*
 * Call it from the init of the one module whose fini_start unregisters bdevs. SPDK's shutdown then
 * waits until `has_none` returns true.
 */
void opf_compat_bdev_module_awaits(struct spdk_bdev_module *module, bool (*has_none)(void));
void opf_compat_bdev_module_ended(void);
void opf_compat_nvme_set_timeout(struct spdk_nvme_ctrlr *ctrlr, uint64_t microseconds,
				 spdk_nvme_timeout_cb overdue, void *argument);

#endif
