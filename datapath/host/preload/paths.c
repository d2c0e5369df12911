/*
 * Which paths are on the volume. OPF_FILES_AT names a folder that does not exist, so a call that
 * does not come through us fails, and cannot put a file elsewhere unnoticed.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "host/preload/preload.h"

static struct {
	char name[NAME_MAX + 1];
	struct stat parent;
} mount;

static bool look_at(int folder, const char *path, size_t length, struct stat *found)
{
	char copy[PATH_MAX] = ".";
	int before = errno;
	bool exists;

	if (length)
		*(char *)mempcpy(copy, path, length) = '\0';
	exists = syscall(SYS_newfstatat, folder, copy, found, 0) == 0;
	errno = before;
	return exists;
}

__attribute__((constructor)) static void find_mount(void)
{
	const char *at = getenv("OPF_FILES_AT"), *last = at ? strrchr(at, '/') : NULL;

	if (last && strlen(at) < PATH_MAX && strlen(last + 1) <= NAME_MAX &&
	    look_at(AT_FDCWD, at, last + 1 - at, &mount.parent))
		strcpy(mount.name, last + 1);
}

/*
 * Writes the name without empty parts, "." and "..". Returns false if the path leads out of the
 * volume.
 */
static bool tidy(const char *rest, char *name)
{
	char *end = name;

	for (size_t length; *rest; rest += length ?: 1) {
		length = strcspn(rest, "/");
		if (length == 2 && !strncmp(rest, "..", 2)) {
			if (end == name)
				return false;
			end = memrchr(name, '/', end - name) ?: name;
		} else if (length > 1 || (length && *rest != '.')) {
			end = mempcpy(end == name ? end : mempcpy(end, "/", 1), rest, length);
		}
	}
	*end = '\0';
	return true;
}

bool opf_path_name(int folder, const char *path, char name[PATH_MAX])
{
	const size_t length = strlen(mount.name);
	struct stat parent;

	if (!length || !path)
		return false;
	for (const char *at = path; (at = strstr(at, mount.name)); at++) {
		if ((at > path && at[-1] != '/') || (at[length] && at[length] != '/'))
			continue;
		/*
		 * Compare the parent folder itself and not its spelling, which may be relative or
		 * go through links.
		 */
		if (strlen(path) < PATH_MAX && look_at(folder, path, at - path, &parent) &&
		    parent.st_dev == mount.parent.st_dev && parent.st_ino == mount.parent.st_ino)
			return tidy(at + length, name);
	}
	return false;
}
