/* A link's Authentication Send and Receive commands. SPDK never sees them. */
#include "target/transport/transport.h"

struct opf_link_dhchap {
	struct opf_dhchap_controller controller;
	struct opf_request *send;	      /* The one that the worker has. */
	const struct opf_dhchap_keys *keys[]; /* Each holds its opf_host_keys. */
};

bool opf_link_dhchap_init(struct opf_link *link, size_t count)
{
	struct opf_link_dhchap *dhchap = calloc(1, sizeof(*dhchap) + count * sizeof(*dhchap->keys));

	if (!dhchap)
		return false;
	dhchap->controller.keys = dhchap->keys;
	dhchap->controller.transaction.identity = &link->identity;
	link->auth.dhchap = dhchap;
	return true;
}

void opf_link_dhchap_accept(struct opf_link *link, struct opf_host_keys *keys)
{
	struct opf_link_dhchap *dhchap = link->auth.dhchap;

	dhchap->keys[dhchap->controller.key_count++] = &opf_keys_hold(keys)->dhchap;
}

void opf_link_dhchap_fini(struct opf_link *link)
{
	struct opf_link_dhchap *dhchap = link->auth.dhchap;

	if (!dhchap)
		return;
	for (size_t i = 0; i < dhchap->controller.key_count; i++)
		opf_keys_release(opf_container_of(dhchap->keys[i], struct opf_host_keys, dhchap));
	opf_dhchap_controller_fini(&dhchap->controller);
	free(dhchap);
	link->auth.dhchap = NULL;
}

bool opf_link_dhchap_has_failed(const struct opf_link *link)
{
	const struct opf_link_dhchap *dhchap = link->auth.dhchap;

	return dhchap && !opf_auth_is_busy(&link->auth) &&
	       dhchap->controller.state == OPF_DHCHAP_FAILED && !dhchap->controller.answer_length &&
	       opf_writer_empty(&link->conn.writer);
}

/* A host that has got in may go through the transaction again, which changes nothing. */
static void complete(struct opf_link *link, struct opf_request *req, uint16_t status)
{
	if (link->conn.authenticating && opf_dhchap_has_succeeded(&link->auth.dhchap->controller))
		opf_connect_authenticated(link);
	opf_request_complete(req, status, 0);
}

static void take_message(struct opf_link *link)
{
	struct opf_link_dhchap *dhchap = link->auth.dhchap;

	opf_dhchap_take(&dhchap->controller, dhchap->send->data, dhchap->send->length);
}

static void message_taken(struct opf_link *link)
{
	complete(link, link->auth.dhchap->send, 0);
}

void opf_link_dhchap_execute(struct opf_request *req)
{
	struct opf_link *link = opf_link_of_conn(req->conn);
	struct opf_link_dhchap *dhchap = link->auth.dhchap;
	const uint16_t invalid = OPF_SC_INVALID_FIELD | OPF_DO_NOT_RETRY;

	if (!dhchap || (req->cmd.cdw10 & ~0xffu) != OPF_DHCHAP_PROTOCOL ||
	    req->cmd.cdw11 != req->length)
		return opf_request_complete(req, invalid, 0);
	if (opf_auth_is_busy(&link->auth))
		return opf_request_complete(req, OPF_SC_SEQUENCE, 0);
	if (req->cmd.fabrics_type == OPF_FABRICS_AUTH_SEND) {
		dhchap->send = req;
		return opf_auth_submit(link, take_message, message_taken);
	}
	complete(link, req,
		 opf_dhchap_answer(&dhchap->controller, req->data, req->length) ? 0 : invalid);
}
