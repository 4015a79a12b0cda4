import json
import re
from importlib.resources import files

import pytest
import yaml
from reducers.shaping import Thread, bash, build, codex_header, log, once, tool

from lowtide.core.markers import MARKER

ROUTINE = {
    "pytest": ("pytest -v", "tests/test_cart.py::test_total_# PASSED   [ 12%]"),
    "unittest": ("python -m unittest -v", "test_total_# (tests.Cart) ... ok"),
    "go-test": ("make check", "=== RUN   TestTotal#\n--- PASS: TestTotal# (0.00s)"),
    "js-test": ("npm test", "  ✓ adds item # (2 ms)"),
    "cargo": ("cargo build", "   Compiling part# v0.1.0"),
    "go-modules": ("go build", "go: downloading example.com/part# v1.0.0"),
    "pip": ("pip install .", "Requirement already satisfied: part# in ./lib"),
    "npm-install": ("npm ci", "npm warn deprecated part#@1.0.0: use another"),
    "apt": ("apt-get install x", "Preparing to unpack part#.deb ...\nSetting up part# (1.0) ..."),
    "cmake": ("make", "[ 10%] Building CXX object part#.o"),
    "maven-gradle": ("./gradlew build", "> Task :part#:compileJava UP-TO-DATE"),
    "docker": ("docker pull x", "0123456789ab: Pull complete"),
}


def repeat(template, count=30):
    return "\n".join(template.replace("#", str(n)) for n in range(count))


def restore(original, shown):
    """Puts back the lines that each marker names."""
    lines = original.split("\n")

    def named(found):
        first, last = map(int, re.search(r"output lines (\d+)-(\d+)", found[0]).groups())
        return "\n".join(lines[first - 1 : last])

    return MARKER.sub(named, shown)


@pytest.mark.parametrize("rule", yaml.safe_load((files("lowtide.reducers") / "rules.yaml").read_bytes()))
def test_each_shipped_rule_hides_routine_lines_and_nothing_else(rule):
    command, line = ROUTINE[rule["name"]]
    shaped = once(bash(command), f"{repeat(line)}\nsomething odd\n{repeat(line)}\n60 in all", "cmdfilter")
    assert MARKER.sub("~", shaped.text) == "~\nsomething odd\n~\n60 in all"


def test_a_run_that_dies_in_conftest_is_untouched():
    text = (
        "ImportError while loading conftest '/repo/tests/conftest.py'.\n"
        + repeat("tests/part#.py:3: in <module>\n    from cart import part#", 8)
        + "\nE   ImportError: cannot import name 'part7' from 'cart'\n"
    )
    assert once(bash("pytest -v"), text, is_error=True).text == text


def test_a_file_that_looks_like_test_output_is_untouched():
    assert not once(bash("cat golden.txt"), repeat(ROUTINE["go-test"][1])).saved


def with_rules(tmp_path, content):
    path = tmp_path / "rules.yaml"
    path.write_bytes(content)
    return build("cmdfilter", cmdfilter={"rule_files": [str(path)]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_rule_applies_but_cannot_hide_a_failure(tmp_path, encoding):
    rule = "- name: deploy\r\n  command: deploy\r\n  hide: ['.*']\r\n  keep: [déployé]\r\n"
    thread = Thread(with_rules(tmp_path, rule.encode(encoding)))
    shaped = thread.send(bash("./deploy"), f"{log(20)}\nerror: no route\n{log(20)}\ndéployé")
    assert MARKER.sub("~", shaped.text) == "~\nerror: no route\n~\ndéployé"
    assert not thread.send(bash("./other"), log(20)).saved


def test_a_users_rule_replaces_the_shipped_one_of_its_name(tmp_path):
    thread = Thread(with_rules(tmp_path, b"- {name: cargo, command: cargo, hide: []}"))
    assert not thread.send(bash("cargo build"), repeat(ROUTINE["cargo"][1])).saved


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"- name: a\n hide: [", "line 2"),
        (b"name: a", "Expected `array"),
        (b"- {name: a, command: x, hide: [x], drop: [y]}", "unknown field `drop`"),
        (b"- {name: a, command: x, hide: ['(']}", "rule 'a' has a bad pattern '('"),
        (b"- {name: a, hide: [x]}", "needs `command` or `output`"),
        (b"- name: caf\xe9\n", "UTF-8"),
    ],
)
def test_a_bad_rule_file_gets_one_clear_line(tmp_path, content, cause):
    with pytest.raises(ValueError, match=re.escape(cause)) as caught:
        with_rules(tmp_path, content)
    assert "rules.yaml" in str(caught.value) and "\n" not in str(caught.value)


def test_a_missing_rule_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"none\.yaml: No such file"):
        build("cmdfilter", cmdfilter={"rule_files": [str(tmp_path / "none.yaml")]})


def test_repeated_lines_go_but_the_first_and_last_stay():
    shaped = once(
        bash("./wait"), repeat("12:00:1# waiting for the lock on the orders table to be released by its owner", 10)
    )
    assert [line[:8] for line in shaped.text.split("\n")] == ["12:00:10", "12:00:11", "[lowtide", "12:00:19"]


def test_lines_that_differ_in_a_number_are_data():
    assert not once(bash("./bench"), repeat("batch size 8 took # ms on the second device", 60)).lossy


def test_progress_bars_leave_their_last_line():
    shaped = once(bash("./train"), repeat("epoch: #%|#####     | #/100 [00:01<00:09]") + "\nloss 0.3")
    assert MARKER.sub("~", shaped.text) == "~\nepoch: 29%|2929292929     | 29/100 [00:01<00:09]\nloss 0.3"


def test_a_shortened_log_says_that_it_is_intact_and_which_lines_are_left_out():
    shaped = once(bash("cat run.log"), log(2000))
    assert len(shaped.text) < 11_000 and "source intact" in shaped.text
    assert restore(log(2000), shaped.text) == log(2000)


def test_line_ranges_hold_after_a_header_and_several_reducers():
    passing = repeat(ROUTINE["go-test"][1])
    text = codex_header("\n".join([passing, "retrying the connection\n" * 50, log(900), passing, "end"]), 1)
    shaped = once(bash("go test -v"), text)
    assert list(shaped.saved) == ["cmdfilter", "extract", "collapse"]
    assert restore(text, shaped.text) == text


def test_a_failure_in_the_middle_survives_with_its_neighbours():
    shaped = once(bash("./serve"), log(2000).replace("job 1000 ", "job 1000 ValueError: bad total "))
    assert all(text in shaped.text for text in ("job 998 ", "ValueError: bad total", "job 1002 "))
    assert "job 1003 " not in shaped.text


def test_one_long_line_is_clipped():
    shaped = once(bash("./dump"), "start" + "x" * 200_000 + "end")
    assert re.fullmatch("startx+~x+end", MARKER.sub("~", shaped.text)) and len(shaped.text) < 11_000


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (tool("fetch_page"), log(500)),
        (bash("gh issue view 1"), "## Goal\n" + log(500)),
        (bash("gh api issues/1"), json.dumps({"body": log(500)})),
    ],
    ids=["tool", "markdown", "json"],
)
def test_a_document_is_allowed_to_be_longer(call, text):
    assert not once(call, text).lossy
    assert "collapse" in once(call, text + "\n" + log(1500), "collapse").saved
