import pytest
from click.testing import CliRunner

from octstream.cli import main
from octstream.simulate.phantom import Phantom


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return run


@pytest.fixture(scope="session")
def eye():
    return Phantom(slices=6, depth=96, width=128).volume()
