"""onnxruntime's own quantizer at its best for x86: preprocessed, uint8 activations, 7-bit weights per channel."""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization


class Rows(quantization.CalibrationDataReader):
    def __init__(self, name, samples):
        self.name, self.samples = name, samples
        self.set_range(0, len(samples))

    def __len__(self):
        return len(self.samples)

    def set_range(self, start_index, end_index):
        self.feeds = ({self.name: sample[None]} for sample in self.samples[start_index:end_index])

    def get_next(self):
        return next(self.feeds, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    parser.add_argument("-o", required=True)
    parser.add_argument("--ranges", choices=["MinMax", "Percentile"], required=True)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    model = onnx.load(arguments.model)
    if next(entry.version for entry in model.opset_import if not entry.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    with tempfile.TemporaryDirectory() as scratch:
        raised, folded = Path(scratch, "raised.onnx"), Path(scratch, "folded.onnx")
        onnx.save(model, raised)
        quantization.quant_pre_process(raised, folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded,
            arguments.o,
            Rows(model.graph.input[0].name, np.load(arguments.data)),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
            calibrate_method=quantization.CalibrationMethod[arguments.ranges],
            # Its percentiles would otherwise hold every activation of every sample at once.
            extra_options={"CalibStridedMinMax": 1} if arguments.ranges == "Percentile" else {},
        )


if __name__ == "__main__":
    main()
