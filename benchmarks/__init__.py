"""Measurements behind docs/benchmarks.md. Run them on an otherwise idle machine."""
