import json
import os
import sys
from typing import NamedTuple
from unittest import mock

import pytest

from jaxhpo.cli import main, process


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def jaxhpo(capfd, monkeypatch, tmp_path):
    """Return the command, run in this process and in an empty folder, leaving nothing set."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "keep_compilations", lambda: None)
    monkeypatch.setattr(process, "atexit", mock.Mock())
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        capfd.readouterr()
        with mock.patch.dict(os.environ):
            return Outcome(main(map(str, arguments)), *capfd.readouterr())

    return run


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("jaxhpo.report.save", lambda result, path: None)
