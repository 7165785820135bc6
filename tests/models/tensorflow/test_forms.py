"""TensorFlow's own files, from real TensorFlow, held against its own outputs."""

import subprocess
import sys
import zipfile
from collections import OrderedDict
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from graphs import assert_integer, collect, decibels
from keras import layers
from PIL import Image
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import oxq

KERAS_2 = Path(__file__).with_name("keras2")
X = np.random.default_rng(0).uniform(-1, 1, (24, 12, 12, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def network():
    keras.utils.set_random_seed(0)
    image = layers.Input(X.shape[1:], name="image")
    x = layers.Conv2D(48, 3, 2, "same", activation="swish", bias_initializer="uniform")(image)
    gate = layers.Dense(48, "sigmoid")(layers.GlobalAveragePooling2D()(x))
    y = layers.Conv2D(48, 1, activation="hard_swish")(layers.Multiply()([x, layers.Reshape((1, 1, 48))(gate)]))
    x = layers.Flatten()(layers.MaxPool2D(3)(layers.Concatenate()([layers.Add()([x, y]), y])))
    return keras.Model(image, layers.Dense(10, bias_initializer="uniform", name="scores")(x))


def outputs(model, samples=X):
    return collect(model, [{model.graph.input[0].name: x[None]} for x in samples])


def frozen(network):
    function = tf.function(network).get_concrete_function(tf.TensorSpec((None, *X.shape[1:]), name="image"))
    return convert_variables_to_constants_v2(function).graph.as_graph_def().SerializeToString()


def tflite(network, **settings):
    converter = tf.lite.TFLiteConverter.from_keras_model(network)
    for name, value in settings.items():
        setattr(converter, name, value)
    return converter.convert()


def interpreted(content, samples):
    runner = Interpreter(model_content=content).get_signature_runner()
    return [next(iter(runner(image=x[None]).values())) for x in samples]


@pytest.mark.parametrize("name", ["live", "m.keras", "m.h5", "saved", "m.pb", "m.tflite"])
def test_every_form_goes_to_int8_in_silence(network, name, tmp_path, capfd):
    path, options = tmp_path / name, {"inputs": ["image"], "outputs": ["Identity:0"]} if name == "m.pb" else {}
    if name.endswith((".pb", ".tflite")):
        path.write_bytes((frozen if options else tflite)(network))
    elif name != "live":
        (network.export if name == "saved" else network.save)(path)
    capfd.readouterr()
    result = oxq.quantize(network if name == "live" else path, X, **options)
    assert capfd.readouterr() == ("", "")
    result.save_plan(tmp_path / "plan.json")
    assert (
        oxq.quantize(network if name == "live" else path, plan=tmp_path / "plan.json", **options).model == result.model
    )
    assert result.report.patterns["squeeze-excite"] == 1
    assert "matches TensorFlow's outputs" in result.report.notices[0]
    assert_integer(result)
    assert decibels(list(network(X).numpy()[:, None]), outputs(result.model)) > 30


def test_one_command_from_a_keras_file_gives_the_same_bytes_as_this_process(network, command, tmp_path):
    network.save(tmp_path / "net.keras")
    np.save(tmp_path / "x.npy", X)
    done = command("quantize", "net.keras", "--data", "x.npy")
    assert (done.returncode, done.stderr) == (0, "")
    result = oxq.quantize(tmp_path / "net.keras", X)
    assert (tmp_path / "net.int8.onnx").read_bytes() == result.model.SerializeToString(deterministic=True)
    assert [value.name for value in (*result.model.graph.input, *result.model.graph.output)] == ["image", "scores"]
    assert oxq.diff(tmp_path / "net.keras", result.model, X).sqnr_db == pytest.approx(result.report.sqnr_db)
    assert oxq.inspect(tmp_path / "net.keras").patterns["squeeze-excite"] == 1


@pytest.mark.parametrize("name", ["live", "m.keras", "m.h5"])
def test_a_sequential_model_and_a_dataset(name, tmp_path):
    network = keras.Sequential(
        [layers.Input(X.shape[1:]), layers.Conv2D(8, 3, activation="relu"), layers.Flatten(), layers.Dense(4)]
    )
    if name != "live":
        network.save(tmp_path / name)
    dataset = tf.data.Dataset.from_tensor_slices((X, np.arange(len(X)))).batch(5)
    model = network if name == "live" else tmp_path / name
    result = oxq.quantize(model, dataset)
    assert decibels(list(network(X).numpy()[:, None]), outputs(result.model)) > 30
    if name == "live":
        assert result.model == oxq.quantize(model, X).model
        assert oxq.quantize(model, dataset.repeat(), samples=30, fast=True).report.samples.given == 30


def test_gelu_converts_and_a_layer_goes_by_its_keras_name():
    body = [layers.Conv2D(8, 3, activation="gelu", name="stem"), layers.Conv2D(4, 1)]
    network = keras.Sequential([layers.Input(X.shape[1:]), *body])
    result = oxq.quantize(network, X, keep_float=["stem"])
    assert (result.report.kernels.integer, result.report.kernels.total) == (1, 2)
    assert decibels(list(network(X).numpy()[:, None]), outputs(result.model)) > 30


def test_several_named_inputs():
    ends = {"b": layers.Input((4,), name="b"), "a": layers.Input((4,), name="a")}
    network = keras.Model(ends, layers.Dense(3)(layers.Subtract()([ends["b"], ends["a"]])))
    data = {"a": X[:, 0, :4, 0], "b": X[:, 1, :4, 0]}
    assert decibels([network(data).numpy()], collect(oxq.quantize(network, data).model, [data])) > 30


@pytest.mark.parametrize("code", [tf.int8, tf.uint8, tf.float32])
def test_a_full_integer_tflite_model_matches_its_interpreter(network, code, tmp_path):
    content = tflite(
        network,
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([x[None]] for x in X),
        inference_input_type=code,
        inference_output_type=code,
    )
    (tmp_path / "m.tflite").write_bytes(content)
    result = oxq.quantize(tmp_path / "m.tflite")
    assert_integer(result, most_conversions=2 * (code == tf.float32))
    assert not result.report.samples.calibrated
    assert [oxq.quantize(tmp_path / "m.tflite").model == result.model for _ in range(2)] == [True, True]
    samples = X if code == tf.float32 else (127 * X + 128 * (code == tf.uint8)).astype(code.as_numpy_dtype)
    want, got = np.array(interpreted(content, samples), float), np.array(outputs(result.model, samples), float)
    assert np.abs(want - got).max() <= 3 / 255 * np.ptp(want)


def test_a_dynamic_range_tflite_model_is_calibrated(network, tmp_path):
    (tmp_path / "m.tflite").write_bytes(content := tflite(network, optimizations=[tf.lite.Optimize.DEFAULT]))
    result = oxq.quantize(tmp_path / "m.tflite", X)
    assert_integer(result)
    assert decibels(interpreted(content, X), outputs(result.model)) > 28


class FakeQuantized(layers.Layer):
    """A Conv between fake-quant ops whose ranges are variables."""

    def __init__(self, low, **settings):
        super().__init__()
        self.settings = settings
        self.kernel = self.add_weight((3, 3, 3, 8), "glorot_uniform")
        self.low, self.high = (self.add_weight((), keras.initializers.Constant(bound)) for bound in (low, 0.6))

    def call(self, x):
        fake = tf.quantization.fake_quant_with_min_max_vars
        y = tf.nn.conv2d(fake(x, -1.0, 1.0), fake(self.kernel, -0.25, 0.25, narrow_range=True), 1, "SAME")
        return fake(y, self.low, self.high, **self.settings)


@pytest.mark.parametrize("form", ["live", "model.keras", "model.h5"])
def test_each_outputs_loss_settles_its_task(form, tmp_path):
    keras.utils.set_random_seed(0)
    row = layers.Input((8,))
    network = keras.Model(row, [layers.Dense(64, name=name)(row) for name in "abc"])
    crossentropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    network.compile(loss={"c": keras.losses.binary_crossentropy, "b": "mse", "a": crossentropy})
    if form != "live":
        network.save(tmp_path / form)
    report = oxq.quantize(network if form == "live" else tmp_path / form, X.reshape(-1, 8)[:8], fast=True).report
    assert [output.task for output in report.outputs] == ["classes", "values", "mask"]


@pytest.mark.parametrize(("low", "settings"), [(-0.5, {}), (-0.5, {"narrow_range": True}), (0.2, {})])
def test_learned_fake_quant_ranges_are_kept(low, settings):
    keras.utils.set_random_seed(0)
    network = keras.Sequential([layers.Input(X.shape[1:]), layer := FakeQuantized(low, **settings)])
    network.compile(keras.optimizers.SGD(0.05), "mse")
    network.train_on_batch(X, 3 * network(X))
    assert float(layer.high) != pytest.approx(0.6)
    result = oxq.quantize(network)
    assert_integer(result)
    assert not result.report.samples.calibrated
    step = float(layer.high - layer.low) / (255 - len(settings))
    errors = np.abs(network(X).numpy() - np.concatenate(outputs(result.model))) / step
    assert errors.max() < 2.01 and errors.mean() < 0.3


def test_a_wrong_conversion_is_caught():
    class Noisy(layers.Layer):
        def call(self, x):
            return x + tf.random.normal(tf.shape(x))

    with pytest.raises(oxq.OxqError, match="converted the Keras model wrongly"):
        oxq.quantize(keras.Sequential([layers.Input((4,)), Noisy(), layers.Dense(2)]))


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_keras_files_load_in_safe_mode(name, tmp_path):
    keras.Sequential([layers.Input((4,)), layers.Lambda(lambda x: x + 1, output_shape=(4,))]).save(tmp_path / name)
    with pytest.raises(oxq.OxqError, match="safe mode"):
        oxq.inspect(tmp_path / name)


@pytest.mark.parametrize("name", ["m.keras", "m.h5", "m.pb", "m.tflite"])
def test_a_damaged_file_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"not a model at all")
    with pytest.raises(oxq.OxqError, match=f"Cannot convert .*{name}"):
        oxq.inspect(tmp_path / name)


def test_a_wrong_node_name_gets_a_suggestion(network, tmp_path):
    (tmp_path / "m.pb").write_bytes(frozen(network))
    with pytest.raises(oxq.OxqError, match="Did you mean 'image'"):
        oxq.inspect(tmp_path / "m.pb", inputs=["imag"], outputs=["Identity"])


def test_without_the_extra_the_message_gives_the_install_command(tmp_path):
    (tmp_path / "m.keras").touch()
    script = "import sys; sys.modules['tensorflow'] = None; from oxq.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "inspect", tmp_path / "m.keras"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert 'pip install ".[tf]"' in done.stderr


def test_a_normalizations_constants_and_a_grouped_conv_convert():
    scaler = layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 9, 1, 16])
    model = keras.Sequential([keras.Input((6, 6, 4)), scaler, layers.Conv2D(8, 3, groups=2)])
    x = np.random.default_rng(0).normal(2, 3, (12, 6, 6, 4)).astype(np.float32)
    result = oxq.quantize(model, x)
    assert_integer(result)
    assert decibels([np.asarray(model(x))], collect(result.model, [{"input": x}])) > 28
    assert not tf.config.functions_run_eagerly()


def test_the_ends_can_have_the_keras_models_own_names():
    x, y = keras.Input((4,)), keras.Input((2,))
    hidden = layers.Concatenate()([x, y])
    by_keys = keras.Model({"size": x, "age": y}, {"price": layers.Dense(1)(hidden), "kind": layers.Dense(3)(hidden)})
    found = oxq.inspect(by_keys, keras_names=True)
    assert found.inputs == {"age": "float32 [?, 2]", "size": "float32 [?, 4]"}
    assert found.outputs == {"kind": "float32 [?, 3]", "price": "float32 [?, 1]"}
    found = oxq.inspect(
        keras.Sequential([keras.Input((4,), name="photo"), layers.Dense(2, name="kind")]), keras_names=True
    )
    assert [*found.inputs, *found.outputs] == ["photo", "kind"]


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_a_file_of_keras_2_computes_what_it_did_there(name):
    calls = np.load(KERAS_2 / "calls.npz")
    result = oxq.quantize(KERAS_2 / name, calls["photo"], keep_float=["*"])
    assert decibels(list(calls["scores"][:, None]), outputs(result.model, calls["photo"])) > 80


def test_a_file_of_keras_2_runs_no_function_with_side_effects(tmp_path):
    with zipfile.ZipFile(KERAS_2 / "model.keras") as old, zipfile.ZipFile(tmp_path / "m.keras", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"nn.relu6"', b'"io.write_file"'))
    with pytest.raises(oxq.OxqError, match=r"(?s)tf.io.write_file.*tf.saved_model.save"):
        oxq.quantize(tmp_path / "m.keras")


def test_a_grouped_conv_in_a_saved_model(tmp_path):
    keras.utils.set_random_seed(0)
    network = keras.Sequential([layers.Input(X.shape[1:]), layers.Conv2D(8, 1), layers.Conv2D(8, 3, groups=4)])
    network.export(tmp_path / "saved", verbose=False)
    assert_integer(oxq.quantize(tmp_path / "saved", X))


def test_ordered_dicts_keep_their_meaning():
    user, item = (layers.Input((4,), name=name) for name in ("user", "item"))
    both = layers.Concatenate()([user, item])
    results = OrderedDict((name, layers.Dense(3, name=name)(both)) for name in ("score", "kind"))
    network, data = keras.Model(OrderedDict(user=user, item=item), results), X[:, 0, :4]
    feed = OrderedDict(user=data[..., 0], item=data[..., 1])
    model = oxq.quantize(network, dict(feed), fast=True).model
    for index, value in enumerate(model.graph.output):
        assert decibels([network(feed)[value.name].numpy()], collect(model, [dict(feed)], index)) > 30


def test_a_mask_of_keras_2_survives_a_merge_and_a_lambda_is_refused(tmp_path):
    import tf_keras

    old, x = tf_keras.layers, tf_keras.Input((12, 3), name="steps")
    merged = old.Add()([old.Masking()(x), x])
    network = tf_keras.Model(x, old.Dense(4)(old.GlobalAveragePooling1D()(merged)))
    network.save(tmp_path / "masked.h5")
    padded = X[:, 0] * (np.arange(12) < 5)[:, None]
    result = oxq.quantize(tmp_path / "masked.h5", padded, keep_float=["*"])
    assert decibels(list(network(padded).numpy()[:, None]), outputs(result.model, padded)) > 80
    tf_keras.Model(x, old.Lambda(lambda y: y + 1)(x)).save(tmp_path / "code.h5")
    with pytest.raises(oxq.OxqError, match="Lambda layer"):
        oxq.inspect(tmp_path / "code.h5")


def test_the_usual_signature_of_a_tflite_file_is_taken(tmp_path):
    module, spec = tf.Module(), [tf.TensorSpec([1, 12], name="x")]
    module.first = tf.function(lambda x: {"y": x @ X[0, :, :3, 0]}, input_signature=spec)
    module.usual = tf.function(lambda x: {"y": x @ X[1, :, :8, 0]}, input_signature=spec)
    tf.saved_model.save(module, str(tmp_path), signatures={"aux": module.first, "serving_default": module.usual})
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path), signature_keys=["aux", "serving_default"])
    (tmp_path / "m.tflite").write_bytes(converter.convert())
    result = oxq.quantize(tmp_path / "m.tflite", rows := X[:, 0, :, 0], fast=True)
    assert decibels(list((rows @ X[1, :, :8, 0])[:, None]), outputs(result.model, rows)) > 30
    assert "only serving_default was taken" in " ".join(result.report.notices)


def test_photos_that_cannot_be_scaled_are_found_before_the_conversion(tmp_path):
    class Unconvertible(layers.Layer):
        def call(self, x):
            return tf.linalg.logdet(x[..., 0])

    Image.new("RGB", (12, 12)).save(tmp_path / "photo.png")
    with pytest.raises(oxq.OxqError, match="--preprocess raw"):
        oxq.quantize(keras.Sequential([layers.Input(X.shape[1:]), Unconvertible()]), tmp_path)
