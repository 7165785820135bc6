"""Run a float model and its quantized form, and measure how they differ.

- `sqnr.py` compares outputs number by number.
- `timing.py` times models against each other.
- `tasks/` works out what each output is for, such as classes or boxes, and what it means to keep that.
- `verdict/` judges from those tasks whether the quantized model is faithful.
- `checks/` makes sure that a model is valid, and that its runtime computes it correctly.
- `trace/` finds the layers that the error comes from.

Throughout, `want` holds the float model's values, and `got` the quantized model's.
"""
