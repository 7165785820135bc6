"""The tests run a process for each core, so the threads of numpy and TensorFlow would only wait for one another."""

import os

for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(name, "1")
