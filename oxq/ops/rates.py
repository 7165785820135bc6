"""Nanoseconds for each kind of work that the cost model counts. `benchmarks/cost_model.py` fits them."""

Rates = dict[str, float]

# On an AMD EPYC (Zen 4): with onnxruntime's AVX2 kernels, and with its AVX-512 VNNI ones.
# A kind that does not start with "float" is work on integers.
_FITTED = {
    "kernel": (634, 698),
    "weight": (0.0152, 0.0211),
    "quantize": (0.281, 0.154),
    "dequantize": (0.125, 0.117),
    "reorder": (0.131, 0.106),
    "conv output": (0.138, 0.1),
    "conv product": (0.0094, 0.0045),
    "conv tap": (0.654, 0.776),
    "slow conv output": (0.431, 0.338),
    "slow conv product": (0.0094, 0.0046),
    "slow conv tap": (1.98, 2.42),
    "depthwise output": (0.253, 0.189),
    "depthwise product": (0.0357, 0.0226),
    "depthwise tap": (0.644, 0.806),
    "slow depthwise output": (0.452, 0.345),
    "slow depthwise product": (0.0787, 0.0712),
    "slow depthwise tap": (0.721, 1.07),
    "gemm output": (0.346, 0.323),
    "gemm product": (0.0087, 0.0041),
    "arithmetic": (0.216, 0.206),
    "curve": (0.245, 0.246),
    "ramp": (0.0402, 0.0297),
    "pool": (0.0614, 0.0507),
    "copy": (0.244, 0.232),
    "transpose": (0.0759, 0.114),
    "float weight": (0.0419, 0.0345),
    "float conv output": (0.0671, 0.102),
    "float conv product": (0.0204, 0.0189),
    "float depthwise output": (0.0258, 0.269),
    "float depthwise product": (0.0322, 0.0108),
    "float gemm output": (0.2, 0.23),
    "float gemm product": (0.0176, 0.0171),
    "float arithmetic": (0.153, 0.132),
    "float curve": (0.247, 0.264),
    "float ramp": (0.111, 0.11),
    "float pool": (0.0703, 0.0883),
    "float copy": (0.135, 0.139),
    "float transpose": (0.166, 0.194),
    # Grouped Convs, by `benchmarks/cost_model.py groups`: on an Intel Xeon, and scaled to the rates above.
    "group": (4.04, 3.27),
    "group tap": (2.25, 3.37),
    "group output": (0.12, 0.233),
    "group product": (0.00943, 0.00418),
    "float group call": (64, 69.1),
    "float group patch": (0.315, 0.411),
    "float group output": (0.195, 0.226),
    "float group product": (0.0218, 0.0165),
    "float group of eights call": (66.3, 1500),
    "float group of eights patch": (0.201, 0.461),
    "float group of eights output": (0.263, 0.241),
    "float group of eights product": (0.00783, 0.00912),
    "float group of sixteens call": (29.1, 139),
    "float group of sixteens patch": (0.0962, 0.125),
    "float group of sixteens output": (0.185, 0.152),
    "float group of sixteens product": (0.014, 0.00959),
    # MatMulNBits, set by hand from timings like those of `benchmarks/language.py rates`.
    "groupwise product": (0.027, 0.011),
    "groupwise sum": (0.19, 0.18),
    # The library's Block kernel, by `benchmarks/blocks.py`.
    "block weight": (0.0152, 0.0137),
    "block pixel": (1.77, 2.42),
    "block rounding": (0.0783, 0.15),
    "block output": (0.245, 0.21),
    "block product": (0.0115, 0.00271),
    "block float output": (0.0693, 0.182),
    "block float product": (0.0219, 0.015),
    "block depthwise product": (0.0209, 0.0191),
    "block curve": (0.248, 0.15),
    "block pass": (0, 0),
}
WITHOUT_VNNI: Rates = {kind: rates[0] for kind, rates in _FITTED.items()}
WITH_VNNI: Rates = {kind: rates[1] for kind, rates in _FITTED.items()}
#: The cost model's usual error in a ratio of speeds.
USUAL_ERROR = 0.1
#: In nanoseconds. A shorter call is mostly overhead, and its estimate is not to be trusted.
SHORTEST_CALL = 400_000
