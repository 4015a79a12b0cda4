"""The settings form, generated from the schema. A field holds what the file says, and is empty if it says nothing."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import msgspec
import yaml
from msgspec import Struct, inspect

from lowtide.config import Config
from lowtide.errors import UserError

Names = tuple[str, ...]
WIDGETS: dict[type, str] = {
    inspect.BoolType: "choice",
    inspect.LiteralType: "choice",
    inspect.IntType: "number",
    inspect.FloatType: "number",
    inspect.StrType: "text",
}
"""Any other type is a `list` if it holds strings, or else written as `yaml`."""


class Field(Struct, frozen=True):
    names: Names
    description: str
    widget: str
    choices: Names
    secret: bool
    """It can be replaced, and is never shown."""
    keys: list["Field"]
    """What each entry of a mapping or a list may hold."""

    @property
    def name(self) -> str:
        return ".".join(self.names)

    def value(self, settings: Any) -> Any:
        for name in self.names:
            settings = settings.get(name) if isinstance(settings, dict) else None
        return settings

    def text(self, settings: Mapping[str, Any]) -> str:
        value = self.value(settings)
        if value is None or self.secret:
            return ""
        if self.widget == "yaml":
            return yaml.safe_dump(value, sort_keys=False, allow_unicode=True).strip()
        if isinstance(value, list | tuple):
            bare = value and all(re.fullmatch(r"[\w.:/~-]+", item) for item in value)
            return ", ".join(value) if bare else json.dumps(value, ensure_ascii=False)
        return str(value).lower() if isinstance(value, bool) else str(value)

    def parse(self, text: str) -> Any:
        """None unsets it. Whether the value is allowed is for the config's own validation to say."""
        if not text:
            return None
        if self.widget == "list" and not text.startswith("["):
            return [item for part in text.split(",") if (item := part.strip())]
        if self.widget == "text" or text in set(self.choices) - {"true", "false"}:
            return text
        try:
            if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
                raise ValueError("write an alias out in full")
            return yaml.safe_load(text)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise UserError(f"`{self.name}` is not YAML: {getattr(error, 'problem', error)}") from None


class Section(Struct, frozen=True):
    name: str
    description: str
    fields: list[Field]


def _unwrap(kind: inspect.Type) -> tuple[inspect.Type, dict[str, Any]]:
    """The type without its annotations and its `| None`, and what the annotations say."""
    if isinstance(kind, inspect.Metadata):
        inner, notes = _unwrap(kind.type)
        return inner, notes | (kind.extra_json_schema or {})
    if isinstance(kind, inspect.UnionType):
        first, *others = (one for one in kind.types if not isinstance(one, inspect.NoneType))
        return (kind, {}) if others else _unwrap(first)
    return kind, {}


def _walk(struct: inspect.StructType, names: Names, description: str) -> Iterator[Section]:
    fields, inner = [], list[Section]()
    for field in struct.fields:
        (kind, notes), path = _unwrap(field.type), (*names, field.encode_name)
        if isinstance(kind, inspect.StructType):
            inner += _walk(kind, path, notes.get("description", ""))
            continue
        held, _ = _unwrap(getattr(kind, "value_type", getattr(kind, "item_type", kind)))
        keys = [f for s in _walk(held, (), "") for f in s.fields] if isinstance(held, inspect.StructType) else []
        strings = hasattr(kind, "item_type") and isinstance(held, inspect.StrType | inspect.LiteralType)
        choices = ("true", "false") if isinstance(kind, inspect.BoolType) else getattr(kind, "values", ())
        widget = WIDGETS.get(type(kind), "list" if strings else "yaml")
        secret = bool(notes.get("writeOnly")) or any(key.secret for key in keys)
        fields.append(Field(path, notes.get("description", ""), widget, tuple(map(str, choices)), secret, keys))
    if fields:
        yield Section(".".join(names), description, fields)
    yield from inner


@cache
def sections() -> list[Section]:
    """The top level first, and the many components last."""
    kind = inspect.type_info(Config)
    assert isinstance(kind, inspect.StructType)
    return sorted(_walk(kind, (), ""), key=lambda section: section.name.count("."))


def plain(config: Config) -> dict[str, Any]:
    settings: dict[str, Any] = msgspec.to_builtins(config)
    return settings


def changes(form: Mapping[str, str], settings: Mapping[str, Any]) -> dict[Names, Any]:
    """Only what the person changed, so that all else stays in the file as they wrote it."""
    changed = {}
    for field in (field for section in sections() for field in section.fields if field.name in form):
        text, shown = form[field.name].replace("\r\n", "\n").strip(), field.text(settings).strip()
        if text not in (shown, shown.replace("\n", "")):  # a one-line input drops line breaks by itself
            changed[field.names] = field.parse(text)
    return changed
