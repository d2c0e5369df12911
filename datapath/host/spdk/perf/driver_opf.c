/* opf-perf: the driver has our transport. */
#include "host/spdk/perf/perf.h"

const bool g_perf_has_opf = true;

void perf_driver_set_window(struct spdk_nvme_qpair *qpair, uint32_t window)
{
	if (window && spdk_nvme_opf_qpair_set_window(qpair, window))
		perf_die("--window needs trtype:TCP");
}

bool perf_driver_get_status(struct spdk_nvme_qpair *qpair, struct spdk_nvme_opf_status *status)
{
	return spdk_nvme_opf_qpair_get_status(qpair, status) == 0;
}

void *perf_driver_shared_buffer(struct spdk_nvme_qpair *qpair, size_t size)
{
	return spdk_nvme_opf_qpair_has_shm(qpair) ? spdk_nvme_opf_qpair_alloc(qpair, size) : NULL;
}
