"""Each flag's argument and help, in the groups that `--help` shows. An option with no entry here has no flag."""

from typing import Any

from typer.core import TyperCommand

from oxq.config import PRESETS, STEPS, TARGET_NAMES, TASKS

_GROUPS = {
    "Start here": {
        "data": ("PATH", "Real samples: a file of arrays, rows or texts, or a folder of photos, sounds or arrays."),
        "output": ("PATH", "Where to write. By default NAME.int8.onnx, or the folder NAME.int8, beside the model."),
        "preprocess": ("NAME", f"How the model wants its photos scaled: {', '.join(PRESETS)}."),
        "fused_blocks": ("", "Write whole blocks for oxq's library to run. The best choice for networks of Convs."),
        "weight_bits": ("4|8", "Give products group-wise weights of this width. A decoder gets 8 by default."),
        "target": ("NAME", f"Where the model will run: {', '.join(TARGET_NAMES)}."),
        "layers": ("", "Show where the error comes from, layer by layer."),
        "html": ("FILE", "Also write a page that shows where the error comes from."),
    },
    "Limits, which set the exit status to 1 if they are missed": {
        "require_faithful": ("", "The verdict must be faithful."),
        "min_agreement": ("[OUTPUT=]PERCENT", "The least share of float's decisions that are kept."),
        "min_sqnr": ("[OUTPUT=]DB", "The least signal-to-noise ratio (SQNR) of every output, or of one."),
        "min_speedup": ("X", "The least speed, as a multiple of float's."),
    },
    "Samples": {
        "eval_data": ("PATH", "Separate samples for the verdict."),
        "labels": ("PATH", "An .npy, a text or CSV file, or the folder whose subfolders are the classes."),
        "samples": ("N", "Use at most this many, spread over the whole set."),
        "input_shape": ("NAME=1,3,48,192", "An input's shape, where no data settles it. Repeat for more."),
        "input_range": ("LOW HIGH", "With no data: the range of the inputs."),
        "input_value": ("NAME=VALUE", "A fixed value for an input that the samples leave out. Repeat for more."),
        "state": ("IN=OUT", "An input that takes an output of the call before, such as h=hn or 'in_*=out_*'."),
    },
    "Photos, text and sound": {
        "mean": ("M[,M,M]", "Scale photos as (pixel - mean) / std, with pixels from 0 to 255."),
        "std": ("S[,S,S]", "See --mean."),
        "bgr": ("", "The model takes blue first."),
        "resize": ("crop|stretch", "How photos are fitted to the input."),
        "tokenizer": ("FOLDER|NAME", "A tokenizer's folder or hub name. By default the one beside the model."),
        "text_column": ("NAME[,NAME]", "The column of a table that holds the texts, or the two that hold pairs."),
        "sample_rate": ("N", "The rate in Hz of a model that takes raw sound."),
    },
    "The model's inputs and outputs": {
        "postprocess": ("FILE", "A Python file whose postprocess(outputs, feed) gives what you ship. That is judged."),
        "task": ("[OUTPUT=]KIND", f"What the outputs are for: {', '.join(TASKS)}. By default it is worked out."),
        "threshold": ("[OUTPUT=]P", "The probability over which a box, a mask or a keypoint counts."),
        "inputs": ("NAME[,NAME]", "Start the model at these tensors."),
        "outputs": ("NAME[,NAME]", "End the model at these tensors."),
        "keras_names": ("", "Name the inputs and outputs as the Keras model does, dict keys included."),
        "io": ("float|uint8|int8", "Their type in the result. With --mean and --std, the input is raw pixels."),
    },
    "Precision and speed": {
        "fast": ("", "Take plain ranges and skip the accuracy steps, for a quick try."),
        "skip": ("STEP", f"Leave out one accuracy step: {', '.join(STEPS)}."),
        "point": ("N", "Take this point of the trade of speed against fidelity, from 1, the fastest. See --html."),
        "keep_float": ("GLOB", "Keep nodes in float, by name, op type or block. Repeat for more."),
        "tune": ("", "Time alternatives on this CPU and keep the fastest."),
        "fused_ops": ("", "Write activations and gates for oxq's library to run. See oxq fused-ops."),
        "integer_lstm": ("", "Run LSTMs in integers, with an op that only onnxruntime has."),
        "activation_bits": ("8|16", "16 is for qnn: onnxruntime's CPU kernels take only 8."),
        "opset": ("N", "The result's opset. By default the model's, raised as far as needed."),
        "plugin": ("FILE", "Run a Python file, and use its patterns. Repeat for more."),
    },
    "Plans": {
        "save_plan": ("FILE", "Also write everything that was decided, for --plan."),
        "plan": ("FILE", "Replay a saved plan. It needs no samples."),
        "refit": ("", "Take the plan's decisions to a retrained model, and fit its scales and weights on --data."),
    },
    "The run": {
        "config": ("FILE", "A TOML file of options and overrides. Flags win over it."),
        "json": ("FILE", "Also write the report as JSON. With -, write it alone to standard output."),
        "threads": ("N", "Time the models on this many threads."),
        "batch": ("N", "Time the models at this batch size. By default 1, or the model's own."),
        "workers": ("N", "Do oxq's own work on at most this many threads."),
        "verbose": ("", "Log each stage as a line on standard error."),
    },
}
HELP = {name: entry for group in _GROUPS.values() for name, entry in group.items()}


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {each.name: record for each in self.get_params(ctx) if (record := each.get_help_record(ctx))}
        arguments = [name for name in records if name not in (*HELP, "help")]
        for title, names in {"Arguments": arguments, **_GROUPS, "Help": ["help"]}.items():
            if shown := [records[name] for name in names if name in records]:
                with formatter.section(title):
                    formatter.write_dl(shown)
