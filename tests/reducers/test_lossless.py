import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reducers.shaping import bash, code, numbered, once, read, tool

API = bash("curl localhost/orders")
ROWS = [{"number": n, "customer": f"c{n}", "is_paid": n % 2 == 0, "note": None} for n in range(5)]
PRETTY = json.dumps({"orders": ROWS}, indent=2)
COMPACT = json.dumps({"orders": ROWS}, separators=(",", ":"))
DIRECTORY = "services/billing/handlers/"


def test_json_keeps_its_numbers_repeated_keys_and_the_text_around_it():
    members = ['"a": 1.0', '"a": 1e400', '"b": 12345678901234567890', '"c": -0', '"d": "x  \\ud800 \\" y"'] * 3
    shaped = once(API, "HTTP 200\n{\n  " + ",\n  ".join(members) + "\n}\ntook  3 ms", "format")
    assert shaped.text == "HTTP 200\n{" + ",".join(m.replace(": ", ":", 1) for m in members) + "}\ntook  3 ms"
    assert not shaped.lossy


def test_json_is_compacted_inside_a_json_string_and_a_python_string():
    assert json.loads(once(API, json.dumps({"text": PRETTY}), "format").text) == {"text": COMPACT}
    assert once(tool("query"), f"Result(text={PRETTY!r})", "format").text == f"Result(text={COMPACT!r})"


@pytest.mark.parametrize(
    "call", [bash("cat config"), read("config"), bash("python -m json.tool package.json"), bash("grep -h . x"), None]
)
def test_json_that_may_be_a_file_keeps_its_layout(call):
    assert once(call, PRETTY).text == PRETTY


def test_json_of_a_failed_call_keeps_its_layout():
    assert once(bash("npm test"), PRETTY, is_error=True).declined["format"] == "failed_call"


@pytest.mark.parametrize("text", [PRETTY[:-30], "[\n" * 5000, '{"a": ' * 5000], ids=["cut", "arrays", "objects"])
def test_broken_json_is_left_alone(text):
    assert once(API, text, "format", "toon").text == text


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(' "\\\n,:aé\u2028'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('k "'), inner),
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(VALUES, st.booleans())
def test_compact_json_means_the_same(value, ensure_ascii):
    document = {"padding": "x" * 120, "value": value}
    shaped = once(API, json.dumps(document, indent=2, ensure_ascii=ensure_ascii), "format")
    assert shaped.text == json.dumps(document, separators=(",", ":"), ensure_ascii=ensure_ascii)


def test_uniform_rows_become_a_table_of_literals():
    text = PRETTY.replace('"number": 1,', '"number": 1.0,').replace('"c2"', '"2, or\\n3"')
    assert once(API, text).text.split("\n") == [
        '{"orders":[5]{number,customer,is_paid,note}:',
        '0,"c0",true,null',
        '1.0,"c1",false,null',
        '2,"2, or\\n3",true,null',
        '3,"c3",false,null',
        '4,"c4",true,null',
        "}",
    ]


@pytest.mark.parametrize(
    "odd",
    [
        '{"customer":"c","number":9,"is_paid":true,"note":null}',
        '{"number":9,"customer":"c","is_paid":true}',
        '{"number":8,"number":9,"customer":"c","is_paid":true,"note":null}',
        "7",
    ],
)
def test_rows_that_differ_stay_json(odd):
    text = f"{COMPACT[:-2]},{odd}]}}"
    assert once(API, text, "toon").text == text


def test_a_table_that_saves_little_is_not_made():
    assert not once(API, json.dumps([{"a": "x" * 90}] * 5), "toon").saved


def test_colours_and_progress_frames_go():
    frames = "".join(f"\r\x1b[Kfetching {n}%" for n in range(0, 101, 5))
    assert once(bash("./get"), f"\x1b[1;32mstart\x1b[0m\r\n{frames}\ndone").text == "start\r\nfetching 100%\ndone"


@pytest.mark.parametrize(
    "text",
    [
        "name,size\rann,1\rbob,2\r" * 9,
        "disk is 99% full\rfetching the next file 50%\n" * 4,
        "copy 100/200 1000 kB\rcopy 200/200\n" * 4,
    ],
)
def test_what_a_redraw_does_not_replace_stays(text):
    assert once(bash("./get"), text, "textclean").text == text


@pytest.mark.parametrize("call", [bash("cat prompt.sh"), bash("./compare --color-words")])
def test_colour_codes_that_are_content_stay(call):
    assert not once(call, "echo '\x1b[31mred\x1b[0m'\n" * 9, "textclean").saved


def test_line_numbers_lose_only_their_padding():
    lines = [*code(12), "     7\tnot a gutter", ""]
    assert once(read("a.py"), numbered(lines)).text == "\n".join(f"{n}\t{line}" for n, line in enumerate(lines, 1))


def test_an_empty_line_loses_its_number_only_if_the_next_implies_it():
    text = numbered(["", *code(2), "", "", " ", *code(1), ""]) + "\n" + numbered(["x", ""], first=20)
    numbers = [line.partition("\t")[0] for line in once(read("a.py"), text).text.split("\n")]
    assert numbers == ["1", "2", "3", "", "", "6", "7", "8", "20", "21"]


def test_numbers_that_are_a_files_own_keep_their_padding():
    assert once(bash("cat table.tsv"), numbered(code(9))).declined["gutter"] == "source"
    assert once(None, numbered(code(9)) + "\n10\tx").declined["gutter"] == "unverified"


def test_search_hits_and_context_lines_stay_verbatim_under_their_path():
    hits = ["a.py-12-    if not x:", "a.py:13:\t\treturn  y ", "--", "a.py:40:b.py:1:z", "b-2-c.py:7:x", "d.py:8:x"]
    text = "\n".join(hit if hit == "--" else DIRECTORY + hit for hit in hits)
    assert once(bash("grep -rn -B1 x ."), text).text.split("\n") == [
        f"{DIRECTORY}:",
        "  a.py:",
        "12-    if not x:",
        "13:\t\treturn  y ",
        "--",
        "40:b.py:1:z",
        "  b-2-c.py:7:x",
        "  d.py:8:x",
    ]


def test_a_list_of_paths_is_folded_unless_it_is_a_files_text():
    text = "\n".join(f"{DIRECTORY}{name}/main.go" for name in "abcdef")
    assert once(tool("Glob"), text).text.startswith(f"{DIRECTORY}:\n  a/main.go\n  b/main.go")
    assert not once(bash("cat MANIFEST; rg x"), text).saved


def test_a_search_that_would_be_ambiguous_is_not_folded():
    text = "".join(f"{DIRECTORY}a.py:{n}:x\n" for n in range(9)) + "12:from another command"
    assert once(bash("rg x; rg -n y b.py"), text).declined["searchfold"] == "unverified"


@pytest.mark.parametrize(("step", "headings"), [(1, 1), (10, 2)])
def test_two_spellings_of_a_path_are_one_file_only_where_their_lines_run_on(step, headings):
    full, short = f"/home/dev/shop/{DIRECTORY}a.py", f"{DIRECTORY}a.py"
    spelled = [full] * 4 + [short] * 4
    text = "\n".join(f"{path}-{at + 1 + (step - 1) * (path == short)}-x = {at}" for at, path in enumerate(spelled))
    lines = once(tool("Grep", pattern="x"), text, "searchfold").text.split("\n")
    assert lines[0] == f"{full}:"
    assert sum(line.endswith("a.py:") for line in lines) == headings
    assert [line.partition("-")[2] for line in lines if line[0].isdigit()] == [f"x = {at}" for at in range(8)]


@pytest.mark.parametrize("path", ["app/(shop)/[id]/$item/page.tsx", "origin/main:shop/cart.py"])
def test_paths_with_route_parameters_or_a_revision_are_folded(path):
    text = "\n".join(f"{path}:{n}:x" for n in range(9))
    assert once(bash("git grep -n x"), text).text.startswith(f"{path}:\n0:x\n1:x")


JOB = "deploy (staging)\tUpload assets\t"
STEPS = [f"{JOB}step_{word} done" for word in ("one", "two", "three", "four", "five", "six")]


def test_the_start_that_log_lines_share_is_written_once_and_no_word_is_split():
    shaped = once(bash("gh run view --log"), "\n".join(["queued", *STEPS, "finished"]))
    assert not shaped.lossy
    assert shaped.text.split("\n") == [
        "queued",
        f"{JOB}… [starts the next 6 lines]",
        *(line.replace(JOB, "…") for line in STEPS),
        "finished",
    ]


@pytest.mark.parametrize(
    ("call", "lines", "reason"),
    [
        (bash("cat steps.txt"), STEPS, "source"),
        (tool("get_page"), STEPS, "source"),
        (bash("./show"), [f"{line};" for line in STEPS], "source"),
        (bash("./deploy"), [*STEPS, f"{JOB}error: no such bucket"], "no_match"),
        (bash("./deploy"), ["a … [starts the next 1 lines]", "…b", *STEPS], "unverified"),
    ],
)
def test_source_failures_and_what_looks_folded_keep_their_starts(call, lines, reason):
    assert once(call, "\n".join(lines), "prefixfold").declined == {"prefixfold": reason}
