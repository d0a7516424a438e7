"""The openai and huggingface_hub clients against a real cluster. Expected answers are transformers'."""

import shutil

import pytest
from clients import import_client, strictly
from harness import TINY
from pytest import approx
from web import GOLDEN, STORY, Site

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # openai says so of /v1/completions

KEY = "sk-test"
PROMPT, TEXT, IDS = STORY["prompt"], STORY["text"], STORY["token_ids"]
LOGPROBS = approx(STORY["logprobs"], abs=2e-4)
# This template makes the story's prompt of these messages.
TEMPLATE = "{{ bos_token }}{% for message in messages %}{{ message.content }} {% endfor %}time"
MESSAGES = [{"role": "system", "content": "Once"}, {"role": "user", "content": "upon a"}]
GREEDY = {"model": "tiny", "temperature": 0, "max_tokens": 120}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    model = shutil.copytree(TINY, tmp_path_factory.mktemp("models") / "tiny")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    with Site(model, n=2, dtype="fp32", threads=1, coordinator={"api_key": KEY}) as site:
        yield site


@pytest.fixture(scope="module")
def openai():
    return import_client("openai")


@pytest.fixture(scope="module")
def hub():
    return import_client("huggingface_hub")


@pytest.fixture
def client(openai, site):
    with openai.OpenAI(base_url=f"{site.url}/v1", api_key=KEY, max_retries=0) as client:
        yield client


@pytest.fixture
def inference(hub, site):
    with hub.InferenceClient(base_url=site.url, api_key=KEY) as client:
        yield client


def counts(usage):
    return usage.prompt_tokens, usage.completion_tokens, usage.total_tokens


STORY_COUNTS = (len(STORY["prompt_ids"]), len(IDS), len(STORY["prompt_ids"]) + len(IDS))


def test_openai_lists_the_model(client):
    (model,) = client.models.list()
    assert strictly(model).id.endswith("tiny")
    assert client.models.retrieve(model.id).id == model.id


def test_openai_completion(client):
    answer = strictly(client.completions.create(prompt=PROMPT, logprobs=2, **GREEDY))
    (choice,) = answer.choices
    assert (choice.text, choice.finish_reason, counts(answer.usage)) == (TEXT, "stop", STORY_COUNTS)
    scores = choice.logprobs
    assert scores.token_logprobs == LOGPROBS
    assert "".join(scores.tokens) == TEXT + "</s>"
    assert scores.text_offset == [len("".join(scores.tokens[:i])) for i in range(len(IDS))]
    for token, logprob, top in zip(scores.tokens, scores.token_logprobs, scores.top_logprobs, strict=True):
        assert len(top) == 2 and top[token] == logprob == max(top.values())


def test_openai_completion_streamed(client):
    *chunks, last = client.completions.create(
        prompt=PROMPT, logprobs=0, stream=True, stream_options={"include_usage": True}, **GREEDY
    )
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(choice.text for choice in choices) == TEXT
    assert [choice.finish_reason for choice in choices] == [None] * len(IDS) + ["stop"]
    assert [choice.logprobs.token_logprobs[0] for choice in choices[:-1]] == LOGPROBS
    assert (last.choices, counts(last.usage)) == ([], STORY_COUNTS)
    assert {chunk.id for chunk in chunks} == {last.id}


@pytest.mark.parametrize("form", ["prompt", "prompt_ids"])
def test_openai_several_prompts(client, form):
    cases = GOLDEN["greedy"]
    answer = client.completions.create(prompt=[case[form] for case in cases], n=2, **GREEDY)
    texts = [case["text"] for case in cases for _ in range(2)]
    assert [(choice.index, choice.text) for choice in answer.choices] == list(enumerate(texts))
    assert answer.usage.prompt_tokens == sum(len(case["prompt_ids"]) for case in cases)
    assert answer.usage.completion_tokens == 2 * sum(len(case["token_ids"]) for case in cases)


def test_openai_scores_a_text(client):
    """As evaluation harnesses do."""
    answer = client.completions.create(
        model="tiny", prompt=PROMPT + TEXT, echo=True, logprobs=1, max_tokens=0
    )
    scores = answer.choices[0].logprobs
    assert answer.choices[0].text == PROMPT + TEXT
    assert scores.token_logprobs[0] is None
    start = scores.text_offset.index(len(PROMPT))
    assert scores.token_logprobs[start:] == approx(STORY["logprobs"][:-1], abs=2e-4)


@pytest.mark.parametrize("stream", [False, True])
def test_openai_stop_is_left_out(client, stream):
    answer = client.completions.create(prompt=PROMPT, stop=["never", "ved by the r"], stream=stream, **GREEDY)
    choices = [chunk.choices[0] for chunk in (answer if stream else [answer])]
    assert "".join(choice.text for choice in choices) == TEXT[: TEXT.index("ved by the r")]
    assert choices[-1].finish_reason == "stop"


def test_a_seed_means_the_same_in_every_api(site, client, inference):
    def sample(seed, **options):
        return client.completions.create(
            model="tiny", prompt=PROMPT, max_tokens=40, temperature=1.5, seed=seed, **options
        )

    seed = 2**64 - 2
    (native,) = site.generate([{"prompt": PROMPT}], max_tokens=40, temperature=1.5, seed=seed)
    texts = [choice.text for choice in sample(seed, n=3).choices]
    assert texts[0] == native["text"] and len(set(texts)) == 3
    assert sample(seed - 1).choices[0].text != texts[0]
    streamed = ["", "", ""]
    for chunk in sample(seed, n=3, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == texts
    answer = inference.text_generation(
        PROMPT, max_new_tokens=40, temperature=1.5, seed=seed, details=True, return_full_text=False
    )
    assert (answer.generated_text, answer.details.seed) == (texts[0], seed)


def test_openai_chat(client):
    answer = strictly(
        client.chat.completions.create(messages=MESSAGES, logprobs=True, top_logprobs=3, **GREEDY)
    )
    (choice,) = answer.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", TEXT, "stop")
    assert counts(answer.usage) == STORY_COUNTS
    tokens = choice.logprobs.content
    assert [token.logprob for token in tokens] == LOGPROBS
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == TEXT + "</s>"
    assert all(
        len(token.top_logprobs) == 3 and token.top_logprobs[0].token == token.token for token in tokens
    )


def test_openai_chat_streamed(client):
    with client.chat.completions.stream(
        messages=MESSAGES, n=2, logprobs=True, stream_options={"include_usage": True}, **GREEDY
    ) as stream:
        chunks = [strictly(event.chunk) for event in stream if event.type == "chunk"]
        answer = stream.get_final_completion()
    assert len(chunks) > 2 * len(IDS) and answer.usage.completion_tokens == 2 * len(IDS)
    assert len(answer.choices) == 2
    for choice in answer.choices:
        assert (choice.message.role, choice.message.content, choice.finish_reason) == (
            "assistant",
            TEXT,
            "stop",
        )
        assert [token.logprob for token in choice.logprobs.content] == LOGPROBS


def test_openai_chat_cut_short(client):
    answer = client.chat.completions.create(
        model="x", messages=MESSAGES, temperature=0, max_completion_tokens=3
    )
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == (", there was", "length")


def test_openai_errors(openai, client):
    with pytest.raises(openai.BadRequestError, match="not built") as caught:
        client.chat.completions.create(messages=MESSAGES, store=True, **GREEDY)
    assert caught.value.param == "store"
    with pytest.raises(openai.BadRequestError, match="context of 1024") as caught:
        client.completions.create(model="tiny", prompt=PROMPT, max_tokens=1024, stream=True)
    assert caught.value.code == "context_length_exceeded"
    assert "context_length_exceeded" in str(caught.value)  # where LangChain looks for it
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="sk-other").models.list()


def test_hub_text_generation(inference):
    assert inference.text_generation(PROMPT) == PROMPT + TEXT
    answer = inference.text_generation(
        PROMPT, return_full_text=False, details=True, decoder_input_details=True, top_n_tokens=2
    )
    details = answer.details
    assert (answer.generated_text, details.finish_reason, details.seed) == (TEXT, "eos_token", None)
    assert [token.id for token in details.prefill] == STORY["prompt_ids"]
    assert [token.id for token in details.tokens] == IDS and details.generated_tokens == len(IDS)
    assert [token.logprob for token in details.tokens] == LOGPROBS
    assert "".join(token.text for token in details.tokens if not token.special) == TEXT
    assert [(len(top), top[0]["id"]) for top in details.top_tokens] == [(2, id) for id in IDS]


def test_hub_text_generation_streamed(inference):
    events = list(inference.text_generation(PROMPT, stream=True, details=True, return_full_text=False))
    assert [(event.index, event.token.id) for event in events] == list(enumerate(IDS, start=1))
    assert [event.generated_text for event in events] == [None] * (len(IDS) - 1) + [TEXT]
    assert (events[-1].details.finish_reason, events[-1].details.input_length) == ("eos_token", 5)
    assert list(inference.text_generation(PROMPT, stream=True, max_new_tokens=3)) == [",", " there", " was"]


def test_hub_chat(inference):
    answer = inference.chat_completion(MESSAGES, temperature=0)
    assert (answer.choices[0].message.content, counts(answer.usage)) == (TEXT, STORY_COUNTS)
    chunks = inference.chat_completion(MESSAGES, temperature=0, stream=True)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == TEXT


def test_the_defaults_of_langchain(site, inference):
    """Its HuggingFaceEndpoint passes these to the client."""
    sampling = {"top_p": 0.95, "typical_p": 0.95, "temperature": 0.8, "seed": 1}
    others = {"return_full_text": False, "stop": [], "do_sample": False, "watermark": False}
    (native,) = site.generate([{"prompt": PROMPT}], max_tokens=512, **sampling)
    assert inference.text_generation(PROMPT, max_new_tokens=512, **sampling, **others) == native["text"]


def test_hub_errors(inference):
    hub_errors = import_client("huggingface_hub.errors")
    with pytest.raises(hub_errors.ValidationError, match="watermark"):
        inference.text_generation(PROMPT, watermark=True)
    with pytest.raises(hub_errors.ValidationError, match="context of 1024"):
        inference.text_generation(PROMPT, max_new_tokens=1024, stream=True)


def test_hub_information(hub, site):
    with hub.InferenceClient(site.url, provider="hf-inference", api_key=KEY) as inference:
        assert inference.health_check()
        information = inference.get_endpoint_info()
    assert information["model_id"].endswith("tiny") and information["max_total_tokens"] == 1024
