"""The parts that the sampler swaps in for a model with layers."""
