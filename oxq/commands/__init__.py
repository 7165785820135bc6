"""`quantize`, `diff` and `inspect`, each as a short run of named steps."""
