"""Sizes past which input is refused. Each is far above what real scenarios need."""

SCENARIO_BYTES = 5_000_000
TABLE_BYTES = 100_000_000
TABLE_ROWS = 1_000_000
FORMULA_CHARACTERS = 20_000
FORMULA_DEPTH = 200
ARRAY_ELEMENTS = 1_000_000  # of any one value, for one draw
MODEL_ELEMENTS = 20_000_000  # of all values together, for one draw
ARRAY_DIMENSIONS = 8
PARAMETER_ELEMENTS = 2_000
TARGET_ELEMENTS = 10_000  # of all targets together
TARGET_OPERATIONS = 5_000_000  # on single numbers, to write the targets out and simplify them
DESIGN_ELEMENTS = 10_000
READINGS = 100_000  # in one experiment, after repeats reduce to sufficient statistics
CANDIDATES = 100_000
RESULT_BYTES = 500_000_000
