"""A problem: its model as a graph of named values, its design variables, goal and data."""
