"""A function's syntax, without its comments, annotations or the names of its variables."""

import __future__

import ast
import dis
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any

# ("text", what), ("member", name) for self.name, ("outer", name, *attributes),
# ("import", module, *attributes), or ("keyword", name, the token of what is called).
Token = tuple[Any, ...]

_KEPT = "_attn_syntax"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_NO_EFFECT = ("annotation", "returns", "type_comment", "type_params", "kind", "ctx", "simple")
_READS_A_GLOBAL = ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")


def syntax_of(function: types.FunctionType) -> list[Token]:
    """Of the code as it was loaded. It is kept on the function, and travels with it to workers."""
    code = function.__code__
    if vars(function).get(_KEPT, (None,))[0] != code:
        vars(function)[_KEPT] = code, list(_tokens(code, function.__globals__))
    return vars(function)[_KEPT][1]


def _tokens(code: types.CodeType, names: dict[str, Any]) -> Iterator[Token]:
    steps = (step for each in _codes_in(code) for step in dis.get_instructions(each))
    outer = {step.argval for step in steps if step.opname in _READS_A_GLOBAL} | {*code.co_freevars}
    if (node := _definition(code, names)) is not None:
        return _Reader(node, outer, names.get("__package__") or "").tokens(node)
    # The file has changed since it was loaded, or the code was rewritten, as pytest does.
    return iter([("text", repr(_steps(code))), *(("outer", name) for name in sorted(outer))])


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _steps(code: types.CodeType) -> list[Any]:
    """The bytecode, less what depends on layout and on what else the file imports."""

    def operand(step: dis.Instruction) -> Any:
        if isinstance(step.argval, types.CodeType):
            return _steps(step.argval)
        if isinstance(step.argval, frozenset):
            return sorted(map(repr, step.argval))
        return None if step.opcode in dis.hasjrel else repr(step.argval)

    return [
        (step.opname.replace("METHOD", "ATTR"), operand(step))
        for step in dis.get_instructions(code)
        if step.opname not in ("NOP", "PUSH_NULL", "EXTENDED_ARG")
    ]


def _definition(code: types.CodeType, names: dict[str, Any]) -> Any:
    """The node in today's file that compiles to this code, if there is one."""
    linecache.checkcache(code.co_filename)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(linecache.getlines(code.co_filename, names)))
            flags = (
                ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
                | code.co_flags & __future__.annotations.compiler_flag
            )
            compiled = compile(tree, code.co_filename, "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    wanted = _steps(code)
    alike = (each for each in _codes_in(compiled) if each.co_qualname == code.co_qualname)
    twin = next((each for each in alike if _steps(each) == wanted), None)
    if twin is None:
        return None
    found = [node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS) and _is(node, twin)]
    return found[-1] if found else None


def _is(node: Any, code: types.CodeType) -> bool:
    first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
    if (getattr(node, "name", "<lambda>"), first) != (code.co_name, code.co_firstlineno):
        return False
    if not isinstance(node, ast.Lambda):
        return True
    # A line may hold several lambdas.
    start = node.body.lineno, node.body.col_offset
    end = node.body.end_lineno or 0, node.body.end_col_offset or 0
    places = [(line or 0, column) for line, _, column, _ in code.co_positions() if column]
    return all(start <= place <= end for place in places)


class _Reader:
    def __init__(self, function: Any, outer: set[str], package: str) -> None:
        self.function, self.outer = function, outer
        self.numbers: dict[str, int] = {}
        self.imports: dict[str, list[Token]] = {}
        for node in ast.walk(function):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    name = alias.asname or alias.name.partition(".")[0]
                    module = alias.name if alias.asname else name
                    self.imports.setdefault(name, []).append(("import", *module.split(".")))
            elif isinstance(node, ast.ImportFrom):
                parents = package.split(".")[: len(package.split(".")) + 1 - node.level]
                parts = [*(parents if node.level else []), *(node.module or "").split(".")]
                for alias in node.names:
                    token = ("import", *filter(None, parts), alias.name)
                    self.imports.setdefault(alias.asname or alias.name, []).append(token)

    def tokens(self, node: Any, *, in_class: bool = False) -> Iterator[Token]:
        if isinstance(node, list):
            yield "text", "["
            for item in filter(_has_effect, node):
                yield from self.tokens(item, in_class=in_class)
            yield "text", "]"
        elif not isinstance(node, ast.AST):
            yield "text", repr(node)
        elif isinstance(node, ast.Constant):
            yield "text", f"constant {node.value!r}"
        elif chain := _chain(node):
            yield from self._variable(*chain)
        elif node is self.function:
            yield from self._whole_function(node)
        else:
            yield "text", type(node).__name__
            for field, value in ast.iter_fields(node):
                if field not in _NO_EFFECT and value is not None and value != []:
                    yield "text", field
                    yield from self._field(node, field, value, in_class)
            yield "text", "end"

    def _whole_function(self, node: Any) -> Iterator[Token]:
        """Its defaults and decorators were evaluated outside it, and count by their values."""
        arguments = node.args
        kinds = arguments.posonlyargs, arguments.args, [arguments.vararg], arguments.kwonlyargs
        for kind in (*kinds, [arguments.kwarg]):
            yield from self.tokens([each for each in kind if each])
        for decorator in getattr(node, "decorator_list", []):
            constants = (each for each in ast.walk(decorator) if isinstance(each, ast.Constant))
            yield from self.tokens(list(constants))
        yield from self.tokens(node.body)

    def _field(self, node: ast.AST, field: str, value: Any, in_class: bool) -> Iterator[Token]:
        if isinstance(node, ast.Call) and field == "keywords":
            chain = _chain(node.func)
            called = next(self._variable(*chain)) if chain else None
            for keyword in value:
                yield "keyword", keyword.arg, called
                yield from self.tokens(keyword.value)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            yield "text", str(len(value))
        elif field in ("arg", "name") and not in_class and not isinstance(node, ast.keyword):
            yield "text", self._numbered(value)
        else:
            yield from self.tokens(value, in_class=isinstance(node, ast.ClassDef))

    def _variable(self, name: str, *attributes: str) -> Iterator[Token]:
        if name in self.imports:
            yield from ((*token, *attributes) for token in self.imports[name])
        elif name in ("self", "cls") and attributes:
            yield "member", attributes[0]
            yield from (("text", f".{each}") for each in attributes[1:])
        elif name in self.outer:
            yield "outer", name, *attributes
        else:
            yield "text", ".".join([self._numbered(name), *attributes])

    def _numbered(self, name: str) -> str:
        return f"variable {self.numbers.setdefault(name, len(self.numbers))}"


def _chain(node: ast.AST) -> list[str]:
    """["a", "b", "c"] for `a.b.c`, and nothing for other expressions."""
    if isinstance(node, ast.Attribute) and (start := _chain(node.value)):
        return [*start, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def _has_effect(node: Any) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return not is_docstring and not isinstance(node, ast.Import | ast.ImportFrom)
