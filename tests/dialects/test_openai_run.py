"""How `lowtide run` finds the base URL that each agent was set up with."""

import json
import os
import subprocess
import sys

import pytest
from clients.harness import LOWTIDE

from lowtide.agents import AGENTS
from lowtide.errors import UserError
from lowtide.simulator import Provider

GATEWAY = 'model_provider = "gw"\n[model_providers.gw]\nbase_url = "https://gw.example/v1"\n'
BOTH_SDKS = """
import anthropic, openai
ask = {"messages": [{"role": "user", "content": "Hello."}]}
anthropic.Anthropic(api_key="a").messages.create(model="claude-sonnet-5", max_tokens=9, **ask)
openai.OpenAI(api_key="o").chat.completions.create(model="gpt-5.5", **ask)
"""


@pytest.fixture
def codex(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    return lambda *args: AGENTS["codex"].wire("codex", args)


def test_any_command_reaches_the_base_urls_that_were_set():
    anthropic, openai = Provider(), Provider()
    with anthropic.serve_in_thread() as first, openai.serve_in_thread() as second:
        env = os.environ | {"ANTHROPIC_BASE_URL": first, "OPENAI_BASE_URL": f"{second}/v1"}
        command = [LOWTIDE, "run", "--", sys.executable, "-c", BOTH_SDKS]
        run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert run.returncode == 0 and "2 requests" in run.stderr, run.stderr
    assert [record.path for record in anthropic.log + openai.log] == ["/v1/messages", "/v1/chat/completions"]


def test_codex_ignores_the_variable_so_its_login_does_not_follow_it(codex, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://elsewhere.example/v1")
    wiring = codex("exec", "Go.")
    assert wiring.args == ("-c", 'openai_base_url="{url}/openai/v1"') and not any(wiring.upstreams.values())


@pytest.mark.parametrize("args", [["-p", "work"], ["--profile=work"], ["-pwork"]])
def test_a_codex_profile_chooses_the_provider(codex, tmp_path, args):
    (tmp_path / "config.toml").write_text('openai_base_url = "https://plain.example/v1"')
    (tmp_path / "work.config.toml").write_text("\ufeff" + GATEWAY)
    assert codex().upstreams["openai_upstream"] == "https://plain.example/v1"
    assert codex(*args).upstreams["openai_upstream"] == "https://gw.example/v1"
    assert codex(*args).args[1].startswith("model_providers.gw.base_url=")


def test_a_base_url_on_codexs_command_line_becomes_the_upstream(codex):
    wiring = codex("exec", "-c", "a=1", "-c", 'openai_base_url="https://x.example"', "--", "-c", "model_provider=no")
    assert (wiring.upstreams["openai_upstream"], wiring.replaces) == ("https://x.example", {3, 4})


def test_codex_settings_that_cannot_be_followed_are_named(codex, tmp_path):
    with pytest.raises(UserError, match="`ollama` has no base URL"):
        codex("-c", "model_provider=ollama")
    (tmp_path / "config.toml").write_text("model =")
    with pytest.raises(UserError, match=r"config\.toml"):
        codex()


def test_opencodes_openai_key_does_not_follow_another_provider(tmp_path):
    config = {"model": "gw/big", "provider": {"gw": {"options": {"baseURL": "https://gw.example/v1"}}}}
    (program := tmp_path / "opencode").write_text(f"#!/bin/sh\necho '{json.dumps(config)}'")
    program.chmod(0o755)
    wiring = AGENTS["opencode"].wire(str(program), [])
    assert wiring.upstreams["openai_upstream"] == "https://gw.example/v1" and "OPENAI_BASE_URL" not in wiring.env
    wiring = AGENTS["opencode"].wire(str(program), ["--model", "openai/gpt-5.5"])
    assert wiring.upstreams["openai_upstream"] is None and "gw" not in wiring.env["OPENCODE_CONFIG_CONTENT"]
