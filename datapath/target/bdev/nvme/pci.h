/* A drive as a PCI device: what sysfs says about it, and who may use it. */
#ifndef OPF_NVME_PCI_H
#define OPF_NVME_PCI_H

#include <stdbool.h>
#include <stdio.h>

#define OPF_PCI_DEVICES "/sys/bus/pci/devices/"
#define OPF_PCI_ADDRESS_SIZE 20
#define OPF_PCI_WHY_SIZE 160
#define opf_pci_refuse(why, rc, ...) (snprintf(why, OPF_PCI_WHY_SIZE, __VA_ARGS__), rc)

/* pci.c */
/* Writes the address as sysfs spells it. False unless `text` is a whole address. */
bool opf_pci_parse(char address[OPF_PCI_ADDRESS_SIZE], const char *text);
/*
 * Checks that there is an NVMe drive that we can use. Returns 0, or a negative errno with the
 * reason in `why`.
 */
int opf_pci_check(const char *address, char why[OPF_PCI_WHY_SIZE]);
/* Whether it is still there, and bound to a driver that leaves it to us. */
bool opf_pci_is_ours(const char *address);
/* The errno and the likely reason for which SPDK could not attach a drive that we have locked. */
int opf_pci_explain(const char *address, char why[OPF_PCI_WHY_SIZE]);
/* Has the kernel reset the PCI function, if it can. Its configuration stays as it is. */
void opf_pci_reset(const char *address);

/* lock.c */
struct opf_pci_lock {
	int resource;  /* The descriptor that our own programs lock. */
	int claims[2]; /* Those of SPDK's lock files, or -1. */
};

/* Does not touch the drive. 0, or a negative errno with the reason in `why`. */
int opf_pci_lock(struct opf_pci_lock *lock, const char *address, char why[OPF_PCI_WHY_SIZE]);
void opf_pci_unlock(struct opf_pci_lock *lock, const char *address);

#endif
