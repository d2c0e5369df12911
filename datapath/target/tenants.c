#include "target/tenants.h"

#include "target/transport.h"
#include "target/volume.h"

struct named_device {
	struct opf_device device;
	char name[];
};

struct opf_tenant_list opf_tenants = TAILQ_HEAD_INITIALIZER(opf_tenants);
const char *const opf_class_names[2] = {
	[OPF_CLASS_THROUGHPUT] = "throughput",
	[OPF_CLASS_LATENCY] = "latency",
};
static uint64_t last_id;

struct opf_device *opf_devices_get(const char *name)
{
	struct named_device *named;
	struct opf_device *device;

	TAILQ_FOREACH(device, &opf_target.engine.devices, link) {
		if (strcmp(opf_container_of(device, struct named_device, device)->name, name) == 0)
			return device;
	}
	named = malloc(sizeof(*named) + strlen(name) + 1);
	if (!named)
		return NULL;
	opf_device_init(&named->device);
	strcpy(named->name, name);
	opf_engine_add_device(&opf_target.engine, &named->device);
	return &named->device;
}

struct opf_tenant_entry *opf_tenants_find(const char *subnqn, const char *hostnqn)
{
	struct opf_tenant_entry *entry;

	TAILQ_FOREACH(entry, &opf_tenants, link) {
		if (strcmp(entry->subnqn, subnqn) == 0 && strcmp(entry->hostnqn, hostnqn) == 0)
			break;
	}
	return entry;
}

struct opf_tenant_entry *opf_tenants_get(const char *subnqn, const char *hostnqn)
{
	struct opf_tenant_entry *entry = opf_tenants_find(subnqn, hostnqn);

	if (entry || !(entry = calloc(1, sizeof(*entry))))
		return entry;
	opf_tenant_init(&entry->tenant, NULL);
	entry->id = ++last_id;
	snprintf(entry->subnqn, sizeof(entry->subnqn), "%s", subnqn);
	snprintf(entry->hostnqn, sizeof(entry->hostnqn), "%s", hostnqn);
	TAILQ_INSERT_TAIL(&opf_tenants, entry, link);
	return entry;
}

void opf_tenants_delete(struct opf_tenant_entry *entry)
{
	TAILQ_REMOVE(&opf_tenants, entry, link);
	entry->deleted = true;
	if (!entry->links)
		free(entry);
}

static const char *device_name(struct spdk_nvmf_subsystem *subsystem)
{
	struct spdk_nvmf_ns *ns = spdk_nvmf_subsystem_get_first_ns(subsystem);

	return ns ? spdk_bdev_get_name(opf_volume_device(spdk_nvmf_ns_get_bdev(ns))) : "";
}

struct opf_tenant_entry *opf_tenants_acquire(struct spdk_nvmf_subsystem *subsystem,
					     const char *hostnqn)
{
	const char *subnqn = spdk_nvmf_subsystem_get_nqn(subsystem);
	struct opf_tenant_entry *entry =
		opf_tenants_find(subnqn, hostnqn) ?: opf_tenants_get(subnqn, "");

	if (!entry)
		return NULL;
	if (!entry->links && !(entry->tenant.device = opf_devices_get(device_name(subsystem))))
		return NULL;
	entry->links++;
	return entry;
}

void opf_tenants_release(struct opf_tenant_entry *entry)
{
	if (!--entry->links && entry->deleted)
		free(entry);
}
