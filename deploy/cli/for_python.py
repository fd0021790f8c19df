"""The command line as `fedtab.base.command` starts it: `for_python SCRATCH`.

The arguments come as one line of JSON, once the caller has filled the scratch folder.
"""

import json
import os
import shutil
import signal
import sys
import threading

from deploy.cli.main import main
from deploy.cli.progress import FOR_PYTHON


def _end_with_caller() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    scratch = sys.argv[1]
    os.environ[FOR_PYTHON] = str(os.getpid())
    try:
        if line := sys.stdin.readline():
            sys.argv[1:] = json.loads(line)
            threading.Thread(target=_end_with_caller, daemon=True).start()
            main()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
