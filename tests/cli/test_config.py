import json

import msgspec
import pytest
import yaml

from lowtide.config import PRESETS, Config, load
from lowtide.config.files import validate
from lowtide.errors import UserError


def loaded(tmp_path, text, encoding="utf-8", **flags):
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    return load(tmp_path / "c.yaml", **flags)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prest: safe", "unknown setting 'prest'; did you mean `preset`?"),
        ("components: {coref: {cut_closd: true}}", "'components.coref.cut_closd'; did you mean `cut_closed`?"),
        ("preset: fast", "choose from aggressive, codesafe"),
        ("port: 99999", "`port`: Expected `int` <= 65535"),
        ("pipeline: [corref]", "unknown component `corref`; try coref"),
        ("anthropic_upstream: api.example.com", "must be an http:// or https:// URL"),
        ("models: {m: {input: -1}}", "Expected `float` >= 0"),
        ("port: 1\nport: 2", "line 2: `port` is given twice"),
        ("sweep:\n\tcaution: 1", "line 2"),
        ("- safe", "expected lines of `key: value`"),
        ("a: " + "[" * 5000, "is not YAML"),
        ("#" * 1_000_001, "at most 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, text, message):
    with pytest.raises(UserError) as error:
        loaded(tmp_path, text)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_and_save_it(tmp_path, encoding):
    config = loaded(tmp_path, 'preset: off\r\nport: "4100"\r\ncomponents:\r\n  # coref:\r\n', encoding)
    assert config == Config(preset="off", port=4100)


def test_flags_beat_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    text = "preset: aggressive\npipeline: [mask]"
    assert loaded(tmp_path, text).active == ("mask",)
    monkeypatch.setenv("LOWTIDE_PRESET", "safe")
    assert loaded(tmp_path, text).active == PRESETS["safe"]
    assert loaded(tmp_path, text, preset="off").active == ()


def test_a_named_file_must_exist_and_the_default_need_not(tmp_path):
    assert load() == Config()
    with pytest.raises(UserError, match="cannot read"):
        load(tmp_path / "missing.yaml")


def test_the_users_settings_beat_a_presets():
    assert validate({"preset": "aggressive"}).sweep.caution < Config().sweep.caution
    assert validate({"preset": "aggressive", "sweep": {"caution": 9}}).sweep.caution == 9


def test_every_setting_has_a_reason():
    sections = msgspec.json.schema(Config)["$defs"]
    bare = [
        (s, name) for s, body in sections.items() for name, p in body["properties"].items() if "description" not in p
    ]
    assert bare == []


def test_the_printed_settings_load_again(lowtide, tmp_path):
    printed = lowtide("config", "--preset", "safe").stdout
    assert yaml.safe_load(printed)["preset"] == "safe"
    assert loaded(tmp_path, printed) == Config(preset="safe")
    assert "preset" in json.loads(lowtide("config", "--schema").stdout)["$defs"]["Config"]["properties"]
