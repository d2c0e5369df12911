/*
 * oPF in SPDK's NVMe driver. Link libspdk_nvme_opf.a in place of libspdk_nvme.a, and connect with
 * trtype TCP.
 *
 * Wherever spdk/nvme.h takes io_flags, SPDK_NVME_IO_FLAGS_OPF_LS makes the request
 * latency-sensitive and SPDK_NVME_IO_FLAGS_OPF_TC makes it throughput-critical. With neither, it
 * has the class that the target says its tenant has. With both, the call returns -EINVAL and the
 * callback does not fire.
 *
 * Like any use of a qpair, these functions belong to one thread at a time.
 */
#ifndef SPDK_NVME_OPF_H
#define SPDK_NVME_OPF_H

#include "spdk/nvme.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SPDK_NVME_OPF_MAX_WINDOW 1024

struct spdk_nvme_opf_status {
	/* Whether the target speaks oPF. If not, the flags change nothing on the wire. */
	bool negotiated;
	/* The window in force: at most the queue's depth, and 1 without oPF. */
	uint16_t window;
	/* PDUs that completed one request or more, since the qpair last connected. */
	uint64_t completions;
};

/*
 * Sets how many TC requests share a completion, from the next window on and across reconnects. 0,
 * the default, follows the target's advice.
 *
 * Returns 0, -EINVAL past SPDK_NVME_OPF_MAX_WINDOW, or -ENOTSUP if `qpair` is not on TCP.
 */
int spdk_nvme_opf_qpair_set_window(struct spdk_nvme_qpair *qpair, uint32_t window);

/* Returns 0, or -ENOTSUP if `qpair` is not on TCP. */
int spdk_nvme_opf_qpair_get_status(struct spdk_nvme_qpair *qpair,
				   struct spdk_nvme_opf_status *status);

/*
 * An I/O qpair to a target on this machine uses shared memory, unless the variable OPF_CHANNEL is
 * `tcp`. If it is `shm`, a qpair that cannot fails to connect.
 */
bool spdk_nvme_opf_qpair_has_shm(struct spdk_nvme_qpair *qpair);

/*
 * A buffer that requests on `qpair` need not copy, while its shared memory has room and until it
 * reconnects. It is not fit for DMA, and ends with the qpair. NULL if `qpair` is not on TCP, or
 * there is no memory.
 */
void *spdk_nvme_opf_qpair_alloc(struct spdk_nvme_qpair *qpair, size_t size);
void spdk_nvme_opf_qpair_free(struct spdk_nvme_qpair *qpair, void *buffer);

#ifdef __cplusplus
}
#endif

#endif
