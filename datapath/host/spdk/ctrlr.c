/* Controllers, and the table that makes this the driver's transport "TCP". */
#include "host/spdk/driver.h"

/* The driver lowers it to the controller's limit. This is 65,536 blocks of 512 bytes. */
#define MAX_TRANSFER (32 * OPF_MIB)

static int nvme_opf_ctrlr_destruct(struct spdk_nvme_ctrlr *ctrlr)
{
	if (ctrlr->adminq)
		nvme_opf_qpair_delete(ctrlr, ctrlr->adminq);
	nvme_ctrlr_destruct_finish(ctrlr);
	nvme_ctrlr_free_processes(ctrlr);
	free(ctrlr);
	return 0;
}

static int nvme_opf_ctrlr_connect(struct spdk_nvme_ctrlr *ctrlr)
{
	uint32_t entries = ctrlr->opts.admin_queue_size;
	union spdk_nvme_cap_register cap;
	union spdk_nvme_vs_register vs;
	int rc;

	ctrlr->adminq = nvme_opf_qpair_create(ctrlr, 0, entries, SPDK_NVME_QPRIO_URGENT, entries);
	if (!ctrlr->adminq)
		return -ENOMEM;
	rc = nvme_transport_ctrlr_connect_qpair(ctrlr, ctrlr->adminq);
	rc = rc ?: nvme_ctrlr_get_cap(ctrlr, &cap);
	rc = rc ?: nvme_ctrlr_get_vs(ctrlr, &vs);
	rc = rc ?: nvme_ctrlr_add_process(ctrlr, NULL);
	if (!rc)
		nvme_ctrlr_init_cap(ctrlr, &cap, &vs);
	return rc;
}

static struct spdk_nvme_ctrlr *nvme_opf_ctrlr_construct(const struct spdk_nvme_transport_id *trid,
							const struct spdk_nvme_ctrlr_opts *opts,
							void *devhandle __attribute__((unused)))
{
	struct spdk_nvme_ctrlr *ctrlr;

	if (opts->src_addr[0] || opts->src_svcid[0]) {
		SPDK_ERRLOG("src_addr and src_svcid are not supported\n");
		return NULL;
	}
	ctrlr = calloc(1, sizeof(*ctrlr));
	if (!ctrlr)
		return NULL;
	ctrlr->trid = *trid;
	ctrlr->opts = *opts;
	if (nvme_ctrlr_construct(ctrlr)) {
		free(ctrlr);
		return NULL;
	}
	if (nvme_opf_ctrlr_connect(ctrlr)) {
		nvme_opf_ctrlr_destruct(ctrlr);
		return NULL;
	}
	return ctrlr;
}

static struct spdk_nvme_qpair *
nvme_opf_ctrlr_create_io_qpair(struct spdk_nvme_ctrlr *ctrlr, uint16_t qid,
			       const struct spdk_nvme_io_qpair_opts *opts)
{
	uint32_t entries = spdk_min(opts->io_queue_size, ctrlr->cap.bits.mqes + 1u);

	if (ctrlr->cdata.maxcmd)
		entries = spdk_min(entries, ctrlr->cdata.maxcmd + 1u);
	return nvme_opf_qpair_create(ctrlr, qid, entries, opts->qprio, opts->io_queue_requests);
}

static uint32_t nvme_opf_ctrlr_max_transfer(struct spdk_nvme_ctrlr *ctrlr __attribute__((unused)))
{
	return MAX_TRANSFER;
}

static uint16_t nvme_opf_ctrlr_max_sges(struct spdk_nvme_ctrlr *ctrlr __attribute__((unused)))
{
	return UINT16_MAX;
}

/* These two are for PCIe's rings. Connect has done all that a fabric needs. */
static int nvme_opf_ctrlr_enable(struct spdk_nvme_ctrlr *ctrlr __attribute__((unused)))
{
	return 0;
}

static int nvme_opf_qpair_reset(struct spdk_nvme_qpair *qpair __attribute__((unused)))
{
	return 0;
}

static const struct spdk_nvme_transport_ops nvme_opf_ops = {
	/* Under another name the driver would neither probe it nor size its capsules. */
	.name = "TCP",
	.type = SPDK_NVME_TRANSPORT_TCP,

	.ctrlr_scan = nvme_fabric_ctrlr_scan,
	.ctrlr_get_reg_4 = nvme_fabric_ctrlr_get_reg_4,
	.ctrlr_get_reg_8 = nvme_fabric_ctrlr_get_reg_8,
	.ctrlr_set_reg_4 = nvme_fabric_ctrlr_set_reg_4,
	.ctrlr_set_reg_8 = nvme_fabric_ctrlr_set_reg_8,

	.ctrlr_construct = nvme_opf_ctrlr_construct,
	.ctrlr_enable = nvme_opf_ctrlr_enable,
	.ctrlr_get_max_xfer_size = nvme_opf_ctrlr_max_transfer,
	.ctrlr_get_max_sges = nvme_opf_ctrlr_max_sges,
	.ctrlr_destruct = nvme_opf_ctrlr_destruct,

	.ctrlr_create_io_qpair = nvme_opf_ctrlr_create_io_qpair,
	.ctrlr_connect_qpair = nvme_opf_qpair_connect,
	.qpair_reset = nvme_opf_qpair_reset,
	.qpair_process_completions = nvme_opf_qpair_poll,
	.ctrlr_disconnect_qpair = nvme_opf_qpair_disconnect,
	.ctrlr_delete_io_qpair = nvme_opf_qpair_delete,

	.qpair_submit_request = nvme_opf_request_submit,
	.qpair_iterate_requests = nvme_opf_requests_iterate,
	.qpair_abort_reqs = nvme_opf_requests_abort,
	.admin_qpair_abort_aers = nvme_opf_requests_abort_aers,

	.poll_group_create = nvme_opf_group_create,
	.poll_group_add = nvme_opf_group_add,
	.poll_group_connect_qpair = nvme_opf_group_move,
	.poll_group_process_completions = nvme_opf_group_poll,
	.poll_group_disconnect_qpair = nvme_opf_group_move,
	.poll_group_remove = nvme_opf_group_remove,
	.poll_group_destroy = nvme_opf_group_destroy,
};

SPDK_NVME_TRANSPORT_REGISTER(opf, &nvme_opf_ops)
