/* RPCs for devices and their volumes. */
#include "spdk/base64.h"
#include "spdk/env.h"

#include "target/device/measure.h"
#include "target/device/scan.h"
#include "target/rpc/rpc.h"
#include "target/volume/volume.h"

#define NO_CORE UINT64_MAX

struct params {
	char *bdev, *name, *uuid, *note, *reservation;
	uint64_t size, core;
	uint32_t block_size, seconds;
	bool background, repair, pause_format, measure, incomplete;
};

static void params_free(struct params *p)
{
	free(p->bdev);
	free(p->name);
	free(p->uuid);
	free(p->note);
	free(p->reservation);
}

static void refuse_core(struct spdk_jsonrpc_request *request, uint64_t missing)
{
	char cores[512] = "";
	size_t used = 0;
	uint32_t core;

	SPDK_ENV_FOREACH_CORE(core) {
		if (used < sizeof(cores))
			used += snprintf(cores + used, sizeof(cores) - used, used ? ", %u" : "%u",
					 core);
	}
	opf_rpc_refuse(request, "the target has no core %" PRIu64 ": it runs on %s", missing,
		       cores);
}

static void open_device(struct spdk_jsonrpc_request *request, const struct params *p, bool format)
{
	struct opf_device_options options = {
		.core = p->core == NO_CORE ? opf_devices_emptiest_core() : p->core,
		.spreads = p->core == NO_CORE,
		.format = format,
		.waits = format && !p->background,
		.format_size = p->size,
		.pauses_format = p->pause_format,
		.measures = p->measure,
		.repair = p->repair,
	};

	if (p->core != NO_CORE && !opf_cores_include(p->core))
		refuse_core(request, p->core);
	else if (p->uuid && spdk_uuid_parse(&options.uuid, p->uuid))
		opf_rpc_refuse(request, "uuid is not a UUID: %s", p->uuid);
	else if (p->size && p->background)
		opf_rpc_refuse(request, "size and background exclude each other");
	else
		opf_device_open(p->bdev, &options, opf_rpc_reply, request);
}

static void rpc_device_open(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_REQUIRED(struct params, bdev, string),
		OPF_RPC_OPTIONAL(struct params, core, uint64),
		OPF_RPC_OPTIONAL(struct params, uuid, string),
		OPF_RPC_OPTIONAL(struct params, repair, bool),
		OPF_RPC_OPTIONAL(struct params, pause_format, bool),
		OPF_RPC_OPTIONAL(struct params, measure, bool),
	};
	struct params p = {.core = NO_CORE, .measure = true};

	if (opf_rpc_decode(request, params, decoders, &p))
		open_device(request, &p, false);
	params_free(&p);
}
SPDK_RPC_REGISTER("opf_device_open", rpc_device_open, SPDK_RPC_RUNTIME)

static void rpc_device_format(struct spdk_jsonrpc_request *request,
			      const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_REQUIRED(struct params, bdev, string),
		OPF_RPC_OPTIONAL(struct params, core, uint64),
		OPF_RPC_OPTIONAL(struct params, background, bool),
		OPF_RPC_OPTIONAL(struct params, size, uint64),
		OPF_RPC_OPTIONAL(struct params, measure, bool),
	};
	struct params p = {.core = NO_CORE, .measure = true};

	if (opf_rpc_decode(request, params, decoders, &p))
		open_device(request, &p, true);
	params_free(&p);
}
SPDK_RPC_REGISTER("opf_device_format", rpc_device_format, SPDK_RPC_RUNTIME)

static void scanned(void *request, enum opf_finding finding)
{
	static const char *const names[] = {
		[OPF_FOUND_BLANK] = "blank",	       [OPF_FOUND_UNFINISHED] = "unfinished",
		[OPF_FOUND_UNREADABLE] = "unreadable", [OPF_FOUND_DATA] = "data",
		[OPF_FOUND_LABEL] = "label",
	};
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

	spdk_json_write_string(w, names[finding]);
	spdk_jsonrpc_end_result(request, w);
}

static void rpc_device_scan(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_REQUIRED(struct params, bdev, string),
		OPF_RPC_REQUIRED(struct params, seconds, uint32),
	};
	struct params p = {0};

	if (opf_rpc_decode(request, params, decoders, &p)) {
		int rc = opf_scan(p.bdev, p.seconds, scanned, request);

		if (rc)
			opf_rpc_reply(request, rc, rc == -ENODEV ? "there is no such bdev" : NULL);
	}
	params_free(&p);
}
SPDK_RPC_REGISTER("opf_device_scan", rpc_device_scan, SPDK_RPC_RUNTIME)

static void write_uuid(struct spdk_json_write_ctx *w, const char *name, const uint8_t bytes[16])
{
	char text[SPDK_UUID_STRING_LEN];

	spdk_uuid_fmt_lower(text, sizeof(text), (const struct spdk_uuid *)bytes);
	spdk_json_write_named_string(w, name, text);
}

static bool has_lost_writes(const struct opf_label_volume *entry)
{
	const struct opf_volume *volume = entry->owner;

	return volume && volume->loss;
}

static void write_reservation(struct spdk_json_write_ctx *w, const struct opf_reservation *state)
{
	char text[2 * sizeof(*state)];

	spdk_base64_encode(text, state, opf_reservation_size(state));
	spdk_json_write_named_string(w, "reservation", text);
}

static void write_volume(struct spdk_json_write_ctx *w, const struct opf_label_volume *entry)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "name", entry->name);
	write_uuid(w, "uuid", entry->uuid);
	spdk_json_write_named_uint64(w, "size", entry->size);
	spdk_json_write_named_uint32(w, "block_size", entry->block_size);
	spdk_json_write_named_bool(w, "wiping", entry->wiping);
	spdk_json_write_named_bool(w, "lost_writes", has_lost_writes(entry));
	spdk_json_write_named_string(w, "note", entry->note ?: "");
	if (entry->is_incomplete)
		spdk_json_write_named_bool(w, "incomplete", true);
	if (entry->is_standby)
		spdk_json_write_named_bool(w, "standby", true);
	if (opf_id_is_set(entry->origin))
		write_uuid(w, "origin", entry->origin);
	if (entry->reservation)
		write_reservation(w, entry->reservation);
	spdk_json_write_object_end(w);
}

static void write_profile(struct spdk_json_write_ctx *w, const struct opf_profile *profile)
{
	static const char *const names[] = {"read_bytes_per_s", "write_bytes_per_s"};

	spdk_json_write_object_begin(w);
	for (size_t table = 0; table < opf_count_of(names); table++) {
		spdk_json_write_named_array_begin(w, names[table]);
		for (unsigned i = 0; i < OPF_PROFILE_SIZES; i++)
			spdk_json_write_uint64(w, profile->bytes_per_s[table][i]);
		spdk_json_write_array_end(w);
	}
	spdk_json_write_named_uint32(w, "latency_ns", profile->latency_ns);
	spdk_json_write_object_end(w);
}

static void write_cores(struct spdk_json_write_ctx *w, const struct opf_device *device)
{
	uint32_t core;

	spdk_json_write_named_uint32(w, "core", device->core);
	spdk_json_write_named_array_begin(w, "cores");
	SPDK_ENV_FOREACH_CORE(core) {
		if (core == device->core || (device->spread && opf_core_is_spare(core)))
			spdk_json_write_uint32(w, core);
	}
	spdk_json_write_array_end(w);
}

static void write_health(struct spdk_json_write_ctx *w, const struct opf_device *device)
{
	const struct opf_health health = opf_device_health(device);

	if (health.problem)
		spdk_json_write_named_string(w, "problem", health.problem);
	if (!health.has_sensors)
		return;
	spdk_json_write_named_object_begin(w, "smart");
	spdk_json_write_named_uint32(w, "critical_warning", health.critical_warning);
	spdk_json_write_named_uint32(w, "temperature_kelvin", health.temperature_kelvin);
	spdk_json_write_named_uint32(w, "available_spare", health.available_spare);
	spdk_json_write_named_uint32(w, "available_spare_threshold",
				     health.available_spare_threshold);
	spdk_json_write_named_uint32(w, "percentage_used", health.percentage_used);
	spdk_json_write_object_end(w);
}

static void write_device(struct spdk_json_write_ctx *w, const struct opf_device *device,
			 const char *only)
{
	const struct opf_label *label = &device->label;
	const struct opf_label_volume *volume, *unformatted = opf_device_unformatted(label);
	uint64_t extent_size = label->extent_size;
	bool lost_writes = false;

	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "bdev", spdk_bdev_get_name(device->bdev));
	write_uuid(w, "uuid", label->uuid);
	write_cores(w, device);
	spdk_json_write_named_uint32(w, "block_size", label->block_size);
	spdk_json_write_named_uint64(w, "extent_size", extent_size);
	spdk_json_write_named_uint64(w, "size", extent_size * label->extent_count);
	spdk_json_write_named_uint64(w, "free", extent_size * label->free_extents);
	spdk_json_write_named_uint64(w, "unformatted", unformatted ? unformatted->size : 0);
	if (opf_label_has_profile(label)) {
		spdk_json_write_name(w, "profile");
		write_profile(w, &label->profile);
	}
	write_health(w, device);
	spdk_json_write_named_array_begin(w, "volumes");
	TAILQ_FOREACH(volume, &label->volumes, link) {
		if (volume != unformatted && (!only || strcmp(only, volume->name) == 0))
			write_volume(w, volume);
		lost_writes |= has_lost_writes(volume);
	}
	spdk_json_write_array_end(w);
	spdk_json_write_named_bool(w, "lost_writes", lost_writes);
	spdk_json_write_object_end(w);
}

static void rpc_device_list(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_OPTIONAL(struct params, name, string),
	};
	const struct opf_device *device;
	struct params p = {0};

	if (opf_rpc_decode(request, params, decoders, &p)) {
		struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

		spdk_json_write_array_begin(w);
		TAILQ_FOREACH(device, &opf_devices, link) {
			if (device->ready)
				write_device(w, device, p.name);
		}
		spdk_json_write_array_end(w);
		spdk_jsonrpc_end_result(request, w);
	}
	params_free(&p);
}
SPDK_RPC_REGISTER("opf_device_list", rpc_device_list, SPDK_RPC_RUNTIME)

/* If there is no such device, it answers the request and returns NULL. */
static struct opf_device *find_device(struct spdk_jsonrpc_request *request, const char *bdev)
{
	struct opf_device *device = opf_device_find(bdev);

	if (!device)
		opf_rpc_reply(request, -ENODEV, "no device of that name is open");
	return device;
}

static const struct spdk_json_object_decoder volume_decoders[] = {
	OPF_RPC_REQUIRED(struct params, bdev, string),
	OPF_RPC_REQUIRED(struct params, name, string),
	OPF_RPC_REQUIRED(struct params, size, uint64),
	OPF_RPC_REQUIRED(struct params, uuid, string),
	OPF_RPC_OPTIONAL(struct params, note, string),
	OPF_RPC_OPTIONAL(struct params, block_size, uint32),
	OPF_RPC_OPTIONAL(struct params, incomplete, bool),
};
#define NAME_DECODERS 2

static void create_volume(struct spdk_jsonrpc_request *request, struct opf_device *device,
			  const struct params *p)
{
	struct opf_label_volume wanted = {
		.size = p->size,
		.block_size = p->block_size ?: device->label.block_size,
		.note = p->note,
		.is_incomplete = p->incomplete,
	};

	if (spdk_uuid_parse((struct spdk_uuid *)wanted.uuid, p->uuid))
		opf_rpc_refuse(request, "uuid is not a UUID: %s", p->uuid);
	else if (wanted.block_size != 512 && wanted.block_size != device->label.block_size)
		opf_rpc_refuse(request, "block_size must be 512 or %u, not %u",
			       device->label.block_size, p->block_size);
	else if (!memccpy(wanted.name, p->name, 0, sizeof(wanted.name)))
		opf_rpc_reply(request, -EINVAL, "a volume needs a name of 1 to 95 bytes");
	else
		opf_volume_create(device, &wanted, opf_rpc_reply, request);
}

static void rpc_volume_create(struct spdk_jsonrpc_request *request,
			      const struct spdk_json_val *params)
{
	struct opf_device *device;
	struct params p = {0};

	if (opf_rpc_decode(request, params, volume_decoders, &p) &&
	    (device = find_device(request, p.bdev)))
		create_volume(request, device, &p);
	params_free(&p);
}
SPDK_RPC_REGISTER("opf_volume_create", rpc_volume_create, SPDK_RPC_RUNTIME)

/* If that fails, it answers the request and returns false. The update then writes the label. */
static bool set_reservation(struct spdk_jsonrpc_request *request, struct opf_device *device,
			    const struct params *p)
{
	struct opf_label_volume *entry = opf_label_find(&device->label, p->name);
	uint8_t bytes[2 * sizeof(struct opf_reservation)];
	struct opf_reservation state;
	size_t length;
	int rc = entry ? -EINVAL : -ENOENT;

	if (entry && strlen(p->reservation) <= sizeof(bytes) &&
	    !spdk_base64_decode(bytes, &length, p->reservation) &&
	    opf_reservation_decode(&state, bytes, length))
		rc = opf_label_set_reservation(&device->label, entry, &state);
	if (rc)
		opf_rpc_reply(request, rc, "the volume cannot have that reservation");
	return !rc;
}

static void rpc_volume_update(struct spdk_jsonrpc_request *request,
			      const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_REQUIRED(struct params, bdev, string),
		OPF_RPC_REQUIRED(struct params, name, string),
		OPF_RPC_OPTIONAL(struct params, size, uint64),
		OPF_RPC_OPTIONAL(struct params, note, string),
		OPF_RPC_OPTIONAL(struct params, reservation, string),
	};
	struct opf_device *device;
	struct params p = {0};

	if (opf_rpc_decode(request, params, decoders, &p) &&
	    (device = find_device(request, p.bdev)) &&
	    (!p.reservation || set_reservation(request, device, &p)))
		opf_volume_update(device, p.name, p.size, p.note, opf_rpc_reply, request);
	params_free(&p);
}
SPDK_RPC_REGISTER("opf_volume_update", rpc_volume_update, SPDK_RPC_RUNTIME)

static void rpc_volume_delete(struct spdk_jsonrpc_request *request,
			      const struct spdk_json_val *params)
{
	struct opf_device *device;
	struct params p = {0};

	if (opf_rpc_decode_n(request, params, volume_decoders, NAME_DECODERS, &p) &&
	    (device = find_device(request, p.bdev)))
		opf_volume_delete(device, p.name, opf_rpc_reply, request);
	params_free(&p);
}
SPDK_RPC_REGISTER("opf_volume_delete", rpc_volume_delete, SPDK_RPC_RUNTIME)

static void grow_device(struct spdk_jsonrpc_request *request, struct opf_device *device)
{
	struct opf_label_volume *added;
	const char *why = NULL;
	int rc = opf_device_grow(device, &added, &why);

	if (rc || !added)
		return opf_rpc_reply(request, rc, why);
	/* The wipe writes the label as it goes, and the space is free only from then on. */
	opf_volume_wipe(device, added, 0, opf_rpc_reply, request);
}

static void rpc_device_grow(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	struct opf_device *device;
	struct params p = {0};

	if (opf_rpc_decode_n(request, params, volume_decoders, 1, &p) &&
	    (device = find_device(request, p.bdev)))
		grow_device(request, device);
	params_free(&p);
}
SPDK_RPC_REGISTER("opf_device_grow", rpc_device_grow, SPDK_RPC_RUNTIME)

static void reads_measured(void *request, const struct opf_profile *profile)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

	write_profile(w, profile);
	spdk_jsonrpc_end_result(request, w);
}

static void measure_volume(struct spdk_jsonrpc_request *request, struct opf_device *device,
			   const char *name)
{
	const struct opf_label_volume *entry = opf_label_find(&device->label, name);
	int rc;

	if (!entry)
		opf_rpc_reply(request, -ENOENT, "there is no such volume");
	else if ((rc = opf_device_measure_reads(device, entry, reads_measured, request)))
		opf_rpc_reply(request, rc, rc == -EINVAL ? "the volume needs 1 MiB or more" : NULL);
}

static void rpc_volume_measure(struct spdk_jsonrpc_request *request,
			       const struct spdk_json_val *params)
{
	struct opf_device *device;
	struct params p = {0};

	if (opf_rpc_decode_n(request, params, volume_decoders, NAME_DECODERS, &p) &&
	    (device = find_device(request, p.bdev)))
		measure_volume(request, device, p.name);
	params_free(&p);
}
SPDK_RPC_REGISTER("opf_volume_measure", rpc_volume_measure, SPDK_RPC_RUNTIME)

struct bypass {
	bool enabled;
};

static void rpc_set_bypass(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoders[] = {
		OPF_RPC_REQUIRED(struct bypass, enabled, bool),
	};
	struct bypass bypass;

	if (!opf_rpc_decode(request, params, decoders, &bypass))
		return;
	opf_bypass_enable(bypass.enabled);
	opf_rpc_reply(request, 0, NULL);
}
SPDK_RPC_REGISTER("opf_set_bypass", rpc_set_bypass, SPDK_RPC_STARTUP | SPDK_RPC_RUNTIME)
