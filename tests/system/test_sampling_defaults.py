"""--sampling-defaults: what a request leaves out may come from the model's generation_config.json."""

import json
import shutil

import pytest
from harness import TINY, cli, run, wait_for
from web import STORY, echo_site

OWN = {"do_sample": True, "temperature": 0.5, "top_k": 7, "top_p": 0.25, "typical_p": 0.75}
OWN |= {"repetition_penalty": 1.5, "max_new_tokens": 3, "min_p": 0.125}
APPLIED = {"temperature": "0.5", "top_k": "7", "top_p": "0.25", "typical_p": "0.75"}
APPLIED |= {"penalties": "1.5,0,0", "max_tokens": "3", "min_p": "0.125"}
NEUTRAL = {"temperature": 1, "top_k": 0, "top_p": 1, "typical_p": 1, "repetition_penalty": 1, "min_p": 0}
OFF = {"top_k": "0", "top_p": "1", "typical_p": "1", "penalties": "1,0,0", "min_p": "0"}


def model_with(folder, **config):
    shutil.copytree(TINY, folder)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 1} | config))
    return folder


def by_openai(site, **options):
    assert site.post("/v1/completions", {"prompt": "a"} | options).status == 200
    return site.last_submit()


def by_tgi(site, **options):
    options["max_new_tokens"] = options.pop("max_tokens", None)
    details = site.post("/generate", {"inputs": "a", "parameters": options | {"details": True}}).json[
        "details"
    ]
    assert (details["seed"] is None) == (site.last_submit()["temperature"] == "0")
    return site.last_submit()


def by_line(site, **options):
    (line,) = site.generate([{"prompt": "a"} | options])
    assert ("seed" in line) == (site.last_submit()["temperature"] != "0")
    return site.last_submit()


def by_flags(site, **options):
    site.generate([{"prompt": "a"}], **options)
    return site.last_submit()


WAYS = [by_openai, by_tgi, by_line, by_flags]


def test_only_what_is_left_out_is_the_models(tmp_path):
    model = model_with(tmp_path / "model", **OWN, eta_cutoff=0.1, num_beams=1)
    with echo_site("--model", model, sampling_defaults="model") as site:
        for ask in WAYS:
            assert ask(site).items() >= APPLIED.items()
            assert ask(site, top_k=2).items() >= (APPLIED | {"top_k": "2"}).items()
            given = ask(site, **NEUTRAL, max_tokens=5)
            assert given.items() >= (OFF | {"temperature": "1", "max_tokens": "5"}).items()
        greedy = [by_openai(site, temperature=0), by_openai(site, top_p=0), by_line(site, temperature=0)]
        assert {sampling["temperature"] for sampling in [*greedy, by_tgi(site, do_sample=False)]} == {"0"}
        assert "has no effect: eta_cutoff\n" in site.coordinator.stderr


@pytest.mark.parametrize(
    ("config", "openai", "others", "when_asked"),
    [
        ({}, "1", "0", "1"),
        ({"do_sample": True}, "1", "1", "1"),
        ({"temperature": 0.5}, "0.5", "0.5", "0.5"),
        ({"do_sample": False, "temperature": 0.5}, "0", "0", "0.5"),
    ],
)
def test_whether_to_sample(tmp_path, config, openai, others, when_asked):
    model = model_with(tmp_path / "model", max_new_tokens=9999, **config)
    with echo_site("--model", model, "--context", 64, sampling_defaults="model") as site:
        assert [ask(site)["temperature"] for ask in WAYS] == [openai, others, others, others]
        assert site.last_submit()["max_tokens"] == "-1"  # the model's length does not fit
        assert by_tgi(site, do_sample=True)["temperature"] == when_asked
        assert by_openai(site, temperature=2)["temperature"] == "2"


def test_by_default_they_are_only_mentioned(tmp_path):
    with echo_site("--model", model_with(tmp_path / "a", **OWN), "--context", 64) as site:
        assert [ask(site)["temperature"] for ask in WAYS] == ["1", "0", "0", "0"]
        assert site.last_submit().items() >= OFF.items()
        assert "temperature 0.5, top_k 7" in site.coordinator.stderr
        assert "--sampling-defaults model" in site.coordinator.stderr
        other = site.add_echo("--model", model_with(tmp_path / "b", top_p="bad"))
        site.wait_until_ready()
        other.close()


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"temperature": 0.6}, "(temperature 0.6 against temperature 0.5)"),
        ({}, "(none against temperature 0.5)"),
        ({"top_p": 2}, "generation_config.json: top_p must be"),
        ({"do_sample": "yes"}, "do_sample must be"),
    ],
)
def test_a_replica_with_other_defaults_is_refused(tmp_path, config, words):
    with echo_site("--model", model_with(tmp_path / "a", temperature=0.5), sampling_defaults="model") as site:
        result = site.add_echo("--model", model_with(tmp_path / "b", **config)).wait()
        assert result.status != 0 and words in result.stderr
        alike = site.add_echo("--model", model_with(tmp_path / "c", temperature=0.5, use_cache=False))
        wait_for(lambda: len(site.status()["replicas"]) == 2, "the replica")
        alike.close()


def test_run_takes_them(tmp_path):
    """With one candidate, sampling gives transformers' greedy answer however hot it is."""
    model = model_with(tmp_path / "model", do_sample=True, temperature=50, top_k=1)
    requests = [{"prompt": STORY["prompt"]}, {"prompt": STORY["prompt"], "top_k": 0, "seed": 1}]
    narrow, wide = run(model, requests, sampling_defaults="model", dtype="fp32", max_tokens=8)
    assert narrow["token_ids"] == STORY["token_ids"][:8] != wide["token_ids"]
    assert "--sampling-defaults" in cli("chat", "--help").stdout
