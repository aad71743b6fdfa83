"""Labelled draws, predictions, checks, plots and files."""
