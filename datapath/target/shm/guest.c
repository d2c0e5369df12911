/* Grants a guest's link the region that it claims in its ivshmem device, for as long as it lives.
 */
#include <sys/epoll.h>

#include "target/shm/mapping.h"
#include "target/transport/transport.h"

static uint16_t begin_claim(struct opf_link *link, const struct opf_cmd *cmd)
{
	struct opf_claim claim = {.pid = cmd->cdw10, .unit = cmd->cdw11};
	struct opf_shm *shm = &link->shm;
	const uint32_t ring_size = shm->offer.ring_size;

	if (!link->core_tenant->has_ivshmem)
		return OPF_CLAIM_POLICY;
	if (claim.pid <= 0 || !claim.unit || claim.unit >= OPF_IVSHMEM_MAX_UNITS || !cmd->cdw12)
		return OPF_SC_INVALID_FIELD;
	memcpy(claim.subnqn, link->identity.subnqn, sizeof(claim.subnqn));
	memcpy(claim.key, shm->offer.key, sizeof(claim.key));
	shm->data_size = (size_t)cmd->cdw12 * OPF_PAGE;
	if (!opf_shm_reserve(link))
		return OPF_CLAIM_RESOURCES;
	shm->mapping =
		opf_mapping_claim(link->core_tenant->id, opf_region_size(ring_size, shm->data_size),
				  opf_region_size(ring_size, 0), &claim);
	if (shm->mapping)
		return OPF_CLAIM_PENDING;
	opf_shm_unreserve(link);
	return OPF_CLAIM_RESOURCES;
}

static uint16_t conclude_claim(struct opf_link *link)
{
	struct epoll_event ended = {EPOLLIN | EPOLLET, {.ptr = &opf_reactor.vm_ended}};
	const struct opf_claim *claim = opf_mapping_outcome(link->shm.mapping);
	uint16_t status = claim->status;

	if (claim->vm >= 0 && epoll_ctl(opf_reactor.epoll_fd, EPOLL_CTL_ADD, claim->vm, &ended))
		status = OPF_CLAIM_RESOURCES;
	if (status)
		opf_shm_end(link);
	link->shm.in_guest = !status;
	return status;
}

/* The guest asks again while the pager works, so that no request waits for a pager. */
static uint16_t answer_claim(struct opf_link *link, const struct opf_cmd *cmd)
{
	const struct opf_shm *shm = &link->shm;

	if (!shm->data_size || shm->in_guest || link->conn.region)
		return OPF_SC_SEQUENCE;
	if (!shm->mapping)
		return begin_claim(link, cmd);
	if (opf_mapping_state(shm->mapping) == OPF_MAPPING_PAGING)
		return OPF_CLAIM_PENDING;
	return conclude_claim(link);
}

void opf_shm_claim(struct opf_request *req)
{
	opf_request_complete(req, answer_claim(opf_link_of_conn(req->conn), &req->cmd), 0);
}

static bool has_lost_its_vm(const struct opf_link *link)
{
	struct pollfd vm = {.events = POLLIN};

	if (!link->shm.in_guest)
		return false;
	vm.fd = opf_mapping_outcome(link->shm.mapping)->vm;
	return poll(&vm, 1, 0) > 0;
}

void opf_shm_end_dead_guests(void)
{
	struct opf_link *link = TAILQ_FIRST(&opf_reactor.links);

	while (link) {
		if (has_lost_its_vm(link)) {
			/* This takes other links off the list too. */
			opf_io_queue_end_controller(link, "its virtual machine has ended");
			link = TAILQ_FIRST(&opf_reactor.links);
		} else {
			link = TAILQ_NEXT(link, link);
		}
	}
}
