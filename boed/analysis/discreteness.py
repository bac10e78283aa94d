"""Whether a quantity takes separate values, read from its formula.

Draws cannot tell: a continuous quantity may repeat one value in all of them, and a count may have
a new value in each.
"""

from boed.formula import Expression, Name
from boed.formula.tree import Call, Index
from boed.model.graph import Model
from boed.model.nodes import Computed

_STEPS = {"<", "<=", ">", ">=", "==", "!=", "and", "or", "not", "floor", "ceil", "round"}


def is_discrete(target: Expression, model: Model) -> bool:
    known = {name: block.discrete for name, block in model.blocks.items()}

    def holds(expression: Expression) -> bool:
        if isinstance(expression, Name):
            return known.get(expression.name, True)
        if isinstance(expression, Index):
            return holds(expression.base)
        if isinstance(expression, Call) and expression.function in _STEPS:
            return True
        if isinstance(expression, Call) and expression.function == "where":
            return all(map(holds, expression.arguments[1:]))
        return all(map(holds, expression.children()))

    for name in model.plan(target.names):
        if isinstance(node := model.nodes[name], Computed):
            parts = [node.expression] if node.expression else map(Name, node.uses)
            known[name] = all(map(holds, parts))
    return holds(target)
