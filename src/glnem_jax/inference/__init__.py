"""The sampler: its start, kernels, warm-up and drivers. It knows no particular family."""
