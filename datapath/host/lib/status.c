#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "host/lib/host.h"

static const struct {
	int status;
	const char *text;
} statuses[] = {
	{0, "success"},
	{OPF_SC_INVALID_OPCODE, "the command is not supported"},
	{OPF_SC_INVALID_FIELD, "a field of the command is invalid"},
	{OPF_SC_CID_CONFLICT, "the command ID is in use"},
	{OPF_SC_INTERNAL, "internal error in the target or its device"},
	{OPF_SC_ABORTED, "aborted on request"},
	{OPF_SC_QUEUE_DELETED, "aborted with its queue"},
	{OPF_SC_FUSED_FAILED, "the other fused command failed"},
	{OPF_SC_FUSED_MISSING, "the other fused command is missing"},
	{OPF_SC_INVALID_NAMESPACE, "there is no such namespace"},
	{OPF_SC_SEQUENCE, "the command is out of sequence"},
	{OPF_SC_SGL_LENGTH, "the data length is invalid"},
	{OPF_SC_TRANSPORT, "the data was damaged or cut short on its way"},
	{0x080, "the range is past the end of the namespace"},
	{OPF_SC_RESERVATION_CONFLICT, "another host holds a reservation"},
	{OPF_SC_CONNECT_BUSY, "the subsystem is busy"},
	{OPF_SC_CONNECT_INVALID, "there is no such subsystem, or a parameter is invalid"},
	{OPF_SC_CONNECT_HOST,
	 "the subsystem does not allow this host, or not without TLS (OPF_TLS_KEY_FILE)"},
	{OPF_SC_AUTH_REQUIRED, "the host has not authenticated"},
	{OPF_SC_WRITE_FAULT, "the device failed to write"},
	{0x281, "the device failed to read"},
	{OPF_SC_COMPARE_FAILURE, "the data is not as expected"},
};

int opf_explain(struct opf_why why, int rc, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (why.text)
		vsnprintf(why.text, why.size, format, arguments);
	va_end(arguments);
	return rc;
}

const char *opf_strstatus(int status)
{
	if (status < 0)
		return strerror(-status);
	for (size_t i = 0; i < opf_count_of(statuses); i++) {
		if (statuses[i].status == status)
			return statuses[i].text;
	}
	return "NVMe error";
}
