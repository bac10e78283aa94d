"""Formula text to a tree.

Python's parser does the parsing, on a copy of the text whose names are replaced by placeholders,
so `lambda` is an ordinary name. Only the listed kinds of node are carried over, and nothing is
ever compiled or run.
"""

import ast
import re
import warnings
from functools import reduce

from boed import limits
from boed.arrays import lift
from boed.errors import InputError
from boed.formula.functions import OPERATORS
from boed.formula.tree import Call, Constant, Expression, Index, Name, Slice

_NAME = r"[^\W\d]\w*"
_TOKEN = re.compile(
    rf"""(?P<text>"[^"]*"|'[^']*')|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"""
    rf"|(?P<name>{_NAME})|(?P<symbol>\*\*|[<>=!]=|\S)"
)
_RESERVED = ("and", "or", "not", "None")
_SYMBOLS = {*"+-*/@<>=()[],:", "**", "<=", ">=", "==", "!="}
_SPELLINGS = {"^": "**", "−": "-", "–": "-", "×": "*", "≤": "<=", "≥": ">="}
_HINTS = {"&": "; use 'and'", "|": "; use 'or'", "!": "; use 'not'", "~": "; use '=' or 'not'"}
_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^", ast.MatMult: "@",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "negative",
}  # fmt: skip


def is_name(text: str) -> bool:
    return re.fullmatch(_NAME, text) is not None and text not in _RESERVED


def parse(text: str) -> Expression:
    if len(text) > limits.FORMULA_CHARACTERS:
        raise InputError(
            f"the formula is longer than {limits.FORMULA_CHARACTERS:,} characters;"
            " move its numbers to [constants]"
        )
    tokens = list(_TOKEN.finditer(text))
    if not tokens:
        raise InputError("the formula is empty")
    source = " ".join(_masked(token, number) for number, token in enumerate(tokens))
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval").body
    except SyntaxError as error:
        at = tokens[min(source.count(" ", 0, (error.offset or len(source)) - 1), len(tokens) - 1)]
        cause = re.split(r"\. |\?", error.msg)[0]
        shown = text[max(0, at.start() - 30) : at.end() + 30]
        raise InputError(f"cannot read the formula near '{shown}': {cause}") from None
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    return _Reader(tokens).read(tree, 0)


def _masked(token: re.Match[str], number: int) -> str:
    word = token.group()
    if token.lastgroup != "symbol":
        return word if word in _RESERVED else f"t{number}"
    word = _SPELLINGS.get(word, word)
    if word not in _SYMBOLS:
        raise InputError(f"{word!r} cannot be used in a formula{_HINTS.get(word, '')}")
    return word


def _too_deep() -> InputError:
    return InputError(
        f"the formula nests more than {limits.FORMULA_DEPTH} operations; split it under [model]"
    )


class _Reader:
    def __init__(self, tokens: list[re.Match[str]]) -> None:
        self.tokens = tokens

    def name(self, placeholder: str) -> str:
        token = self.tokens[int(placeholder[1:])]
        if token.lastgroup != "name":
            raise InputError(f"expected a name, not {token.group()}; is a '*' missing?")
        return token.group()

    def optional(self, node: ast.expr | None, depth: int) -> Expression | None:
        return None if node is None or isinstance(node, ast.Constant) else self.read(node, depth)

    def subscript(self, node: ast.expr, depth: int) -> Expression | None:
        if isinstance(node, ast.Slice):
            start, stop, step = (
                self.optional(e, depth) for e in (node.lower, node.upper, node.step)
            )
            return Slice((start, stop, step))
        return self.optional(node, depth)

    def read(self, node: ast.expr, depth: int) -> Expression:
        depth += 1
        if depth > limits.FORMULA_DEPTH:
            raise _too_deep()
        match node:
            case ast.Name(id=placeholder):
                token = self.tokens[int(placeholder[1:])]
                if token.lastgroup == "name":
                    return Name(token.group())
                word = token.group()
                return Constant(lift(float(word) if token.lastgroup == "number" else word[1:-1]))
            case ast.BinOp(left, operator, right):
                sides = self.read(left, depth), self.read(right, depth)
                return Call(_OPERATORS[type(operator)], sides)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.read(operand, depth)
            case ast.UnaryOp(operator, operand):
                return Call(_OPERATORS[type(operator)], (self.read(operand, depth),))
            case ast.BoolOp(operator, values):
                operands = [self.read(value, depth + len(values)) for value in values]
                return _chain(_OPERATORS[type(operator)], operands)
            case ast.Compare(left, operators, others):
                return self.comparison([left, *others], operators, depth + len(others))
            case ast.List(items) if items:
                return Call("list", tuple(self.read(item, depth) for item in items))
            case ast.Subscript(base, where):
                parts = where.elts if isinstance(where, ast.Tuple) else [where]
                return Index(self.read(base, depth), tuple(self.subscript(p, depth) for p in parts))
            case ast.Call(ast.Name(id=placeholder), arguments, keywords):
                return self.call(self.name(placeholder), arguments, keywords, depth)
            case ast.Tuple():
                raise InputError("unexpected comma; write lists as [a, b] and decimals as 0.5")
            case ast.Call():
                raise InputError("only a function's name can stand before '('; is a '*' missing?")
        raise InputError("the formula holds something that is not a number, name or operation")

    def comparison(
        self, sides: list[ast.expr], operators: list[ast.cmpop], depth: int
    ) -> Expression:
        operands = [self.read(side, depth) for side in sides]
        # `a < b < c` holds `b` twice, so chains inside chains would grow exponentially.
        for middle in operands[1:-1]:
            if any(isinstance(n, Call) and n.function == "and" for n in middle.walk()):
                raise InputError("a chain of comparisons cannot hold another; use 'and'")
        links = zip(operators, operands, operands[1:], strict=False)
        return _chain("and", [Call(_OPERATORS[type(op)], (a, b)) for op, a, b in links])

    def call(
        self, name: str, arguments: list[ast.expr], keywords: list[ast.keyword], depth: int
    ) -> Call:
        if name in OPERATORS:
            raise InputError(f"unknown function '{name}'")
        named = {self.name(k.arg): self.optional(k.value, depth) for k in keywords if k.arg}
        if len(named) < len(keywords):
            raise InputError(f"an argument of {name} is given twice, or without a name")
        return Call(name, tuple(self.read(argument, depth) for argument in arguments), named)


def _chain(operator: str, operands: list[Expression]) -> Expression:
    return reduce(lambda left, right: Call(operator, (left, right)), operands)
