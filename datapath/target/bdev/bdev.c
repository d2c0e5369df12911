#include "target/bdev/bdev.h"

int opf_bdev_register(struct spdk_bdev *bdev, spdk_io_channel_create_cb create,
		      spdk_io_channel_destroy_cb destroy, uint32_t channel_size)
{
	int rc;

	spdk_io_device_register(bdev->ctxt, create, destroy, channel_size, bdev->name);
	rc = spdk_bdev_register(bdev);
	if (rc)
		bdev->fn_table->destruct(bdev->ctxt);
	return rc;
}

void opf_bdev_unregister(const struct spdk_bdev_module *module, const char *name,
			 spdk_bdev_unregister_cb done, void *argument)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(name);

	if (bdev && bdev->module == module)
		spdk_bdev_unregister(bdev, done, argument);
	else
		done(argument, -ENODEV);
}

bool opf_bdev_supports(void *context, enum spdk_bdev_io_type type)
{
	(void)context;
	return type == SPDK_BDEV_IO_TYPE_READ || type == SPDK_BDEV_IO_TYPE_WRITE ||
	       type == SPDK_BDEV_IO_TYPE_FLUSH || type == SPDK_BDEV_IO_TYPE_UNMAP ||
	       type == SPDK_BDEV_IO_TYPE_WRITE_ZEROES;
}

int opf_bdev_module_init(void)
{
	return 0;
}
