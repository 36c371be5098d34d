"""Arithmetic on a parsed expression. It needs no grant."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from callyard import Toolbox, ToolError

MAX_DIGITS = 1000
_TOO_LARGE = 10**MAX_DIGITS

tools = Toolbox(soft_time_limit=2)


def _power(base: float, exponent: float) -> Any:
    # Judged beforehand, because Python would spend hours on 9**9**9 without noticing a signal.
    if abs(base) > 1 and exponent > MAX_DIGITS / math.log10(abs(base)):
        raise OverflowError
    return base**exponent


def _round(number: float, digits: int | None = None) -> float:
    # Rounding an integer computes 10**-digits.
    if digits is not None and abs(digits) > MAX_DIGITS:
        raise OverflowError
    return round(number, digits)


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "round": _round,
    "min": min,
    "max": max,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "log": math.log,
    "sin": math.sin,
    "cos": math.cos,
    "tan": math.tan,
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_SYNTAX = f"Use numbers, + - * / // % **, parentheses, {', '.join([*_CONSTANTS, *_FUNCTIONS])}."


@tools.tool
def calculate(expression: Annotated[str, Field(max_length=500)]) -> int | float:
    """Work out an arithmetic expression.

    Args:
        expression: In Python's notation, such as "2 * (3 + 4) ** 2" or "round(sqrt(2), 3)".
    """
    try:
        return _evaluate(ast.parse(expression.strip(), mode="eval").body)
    except RecursionError:
        raise ToolError("The expression is nested too deeply.") from None
    except SyntaxError:
        raise ToolError(f"That is not an arithmetic expression. {_SYNTAX}") from None
    except ZeroDivisionError:
        raise ToolError("The expression divides by zero.") from None
    except OverflowError:
        raise ToolError("A number in the calculation is too large.") from None
    except (TypeError, ValueError) as error:
        raise ToolError(f"The expression has no value: {error}.") from None


def _evaluate(node: ast.expr) -> int | float:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            value = number
        case ast.Name(id=name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
        case ast.Call(ast.Name(id=name), arguments, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(_evaluate, arguments))
        case _:
            raise ToolError(f"{ast.unparse(node)} is not allowed. {_SYNTAX}")
    if isinstance(value, complex):
        raise ValueError("it is not a real number")
    if not abs(value) < _TOO_LARGE:
        raise OverflowError
    return value
