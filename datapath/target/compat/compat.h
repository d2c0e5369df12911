/* All that differs between the releases of SPDK. No other file of the target asks which it has. */
#ifndef OPF_RELEASE_H
#define OPF_RELEASE_H

#include "spdk/bdev_module.h"
#include "spdk/event.h"
#include "spdk/nvmf_transport.h"

/* As "26.05". */
extern const char opf_release[];
extern const bool opf_release_has_dhchap;

/* Before the command line is parsed, which it may change, and after. False refuses it. */
void opf_release_begin_options(struct spdk_app_opts *opts, char **argv);
bool opf_release_end_options(struct spdk_app_opts *opts);

/* Adds the operations whose form differs, and their defaults. */
void opf_release_complete_ops(struct spdk_nvmf_transport_ops *ops);
void opf_release_transport_defaults(struct spdk_nvmf_transport_opts *opts);
/* From the transport's creation to its end, opf_listeners_accept() is called regularly. */
void opf_release_start_accepting(const struct spdk_nvmf_transport_opts *opts);

/* Whether it takes commands; and whether it takes all, having no authentication to finish. */
bool opf_release_qpair_is_active(struct spdk_nvmf_qpair *qpair);
bool opf_release_qpair_is_enabled(const struct spdk_nvmf_qpair *qpair);
int opf_release_qpair_join(struct spdk_nvmf_qpair *qpair, struct spdk_nvmf_poll_group *group);
/* For one without a controller, which lives on. */
void opf_release_qpair_leave(struct spdk_nvmf_qpair *qpair);
void opf_release_qpair_disconnect(struct spdk_nvmf_qpair *qpair);

/* For a request that is used again, and has its one vector set. */
void opf_release_request_exec(struct spdk_nvmf_request *req);

/* From a reactor's event: calls `fn` as one of its SPDK threads, the main one if it has that. */
void opf_release_run_event(void (*fn)(void *argument), void *argument);
/* Where it can be done, has every message to the current SPDK thread call opf_wake(). */
void opf_release_wake_on_messages(void);

int opf_release_bdev_borrow(struct spdk_bdev_desc *desc, struct spdk_io_channel *channel,
			    uint64_t blocks, spdk_bdev_io_completion_cb done, void *argument);
/* From the init of the one module whose fini_start unregisters bdevs, which takes until then. */
void opf_release_bdev_module_awaits(struct spdk_bdev_module *module, bool (*has_none)(void));
void opf_release_bdev_module_ended(void);
void opf_release_nvme_set_timeout(struct spdk_nvme_ctrlr *ctrlr, uint64_t microseconds,
				  spdk_nvme_timeout_cb overdue, void *argument);

#endif
