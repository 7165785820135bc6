"""The one module that talks to onnxruntime."""

from __future__ import annotations

import ctypes
import errno
import json
import os
import platform
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeVar

# Otherwise onnxruntime stores a device id as it loads, and reports each session to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnx
import onnxruntime as ort
from threadpoolctl import threadpool_limits

from oxq import bulk
from oxq.bulk.tensors import is_light, read_light
from oxq.errors import OxqError, cause
from oxq.files import silenced
from oxq.fixed_noise import graphs_in, with_fixed_noise
from oxq.fused import fused_ops_library

VERSION: str = ort.__version__
#: How the CPU provider runs a model: as it likes, without 16-bit saturation, or with no integer kernels.
Arithmetic = Literal["native", "exact", "literal"]
#: "fused" stops before layouts change, so kernels still carry their nodes' names.
Level = Literal["none", "fused", "all"]
_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "fused": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
# Every worker holds one call's activations, so memory sets the limit.
_MOST_WORKERS = 4
_most_workers = ContextVar("most_workers", default=_MOST_WORKERS)

_worker = threading.local()
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Session:
    """A CPU session whose failures are `OxqError`s that name `what` was running.

    `pooled` keeps memory between calls, as a default session does. `fused` registers oxq's library of fused ops.
    `qnn` hands what it can to Qualcomm's NPU, or on x86 to its simulator.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        what: str = "the model",
        *,
        level: Level = "all",
        threads: int = 1,
        arithmetic: Arithmetic = "native",
        pooled: bool = True,
        fused: bool = False,
        qnn: bool = False,
        dump: Path | None = None,
        profile: Path | None = None,
    ) -> None:
        options = ort.SessionOptions()
        options.graph_optimization_level = _LEVELS[level]
        options.intra_op_num_threads = threads
        options.enable_cpu_mem_arena = options.enable_mem_pattern = pooled
        options.log_severity_level = 4
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.x64quantprecision", str(int(arithmetic != "native")))
        if unwanted := _unwanted_optimizers(model, arithmetic):
            options.add_session_config_entry("optimization.disable_specified_optimizers", ",".join(unwanted))
        if arithmetic == "literal":
            options.add_session_config_entry("session.disable_quant_qdq", "1")
            options.add_session_config_entry("session.disable_double_qdq_remover", "1")
        if fused:
            _register_fused_ops(options)
        if qnn:
            _add_qnn(options)
        if profile:
            options.enable_profiling = True
            options.profile_file_prefix = str(profile)
        if dump:
            options.optimized_model_filepath = str(dump)
        if dump and is_light(model):
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        if not (dump or qnn or profile):
            model = with_fixed_noise(model)
        self.what = what
        self.arithmetic = arithmetic
        nodes = (*model.graph.node, *(node for function in model.functions for node in function.node))
        self._may_not_end = any(node.op_type in ("Loop", "If", "Scan") for node in nodes)
        self.outputs = [value.name for value in model.graph.output]
        try:
            with bulk.loadable(model) as source, _without_chatter() if qnn else nullcontext():
                providers = None if qnn else ["CPUExecutionProvider"]
                self._session = ort.InferenceSession(source, options, providers=providers, enable_fallback=False)
        except Exception as error:  # onnxruntime's exceptions share no narrower base
            _check_memory(error)
            raise OxqError(f"onnxruntime {VERSION} cannot load {what}: {cause(error)}") from error

    def output_types(self) -> dict[str, tuple[str, list[Any]]]:
        """As onnxruntime infers them: a type such as `tensor(float)`, and dimensions (none if the rank is unknown)."""
        return {value.name: (value.type, value.shape) for value in self._session.get_outputs()}

    def nodes_on_cpu(self) -> list[tuple[str, str]]:
        """With `qnn`: the name and op of each node that the NPU did not take."""
        parts = self._session.get_provider_graph_assignment_info()
        on_cpu = [part for part in parts if part.ep_name == "CPUExecutionProvider"]
        return [(node.name, node.op_type) for part in on_cpu for node in part.get_nodes()]

    def profile(self) -> list[dict[str, Any]]:
        """Stop profiling, and give the events."""
        try:
            return list(json.loads(Path(self._session.end_profiling()).read_bytes(), strict=False))
        except json.JSONDecodeError as error:  # onnxruntime does not notice that its writing failed.
            raise OSError(errno.ENOSPC, "there is no room for onnxruntime's profile") from error

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        if self._may_not_end and threading.current_thread() is threading.main_thread():
            # Signals reach only the main thread, and only while it runs Python.
            return next(in_parallel(self.run_here, [feed]))
        return self.run_here(feed)

    def empty_pool(self, feed: Mapping[str, Any]) -> None:
        """Give back the memory that is kept between calls. onnxruntime does that only at the end of one."""
        options = ort.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        self.run_here(feed, options)

    def run_here(self, feed: Mapping[str, Any], options: ort.RunOptions | None = None) -> dict[str, Any]:
        try:
            values = self._session.run(self.outputs, feed, options or getattr(_worker, "options", None))
            return dict(zip(self.outputs, values, strict=True))
        except Exception as error:
            _check_memory(error)
            shapes = ", ".join(f"{name!r} {list(getattr(value, 'shape', ()))}" for name, value in feed.items())
            raise OxqError(f"onnxruntime cannot run {self.what} on {shapes or 'no input'}: {cause(error)}") from error


def _unwanted_optimizers(model: onnx.ModelProto, arithmetic: Arithmetic) -> list[str]:
    if arithmetic == "literal":
        return ["WeightBiasQuantization"]  # It quantizes float weights and biases that lie between a DQ and a Q.
    attributes = (each for graph in graphs_in(model.graph) for node in graph.node for each in node.attribute)
    if arithmetic == "exact" and any(attribute.name == "block_size" for attribute in attributes):
        # It gives a blocked DQ a zero point of the wrong shape. The fused kernels' weights are made unsigned anyway.
        return ["QDQS8ToU8Transformer"]
    return []


def _check_memory(error: Exception) -> None:
    """A lack of it is no fault of the model, and must not be taken for one."""
    if isinstance(error, MemoryError) or "bad_alloc" in str(error) or "Failed to allocate memory" in str(error):
        raise MemoryError(cause(error)) from error


def _register_fused_ops(options: ort.SessionOptions) -> None:
    library = fused_ops_library()
    try:
        options.register_custom_ops_library(str(library))
    except Exception as error:
        raise OxqError(f"onnxruntime cannot load {library}: {cause(error)} Install oxq again.") from error


@cache
def _qnn() -> Any:
    qnn = import_module("onnxruntime_qnn")
    if not any(device.ep_name == qnn.get_ep_name() for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    return qnn


def _add_qnn(options: ort.SessionOptions) -> None:
    qnn = _qnn()
    devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.get_ep_name()]
    settings = {"backend_path": qnn.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    options.add_provider_for_devices(devices, settings)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")


@contextmanager
def _without_chatter() -> Iterator[None]:
    """Qualcomm's compiler prints as it goes, which would spoil a report on standard output."""
    with silenced(1), silenced(2):
        try:
            yield
        finally:
            if os.name == "posix":
                ctypes.CDLL(None).fflush(None)


def silence() -> None:
    """Some kernels log past their session's own setting. This holds for the whole process."""
    ort.set_default_logger_severity(4)


def optimized(
    model: onnx.ModelProto, what: str = "the model", level: Level = "all", *, fused: bool = False
) -> onnx.ModelProto:
    """The graph that a session really runs."""
    with tempfile.TemporaryDirectory(prefix="oxq-") as folder:
        dump = Path(folder, "optimized.onnx")
        try:
            Session(model, what, level=level, fused=fused, dump=dump)
        except OxqError as error:
            Session(model, what, level=level, fused=fused)  # If that loads, it was the writing that failed.
            raise OSError(errno.ENOSPC, "there is no room for a copy of the model") from error
        if not is_light(model):
            return onnx.load(dump)
        return read_light(onnx.load(dump, load_external_data=False), Path(folder))


@contextmanager
def at_most(workers: int | None) -> Iterator[None]:
    """Bound the threads of `in_parallel`, and those of numpy's linear algebra."""
    if workers:
        import_module("scipy.linalg")  # It has a library of its own, which must be loaded to be bounded.
    token = _most_workers.set(min(workers or _MOST_WORKERS, _MOST_WORKERS))
    try:
        with threadpool_limits(workers) if workers else nullcontext():
            yield
    finally:
        _most_workers.reset(token)


def in_parallel(work: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """`map` on a few threads, reading only a little ahead.

    With one call per thread rather than each kernel split, the numbers do not depend on how many cores there are.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, _most_workers.get())
    options = ort.RunOptions()
    pending = deque[Future[Outcome]]()
    options.log_severity_level = 4
    with ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "options", options)) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            options.terminate = True  # The pool waits for its calls, and nobody wants their results any more.


def return_freed_memory() -> None:
    """glibc keeps what is freed, and tensors of ever new sizes leave it full of holes that add half to the peak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
