"""Run pickled models with a library, on two threads, and write each one's result or its error.

This has a process of its own, which starts with the sanitizers' runtime. It imports no more than it needs.
"""

import pickle
import sys
from pathlib import Path

import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, RuntimeException


def result_of(model, feed, library):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False  # Each tensor then has bounds that the sanitizer knows.
    options.enable_mem_pattern = False
    options.register_custom_ops_library(library)
    try:
        return ort.InferenceSession(model, options).run(None, feed)[0]
    except (InvalidArgument, RuntimeException) as error:
        return str(error)


if __name__ == "__main__":
    models, feed = pickle.loads(Path(sys.argv[2]).read_bytes())
    sys.stdout.buffer.write(pickle.dumps([result_of(model, feed, sys.argv[1]) for model in models]))
