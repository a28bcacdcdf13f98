"""Label selectors, read as the API server reads them, and the field selector for one name.

The server is the specification: what it refuses is a `ValueError` here, and what it accepts selects
the same objects. Parsing takes time in proportion to the text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

Operator = Literal["in", "notin", "exists", "!", "<", ">"]

# The server takes a NUL as the end of the token before it or, with none there, of the selector.
_TOKEN = re.compile(r"[ \t\r\n]*(?:([=!]=|[=!<>(),]|[^=!<>(), \t\r\n\0]+)\0?)?")
_END = ""
_ONE_VALUE: dict[str, Operator] = {"=": "in", "==": "in", "!=": "notin", "<": "<", ">": ">"}

_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = re.compile(r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?")
_INTEGER = re.compile(r"[0-9]{1,63}")
_NAME_RULE = "up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"


class Requirement(NamedTuple):
    """One condition on one label. `=` and `==` appear as "in", and `!=` as "notin".

    Requirement("tier", "in", frozenset({"web", "db"}))
    """

    key: str
    operator: Operator
    values: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Selector:
    """Requirements that must all hold. With none, everything is selected."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Say whether an object with these labels is selected."""
        for key, operator, values in self.requirements:
            value = labels.get(key)
            if operator == "in":
                holds = value in values
            elif operator == "notin":
                holds = value not in values
            elif operator == "exists":
                holds = value is not None
            elif operator == "!":
                holds = value is None
            elif value is None or not _is_integer(value):
                holds = False
            else:
                (bound,) = values
                holds = int(value) < int(bound) if operator == "<" else int(value) > int(bound)
            if not holds:
                return False
        return True


def parse_labels(text: str) -> Selector:
    """Parse a label selector, or raise a `ValueError` that says where it is wrong.

    parse_labels("tier in (web,db),!canary").matches({"tier": "web"})  # True
    """
    return _Parser(text).selector()


def with_name(field_selector: str | None, name: str | None) -> str | None:
    """Narrow a field selector to the object of that name, whatever characters the name has."""
    term = name and "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)
    return ",".join(filter(None, (field_selector, term))) or None


def is_label_key(text: str) -> bool:
    """Say whether `text` is a name, or a DNS subdomain, a slash and a name."""
    prefix, slash, name = text.rpartition("/")
    return bool(_NAME.fullmatch(name)) and (not slash or is_subdomain(prefix))


def is_label_value(text: str) -> bool:
    """Say whether `text` is empty or a name."""
    return not text or bool(_NAME.fullmatch(text))


def is_subdomain(text: str) -> bool:
    """Say whether `text` is a lower-case DNS name."""
    return len(text) <= 253 and all(map(_DNS_LABEL.fullmatch, text.split(".")))


def _is_integer(text: str) -> bool:
    # No sign, since a label value cannot start with one. The server compares in 64 bits.
    return bool(_INTEGER.fullmatch(text)) and int(text) < 2**63


class _Parser:
    """Looks at one token at a time. "in" and "notin" are keywords only where an operator is due."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._matches: Iterator[re.Match[str]] = _TOKEN.finditer(text)
        self._token = _END
        self._position = 0
        self._advance()

    def selector(self) -> Selector:
        if self._token == _END:
            return Selector()
        requirements = [self._requirement()]
        while self._skip(","):
            requirements.append(self._requirement())
        if self._token != _END:
            raise self._expected("',' or the end")
        return Selector(tuple(requirements))

    def _requirement(self) -> Requirement:
        negated = self._skip("!")
        if not is_label_key(self._token):
            raise self._expected(f"a label key (an optional DNS name and '/', then {_NAME_RULE})")
        key = self._advance()
        if negated or self._token in (",", _END):
            return Requirement(key, "!" if negated else "exists")
        if self._skip("in"):
            return Requirement(key, "in", self._set())
        if self._skip("notin"):
            return Requirement(key, "notin", self._set())
        if self._token not in _ONE_VALUE:
            raise self._expected("an operator (=, ==, !=, in, notin, < or >), ',' or the end")
        operator = _ONE_VALUE[self._advance()]
        if operator in ("<", ">") and not _is_integer(self._token):
            raise self._expected("an integer from 0 to 2**63 - 1")
        return Requirement(key, operator, frozenset({self._value(unless=_END)}))

    def _set(self) -> frozenset[str]:
        if not self._skip("("):
            raise self._expected("'('")
        values = [self._value(unless=")")]
        commas = 0
        while self._skip(","):
            commas = 1 if values[-1] else commas + 1
            # The server reads commas in pairs, and wants a value after a pair.
            if self._token == ")" and commas % 2 == 0:
                raise self._expected("a label value after ',,'")
            values.append(self._value(unless=")"))
        if not self._skip(")"):
            raise self._expected("',' or ')'")
        return frozenset(values)

    def _value(self, unless: str) -> str:
        """Read a value, which is empty if a comma or `unless` comes first."""
        if self._token in (",", unless):
            return ""
        if not _NAME.fullmatch(self._token):
            raise self._expected(f"a label value ({_NAME_RULE})")
        return self._advance()

    def _skip(self, token: str) -> bool:
        return self._token == token and bool(self._advance())

    def _advance(self) -> str:
        """Move on by one token, and return the one left behind."""
        match = next(self._matches)
        passed, self._token = self._token, match[1] or _END
        self._position = match.start(1) if match[1] else match.end()
        return passed

    def _expected(self, what: str) -> ValueError:
        found = _quote(self._token) if self._token else "the end"
        return ValueError(
            f"Invalid label selector {_quote(self._text)}: "
            f"at position {self._position}, expected {what} but found {found}."
        )


def _quote(text: str) -> str:
    return repr(text if len(text) <= 200 else text[:200] + "...")
