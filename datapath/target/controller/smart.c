/* The SMART / Health Information log page: the device's health, and the tenant's own counts. */
#include "target/tenant/tenants.h"
#include "target/transport/transport.h"
#include "target/volume/volume.h"

#define DATA_UNIT (1000 * 512)

struct query {
	struct opf_core_iter iter;
	struct opf_request *req;
	uint32_t core;
	uint64_t tenant; /* Its entry's ID, or 0. */
	struct opf_health health;
	uint64_t reads, writes, bytes_read, bytes_written;
};

static uint64_t started_ns;

__attribute__((constructor)) static void note_start(void)
{
	started_ns = opf_clock_ns();
}

static void answer(void *argument)
{
	struct query *query = argument;
	const struct opf_controller *controller = &opf_link_of_conn(query->req->conn)->controller;
	const struct opf_health *health = &query->health;
	struct spdk_nvme_health_information_page page = {
		.critical_warning.raw = health->critical_warning,
		.temperature = health->temperature_kelvin,
		.available_spare = health->available_spare,
		.available_spare_threshold = health->available_spare_threshold,
		.percentage_used = health->percentage_used,
		.data_units_read = {(query->bytes_read + DATA_UNIT - 1) / DATA_UNIT},
		.data_units_written = {(query->bytes_written + DATA_UNIT - 1) / DATA_UNIT},
		.host_read_commands = {query->reads},
		.host_write_commands = {query->writes},
		.power_on_hours = {(opf_clock_ns() - started_ns) / (3600 * OPF_NS_PER_S)},
	};

	if (page.temperature >= controller->over_kelvin ||
	    page.temperature <= controller->under_kelvin)
		page.critical_warning.raw |= OPF_TEMPERATURE_EXCEEDED;
	opf_admin_copy_log(query->req, &page, sizeof(page));
	opf_command_return(query->req, 0, 0);
	free(query);
}

static void count_here(struct opf_core_iter *iter)
{
	struct query *query = opf_container_of(iter, struct query, iter);
	const struct opf_core_tenant *core_tenant = opf_core_tenants_find(query->tenant);

	if (!core_tenant)
		return;
	query->reads += core_tenant->tenant.stats.reads;
	query->writes += core_tenant->tenant.stats.writes;
	query->bytes_read += core_tenant->tenant.stats.bytes_read;
	query->bytes_written += core_tenant->tenant.stats.bytes_written;
}

static void counted(struct opf_core_iter *iter)
{
	struct query *query = opf_container_of(iter, struct query, iter);

	opf_cores_send(query->core, answer, query);
}

static void look_up(void *argument)
{
	struct query *query = argument;
	const struct opf_connect_data *who = &opf_link_of_conn(query->req->conn)->identity;
	const struct opf_tenant_entry *entry =
		opf_tenants_find(who->subnqn, who->hostnqn) ?: opf_tenants_find(who->subnqn, "");
	const struct opf_volume *volume = opf_volume_of(opf_namespaces_bdev(who->subnqn, 0));

	query->tenant = entry ? entry->id : 0;
	query->health = volume ? opf_device_health(volume->device) : OPF_GOOD_HEALTH;
	if (volume && volume->loss)
		query->health.critical_warning |= OPF_RELIABILITY_DEGRADED;
	opf_for_each_core(&query->iter);
}

void opf_smart_log(struct opf_request *req)
{
	struct query *query = malloc(sizeof(*query));

	if (!query)
		return opf_request_complete(req, OPF_SC_INTERNAL, 0);
	*query =
		(struct query){{.visit = count_here, .done = counted}, req, .core = opf_reactor.id};
	opf_cores_send(opf_main_core, look_up, query);
}
