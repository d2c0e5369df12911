/*
 * Our queue takes one buffer for each command, so a payload in several pieces is copied through a
 * bounce buffer.
 */
#include "host/spdk/driver.h"

static bool nvme_opf_payload_is_read(const struct nvme_request *req)
{
	return opf_cmd_direction((const struct opf_cmd *)&req->cmd) == OPF_DIR_TO_HOST;
}

static int nvme_opf_payload_copy(const struct nvme_opf_slot *slot, bool to_pieces)
{
	const struct nvme_request *req = slot->req;
	const struct nvme_payload *payload = &req->payload;
	uint8_t *flat = slot->data;
	uint32_t length;
	void *piece;

	payload->reset_sgl_fn(payload->contig_or_cb_arg, req->payload_offset);
	for (uint32_t left = req->payload_size; left; left -= length, flat += length) {
		if (payload->next_sge_fn(payload->contig_or_cb_arg, &piece, &length))
			return SPDK_NVME_SC_DATA_SGL_LENGTH_INVALID;
		length = spdk_min(length, left);
		if (length)
			memcpy(to_pieces ? piece : flat, to_pieces ? flat : piece, length);
	}
	return 0;
}

int nvme_opf_payload_map(struct nvme_opf_slot *slot)
{
	const struct nvme_request *req = slot->req;
	const struct nvme_payload *payload = &req->payload;
	uint32_t length;
	int sc;

	if (!req->payload_size)
		return 0;
	/* A fabric has nowhere to put metadata that is apart from its blocks. */
	if (payload->md && req->md_size)
		return SPDK_NVME_SC_INVALID_FIELD;
	if (nvme_payload_type(payload) == NVME_PAYLOAD_TYPE_CONTIG) {
		slot->data = (uint8_t *)payload->contig_or_cb_arg + req->payload_offset;
		return payload->contig_or_cb_arg ? 0 : SPDK_NVME_SC_INVALID_FIELD;
	}
	payload->reset_sgl_fn(payload->contig_or_cb_arg, req->payload_offset);
	if (payload->next_sge_fn(payload->contig_or_cb_arg, &slot->data, &length))
		return SPDK_NVME_SC_DATA_SGL_LENGTH_INVALID;
	if (length >= req->payload_size)
		return 0;

	slot->data = malloc(req->payload_size);
	if (!slot->data)
		return SPDK_NVME_SC_INTERNAL_DEVICE_ERROR;
	sc = nvme_opf_payload_is_read(req) ? 0 : nvme_opf_payload_copy(slot, false);
	if (sc)
		free(slot->data);
	slot->bounced = !sc;
	return sc;
}

int nvme_opf_payload_unmap(const struct nvme_opf_slot *slot, bool succeeded)
{
	int sc = 0;

	if (!slot->bounced)
		return 0;
	if (succeeded && nvme_opf_payload_is_read(slot->req))
		sc = nvme_opf_payload_copy(slot, true);
	free(slot->data);
	return sc;
}
