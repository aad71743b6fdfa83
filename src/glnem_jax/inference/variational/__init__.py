"""A normal approximation to the posterior, fitted by stochastic gradients."""
