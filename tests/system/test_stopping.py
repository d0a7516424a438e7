"""Stop strings that spell special tokens, stop tokens and special tokens' text, through every way in."""

import pytest
from harness import TINY, cli
from web import EOS_ID, STORY, Site, echo_site

BOS, ONCE, UPON, A, TIME = STORY["prompt_ids"]
SPECIAL = 1  # "</s>", which does not end the answers of the replica that echoes
PROMPT = "Once upon</s> a time"


@pytest.fixture(scope="module")
def site():
    with echo_site() as site:
        yield site


# The options; and the text without the stop, with it, and the tokens that were made if it stopped.
CASES = [
    ({"stop": ["</s>"]}, "Once upon", "Once upon", 4),
    ({"stop": ["on</s>"]}, "Once up", "Once upon", 4),
    ({"stop": ["on</s> a"]}, "Once up", "Once upon a", 5),
    ({"stop": ["on a"]}, "Once up", "Once upon a", 5),
    ({"stop": ["on</s> b", "s", "<", "/s>"]}, "Once upon a time", "Once upon a time", None),
    ({"stop_token_ids": [SPECIAL]}, "Once upon", "Once upon", 4),
    ({"stop_token_ids": [7, A], "stop": ["on a b"]}, "Once upon", "Once upon a", 5),
    ({"stop_token_ids": []}, "Once upon a time", "Once upon a time", None),
    ({"skip_special_tokens": False}, "<s>" + PROMPT, "<s>" + PROMPT, None),
    ({"skip_special_tokens": False, "stop": ["/s"]}, "<s>Once upon<", "<s>Once upon</s", 4),
    ({"skip_special_tokens": False, "stop_token_ids": [SPECIAL]}, "<s>Once upon", "<s>Once upon</s>", 4),
]


@pytest.mark.parametrize(("options", "text", "tgi_text", "count"), CASES)
def test_every_api_stops_alike(site, options, text, tgi_text, count):
    body = {"prompt": PROMPT, "max_tokens": 6} | options
    answer = site.post("/v1/completions", body | {"n": 2}).json
    expected = (text, "stop" if count else "length")
    assert [(choice["text"], choice["finish_reason"]) for choice in answer["choices"]] == [expected] * 2
    *chunks, _ = site.post("/v1/completions", body | {"stream": True}).events
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == text

    end = ("stop_sequence" if count else "length", count or 6)
    (line,) = site.generate([body])
    assert (line["text"], line["finish_reason"], len(line["token_ids"])) == (text, *end)

    tgi = {"inputs": PROMPT, "parameters": {"max_new_tokens": 6, "details": True} | options}
    events = site.post("/generate_stream", tgi).events
    assert len(events) == end[1]
    for answer in [site.post("/generate", tgi).json, events[-1]]:
        details = answer["details"]
        assert (answer["generated_text"], details["finish_reason"], details["generated_tokens"]) == (
            tgi_text,
            *end,
        )


def test_the_flags_and_a_lines_own_list(site):
    words = ["generate", "--skip-special-tokens=false"]
    options = {"coordinator": site.endpoint, "stop_token_ids": [7, A], "max_tokens": 6}
    assert cli(*words, prompt=PROMPT, **options).stdout == "<s>Once upon</s>\n"
    line = f'{{"prompt": "{PROMPT}", "stop_token_ids": [{TIME}], "skip_special_tokens": true}}'
    assert cli(*words, input="-", stdin=line, **options).stdout == "Once upon a\n"


def test_a_stop_token_holds_where_the_end_of_text_is_ignored(site):
    (line,) = site.generate([{"prompt_ids": [ONCE, EOS_ID], "stop_token_ids": [EOS_ID]}], ignore_eos=True)
    assert (line["token_ids"], line["finish_reason"]) == ([ONCE, EOS_ID], "stop_sequence")


def test_the_models_own_end_stays_its_end():
    options = [{"stop": ["</s>"]}, {"stop_token_ids": [SPECIAL]}, {"skip_special_tokens": False}]
    with Site(TINY, dtype="fp32", threads=1) as site:
        for line in site.generate([{"prompt": STORY["prompt"]} | own for own in options]):
            assert (line["text"], line["finish_reason"]) == (STORY["text"], "eos_token")
        (line,) = site.generate([{"prompt": STORY["prompt"]} | options[0]], ignore_eos=True)
        assert (line["token_ids"], line["finish_reason"]) == (STORY["token_ids"], "stop_sequence")
