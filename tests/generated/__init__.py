"""Random scenarios with known answers, to find the wrong answers that nobody thought of.

A piece carries both its scenario text and its own NumPy meaning. Only `judge` and `invariances`
import boed. To add a feature, add a row to the table in `families`, `priors`, `readings`, `goals`
or `earlier`; `scenarios` crosses the tables, and `oracle` integrates the meanings.
"""
