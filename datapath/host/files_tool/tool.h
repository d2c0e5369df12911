/* The commands of opf-files. Each returns 0 or a negative errno. */
#ifndef OPF_FILES_TOOL_H
#define OPF_FILES_TOOL_H

#include "host/files/private.h"

#define OPF_TOOL_BUFFER (8 * OPF_MIB)

/* Of that size, and shared with the target where that can be done. */
extern uint8_t *opf_tool_buffer;

/* Tells of an error about `name`, unless it is one that has been told. Returns `rc`. */
int opf_tool_explain(int rc, const char *name);

/* As OPF_RUN(), for a volume that may have no table. */
int opf_tool_run_without_table(int (*work)(void));

/* copy.c */
/* Copies standard input, which may be a folder. */
int opf_tool_put(const char *path, bool may_replace);
/* Makes `local`. If that is NULL, it copies one file to standard output. */
int opf_tool_get(const char *path, const char *local);
int opf_tool_remove(const char *path, bool is_recursive);

/* format.c. These need the lock and a connection, but no table. */
int opf_tool_prepare(void);
int opf_tool_format(void);
/* -EBUSY, with the reason told, if the target knows of another process that uses the volume. */
int opf_tool_check_alone(bool has_table);

/* check.c */
int opf_tool_check(bool repairs);

#endif
