"""Searching the design space: Bayesian optimisation, then exchange and polish."""
