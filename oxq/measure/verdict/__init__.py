"""Judge how much of the float model's decisions a quantized one keeps: faithful, degraded or unproven.

`judge.py` is the way in. It takes these steps:

1. `gathering.py` runs both models on the samples, and `duplicates.py` finds the samples that add nothing new.
2. `evidence.py` accumulates each task's losses. `part_losses.py` does so for each class or channel, `orders.py` for a
   ranking, and `margins.py` for how near the decisions are to changing.
3. `intervals.py` estimates the share that is lost, with a 95% confidence interval.
4. `ruling.py` turns those estimates into a verdict, with its reason.

The other files add to a verdict, or use one:

- `labels.py` scores both models against the truth, and `perplexity.py` gives a language model's usual figures.
- `continuations.py` counts a language model's whole replies that stay the same.
- `with_library.py` judges a model with fused ops a second time, with their library.
- `limits.py` compares the figures with the user's limits, and words the warnings.
- `lower_bounds.py` does that for the lower ends of their intervals, for searches.
"""
