"""Tiny decoders, and the tokenizers that go with them."""

import json

import numpy as np
import onnx
from graphs import Sketch, session

WORDS = [f"w{number}" for number in range(252)]
VOCABULARY, WIDTH, HEADS = len(WORDS) + 4, 64, 2


def texts(count, seed=0, least=12):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(least, 2 * least))) for _ in range(count)]


def write_tokenizer(folder, longest=64):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A", "[CLS] $A [SEP]:1 $B:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]", "model_max_length": longest}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def named(model, names):
    """Rename some outputs."""
    for node in model.graph.node:
        node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
    for value in model.graph.output:
        value.name = names.get(value.name, value.name)
    return model


def normed(s, x):
    return s.Div(x, s.Sqrt(s.Add(s.ReduceMean(s.Mul(x, x), axes=[-1]), 1e-6)))


def split_heads(s, x):
    return s.Transpose(s.Reshape(x, [0, 0, HEADS, WIDTH // HEADS]), perm=[0, 2, 1, 3])


def attended(s, x, keys, values, allowed=None):
    scores = s.MatMul(split_heads(s, s.MatMul(x, s.filters(WIDTH, WIDTH) / 4)), s.Transpose(keys, perm=[0, 1, 3, 2]))
    weights = s.Softmax(s.Where(allowed, scores, -1e9) if allowed else scores)
    return s.MatMul(
        s.Reshape(s.Transpose(s.MatMul(weights, values), perm=[0, 2, 1, 3]), [0, 0, WIDTH]), s.filters(WIDTH, WIDTH)
    )


def decoder(*, cached=True, crossed=False, outlier=30.0, offset=0.0):
    """Its table is its last layer too, and one channel inside it is loud. With `crossed`, it attends to an encoder.

    With `offset`, one channel moves all logits alike, as some do in GPT-2.
    """
    s, names = Sketch(), {}
    table = s.normal(VOCABULARY, WIDTH, spread=0.3)
    if offset:
        table[:, 3] = 1
    x = s.Gather(table, s.input("input_ids", "N", "S", dtype=np.int64))
    keys_and_values = [split_heads(s, s.MatMul(normed(s, x), s.filters(WIDTH, WIDTH))) for _ in range(2)]
    for index, part in enumerate(("key", "value")):
        if cached:
            past = s.input(f"past_key_values.0.{part}", "N", HEADS, "P", WIDTH // HEADS)
            keys_and_values[index] = s.Concat(past, keys_and_values[index], axis=2)
        names[keys_and_values[index]] = f"present.0.{part}"
    total, count = s.Gather(s.Shape(keys_and_values[0]), 2), s.Gather(s.Shape("input_ids"), 1)
    allowed = s.LessOrEqual(s.Range(0, total, 1), s.Unsqueeze(s.Range(s.Sub(total, count), total, 1), [1]))
    if not crossed:
        mask = s.Cast(s.input("attention_mask", "N", "T", dtype=np.int64), to=onnx.TensorProto.BOOL)
        allowed = s.And(allowed, s.Unsqueeze(mask, [1, 2]))
    x = s.Add(x, attended(s, normed(s, x), *keys_and_values, allowed))
    if crossed:
        heard = split_heads(s, s.MatMul(s.input("encoder_hidden_states", "N", "E", WIDTH), s.filters(WIDTH, WIDTH)))
        x = s.Add(x, attended(s, normed(s, x), heard, heard))
    loud = np.where(np.arange(128) == 5, outlier, 1)
    inner = s.swish(s.MatMul(normed(s, x), s.filters(128, WIDTH).T * loud))
    x = s.Add(x, s.MatMul(inner, 3 * s.filters(WIDTH, 128).T / loud[:, None]))
    x = s.Add(normed(s, x), np.float32(offset) * (np.arange(WIDTH) == 3)) if offset else normed(s, x)
    logits = s.MatMul(x, table.T)
    return named(
        with_outputs(s, {logits: ["N", "S", VOCABULARY], **{y: ["N", HEADS, "T", WIDTH // HEADS] for y in names}}),
        names | {logits: "logits"},
    )


def with_outputs(s, shapes):
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)
        for name, (shape, dtype) in s.inputs.items()
    ]
    outputs = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()
    ]
    graph = onnx.helper.make_graph(s.nodes, "language", inputs, outputs, s.constants)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", s.opset)], ir_version=10)


def encoder(length="S", scores=None):
    """It gives a vector for each token, or with `scores`, so many for the whole text."""
    s = Sketch()
    ids, mask, kinds = (
        s.input(name, "N", length, dtype=np.int64) for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    x = s.Add(s.Gather(s.normal(VOCABULARY, WIDTH), ids), s.Gather(s.normal(2, WIDTH), kinds))
    x = s.Add(x, s.Gather(s.normal(64, WIDTH), s.Range(0, s.Gather(s.Shape(ids), 1), 1)))
    x = s.Mul(s.dense(s.Relu(s.dense(x, WIDTH, 128)), 128, WIDTH), s.Unsqueeze(s.Cast(mask, to=1), [2]))
    y = s.dense(s.ReduceMean(x, axes=[1], keepdims=0), WIDTH, scores) if scores else x
    return named(with_outputs(s, {y: ["N", scores] if scores else ["N", length, WIDTH]}), {y: "last_hidden_state"})


def merged(without_cache, with_cache):
    """Both decoders as the branches of an If, on shared weights, as optimum exports them."""
    constants = {tensor.name: tensor for tensor in with_cache.graph.initializer}
    assert all(constants[tensor.name] == tensor for tensor in without_cache.graph.initializer)
    branches = {
        f"{side}_branch": onnx.helper.make_graph(model.graph.node, side, [], model.graph.output)
        for side, model in (("then", with_cache), ("else", without_cache))
    }
    for branch in branches.values():
        inner = {value.name: f"{branch.name}/{value.name}" for value in branch.output}
        branch.CopyFrom(named(onnx.helper.make_model(branch), inner).graph)
    outputs = with_cache.graph.output
    choice = onnx.helper.make_node("If", ["use_cache_branch"], [value.name for value in outputs], **branches)
    flag = onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    graph = onnx.helper.make_graph([choice], "merged", [*with_cache.graph.input, flag], outputs, constants.values())
    return onnx.helper.make_model(graph, opset_imports=with_cache.opset_import, ir_version=10)


def write_translator(folder, *, is_merged):
    """An encoder-decoder export."""
    folder.mkdir()
    write_tokenizer(folder)
    (folder / "config.json").write_text(json.dumps({"decoder_start_token_id": 2, "eos_token_id": 3}))
    first, later = (decoder(cached=cached, crossed=True, outlier=1) for cached in (False, True))
    parts = {"decoder_model": first, "decoder_with_past_model": later}
    for name, model in ({"decoder_model_merged": merged(first, later)} if is_merged else parts).items():
        onnx.save(model, folder / f"{name}.onnx")
    onnx.save(encoder(), folder / "encoder_model.onnx")


def generated_logits(model, ids):
    """Of a prompt of four tokens and then the rest one by one, on the model's own cache."""
    runner, rows = session(model), []
    cache = {
        x.name: np.zeros((1, HEADS, 0, WIDTH // HEADS), np.float32) for x in runner.get_inputs() if "past" in x.name
    }
    for start, end in zip([0, *range(4, len(ids))], range(4, len(ids) + 1), strict=True):
        feed = {"input_ids": np.array([ids[start:end]]), "attention_mask": np.ones((1, end), np.int64)}
        logits, *present = runner.run(None, feed | cache)
        cache = dict(zip(cache, present, strict=True))
        rows.append(logits[0])
    return np.concatenate(rows)
