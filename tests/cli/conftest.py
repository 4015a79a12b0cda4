import os
import subprocess
import sys

import pytest


@pytest.fixture
def lowtide():
    def run(*arguments, **env):
        command = [sys.executable, "-m", "lowtide", *map(str, arguments)]
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=120)

    return run
