import sys

from optrun._cli.main import main

sys.exit(main())
