"""`with_postgres.py COMMAND...`: runs a command with a throwaway PostgreSQL database in `LOWTIDE_STORE`."""

import os
import subprocess
import sys

import rig  # noqa: F401

from fixtures.servers import running_postgres

if __name__ == "__main__":
    with running_postgres() as server:
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"LOWTIDE_STORE": server.new_store()}))
