"""Tells from a tool call what sort of text its output is."""

import re
from typing import Literal

from lowtide.core.conversation import Call, once_a_call, strings
from lowtide.core.markers import EXPAND_TOOL

Kind = Literal[
    "instructions",  # a skill, a plan or a subagent's report: never cut
    "source",  # a file or a diff, which an edit may quote
    "search",  # lines of files, or their names
    "command",  # what some other program printed
    "data",  # the answer of some other tool
    "unknown",
]

COMMAND_FIELDS = ("cmd", "command", "script", "input")
PATH_FIELDS = ("file_path", "filePath", "path", "absolute_path", "notebook_path", "target_file", "filename", "file")
MAX_TARGET = 4000

SHELL_TOOL = re.compile(r"bash|shell|terminal|command|^exec$|^run$")
INSTRUCTION_TOOL = re.compile(rf"skill|plan_?mode|^(?:task|agent|wait_agent|invoke_agent)$|question|{EXPAND_TOOL}")
SEARCH_TOOL = re.compile(r"grep|glob|^(?:ls|rg|find|list_dir|list_directory|list_files|search_files)$")
FILE_TOOL = re.compile(r"(?:^|_)(?:read|view|open|cat|write)(?:_|$)|edit|replace|patch|file|diff")
ATTACHED_TOOL = re.compile(r"^(?:write_stdin|wait|bashoutput|taskoutput)$")  # output of a command given earlier

INSTRUCTION_FILE = re.compile(r"(?:SKILL|AGENTS|CLAUDE|GEMINI|PLAN)\.md|(?:skills|plans)/\S{1,200}\.md|\.cursorrules")
LOG_FILE = re.compile(r"\.(?:log|out|output|err)(?:\.\d+)?$")
FILE_NAME = re.compile(r"(?<![\w.-])\w[\w.-]{0,100}\.[A-Za-z]\w{0,9}(?![\w/.-])")

# A program that only filters a pipe says nothing about what flows through it, so `|` does not lead a command.
LEAD = r"(?:^|&&|\|\||[;\n({\"'`]| -l?c |\b(?:do|then|else|sudo|xargs|exec)\b(?: -\S+)*) *(?:/\S*/)?"
READER = re.compile(
    LEAD + r"(?:cat|sed|head|tail|nl|bat|awk|less|more|diff|jq|yq|type|Get-Content|gh pr diff"
    r"|git(?: -[Cc] \S+| --\S+)* (?:diff|show|blame|cat-file|stash show|log(?=[^|;&\n]* (?:-p|--patch)\b)))"
    r"(?![\w-])(?! *(?:>|<<))([^|;&\n]*)"
)
SEARCHER = re.compile(LEAD + r"(?:[ef]?grep|rg|ag|ack|find|fd|git grep|git ls-files)\b")


@once_a_call
def command(call: Call | None) -> str:
    """The command line or script that `call` runs, or ""."""
    if call is None or not SHELL_TOOL.search(call.name.lower()):
        return ""
    for field in COMMAND_FIELDS:
        if field in call.input:
            value = call.input[field]
            return " ".join(map(strings, value)) if isinstance(value, list) else strings(value)
    return ""


def path(call: Call) -> str:
    for field in PATH_FIELDS:
        if isinstance(value := call.input.get(field), str):
            return value
    return ""


@once_a_call
def target(call: Call | None) -> str:
    """What `call` is about: its command or its path. Of a long script, the start and the end."""
    text = "" if call is None else command(call) or path(call)
    return text if len(text) <= MAX_TARGET else f"{text[: MAX_TARGET // 2]}\n{text[-MAX_TARGET // 2 :]}"


@once_a_call
def files(call: Call | None) -> list[str]:
    """The base names of the files that `call` prints."""
    if command(call):
        return FILE_NAME.findall(" ".join(READER.findall(target(call))))
    return re.findall(r"[^/\\]+$", target(call)[-255:])


def label(call: Call | None) -> str:
    """A few words by which the model can find `call` in its history."""
    if call is None:
        return "the output"
    about = " ".join(target(call).split()) if command(call) else "/".join(re.split(r"[/\\]", target(call))[-2:])
    about = re.sub(r"[\[\]\"\\]", "", about if len(about) <= 40 else f"{about[:16]}…{about[-23:]}")
    return f"{call.name[:60]} {about}".rstrip()


@once_a_call
def kind_of(call: Call | None) -> Kind:
    """When in doubt, the kind that allows less."""
    if call is None or ATTACHED_TOOL.match(name := call.name.lower()):
        return "unknown"
    if INSTRUCTION_TOOL.search(name):
        return "instructions"
    about = target(call)
    if command(call):
        operands = READER.findall(about)
        if not all(_only_logs(text) for text in operands):
            return "instructions" if any(map(INSTRUCTION_FILE.search, operands)) else "source"
        return "search" if SEARCHER.search(about) else "command"
    if SEARCH_TOOL.search(name):
        return "search"
    if about or FILE_TOOL.search(name):
        return "instructions" if INSTRUCTION_FILE.search(about) else "command" if _only_logs(about) else "source"
    return "unknown" if SHELL_TOOL.search(name) else "data"


def _only_logs(operands: str) -> bool:
    names = FILE_NAME.findall(operands)
    return bool(names) and all(map(LOG_FILE.search, names))
