/* Gives a device the space that its file has gained. */
#include <sys/stat.h>

#include "target/volume/volume.h"

int opf_device_grow(struct opf_device *device, struct opf_label_volume **added, const char **why)
{
	struct spdk_bdev *bdev = device->bdev;
	struct stat file;
	int rc;

	if (!opf_space_is_allocated(device))
		return *why = "only a file can grow", -ENOTSUP;
	if (fstat(device->file->fd, &file))
		return -errno;
	if ((uint64_t)file.st_size / bdev->blocklen > bdev->blockcnt &&
	    (rc = spdk_bdev_notify_blockcnt_change(bdev, file.st_size / bdev->blocklen)))
		return rc;
	rc = opf_label_grow(&device->label, opf_bdev_size(bdev), added);
	if (rc == -E2BIG || rc == -EMFILE)
		*why = "its label has no room for that";
	return rc;
}
