import sys

from hpcreader.cli import main

sys.exit(main())
