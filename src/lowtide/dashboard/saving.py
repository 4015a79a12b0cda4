"""Changes a config file in place. Its comments and order stay, and it is never seen invalid or half written."""

import io
import os
import shutil
import threading
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from lowtide.config import files
from lowtide.dashboard.form import Names, changes
from lowtide.errors import UserError

_one_at_a_time = threading.Lock()


def current(file: Path) -> tuple[dict[str, Any], str]:
    """What the file itself says, with no flag or variable laid over it, and a stamp that changes when it does."""
    if not file.exists():
        return {}, "none"
    status = file.stat()
    return files.read(file), f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"


def save(file: Path, form: Mapping[str, str]) -> None:
    """Raises `UserError`, and then the file is as it was."""
    with _one_at_a_time:
        settings, stamp = current(file)
        if form.get("stamp") != stamp:
            raise UserError(f"{file} has changed since this page was loaded; load it again")
        if not (changed := changes(form, settings)):
            return
        wanted = _unshared(settings)
        for names, value in changed.items():
            _put(wanted, names, value)
        files.validate(wanted)
        try:
            _replace(file.resolve(), _edited(file.read_bytes() if file.exists() else b"", changed), wanted)
        except (OSError, YAMLError) as error:
            raise UserError(f"cannot write {file}: {getattr(error, 'strerror', 'edit it by hand')}") from None


def _edited(data: bytes, changed: Mapping[Names, Any]) -> bytes:
    editor, out = YAML(), io.BytesIO()
    editor.preserve_quotes, editor.width = True, files.MAX_BYTES
    editor.indent(mapping=2, sequence=4, offset=2)
    if (document := editor.load(data)) is None:  # comments with no setting to hang on would be dropped
        out.writelines(line + b"\n" for line in data.splitlines() if b"#" in line)
        document = {}
    for names, value in changed.items():
        _put(document, names, _quoted(value))
    editor.dump(document, out)
    return out.getvalue()


def _replace(file: Path, data: bytes, wanted: dict[str, Any]) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(dir=file.parent, prefix=".lowtide-") as folder:
        draft = Path(folder, file.name)
        with draft.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        if files.validate(files.read(draft)) != files.validate(wanted):
            raise UserError(f"saving would change other settings of {file}, which share an anchor; edit it by hand")
        shutil.copymode(file, draft) if file.exists() else draft.chmod(0o600)
        draft.replace(file)


def _put(settings: dict[str, Any], names: Names, value: Any) -> None:
    """None unsets, and takes away a section that it leaves empty."""
    name = names[0]
    if names[1:]:
        section = settings[name] if isinstance(settings.get(name), dict) else {}
        _put(section, names[1:], value)
        value = section or None
    if value is None:
        settings.pop(name, None)
    else:
        settings[name] = value


def _unshared(value: Any) -> Any:
    return {key: _unshared(inner) for key, inner in value.items()} if isinstance(value, dict) else value


def _quoted(value: Any) -> Any:
    """The file is written as YAML 1.2 and read as 1.1, where a bare `off` or `no` is not a string."""
    if isinstance(value, dict):
        return {_quoted(key): _quoted(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    ambiguous = isinstance(value, str) and yaml.safe_dump(value).startswith("'")
    return DoubleQuotedScalarString(value) if ambiguous else value
