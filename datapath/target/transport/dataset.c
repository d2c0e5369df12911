/* Where SPDK answers a Dataset Management command with Internal Error, and NVMe does not. */
#include "target/transport/transport.h"

static unsigned range_count(const struct spdk_nvme_cmd *cmd, uint32_t length)
{
	unsigned count = (cmd->cdw10 & UINT8_MAX) + 1;

	return length >= count * sizeof(struct spdk_nvme_dsm_range) ? count : 0;
}

void opf_dataset_drop_empty_ranges(struct spdk_nvme_cmd *cmd, void *data, uint32_t length)
{
	struct spdk_nvme_dsm_range *ranges = data;
	unsigned count = range_count(cmd, length), kept = 0;

	for (unsigned i = 0; i < count; i++) {
		if (ranges[i].length)
			ranges[kept++] = ranges[i];
	}
	if (kept)
		cmd->cdw10 = kept - 1;
	else if (count)
		cmd->cdw11 = 0; /* It asks for nothing. */
}

bool opf_dataset_is_out_of_range(const struct spdk_nvmf_request *nvmf, const struct spdk_bdev *bdev)
{
	const struct spdk_nvme_dsm_range *ranges = nvmf->iov[0].iov_base;
	const struct spdk_nvme_cmd *cmd = &nvmf->cmd->nvme_cmd;

	for (unsigned i = 0; bdev && i < range_count(cmd, nvmf->length); i++) {
		uint64_t blocks = spdk_bdev_get_num_blocks(bdev), first = ranges[i].starting_lba;

		if (first >= blocks || ranges[i].length > blocks - first)
			return true;
	}
	return false;
}
