"""Probability distributions as maps from standard normal coordinates, with their densities."""
