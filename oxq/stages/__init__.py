"""The stages from a model to a plan: calibrate it, pose the choice of precisions, and build one of them."""

from oxq.stages.building import Candidate, build
from oxq.stages.calibration import Calibration, Job, calibrated, with_accuracy_steps

__all__ = ["Calibration", "Candidate", "Job", "build", "calibrated", "with_accuracy_steps"]
