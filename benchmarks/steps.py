"""What switching off each accuracy step costs, in dB of SQNR.

    python benchmarks/steps.py FOLDER...

The folders are those that `run.py` takes.
"""

import sys
from pathlib import Path

import oxq
from oxq.config import STEPS

VARIANTS = {"Default": (), **{f"No {step}": (step,) for step in STEPS}, "`--fast`": STEPS}


def main(folders):
    print("| Case |", " | ".join(VARIANTS), "|")
    print("|---" * (len(VARIANTS) + 1) + "|")
    for folder in folders:
        files = {"data": folder / "calibration.npy", "eval_data": folder / "evaluation.npy"}
        scores = [oxq.quantize(folder / "model.onnx", **files, skip=skip).report.sqnr_db for skip in VARIANTS.values()]
        changes = " | ".join(f"{score - scores[0]:+.1f}" for score in scores[1:])
        print(f"| {folder.name} | {scores[0]:.1f} | {changes} |", flush=True)


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])
