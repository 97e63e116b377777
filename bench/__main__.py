"""python -m bench"""

import os

# They pin OpenBLAS to slower kernels, and it reads them when NumPy is first imported.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)

from bench.command import main  # noqa: E402

raise SystemExit(main())
