"""From a float graph to an equal one: `normalize` gives one spelling, and `lower` suits the integer kernels."""
