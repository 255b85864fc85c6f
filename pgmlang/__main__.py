import sys

from pgmlang.cli import main

sys.exit(main())
