import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from actline.cli.main import main
from helpers import TINY_LSTM, TINY_TCN, write_lines

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def no_user_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTLINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of golden fixtures and public datasets, which the repository doesn't hold."""
    beside_repository = Path(__file__).resolve().parents[2] / "shared"
    folder = Path(os.environ.get("ACTLINE_TEST_DATA", beside_repository))
    if not (folder / "golden").is_dir():
        reason = f"no test data in {folder}: set ACTLINE_TEST_DATA"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return folder


@pytest.fixture(scope="session")
def golden_json(shared):
    return lambda name: json.loads((shared / "golden" / name).read_text())


@pytest.fixture(scope="module")
def browser():
    from benchmarks.chromium import find_chromium, open_chromium

    if find_chromium() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on the PATH")
    with open_chromium() as browser:
        yield browser


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def assert_refused(self, *words):
        """Exit status 2, and one line of error that holds all the words."""
        errors = [line for line in self.err.splitlines() if line.startswith("error: ")]
        assert (self.status, self.out, len(errors)) == (2, "", 1), self.err
        assert self.err.endswith(errors[0] + "\n")
        for word in words:
            assert str(word) in errors[0]


@pytest.fixture(scope="session")
def actline():
    """Runs the command line in this process, which saves importing torch each time."""

    def run(*arguments):
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            status = main([str(argument) for argument in arguments])
        return Result(status, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """For each task, the flags that train a very small model of its paper."""
    folder = tmp_path_factory.mktemp("configs")
    flags = {}
    for task, model, options in (("segment", "mstcn", TINY_TCN), ("forecast", "lstm", TINY_LSTM)):
        lines = ["epochs = 2", "[model_options]", *(f"{k} = {v}" for k, v in options.items())]
        flags[task] = ["--model", model, "--config", write_lines(folder / f"{task}.toml", lines)]
    return flags
