import sys

from driveops.cli.main import main

sys.exit(main())
