import pytest


@pytest.fixture
def keep(tmp_path_factory):
    """Puts a key, or the host key that an answer shows, in a new file."""

    def keep(shown):
        file = tmp_path_factory.mktemp("keys") / "key"
        file.write_text(f"{shown if isinstance(shown, str) else shown.new_keys[0].key}\n")
        return file

    return keep
