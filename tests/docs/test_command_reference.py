"""docs/reference/commands.md is made from the commands' help texts."""

import runpy
from pathlib import Path

import click

from nvmeopf.cli.main import cli

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "command_reference.py"))


def test_the_page_is_up_to_date():
    page = (ROOT / "docs" / "reference" / "commands.md").read_text(encoding="utf-8")
    assert page == SCRIPT["page"](), "run make docs"


def test_every_command_and_option_has_a_help_text():
    for context in SCRIPT["contexts"](click.Context(cli)):
        options = [each for each in context.command.params if isinstance(each, click.Option)]
        assert [each.name for each in (context.command, *options) if not each.help] == []
