"""Our SPDK waits for the drives that later releases wait for. QEMU cannot take their identity."""

import subprocess

import pytest

from nvmeopf.spdk.build import compiler, pinned_build

# As SPDK's nvme_internal.h numbers them.
DELAY_BEFORE_CHK_RDY, DELAY_BEFORE_INIT = 0x4, 0x400
SOURCE = r"""
#include "spdk/env.h"

uint64_t nvme_get_quirks(const struct spdk_pci_id *id);

int main(int argc, char **argv)
{
	struct spdk_pci_id id = {.class_id = 0x010802};

	if (argc != 2 || sscanf(argv[1], "%hx:%hx", &id.vendor_id, &id.device_id) != 2)
		return 1;
	printf("%" PRIu64, nvme_get_quirks(&id));
	return 0;
}
"""


@pytest.fixture(scope="module")
def quirks_of(tmp_path_factory):
    program, built = tmp_path_factory.mktemp("quirks") / "quirks", pinned_build().path
    flags = [f"-I{built}/include", f"-L{built}/lib", "-lspdk_nvme_opf"]
    subprocess.run(
        [*compiler(), "-o", program, "-xc", "-", *flags], input=SOURCE, text=True, check=True
    )
    return lambda identity: int(subprocess.check_output([program, identity]))


@pytest.mark.parametrize(
    ("identity", "delay"),
    [
        ("8086:0a53", DELAY_BEFORE_INIT),
        ("8086:0a54", DELAY_BEFORE_INIT),
        ("8086:0a55", 0),
        ("144d:a822", DELAY_BEFORE_CHK_RDY),
        ("144d:a826", DELAY_BEFORE_CHK_RDY),
    ],
)
def test_a_drive_gets_its_delay_at_the_start(quirks_of, identity, delay):
    assert quirks_of(identity) & (DELAY_BEFORE_CHK_RDY | DELAY_BEFORE_INIT) == delay
