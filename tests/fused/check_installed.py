"""Check the numbers of both fused forms on the installed onnxruntime, with the library and without it.

    python check_installed.py MODEL SAMPLES

`.ci/run` runs this where every dependency has its lowest version, and pytest is not installed.
"""

import sys

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort

import oxq

#: The least SQNR against the same model with its functions inlined, without the library and with it.
#: A block's kernel rounds its pixels, which its body does not.
LEAST_DB = {"fused_ops": (55, 55), "fused_blocks": (55, 25)}
LEAST_DB_AGAINST_FLOAT = 15


def result(model, samples, *, library=False):
    options = ort.SessionOptions()
    options.log_severity_level = 3
    if library:
        options.register_custom_ops_library(str(oxq.fused_ops_library()))
    session = ort.InferenceSession(model.SerializeToString(), options)
    return np.array([session.run(None, {session.get_inputs()[0].name: x[None]})[0] for x in samples], np.float64)


def decibels(expected, actual):
    return 10 * np.log10(np.sum(expected**2) / max(np.sum((expected - actual) ** 2), 1e-30))


def check(source, samples, form):
    fused = oxq.quantize(source, samples, fast=True, **{form: True})
    calls = sum(node.domain == "oxq" for node in fused.model.graph.node)
    assert fused.report.fused.kernels == calls > 1, "The library does not take every call"
    exact = result(source, samples)
    inlined = result(onnx.inliner.inline_local_functions(fused.model), samples)
    for library, least in zip((False, True), LEAST_DB[form], strict=True):
        found = result(fused.model, samples, library=library)
        to_inlined = decibels(inlined, found)
        to_float = decibels(exact, found)
        print(f"{ort.__version__}, {form}, {library=}: {to_inlined:.1f} dB to inlined, {to_float:.1f} to float")
        assert to_inlined > least and to_float > LEAST_DB_AGAINST_FLOAT


if __name__ == "__main__":
    for form in LEAST_DB:
        check(onnx.load(sys.argv[1]), np.load(sys.argv[2])[:32], form)
