"""onnxruntime-web's WebAssembly. It is the CPU provider with other kernels: the same numbers at other speeds."""

from __future__ import annotations

from oxq.graph.ways import GROUPWISE, WAYS
from oxq.ops.rates import IN_WEBASSEMBLY
from oxq.targets.cpu import ANY_CPU, OnnxRuntime
from oxq.targets.protocol import Target


class WebAssembly(OnnxRuntime):
    name = "onnxruntime-web"
    basis = "run on this machine's onnxruntime, and not in WebAssembly; speed is estimated from timings made there"
    can_be_timed = False


WEB = Target(
    WebAssembly(),
    # The same file may meet any CPU, since transformers.js runs it natively under Node.
    ANY_CPU.form,
    # A product by group-wise weights has no kernel there, and unpacks them for every call.
    ways=tuple(way for way in WAYS if way not in GROUPWISE),
    rates=(IN_WEBASSEMBLY,),
    is_for_browsers=True,
    idle_rewrites=frozenset({"pad_channels", "pack_pixels", "repeat_channels", "merge_groups"}),
)
