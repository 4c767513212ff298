"""Settings for the whole test run."""

import importlib.util
import os

import pytest

from tests.mocks import mock  # noqa: F401  (a fixture)

collect_ignore = [] if importlib.util.find_spec("torch") else ["frontends/test_pytorch.py"]  # gigabytes, and optional


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs all that any test needs, so there a skip is a failure."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"
    return report
