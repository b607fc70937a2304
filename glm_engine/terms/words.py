"""`words(text)`: a column for each word that training saw, which holds how often a row's text has it."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, chain, repeat
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from glm_engine.data.columns import Array
from glm_engine.data.packed import PackedVector
from glm_engine.data.sparse import SparseRows
from glm_engine.data.table import Table
from glm_engine.data.words import SplitTexts
from glm_engine.errors import InputError, column_error, quote
from glm_engine.formula.specials import Special
from glm_engine.terms.calculation import Reader
from glm_engine.terms.sparse import SparseVariable
from glm_engine.terms.term import Learner, SpecialTerm
from glm_engine.terms.variables import Variable

WORDS = "words"
# Longer phrases are nearly all met once, and only memorise the rows.
_LONGEST_PHRASE = 3
_UNSEEN = -1
# Splitting a text of a few hundred words takes as long as so many multiplications.
_USUAL_WORK = 40_000


class Vocabulary(SparseVariable):
    """Its columns are the words, then the phrases of two, and so on.

    A phrase is kept as one number, so that a million of them need no million strings: the place of all but its last
    word among the next shorter phrases, times the number of words, plus the place of its last word.
    """

    kind: Literal["vocabulary"] = "vocabulary"
    words: list[str] = Field(min_length=1)
    phrases: list[PackedVector] = Field([], max_length=_LONGEST_PHRASE - 1, description="By length, each in order.")

    is_text = True

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self._places) < len(self.words):
            raise ValueError("a vocabulary needs distinct words")
        for keys, shorter in zip(self.phrases, self._counts, strict=False):
            if not len(keys):
                continue
            is_inside = 0 <= keys[0] <= keys[-1] < shorter * len(self.words)
            if not (is_inside and np.count_nonzero(keys) >= len(keys) - 1 and (np.diff(keys) >= 1).all()):
                raise ValueError("a vocabulary needs phrases of its own words, in order")
        return self

    @classmethod
    def learn(cls, name: str, column: str, longest: int, parts: Sequence[SplitTexts]) -> Self:
        words = sorted(set(chain.from_iterable(part.words for part in parts)))
        if not words:
            raise column_error(column, f"has no words. Leave {quote(name)} out of the formula.")
        known = cls(name=name, column=column, words=words)
        while len(known.phrases) < longest - 1:
            keys = np.sort(np.concatenate([known._phrase_keys(known._found(part), part.texts) for part in parts]))
            keys = keys[_first_of_runs(keys) & (keys != _UNSEEN)]
            known = known.replaced(phrases=[*known.phrases, keys.astype(np.float64)])
        return known

    @property
    def size(self) -> int:
        return sum(self._counts)

    @property
    def json_schema(self) -> dict[str, Any]:
        return {"type": ["string", "null"], "description": "Text. A word that training did not see counts for nothing."}

    @property
    def work(self) -> int:
        return _USUAL_WORK

    def names_at(self, positions: Array) -> list[str]:
        firsts = np.cumsum([0, *self._counts])
        lengths = firsts.searchsorted(positions, "right")
        places = positions - firsts[lengths - 1]
        return [f"{self.name}[{self._spelled(*own)}]" for own in zip(lengths.tolist(), places.tolist(), strict=True)]

    def encode(self, table: Table, read: Reader, spare: bool = False) -> Any:
        tokens = table.tokens(self.column)
        cells, count = [], tokens.row_texts.max(initial=-1) + 1
        for places, first in zip(self._found(tokens), accumulate(self._counts, initial=0), strict=False):
            cells.append((tokens.texts[: len(places)] * self.size + (first + places))[places != _UNSEEN])
        ordered = np.sort(np.concatenate(cells))
        runs = np.flatnonzero(_first_of_runs(ordered))
        distinct, firsts = ordered[runs], np.arange(count + 1) * self.size
        starts = distinct.searchsorted(firsts)
        columns = (distinct - firsts[:-1].repeat(np.diff(starts))).astype(np.int32)
        by_text = SparseRows(starts, columns, np.diff(runs, append=len(ordered)).astype(np.float64), self.size)
        return by_text if count == table.rows else by_text[tokens.row_texts]

    def _found(self, tokens: SplitTexts) -> list[Array]:
        """For each length of phrase, the place of the one that starts at each token."""
        places = np.fromiter(map(self._places.get, tokens.words, repeat(_UNSEEN)), np.int64, len(tokens.words))
        found = [places[tokens.codes]]
        for known in self._keys:
            found.append(_positions(known, self._phrase_keys(found, tokens.texts)))
        return found

    def _phrase_keys(self, found: list[Array], texts: Array) -> Array:
        """Of the phrases that are one word longer than the longest found."""
        last = found[0][len(found) :]
        head = found[-1][: len(last)]
        is_phrase = (head != _UNSEEN) & (last != _UNSEEN) & (texts[len(found) :] == texts[: len(last)])
        return np.where(is_phrase, head * len(self.words) + last, _UNSEEN)

    def _spelled(self, length: int, place: int) -> str:
        if length == 1:
            return self.words[place]
        head, last = divmod(int(self.phrases[length - 2][place]), len(self.words))
        return f"{self._spelled(length - 1, head)} {self.words[last]}"

    @cached_property
    def _places(self) -> dict[str, int]:
        return dict(zip(self.words, range(len(self.words)), strict=True))

    @cached_property
    def _keys(self) -> list[Array]:
        return [np.asarray(keys).astype(np.int64) for keys in self.phrases]

    @property
    def _counts(self) -> list[int]:
        return [len(self.words), *map(len, self.phrases)]


def _first_of_runs(ordered: Array) -> Array:
    marks = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=marks[1:])
    return marks


def _positions(known: Array, keys: Array) -> Array:
    """The keys are looked up in order, which keeps the search in the cache."""
    positions = np.full(len(keys), _UNSEEN)
    if len(known):
        order = keys.argsort()
        found = known.searchsorted(ordered := keys[order])
        positions[order] = np.where(known.take(found, mode="clip") == ordered, found, _UNSEEN)
    return positions


class Words(SpecialTerm):
    kind: Literal["words"] = "words"

    functions = (WORDS,)
    is_listed = True

    @classmethod
    def check(cls, special: Special) -> None:
        if len(special.numbers) > 1 or special.by or special.numbers[0].expression.op != "column":
            raise InputError(f"{quote(special.name)} takes one column of text. Give each column a term of its own.")
        if unknown := special.arguments.keys() - {"ngrams"}:
            raise InputError(f"{quote(special.name)} has no argument {quote(min(unknown))}. Its only one is `ngrams`.")
        if special.arguments.get("ngrams", 1) not in range(1, _LONGEST_PHRASE + 1):
            raise InputError(f"In {quote(special.name)}, `ngrams` must be a whole number from 1 to {_LONGEST_PHRASE}.")

    @classmethod
    def learn(cls, special: Special, learner: Learner) -> Self:
        column, longest = special.numbers[0].name, int(special.arguments.get("ngrams", 1))
        parts = learner.tables.collect(lambda table: table.tokens(column))
        return cls(variables=[learner.position(Vocabulary.learn(special.name, column, longest, parts))])

    def fits(self, variables: Sequence[Variable]) -> bool:
        return isinstance(variables[0], Vocabulary)
