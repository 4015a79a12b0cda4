"""What a tool call does, and which earlier outputs it makes obsolete."""

import re
from typing import Literal

from msgspec import Struct

from lowtide.core.conversation import Call, once_a_call, strings
from lowtide.core.pure import pure

Verb = Literal["read", "search", "edit", "run", "other"]
Spent = Literal["stale_read", "failed_run"]

# Clients name their tools differently, but agree on the fields.
PATH_FIELDS = ("file_path", "filePath", "absolute_path", "notebook_path", "path")
WRITTEN_FIELDS = ("new_string", "newString", "new_str", "new_source", "file_text", "insert_text", "content")
RANGE_FIELDS = ("offset", "limit", "view_range", "start_line", "end_line")
COMMAND_FIELDS = ("command", "cmd")
READ_TOOLS = {"read", "read_file", "read_text_file", "view"}
SHELL_VERBS: dict[str, Verb] = {
    **dict.fromkeys(("cat", "nl", "head", "tail", "sed"), "read"),
    **dict.fromkeys(("grep", "rg"), "search"),
}

_PATCHED = re.compile(r"^\*\*\* (?:Update|Add|Delete) File: (.+)", re.MULTILINE)
_PRELUDE = re.compile(r"(?:(?:ba|z)?sh\n-l?c\n)?(?:cd \S+ *(?:&&|;) *)?")
_FILE_ARGUMENT = re.compile(r"(?<!\S)['\"]?([\w./~-]+\.\w+)['\"]?(?!\S)")
_WRITES = re.compile(r"(?<!2)>|\s-i\b")
_OUTPUT_FILTER = re.compile(r" 2>&1| \| *(?:head|tail)\b[^|;&\n]*$")
_FAILED = re.compile(r"FAIL|Traceback \(|error(?:\[\w+\])?:|panic:|(?:xit code|xited with code):? [1-9]")
_EDGE = 2000
"""A run states its verdict within this many characters of either end."""


class Action(Struct, frozen=True):
    verb: Verb
    paths: tuple[str, ...] = ()
    signature: str = ""
    """Equal for two calls that ask the same thing. Empty for all of a file."""
    written: str | None = None
    """The text that an edit leaves in the file, as against the text that it replaces."""


@once_a_call
def describe(call: Call) -> Action:
    fields = call.input
    paths = tuple(strings(fields[name]) for name in PATH_FIELDS if name in fields)[:1]
    command = "\n".join(strings(fields[name]) for name in COMMAND_FIELDS if name in fields)
    if paths and (call.name.lower() in READ_TOOLS or command == "view"):
        return Action("read", paths, " ".join(f"{name}={fields[name]}" for name in RANGE_FIELDS if fields.get(name)))
    edits = fields["edits"] if isinstance(fields.get("edits"), list) else [fields]
    written = [edit[name] for edit in edits if isinstance(edit, dict) for name in WRITTEN_FIELDS if name in edit]
    if paths and any(text is not None for text in written):
        return Action("edit", paths, written=strings(written))
    if "*** Begin Patch" in (text := call.text):
        kept = (line for line in text.split("\n") if not line.startswith(("-", "***", "@@")))
        return Action("edit", tuple(_PATCHED.findall(text)), written="\n".join(kept))
    if command:
        return _shell(command)
    return Action("search" if "pattern" in fields else "other")


def _shell(command: str) -> Action:
    first = _PRELUDE.sub("", command, count=1).partition("\n")[0].partition("|")[0]
    verb = SHELL_VERBS.get(first.partition(" ")[0], "run")
    if verb != "read":
        return Action(verb, signature=_OUTPUT_FILTER.sub("", command))
    paths = tuple(_FILE_ARGUMENT.findall(first))
    if _WRITES.search(first):
        return Action("edit", paths, written=command)
    return Action("read" if paths else "run", paths, command)


def parts(path: str) -> list[str]:
    return path.replace("\\", "/").split("/")


@pure
def failed(text: str) -> bool:
    return bool(_FAILED.search(text, 0, _EDGE) or _FAILED.search(text, max(_EDGE, len(text) - _EDGE)))


class Subject:
    """A file or a command, and when the agent last dealt with it."""

    __slots__ = ("edited", "latest")

    def __init__(self) -> None:
        self.edited = -1
        self.latest: dict[str, int] = {}
        """The last turn that got an answer to each signature."""


class Subjects:
    """The files and commands of one thread."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, ...], Subject] = {}

    def note(self, action: Action, turn: int, is_error: bool) -> Subject:
        """Records that `action` was answered, and returns what it was about."""
        # One file goes by absolute and relative paths; its folder and name tell it from nearly all others.
        keys = [("file", *parts(path)[-2:]) for path in action.paths]
        subjects = [self._known.setdefault(key, Subject()) for key in keys or [(action.verb, action.signature)]]
        for subject in subjects:
            if action.verb == "edit" and not is_error:
                subject.edited = turn
            elif action.verb == "run" or not is_error:
                subject.latest[action.signature] = turn
        return subjects[0]


def spent(action: Action, subject: Subject, turn: int, has_failed: bool) -> Spent | None:
    """Why the output that `action` gave on `turn` no longer tells how things stand, if so."""
    repeated = subject.latest.get(action.signature, -1) > turn
    if action.verb == "read" and action.paths and (repeated or max(subject.edited, subject.latest.get("", -1)) > turn):
        return "stale_read"
    return "failed_run" if action.verb == "run" and has_failed and repeated else None
