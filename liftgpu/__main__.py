import sys

from liftgpu.cli import main

sys.exit(main())
