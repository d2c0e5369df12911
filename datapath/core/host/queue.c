#include "core/host/queue.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The rest of a command ID counts the slot's uses, so that a late Abort cannot hit a newer one. */
#define SLOT_MASK 0x7ff
_Static_assert(OPF_MAX_DEPTH <= SLOT_MASK, "ID 0xffff is reserved");

#define PLAIN_BATCH_BYTES (128 * OPF_KIB)
#define UNPLUGGED "the ivshmem device was unplugged"

static struct opf_queue *queue_of(struct opf_reader *reader)
{
	return opf_container_of(reader, struct opf_queue, reader);
}

uint16_t opf_queue_window(const struct opf_queue *queue)
{
	uint16_t window = queue->window ?: queue->advice & OPF_ADVICE_WINDOW;

	window = opf_min(window ?: OPF_DEFAULT_WINDOW, queue->depth);
	/*
	 * Two windows must fit in the credit, so that the device works on one while the other is
	 * answered.
	 */
	if (queue->credit && !queue->ignores_credit && queue->credit < queue->depth)
		window = opf_min(window, (queue->credit + 1) / 2);
	return queue->opf ? window : 1;
}

/* Submitting */

static void send_capsule(struct opf_queue *queue, struct opf_command *command)
{
	opf_writer_push(&queue->writer, &command->capsule_out, command->data,
			queue->region ? 0 : command->moved, command->urgent);
}

/* Only closed windows are ever sent, so the target never waits for a drain from this host. */
static void send_window(struct opf_queue *queue, uint16_t count)
{
	queue->staged_count -= count;
	while (count--) {
		struct opf_command *command = STAILQ_FIRST(&queue->staged);

		STAILQ_REMOVE_HEAD(&queue->staged, link);
		command->staged = false;
		if (command->in_window) {
			command->capsule_out.pdu.common.flags |= count ? 0 : OPF_PDU_DRAIN;
			STAILQ_INSERT_TAIL(&queue->sent, command, link);
			queue->unanswered++;
		}
		send_capsule(queue, command);
	}
}

/*
 * How many TC commands of `length` bytes are sent together. A target without oPF gains from batches
 * too, which makes them part of a fair baseline.
 */
static uint32_t batch_size(const struct opf_queue *queue, uint32_t length)
{
	uint32_t most = PLAIN_BATCH_BYTES / opf_max(length, PLAIN_BATCH_BYTES / OPF_DEFAULT_WINDOW);

	return queue->opf ? opf_queue_window(queue) : opf_min(most, queue->depth / 4u);
}

/*
 * A window is no larger than the credit, and what has been sent is answered without further
 * commands. So a window that waits for credit always gets it in the end.
 */
static bool has_credit(const struct opf_queue *queue, uint32_t count)
{
	return !queue->credit || queue->ignores_credit ||
	       queue->unanswered + count <= queue->credit;
}

static void send_full_windows(struct opf_queue *queue, uint32_t size)
{
	size = size ?: 1;
	while (queue->staged_count >= size && has_credit(queue, size))
		send_window(queue, size);
}

void opf_queue_flush(struct opf_queue *queue, bool force)
{
	const struct opf_command *first = STAILQ_FIRST(&queue->staged);
	uint32_t size;

	if (!first)
		return;
	size = batch_size(queue, first->length);
	send_full_windows(queue, size);
	if ((force || (uint32_t)(queue->tc_active - queue->staged_count) < size) &&
	    has_credit(queue, queue->staged_count))
		send_window(queue, queue->staged_count);
}

static enum opf_priority resolve(const struct opf_queue *queue, enum opf_priority priority)
{
	if (priority > OPF_PRIORITY_TC && !queue->has_priorities)
		return OPF_PRIORITY_TC;
	if (priority != OPF_PRIORITY_TENANT || !queue->opf)
		return priority;
	return queue->advice & OPF_ADVICE_LATENCY ? OPF_PRIORITY_LS : OPF_PRIORITY_TC;
}

void opf_queue_share(struct opf_queue *queue, const struct opf_region *region)
{
	queue->region = region;
	queue->reader.digests = queue->writer.digests = queue->writer.pda = 0;
}

static void place_data(struct opf_queue *queue, struct opf_command *command)
{
	struct opf_cmd *cmd = &command->capsule_out.pdu.command.cmd;
	const struct opf_region *region = queue->region;
	size_t slot_size = opf_queue_slot_size(queue);

	cmd->sgl_type = OPF_SGL_SHARED;
	cmd->sgl_offset = (uintptr_t)command->data - (uintptr_t)region->data;
	command->moved = command->solicited = command->length;
	if (opf_region_holds(region, cmd->sgl_offset, command->length))
		return;
	/*
	 * The data is too long for its slot. The offset is then out of range, so the target fails
	 * the command.
	 */
	cmd->sgl_offset = region->data_size;
	if (command->length > slot_size)
		return;
	cmd->sgl_offset = (command - queue->commands) * slot_size;
	command->slot = region->data + cmd->sgl_offset;
	queue->copies++;
	if (command->direction == OPF_DIR_TO_TARGET && !opf_region_is_unplugged(region))
		memcpy(command->slot, command->data, command->length);
}

static void describe_data(struct opf_queue *queue, struct opf_command *command)
{
	struct opf_cmd *cmd = &command->capsule_out.pdu.command.cmd;
	bool in_capsule =
		command->direction == OPF_DIR_TO_TARGET && command->length &&
		command->length <= (cmd->opcode == OPF_OP_FABRICS ? OPF_ADMIN_CAPSULE_DATA :
								    queue->capsule_size);

	cmd->flags |= OPF_CMD_USES_SGL;
	cmd->sgl_offset = 0;
	cmd->sgl_length = command->length;
	cmd->sgl_type = in_capsule ? OPF_SGL_IN_CAPSULE : OPF_SGL_TRANSPORT;
	command->moved = command->solicited = in_capsule ? command->length : 0;
	command->slot = NULL;
	if (queue->region && command->length)
		place_data(queue, command);
}

/* Takes the first spare command. */
static struct opf_command *prepare(struct opf_queue *queue, const struct opf_cmd *cmd, void *data,
				   uint32_t length, enum opf_priority priority)
{
	struct opf_command *command = STAILQ_FIRST(&queue->spare);
	static const uint8_t flags[] = {
		[OPF_PRIORITY_LS] = OPF_PDU_LS,
		[OPF_PRIORITY_TC] = OPF_PDU_TC,
		[OPF_PRIORITY_HIGH] = OPF_PDU_HIGH,
		[OPF_PRIORITY_LOW] = OPF_PDU_LOW,
	};
	bool fused = cmd->flags & OPF_CMD_FUSE_MASK;
	/* Fused commands must be adjacent: no window may part them, and nothing may overtake. */
	enum opf_priority own = fused ? OPF_PRIORITY_TENANT : resolve(queue, priority);
	bool ls = own == OPF_PRIORITY_LS, tc = own == OPF_PRIORITY_TC;

	STAILQ_REMOVE_HEAD(&queue->spare, link);
	queue->active++;
	command->cid += SLOT_MASK + 1;
	command->data = data;
	command->direction = opf_cmd_direction(cmd);
	command->length = command->direction == OPF_DIR_NONE ? 0 : length;
	command->priority = priority;
	command->age_ms = 0;
	command->lost_ns = 0;
	command->result = 0;
	command->active = true;
	command->answered = command->corrupt = command->unsent = false;
	command->exact = cmd->opcode == OPF_OP_READ || command->direction == OPF_DIR_TO_TARGET;
	command->tc = command->staged = tc;
	queue->tc_active += tc;
	command->ls = ls;
	queue->ls_active += ls;
	command->in_window = tc && queue->opf;
	command->urgent = fused || ls;
	command->capsule_out.pdu.command = (struct opf_pdu_command){
		.common = {.type = OPF_PDU_COMMAND, .flags = queue->opf ? flags[own] : 0},
		.cmd = *cmd,
	};
	command->capsule_out.pdu.command.cmd.cid = command->cid;
	return command;
}

static void start(struct opf_queue *queue, struct opf_command *command)
{
	describe_data(queue, command);
	if (!command->staged)
		return send_capsule(queue, command);
	STAILQ_INSERT_TAIL(&queue->staged, command, link);
	queue->staged_count++;
	send_full_windows(queue, batch_size(queue, command->length));
}

static void finish_at_once(struct opf_queue *queue, struct opf_command *command, int status)
{
	command->answered = true;
	command->status = status;
	STAILQ_INSERT_TAIL(&queue->done, command, link);
}

struct opf_command *opf_queue_submit(struct opf_queue *queue, const struct opf_cmd *cmd, void *data,
				     uint32_t length, enum opf_priority priority)
{
	struct opf_command *command;

	if (STAILQ_EMPTY(&queue->spare) || (queue->error && !queue->holds))
		return NULL;
	command = prepare(queue, cmd, data, length, priority);
	if ((command->unsent = queue->error))
		finish_at_once(queue, command, queue->error);
	else
		start(queue, command);
	return command;
}

void opf_queue_take_over(struct opf_queue *queue, struct opf_queue *from)
{
	struct opf_command *old, *command;

	/* Carry on with the old queue's IDs, so that none is used again soon. */
	for (uint16_t slot = 0; slot < from->depth; slot++)
		queue->commands[slot].cid = from->commands[slot].cid;
	STAILQ_FOREACH(old, &from->done, link) {
		const struct opf_cmd *cmd = &old->capsule_out.pdu.command.cmd;

		command = &queue->commands[old - from->commands];
		command->cid -= SLOT_MASK + 1;
		STAILQ_REMOVE(&queue->spare, command, opf_command, link);
		STAILQ_INSERT_HEAD(&queue->spare, command, link);
		prepare(queue, cmd, old->data, old->length, old->priority);
		command->callback = old->callback;
		command->argument = old->argument;
		command->mark = old->mark;
		command->lost_ns = old->lost_ns;
		if (cmd->flags & OPF_CMD_FUSE_MASK && !old->unsent)
			finish_at_once(queue, command, old->status);
		else
			start(queue, command);
	}
}

/* Completing */

static void answer(struct opf_command *command, int status)
{
	if (!status && (command->corrupt || (command->exact && command->moved < command->length)))
		status = OPF_SC_TRANSPORT;
	if (!status && command->slot && command->direction == OPF_DIR_TO_HOST)
		memcpy(command->data, command->slot, command->length);
	command->answered = true;
	command->status = status;
}

/* The caller gets its buffer back only when the writer has let go of it too. */
static bool is_settled(const struct opf_command *command)
{
	return command->answered && !command->capsule_out.queued && !command->data_out.queued;
}

/*
 * Moves `command` to `done` if it is settled. TC commands get there in the order of their
 * submission.
 */
static void deliver(struct opf_queue *queue, struct opf_command *command)
{
	if (!command->in_window) {
		if (is_settled(command))
			STAILQ_INSERT_TAIL(&queue->done, command, link);
		return;
	}
	while ((command = STAILQ_FIRST(&queue->sent)) && is_settled(command)) {
		STAILQ_REMOVE_HEAD(&queue->sent, link);
		queue->unanswered--;
		STAILQ_INSERT_TAIL(&queue->done, command, link);
	}
}

bool opf_queue_reap(struct opf_queue *queue, struct opf_outcome *outcome)
{
	struct opf_command *command = opf_queue_next_done(queue);

	if (!command)
		return false;
	STAILQ_REMOVE_HEAD(&queue->done, link);
	*outcome = (struct opf_outcome){command->callback, command->argument, command->status,
					command->result};
	command->active = false;
	queue->active--;
	queue->tc_active -= command->tc;
	queue->ls_active -= command->ls;
	STAILQ_INSERT_HEAD(&queue->spare, command, link);
	return true;
}

/* Any status or data that has not been reaped may have been read after the unplugging. */
static void revoke_answers(struct opf_queue *queue, int error)
{
	for (struct opf_command *c = queue->commands; c < queue->commands + queue->depth; c++) {
		if (c->active && c->answered)
			c->status = error;
	}
}

bool opf_queue_check_region(struct opf_queue *queue)
{
	if (!opf_region_is_unplugged(queue->region))
		return true;
	opf_queue_fail(queue, -ECONNRESET, UNPLUGGED);
	return false;
}

void opf_queue_fail(struct opf_queue *queue, int error, const char *why)
{
	if (queue->error)
		return;
	if (queue->region && opf_region_is_unplugged(queue->region)) {
		error = -ECONNRESET;
		why = UNPLUGGED;
		revoke_answers(queue, error);
	}
	queue->error = error;
	queue->why = why;
	if (queue->failed)
		queue->failed(queue);
	opf_reader_stop(&queue->reader);
	send_window(queue, queue->staged_count);
	opf_writer_clear(&queue->writer);
	for (struct opf_command *c = queue->commands; c < queue->commands + queue->depth; c++) {
		if (!c->active || is_settled(c))
			continue;
		c->capsule_out.queued = c->data_out.queued = false;
		if (!c->answered || !c->status)
			answer(c, error);
		deliver(queue, c);
	}
}

void opf_queue_give_up(struct opf_queue *queue, int error, const char *why)
{
	struct opf_command *command;

	if (opf_queue_is_holding(queue)) {
		STAILQ_FOREACH(command, &queue->done, link)
			command->status = command->status < 0 ? error : command->status;
		queue->error = error;
		queue->why = why;
	}
	queue->holds = false;
	opf_queue_fail(queue, error, why);
}

void opf_queue_check_timeouts(struct opf_queue *queue, uint32_t elapsed_ms, uint32_t timeout_ms)
{
	for (uint16_t slot = 0; queue->active && slot < queue->depth; slot++) {
		struct opf_command *command = &queue->commands[slot];

		if (!command->active || command->untimed)
			continue;
		/*
		 * The first check may come just after the submission, so its time does not count.
		 */
		command->age_ms += command->age_ms ? elapsed_ms : 1;
		if (command->age_ms - 1 > timeout_ms)
			opf_queue_fail(queue, -ETIMEDOUT, "the target did not answer in time");
	}
}

void opf_queue_restart_timeouts(struct opf_queue *queue)
{
	for (uint16_t slot = 0; slot < queue->depth; slot++)
		queue->commands[slot].age_ms = 0;
}

/* Receiving. Nothing that the target sends is trusted. */

static void *fail(struct opf_queue *queue, enum opf_fatal status, const char *why)
{
	bool torn = queue->writer.written;

	opf_queue_fail(queue, -EPROTO, why);
	if (!torn)
		opf_writer_terminate(&queue->writer, &queue->control_out, OPF_PDU_H2C_TERM, status,
				     &queue->reader.pdu);
	return NULL;
}

struct opf_command *opf_queue_pending(struct opf_queue *queue, uint16_t cid)
{
	uint16_t slot = cid & SLOT_MASK;
	struct opf_command *command = slot < queue->depth ? &queue->commands[slot] : NULL;

	return command && command->active && command->cid == cid && !command->answered ? command :
											 NULL;
}

/* The command that the target names. If there is none, the queue has failed. */
static struct opf_command *find(struct opf_queue *queue, uint16_t cid)
{
	struct opf_command *command = opf_queue_pending(queue, cid);

	if (command && !command->staged)
		return command;
	return fail(queue, OPF_FATAL_HEADER_FIELD,
		    "the target named a command that is not pending");
}

static void *init_header(struct opf_queue *queue, const struct opf_pdu_init *init)
{
	if (init->version || init->pda > OPF_MAX_PDA || init->limit < 4 * OPF_KIB)
		return fail(queue, OPF_FATAL_HEADER_FIELD, "malformed ICResp");
	if (init->digests != queue->init.digests)
		return fail(queue, OPF_FATAL_PARAMETER, "the target chose other digests");
	queue->negotiated = true;
	queue->opf = queue->init.magic == OPF_MAGIC && init->magic == OPF_MAGIC;
	queue->has_credits = queue->opf && init->features & OPF_FEATURE_CREDITS;
	queue->can_share = queue->opf && init->features & OPF_FEATURE_SHM;
	queue->has_marks = queue->opf && init->features & OPF_FEATURE_MARKS;
	queue->has_priorities = queue->opf && init->features & OPF_FEATURE_PRIORITIES;
	queue->max_data_pdu = init->limit;
	queue->reader.digests = queue->writer.digests = init->digests;
	queue->writer.pda = init->pda;
	return NULL;
}

static void take_advice(struct opf_queue *queue, struct opf_command *command,
			const struct opf_cpl *cpl)
{
	queue->advice = cpl->dw1;
	queue->credit = queue->has_credits ? cpl->dw1 >> OPF_ADVICE_CREDIT_SHIFT : 0;
	if (queue->credit) {
		queue->headroom = cpl->dw0;
		command->result = 0;
	}
}

static void *response_header(struct opf_queue *queue, const struct opf_pdu_response *pdu)
{
	struct opf_command *command = find(queue, pdu->cpl.cid), *earlier;
	uint16_t status = pdu->cpl.status >> 1 & OPF_STATUS_MASK;

	if (!command)
		return NULL;
	if (status == OPF_SC_QUEUE_DELETED && queue->holds) {
		opf_queue_fail(queue, -ECONNRESET, "the target ended the connection");
		return NULL;
	}
	queue->completions++;
	command->result = pdu->cpl.dw0 | (uint64_t)pdu->cpl.dw1 << 32;
	if (queue->opf && pdu->cpl.dw1 & OPF_ADVICE_WINDOW)
		take_advice(queue, command, &pdu->cpl);
	if (queue->has_marks)
		queue->mark = pdu->cpl.sq_id;
	answer(command, status);
	if (command->in_window && pdu->common.flags & OPF_PDU_DRAIN) {
		for (earlier = STAILQ_FIRST(&queue->sent); earlier != command;
		     earlier = STAILQ_NEXT(earlier, link)) {
			if (!earlier->answered)
				answer(earlier, 0);
		}
	}
	deliver(queue, command);
	return NULL;
}

static void *data_header(struct opf_queue *queue, const struct opf_pdu_data *pdu, uint32_t length)
{
	struct opf_command *command = find(queue, pdu->cid);

	if (!command)
		return NULL;
	if (command->direction != OPF_DIR_TO_HOST || !length || pdu->length != length)
		return fail(queue, OPF_FATAL_HEADER_FIELD, "malformed data from the target");
	if (pdu->offset != command->moved || length > command->length - command->moved)
		return fail(queue, OPF_FATAL_OUT_OF_RANGE, "data outside the range that is due");
	queue->incoming = command;
	return command->data + pdu->offset;
}

static void send_data(struct opf_queue *queue, struct opf_command *command, uint16_t tag)
{
	uint32_t offset = command->moved;
	uint32_t length =
		opf_writer_chunk(&queue->writer, command->solicited - offset, queue->max_data_pdu);

	command->moved += length;
	command->data_out.pdu.data = (struct opf_pdu_data){
		.common.type = OPF_PDU_H2C_DATA,
		.common.flags = command->moved == command->solicited ? OPF_PDU_LAST : 0,
		.cid = command->cid,
		.tag = tag,
		.offset = offset,
		.length = length,
	};
	opf_writer_push(&queue->writer, &command->data_out, command->data + offset, length,
			command->urgent);
}

static void *r2t_header(struct opf_queue *queue, const struct opf_pdu_data *pdu)
{
	struct opf_command *command = find(queue, pdu->cid);

	if (!command)
		return NULL;
	if (command->direction != OPF_DIR_TO_TARGET || command->data_out.queued ||
	    command->capsule_out.queued)
		return fail(queue, OPF_FATAL_SEQUENCE, "an R2T out of turn");
	if (!pdu->length || pdu->offset != command->moved ||
	    pdu->length > command->length - command->moved)
		return fail(queue, OPF_FATAL_OUT_OF_RANGE, "an R2T outside the range that is due");
	command->solicited = pdu->offset + pdu->length;
	send_data(queue, command, pdu->tag);
	return NULL;
}

static void *on_header(struct opf_reader *reader, const union opf_pdu_header *pdu, uint32_t length)
{
	struct opf_queue *queue = queue_of(reader);
	uint8_t type = pdu->common.type;

	if (type == OPF_PDU_C2H_TERM) {
		opf_queue_fail(queue, -EPROTO, "the target sent a termination request");
		return NULL;
	}
	if ((type == OPF_PDU_IC_RESP) == queue->negotiated)
		return fail(queue, OPF_FATAL_SEQUENCE, "a connection starts with one ICResp");
	if (type == OPF_PDU_C2H_DATA)
		return data_header(queue, &pdu->data, length);
	if (length)
		return fail(queue, OPF_FATAL_HEADER_FIELD, "data in a PDU that has none");
	switch (type) {
	case OPF_PDU_IC_RESP:
		return init_header(queue, &pdu->init);
	case OPF_PDU_RESPONSE:
		return response_header(queue, &pdu->response);
	case OPF_PDU_R2T:
		return r2t_header(queue, &pdu->data);
	default:
		return fail(queue, OPF_FATAL_HEADER_FIELD, "a PDU type that targets do not send");
	}
}

static void on_end(struct opf_reader *reader, const union opf_pdu_header *pdu, bool intact)
{
	struct opf_queue *queue = queue_of(reader);
	struct opf_command *command = queue->incoming;

	if (pdu->common.type != OPF_PDU_C2H_DATA)
		return;
	command->moved += pdu->data.length;
	command->corrupt |= !intact;
	if (pdu->common.flags & OPF_PDU_SUCCESS) {
		queue->completions++;
		answer(command, 0);
		deliver(queue, command);
	}
}

static void on_fatal(struct opf_reader *reader, enum opf_fatal status, const char *why)
{
	fail(queue_of(reader), status, why);
}

static void on_sent(struct opf_writer *writer, struct opf_out *out)
{
	struct opf_queue *queue = opf_container_of(writer, struct opf_queue, writer);
	struct opf_command *command;

	if (out == &queue->control_out)
		return;
	command = out->pdu.common.type == OPF_PDU_COMMAND ?
			  opf_container_of(out, struct opf_command, capsule_out) :
			  opf_container_of(out, struct opf_command, data_out);
	if (command->answered)
		deliver(queue, command);
	else if (command->moved < command->solicited)
		send_data(queue, command, out->pdu.data.tag);
}

int opf_queue_init(struct opf_queue *queue, uint16_t depth, uint8_t digests, bool offer_opf)
{
	static const struct opf_reader_ops reader_ops = {on_header, on_end, on_fatal};

	*queue = (struct opf_queue){
		.depth = depth,
		.commands = calloc(depth, sizeof(*queue->commands)),
		.init.common.type = OPF_PDU_IC_REQ,
		.init.digests = digests,
		.init.features = offer_opf ? OPF_FEATURES : 0,
		.init.magic = offer_opf ? OPF_MAGIC : 0,
	};
	if (!queue->commands)
		return -ENOMEM;
	STAILQ_INIT(&queue->spare);
	STAILQ_INIT(&queue->staged);
	STAILQ_INIT(&queue->sent);
	STAILQ_INIT(&queue->done);
	for (uint16_t slot = 0; slot < depth; slot++) {
		queue->commands[slot].cid = slot;
		STAILQ_INSERT_TAIL(&queue->spare, &queue->commands[slot], link);
	}
	opf_reader_init(&queue->reader, &reader_ops);
	opf_writer_init(&queue->writer, on_sent);
	opf_writer_push_init(&queue->writer, &queue->control_out, &queue->init);
	return 0;
}

void opf_queue_fini(struct opf_queue *queue)
{
	free(queue->commands);
	queue->commands = NULL;
}
