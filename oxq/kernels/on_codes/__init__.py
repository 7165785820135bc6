"""The fused ops: kernels that take codes to codes, and give exactly what their nodes give."""
