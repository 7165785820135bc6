"""The kernels that take floats. They are matched before calibration, since their layers have ways of their own."""
