"""Families and links, latent structures, priors, the composed density and simulation."""
