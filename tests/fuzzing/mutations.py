"""Damage to a tree of lists and dictionaries, as which every format here can be held."""

import copy
import json
import re
from contextlib import suppress

from hypothesis import strategies as st

# Written without quotes, since json.dumps could not write them.
RAW = {
    "@nan": "NaN",
    "@inf": "-Infinity",
    "@overflow": "1e999",
    "@digits": "9" * 5000,
    "@deep": "[" * 5000 + "]" * 5000,
    "@nested": "[" * 700 + "]" * 700,
}
NUMBERS = [0, -1, 0.5, 1e-320, 1e308, 2**63, 10**400]
TEXTS = ["", "../../stranger", "\0\x1b[2J", "\ud800", "\u00b2", "[/b]<i>{0}%s\\\n\"'", "nan", "7"]
VALUES = [None, True, [], {}, [[]], {"a": None}, *NUMBERS, *TEXTS, *RAW]
_AGAIN = "@again"


def places(tree, path=()):
    """The path of everything below the root."""
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


def kinds_of_place(tree, alike):
    """Paths grouped by ``alike``, so that a long list is no likelier a target than a rare key."""
    kinds = {}
    for path in places(tree):
        kinds.setdefault(alike(path), []).append(path)
    return list(kinds.values())


def _drop(holder, key):
    del holder[key]


def _repeat(holder, key):
    if isinstance(holder, list):
        holder.insert(key, copy.deepcopy(holder[key]))
    else:
        holder[f"{key}{_AGAIN}"] = holder[key]


def _displace(holder, key):
    """To the end of a list, or under another key."""
    if isinstance(holder, list):
        holder.append(holder.pop(key))
    else:
        holder["../../stranger"] = holder.pop(key)


def _borrow(holder, key):
    """A neighbour's value, which makes cycles and second owners."""
    keys = list(holder) if isinstance(holder, dict) else range(len(holder))
    holder[key] = copy.deepcopy(holder[keys[keys.index(key) - 1]])


EDITS = {"@drop": _drop, "@repeat": _repeat, "@displace": _displace, "@borrow": _borrow}
CHANGES = [*EDITS, *VALUES]


def changed(tree, changes):
    """A copy, with each (path, change) made. One whose place is gone by then is skipped."""
    tree = json.loads(json.dumps(tree))
    for (*above, key), change in changes:
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            holder = tree
            for step in above:
                holder = holder[step]
            if isinstance(change, str) and change in EDITS:
                EDITS[change](holder, key)
            else:
                holder[key] = copy.deepcopy(change)
    return tree


def changes_to(kinds):
    """One to three changes, as many of them edits as new values."""
    path = st.sampled_from(kinds).flatmap(st.sampled_from)
    change = st.sampled_from(list(EDITS)) | st.sampled_from(VALUES)
    return st.lists(st.tuples(path, change), min_size=1, max_size=3)


def as_json(tree, **layout):
    text = json.dumps(tree, **layout).replace(f'{_AGAIN}"', '"')
    return re.sub(r'"(@\w+)"', lambda found: RAW.get(found[1], found[0]), text)


def as_word(value):
    """A value as a table's cell or a part of a log's line."""
    return RAW.get(value, value) if isinstance(value, str) else as_json(value)
