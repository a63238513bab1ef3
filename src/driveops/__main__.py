import sys
from pathlib import Path

from driveops.cli.main import main

if Path(sys.path[0]) == Path.cwd():  # which `-m` has added. The script `driveops` finds no library there
    del sys.path[0]
sys.exit(main())
