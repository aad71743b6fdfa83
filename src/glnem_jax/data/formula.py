"""Parsing a formula, finding what it refers to, and deciding whether it is safe to evaluate."""

import ast
import math
import re
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Term, Token

from .layout import SIDES

NODE_TERMS = {
    **dict.fromkeys(("nodesum", "absdiff", "match", "product"), ("source", "target")),
    "sender": ("source",),
    "receiver": ("target",),
}
"""The ends of a pair that each node term reads."""
MOST_COLUMNS = 1000
"""The most columns of covariates that a formula may make."""

_NUMPY_FUNCTIONS = (
    *("log", "log1p", "log2", "log10", "exp", "expm1", "sqrt", "square", "power", "abs"),
    *("sign", "floor", "ceil", "round", "minimum", "maximum", "clip", "where", "arcsinh", "tanh"),
    *("min", "max", "mean", "median", "std", "sum", "quantile"),
)
_PLAIN_FUNCTIONS = frozenset(
    (
        *NODE_TERMS,
        *("offset", "C", "I", "scale", "center", "standardize", "poly", "bs", "cr", "cc", "cs"),
        *("log", "log2", "log10", "exp", "exp2", "exp10", "sqrt", "abs"),
        *("Treatment", "Sum", "Helmert", "Poly", "Diff"),
        *("contr.treatment", "contr.sum", "contr.helmert", "contr.poly", "contr.diff"),
        *(f"np.{name}" for name in _NUMPY_FUNCTIONS),
    )
)
_PLAIN_SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Load),
)
_STRING_OR_NAME = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")


class RefusedTerm(ValueError):
    """A term that can be evaluated, and that an older saved fit may hold, but is not allowed."""


@dataclass(frozen=True)
class Use:
    """One place where a factor reads a name as a value."""

    name: str
    factor: str
    ends: tuple[str, ...]
    """The ends of a pair that it is read at, if it is inside a node term."""
    caller: str | None = None
    """The function that it is given straight to, or ``"arithmetic"``."""

    @property
    def as_category(self) -> bool:
        """Whether it can only be meant as categories."""
        return self.caller in ("C", "match")

    @property
    def as_number(self) -> bool:
        """Whether it can only be meant as numbers."""
        return self.caller in {"arithmetic", *_PLAIN_FUNCTIONS} - {"C", "match", "I", "np.where"}

    @property
    def on_nodes(self) -> bool:
        """Whether it is inside a node term."""
        return bool(self.ends)


@dataclass(frozen=True)
class ParsedFormula:
    """The two sides of a formula, with the intercept first and the offsets last."""

    outcome: Factor
    terms: SimpleFormula
    n_offsets: int
    outcome_uses: tuple[Use, ...]
    uses: tuple[Use, ...]
    functions: frozenset[str]
    has_intercept: bool


class _Parser(DefaultFormulaParser):
    """Formulaic's parser, kept from backticks: it would find the `x` of ``exp(`x`)`` twice."""

    def get_tokens_from_formula(
        self, formula: str, *, context: MutableMapping[str, Any]
    ) -> list[Token]:
        code, names = _with_aliases(formula)
        tokens = list(super().get_tokens_from_formula(code, context=context))
        for token in tokens:
            is_name = token.kind is Token.Kind.NAME
            token.token = names.get(token.token, token.token) if is_name else _quote(token, names)
        left = "__formulaic_variables_used_lhs__"
        context[left] = [names.get(name, name) for name in context[left]]
        return tokens


def _with_aliases(code: str) -> tuple[str, dict[str, str]]:
    """Code with an identifier for each name in backticks, and the name behind each identifier."""
    names = {}

    def alias(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        names[identifier := f"_quoted_{match[1].encode().hex()}_"] = match[1]
        return f" {identifier} "

    return _STRING_OR_NAME.sub(alias, code).strip(), names


def _quote(token: Token, names: Mapping[str, str]) -> str:
    return re.sub(r"\w+", lambda m: f"`{names[m[0]]}`" if m[0] in names else m[0], token.token)


def parse_formula(formula: str, columns: Sequence[str] = ()) -> ParsedFormula:
    """Parse ``outcome ~ terms``, in which ``.`` stands for the other `columns`."""
    if not isinstance(formula, str):
        raise TypeError(f"The formula must be a string such as 'y ~ x', not {formula!r}.")
    try:
        context = {"__formulaic_variables_available__": list(columns)}
        # Formulaic lists every interaction, which for (a + b + ...)**9 would never end.
        if (syntax := _Parser().get_ast(formula, context=dict(context))) is not None:
            _count_terms(syntax, formula, len(columns))
        sides = Formula(formula, _parser=_Parser(), _ordering="none", _context=context)
        left, right = getattr(sides, "lhs", None), getattr(sides, "rhs", None)
        if not isinstance(left, SimpleFormula) or not isinstance(right, SimpleFormula):
            raise ValueError(
                f"The formula {formula!r} must have the form 'outcome ~ terms', as in 'y ~ 1 + x'."
            )
        trees = {f.expr: syntax_tree(f) for term in (*left, *right) for f in term.factors}
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"The formula {formula!r} cannot be parsed: {str(error).splitlines()[0]} "
            "Put `backticks` around a column name with spaces or punctuation."
        ) from error
    if len(left) != 1 or len(left[0].factors) != 1 or left[0].degree == 0:
        raise ValueError(
            f"The formula {formula!r} must have one outcome left of '~'. Wrap arithmetic in I(), "
            "as in 'I(a + b) ~ x'."
        )
    outcome = left[0].factors[0]
    functions = frozenset(name for tree in trees.values() for name in _calls(tree))

    def is_offset(term: Term) -> bool:
        first = trees[term.factors[0].expr]
        count = sum(_calls(trees[factor.expr]).count("offset") for factor in term.factors)
        if count and (count > 1 or len(term.factors) > 1 or _called(first) != "offset"):
            raise ValueError(f"offset() must be a term of its own, but is part of {str(term)!r}.")
        return bool(count)

    terms = sorted(right, key=lambda term: (is_offset(term), term.degree > 0))
    return ParsedFormula(
        outcome=outcome,
        terms=SimpleFormula(terms, _ordering="none"),
        n_offsets=sum(map(is_offset, terms)),
        outcome_uses=tuple(_uses(trees[outcome.expr], outcome.expr)),
        uses=tuple(u for t in terms for f in t.factors for u in _uses(trees[f.expr], f.expr)),
        functions=functions,
        has_intercept=any(term.degree == 0 for term in terms),
    )


def limit_columns(count: int, what: str) -> None:
    """Refuse `what` if it makes too many columns."""
    if count > MOST_COLUMNS:
        raise RefusedTerm(
            f"{what} makes {count:,} columns or more, and a formula may have {MOST_COLUMNS:,}. Use "
            "fewer terms, levels or degrees of freedom. Leave out any column that only names the "
            "rows, and use node_effects=True for an effect of each node."
        )


def _count_terms(node: ASTNode | Token, formula: str, n_columns: int) -> int:
    """At most how many terms a part of a formula expands to, refusing a product that is absurd."""
    if isinstance(node, Token):
        return 1
    counts, symbol = [_count_terms(x, formula, n_columns) for x in node.args], node.operator.symbol
    if symbol in ("**", "^") and (power := str(node.args[1])).isdecimal():
        count = sum(math.comb(counts[0], k + 1) for k in range(min(int(power), counts[0])))
    elif symbol in ("*", ":"):
        count = math.prod(counts) + (symbol == "*") * sum(counts)
    else:
        return n_columns if symbol == "." else counts[0] if symbol == "-" else sum(counts)
    if count > 10 * MOST_COLUMNS:  # Repeats are counted here, so a near miss is judged later.
        limit_columns(count, f"The formula {formula!r}")
    return count


def is_plain_formula(formula: str) -> bool:
    """Whether a formula from an untrusted file can be evaluated without running its author's code.

    A plain formula holds only names, literals, arithmetic, comparisons, and calls of a fixed list
    of functions: the node terms, ``offset``, formulaic's transforms and elementwise NumPy.

    Examples
    --------
    >>> is_plain_formula("y ~ np.log(x) + nodesum(scale(age))")
    True
    >>> is_plain_formula("y ~ my_transform(x)")
    False
    """
    try:
        # Tokens are checked first, because formulaic's parser evaluates parts of the left side.
        for token in sanitize_tokens(tokenize(_with_aliases(formula)[0])):
            if token.kind is Token.Kind.PYTHON and not _is_plain(syntax_tree(token.to_factor())):
                return False
        parsed = parse_formula(formula)
        factors = [parsed.outcome, *(factor for term in parsed.terms for factor in term.factors)]
        code = [factor for factor in factors if factor.eval_method is Factor.EvalMethod.PYTHON]
        return all(_is_plain(syntax_tree(factor)) for factor in code)
    except FormulaicError, SyntaxError, ValueError, TypeError, LookupError, RuntimeError:
        return False


def syntax_tree(factor: Factor) -> ast.AST:
    """A factor's syntax, with backticked names spelled as the columns are."""
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return ast.Name(factor.expr, ast.Load())
    code, aliases = _with_aliases(factor.expr)
    tree = ast.parse(code, mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = aliases.get(node.id, node.id)
    return tree


def _called(node: ast.AST) -> str | None:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else None


def _calls(tree: ast.AST) -> list[str]:
    return [name for node in ast.walk(tree) if (name := _called(node))]


def _uses(tree: ast.AST, factor: str) -> Iterator[Use]:
    # Variables of lambdas and comprehensions are the formula's own.
    bound = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)} | {
        node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }

    def visit(node: ast.AST, ends: tuple[str, ...], caller: str | None) -> Iterator[Use]:
        if isinstance(node, ast.Name) and node.id not in bound:
            yield Use(node.id, factor, ends, caller)
        called = "arithmetic" if isinstance(node, ast.BinOp) else _called(node)
        ends = NODE_TERMS.get(called or "", ends)
        if called in SIDES:  # They pass values on as they are, so C(sender(x)) reads categories.
            called = caller
        for child in ast.iter_child_nodes(node):
            if not (isinstance(child, ast.Name) and child is getattr(node, "func", None)):
                yield from visit(child, ends, called)

    return visit(tree, (), None)


def _is_plain(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return not node.id.startswith("__")
    if isinstance(node, ast.Constant):
        if isinstance(node.value, str):
            # Formulaic pastes the text of a stateful call into code, between quotes.
            return node.value.isprintable() and not set(node.value) & set("\"'\\`")
        return node.value is None or isinstance(node.value, int | float)
    if isinstance(node, ast.Call):
        return (
            _called(node) in _PLAIN_FUNCTIONS
            and all(keyword.arg and keyword.arg[0] != "_" for keyword in node.keywords)
            and all(map(_is_plain, [*node.args, *(keyword.value for keyword in node.keywords)]))
        )
    return isinstance(node, _PLAIN_SYNTAX) and all(map(_is_plain, ast.iter_child_nodes(node)))
