"""Runs the tables that Lark has built for a grammar, and keeps only where each token lies.

Lark's own loop makes a token object for each match, a tree, and an exception for the text after a record, which takes
several times as long as the matching does. A test holds the two loops to the same results.
"""

from functools import lru_cache
from typing import Any

from lark import Lark, Token
from lark.parsers.lalr_analysis import Shift
from lark.utils import TextSlice

_END = "$END"
_Stack = tuple[int, ...]


class Walker:
    """For one start symbol."""

    def __init__(self, lark: Lark, start: str) -> None:
        parser: Any = lark.parse_interactive("", start)
        self._table = parser.parser_state.parse_conf
        self._lexers = parser.lexer_thread.lexer.lexers
        self._fed = lru_cache(maxsize=4096)(self._feed)  # Records hardly nest, so few stacks ever arise.

    def tokens(self, text: str) -> list[tuple[str, int, int]] | None:
        """Each terminal with its start and end, for as long as the text fits. None if they make no whole record."""
        stack: _Stack = (self._table.start_state,)
        tokens, position, whole = [], 0, TextSlice(text, 0, len(text))
        while position < len(text) and (match := (lexer := self._lexers[stack[-1]]).scanner.match(whole, position)):
            value, terminal = match
            start, position = position, position + len(value)
            if terminal in lexer.ignore_types:
                continue
            if terminal in lexer.callback:  # It tells a keyword from the regex that matched it.
                terminal = lexer.callback[terminal](Token(terminal, value)).type
            stack, fits = self._fed(stack, terminal)
            if not fits:
                break
            tokens.append((terminal, start, position))
        return tokens if self._fed(stack, _END)[1] else None

    def _feed(self, stack: _Stack, terminal: str) -> tuple[_Stack, bool]:
        states = self._table.states
        while step := states[stack[-1]].get(terminal):
            action, target = step
            if action is Shift:
                return (*stack, target), True
            stack = stack[: len(stack) - len(target.expansion)]
            stack = (*stack, states[stack[-1]][target.origin.name][1])
            if terminal == _END and stack[-1] == self._table.end_state:
                return stack, True
        return stack, False
