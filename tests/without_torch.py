"""A pytest plugin for an environment without torch: `pytest -p without_torch`.

A test or module that fails because it imports torch is skipped, so nobody has to keep a list of
the tests that need none. The ONNX libraries count as torch, since only its exports use them.
So does the extra `pose`, since h5py is as late to a new Python as torch is.
"""

import re
import sys

import pytest

MISSING = re.compile(r"No module named '(torch|onnx|onnxruntime|h5py|sleap_io)'|\.\[pose\]")
MUST_RUN = {"formats", "video"}  # folders of tests
passed_in = set()


def skip_if_torch_was_missing(report):
    # The report's text also holds the errors of the processes that the test started.
    if report.failed and MISSING.search(report.longreprtext + report.capstderr):
        report.outcome, report.longrepr = "skipped", (__file__, 1, "needs torch")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = skip_if_torch_was_missing((yield))
    if report.skipped:
        # pytest leaves the half-imported module behind, and its importers would miss only a name.
        for name, module in list(sys.modules.items()):
            if getattr(module, "__dict__", {}).get("__file__") == str(collector.path):
                del sys.modules[name]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = skip_if_torch_was_missing((yield))
    if report.when == "call" and report.passed:
        passed_in.update(item.path.relative_to(item.config.rootpath).parts)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    """One stray import of torch in a shared helper must not skip everything unnoticed."""
    result = yield
    config = session.config
    is_whole_suite = not (config.option.file_or_dir or config.option.keyword)
    if is_whole_suite and (idle := MUST_RUN - passed_in):
        raise session.Failed(f"No test of {' or '.join(sorted(idle))} passed without torch.")
    return result
