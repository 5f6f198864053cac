import json
import sys

import pytest

from clinfer import cli


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs a command line, and gives what it printed. A failure raises SystemExit with its message."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["clinfer", *line.split()])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        if exit.value.code:
            raise exit.value
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in line else printed

    return run
