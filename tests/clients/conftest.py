import os

import pytest
from clients import harness


@pytest.fixture
def workspace(tmp_path):
    return harness.Workspace(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "workspace" not in pyfuncitem.fixturenames or harness.INSIDE in os.environ:
        return None
    harness.run_isolated(pyfuncitem)
    return True
