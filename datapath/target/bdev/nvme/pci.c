/* A drive as sysfs has it. Only opf_pci_reset() touches the drive itself. */
#include "target/bdev/nvme/pci.h"

#include "spdk/env.h"

#define NVME_CLASS "0x010802"
#define VFIO "vfio-pci"
#define UIO "uio_pci_generic"

struct word {
	char text[64];
};

/* The first word of one of the device's files. Empty if there is no such file. */
static struct word attribute(const char *address, const char *name)
{
	struct word word = {""};
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), OPF_PCI_DEVICES "%s/%s", address, name);
	if ((file = fopen(path, "re"))) {
		if (fscanf(file, "%63s", word.text) != 1)
			word.text[0] = '\0';
		fclose(file);
	}
	return word;
}

/* The name of what one of the device's links leads to. Empty if there is no such link. */
static struct word linked(const char *address, const char *name)
{
	char path[PATH_MAX], target[PATH_MAX] = "";
	struct word word = {""};

	snprintf(path, sizeof(path), OPF_PCI_DEVICES "%s/%s", address, name);
	if (readlink(path, target, sizeof(target) - 1) > 0)
		snprintf(word.text, sizeof(word.text), "%.63s", basename(target));
	return word;
}

static bool is(struct word word, const char *text)
{
	return strcmp(word.text, text) == 0;
}

bool opf_pci_parse(char address[OPF_PCI_ADDRESS_SIZE], const char *text)
{
	struct spdk_pci_addr parsed;

	/* SPDK's parser guesses at what is missing, and ignores what follows. */
	return spdk_pci_addr_parse(&parsed, text) == 0 &&
	       spdk_pci_addr_fmt(address, OPF_PCI_ADDRESS_SIZE, &parsed) == 0 &&
	       strcasecmp(address, text) == 0;
}

bool opf_pci_is_ours(const char *address)
{
	struct word driver = linked(address, "driver");

	return is(driver, VFIO) || is(driver, UIO);
}

int opf_pci_check(const char *address, char why[OPF_PCI_WHY_SIZE])
{
	struct word class = attribute(address, "class"), driver = linked(address, "driver");
	struct word domain = attribute(address, "iommu_group/type");

	if (is(class, ""))
		return opf_pci_refuse(why, -ENODEV, "there is no PCI device at %s", address);
	if (!is(class, NVME_CLASS))
		return opf_pci_refuse(why, -ENODEV, "the device at %s is not an NVMe drive",
				      address);
	if (!opf_pci_is_ours(address))
		return opf_pci_refuse(why, -ENXIO,
				      "the drive is bound to %s, and not to " VFIO " or " UIO,
				      is(driver, "") ? "no driver" : driver.text);
	if (is(driver, UIO) && strncmp(domain.text, "DMA", 3) == 0)
		return opf_pci_refuse(why, -ENXIO,
				      "the drive is behind an IOMMU, so it needs " VFIO
				      " and not " UIO);
	if (getenv("SPDK_NO_HUGE"))
		return opf_pci_refuse(
			why, -ENOTSUP,
			"the target was started without hugepages, which drives need");
	return 0;
}

void opf_pci_reset(const char *address)
{
	char path[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), OPF_PCI_DEVICES "%s/reset", address);
	if (opf_pci_is_ours(address) && (file = fopen(path, "we"))) {
		fputs("1", file);
		fclose(file);
	}
}

int opf_pci_explain(const char *address, char why[OPF_PCI_WHY_SIZE])
{
	char path[PATH_MAX];
	int fd;

	if (is(linked(address, "driver"), VFIO)) {
		snprintf(path, sizeof(path), "/dev/vfio/%s", linked(address, "iommu_group").text);
		fd = open(path, O_RDWR | O_CLOEXEC);
		if (fd < 0 && errno == EBUSY)
			return opf_pci_refuse(
				why, -EWOULDBLOCK,
				"the drive is in use: a process has its IOMMU group open");
		if (fd >= 0) {
			close(fd);
			if (!spdk_iommu_is_enabled())
				return opf_pci_refuse(why, -ENXIO,
						      "the target was started before " VFIO
						      " was loaded: start it again");
		}
	}
	return opf_pci_refuse(why, -EIO, "the drive did not start: see the target's log");
}
