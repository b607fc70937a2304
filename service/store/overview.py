"""The models grouped by name, for the page that lists them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa

from service.store.database import Database
from service.store.models import RECORDS, STATUS, ModelRecord, tagged
from service.store.schema import models, tags

UNNAMED = "-"
"""Stands for no name in a filter. No name can start so."""
_MOST_GROUPS = 30
_MOST_IN_GROUP = 5
_MOST_ALONE = 100
_MOST_WORDS = 8


class Filters(NamedTuple):
    """An empty one lets all through."""

    q: str = ""
    name: str = ""
    status: str = ""
    family: str = ""
    tag: str = ""


class Group(NamedTuple):
    name: str | None
    records: Sequence[ModelRecord]
    """The newest that match, and the served one if it does."""
    matching: int


def overview(database: Database, filters: Filters, after: int | None) -> tuple[list[Group], int | None]:
    """The names that were trained last, and the `after` of the next page. With `name`, its versions are paged."""
    found = RECORDS.where(*_conditions(filters)).subquery()
    newest = sa.func.max(found.c.position)
    names = sa.select(found.c.name, newest.label("newest"), sa.func.count().label("matching")).group_by(found.c.name)
    if filters.name:
        older = sa.select(found) if after is None else sa.select(found).where(found.c.position < after)
        records = database.read(older.order_by(found.c.position.desc()).limit(_MOST_ALONE + 1))
        groups = [Group(own.name, records[:_MOST_ALONE], own.matching) for own in database.read(names) if records]
        return groups, records[_MOST_ALONE - 1].position if len(records) > _MOST_ALONE else None

    names = names if after is None else names.having(newest < after)
    heads = database.read(names.order_by(newest.desc()).limit(_MOST_GROUPS + 1))
    rank = sa.func.row_number().over(partition_by=found.c.name, order_by=found.c.position.desc()).label("rank")
    on_page = found.c.name.in_([own.name for own in heads if own.name]) | found.c.name.is_(None)
    ranked = sa.select(found, rank).where(on_page).subquery()
    is_shown = (ranked.c.rank <= _MOST_IN_GROUP) | (ranked.c.version == ranked.c.served)
    records = database.read(sa.select(ranked).where(is_shown).order_by(ranked.c.rank))
    groups = [Group(own.name, [one for one in records if one.name == own.name], own.matching) for own in heads]
    return groups[:_MOST_GROUPS], heads[_MOST_GROUPS - 1].newest if len(heads) > _MOST_GROUPS else None


def _conditions(filters: Filters) -> list[Any]:
    conditions = list(map(_mentions, filters.q.split()[:_MOST_WORDS]))
    if filters.name:
        conditions.append(models.c.name.is_(None) if filters.name == UNNAMED else models.c.name == filters.name)
    if filters.status == "served":
        conditions.append(models.c.version == RECORDS.selected_columns.served)
    elif filters.status:
        conditions.append(STATUS.in_([filters.status]))
    if filters.family:
        conditions.append(_spec_holds("family", f'{_in_json(filters.family)}"'))
    if filters.tag:
        key, has_value, value = filters.tag.partition("=")
        conditions.append(tagged(key, value if has_value else None))
    return conditions


def _mentions(word: str) -> sa.ColumnElement[bool]:
    def holds(column: Any) -> Any:
        return column.icontains(word, autoescape=True)

    in_tags = sa.exists().where(tags.c.model == models.c.id, holds(tags.c.key) | holds(tags.c.value))
    in_spec = _spec_holds("family|formula|target", rf'(?:[^"\\]|\\.)*{_in_json(word)}')
    return sa.or_(holds(models.c.name), models.c.id.startswith(word, autoescape=True), in_tags, in_spec)


def _spec_holds(fields: str, start: str) -> sa.ColumnElement[bool]:
    """It is matched as text, because PostgreSQL's JSON operators fail on any document that holds a null character."""
    return sa.cast(models.c.spec, sa.Text).regexp_match(f'(?i)"(?:{fields})":"{start}')


def _in_json(text: str) -> str:
    return re.escape(orjson.dumps(text).decode()[1:-1])
