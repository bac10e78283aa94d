"""Scenario files and the tables that come with them, to a `Problem`."""
