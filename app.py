"""The Space's entry point, and the same as `unmask serve`.

UNMASK_MODEL and UNMASK_SCORER choose what it loads. Its forwards run under `spaces.GPU`, in
unmask/web/zerogpu.py.
"""

import sys

from unmask.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
