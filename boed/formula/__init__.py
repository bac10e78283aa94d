"""The formula language: text to a tree, and a tree to arrays. A formula can never run code."""

from boed.formula.parser import is_name, parse
from boed.formula.tree import Call, Constant, Expression, Name, Tally, Values

__all__ = ["Call", "Constant", "Expression", "Name", "Tally", "Values", "is_name", "parse"]
