/* spdk-perf: the driver has SPDK's own TCP transport, which knows no windows. */
#include "host/spdk/perf/perf.h"

const bool g_perf_has_opf = false;

void perf_driver_set_window(struct spdk_nvme_qpair *qpair __attribute__((unused)),
			    uint32_t window __attribute__((unused)))
{
}

bool perf_driver_get_status(struct spdk_nvme_qpair *qpair __attribute__((unused)),
			    struct spdk_nvme_opf_status *status __attribute__((unused)))
{
	return false;
}

void *perf_driver_shared_buffer(struct spdk_nvme_qpair *qpair __attribute__((unused)),
				size_t size __attribute__((unused)))
{
	return NULL;
}
