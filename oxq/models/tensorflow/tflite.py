"""Choose the signature of a .tflite file, and run it."""

from __future__ import annotations

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from oxq.graph import Array

_USUAL = "serving_default"


def with_usual_signature_first(content: bytes) -> tuple[bytes, list[str]]:
    """tf2onnx converts the first subgraph. Also give a notice of which that is, if there are several signatures."""
    if len(Interpreter(model_content=content).get_signature_list()) < 2:  # It verifies the file, too.
        return content, []
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    places = {signature.signatureKey.decode(): signature.subgraphIndex for signature in model.signatureDefs}
    chosen = _USUAL if _USUAL in places else min(places, key=places.__getitem__)
    place = places[chosen]
    graphs = model.subgraphs
    graphs[0], graphs[place], model.signatureDefs = graphs[place], graphs[0], []
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output()), [f"Of the signatures {', '.join(places)}, only {chosen} was taken."]


def interpreted(interpreter: Interpreter, arrays: list[Array]) -> list[Array]:
    slots = [detail["index"] for detail in interpreter.get_input_details()]
    for slot, array in zip(slots, arrays, strict=True):
        interpreter.resize_tensor_input(slot, array.shape)
    interpreter.allocate_tensors()
    for slot, array in zip(slots, arrays, strict=True):
        interpreter.set_tensor(slot, array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
