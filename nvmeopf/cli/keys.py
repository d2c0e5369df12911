"""nvmeopf tenant keys"""

import shlex
from pathlib import Path

import click

from nvmeopf.cli.options import PATH, backend, common_options
from nvmeopf.cli.output import key_lines, show
from nvmeopf.errors import InputError
from nvmeopf.schema.keys import KEY_KINDS, HostKey, key_id
from nvmeopf.system.files import write_whole
from nvmeopf.validation import quote


def _save(keys: HostKey, name: str, folder: Path) -> dict[str, str]:
    """Returns each file by the variable that should name it. SPDK takes no newline after a key."""
    files = {}
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for kind, key in keys.present().items():
            write_whole(file := folder.absolute() / f"{name}.{kind}", key, mode=0o600)
            files[KEY_KINDS[kind][1]] = str(file)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}", "--save") from error
    return files


@click.command()
@click.argument("name")
@click.option("--host", metavar="NQN", help="Only the keys of this host.")
@click.option(
    "--save",
    metavar="FOLDER",
    type=PATH,
    help="Put one host's keys in files that only you can read, and print their variables.",
)
@common_options
def keys_command(name: str, host: str | None, save: Path | None) -> None:
    """Show the keys of the hosts of the tenant NAME. The audit log notes that you asked."""
    found = backend().tenants.keys(name).items
    if not found:
        raise InputError(f"{name} needs no keys, or else the store has lost them")
    hosts = ", ".join(each.hostnqn for each in found)
    chosen = [each for each in found if host is None or each.hostnqn == host.partition(",")[0]]
    if not chosen:
        raise InputError(f"{name} has keys for {hosts}, not for {quote(host)}", "--host")
    if not save:
        return show(chosen, *key_lines(chosen))
    if len(chosen) > 1:
        raise InputError(f"{name} has several hosts; choose with --host: {hosts}")
    files = _save(chosen[0], name + f"-{key_id(chosen[0].hostnqn)[:8]}" * (len(found) > 1), save)
    others = [f"unset {variable}" for _, variable in KEY_KINDS.values() if variable not in files]
    exports = [f"export {variable}={shlex.quote(file)}" for variable, file in files.items()]
    return show(files, *exports, *others)
