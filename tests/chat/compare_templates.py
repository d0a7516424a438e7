"""Compares our prompts with transformers', for each *.jinja in a folder and each case in conversations.py.

Of a conversation's forms, transformers is held to the first in which it loses least. We must give that very
text, and warn of just what it lacks; or fail, where every form fails or loses a message for its role.
Needs `pip install transformers jinja2`, and a build with tests. Exits with 1 if anything differs.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from conversations import CASES, Case, Message, parts
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

ROOT = Path(__file__).resolve().parents[2]
TOKENIZER = ROOT / "tests/fixtures/tokenizers/llama2"
# The words that stand in conversations, the gravest loss first, and what we say of each loss.
LOSSES = {
    "Role": "",
    "System": "a later system message",
    "Call": "a past tool call",
    "Result": "a tool's result",
    "Text": "a message's text",
    "Tools": "the tools",
}
WORD = re.compile(rf"(?:{'|'.join(LOSSES)})\d")

Result = dict[str, Any]


def apply(
    tokenizer: Any, messages: list[Message], options: dict[str, Any], keep_null: bool = False
) -> str | None:
    options = {"add_generation_prompt": "continue_final_message" not in options, **options}
    options |= options.pop("chat_template_kwargs", {})
    try:
        if keep_null:
            options |= tokenizer.special_tokens_map
            return str(
                render_jinja_template([messages], chat_template=tokenizer.chat_template, **options)[0][0]
            )
        return str(tokenizer.apply_chat_template(messages, tokenize=False, **options))
    except Exception:
        return None


def list_forms(template: str, case: Case) -> list[list[Message]]:
    forms = case.forms or [case.sent]
    if not re.search("(['\"])developer\\1", template):
        forms = [form for form in forms if all(message["role"] != "developer" for message in form)]
    wrapped = [
        [m | {"content": parts(m["content"])} if isinstance(m["content"], str) else m for m in form]
        for form in forms
    ]
    return forms + wrapped


def count_losses(case: Case, text: str) -> list[int]:
    """How many words of each kind the text lacks, and then how many calls' JSON it garbles."""
    lost = Counter(WORD.findall(json.dumps(case.request()))) - Counter(WORD.findall(text))
    garbled = text.count('\\"at\\": ') + text.count("'at': 'Call") * ('\\"at\\"' in json.dumps(case.sent))
    return [*(sum(n for word, n in lost.items() if word[:-1] == kind) for kind in LOSSES), garbled]


def expect(tokenizer: Any, case: Case) -> Result:
    texts = [apply(tokenizer, form, case.options) for form in list_forms(tokenizer.chat_template, case)]
    if not any(re.search(r"Call\d", text or "") for text in texts):
        texts += [apply(tokenizer, form, case.options, keep_null=True) for form in case.forms_with_null]
    usable = [text for text in texts if text is not None and not re.search(r"type\W+text\W+text", text)]
    if not usable:
        return {"error": "chat template"}
    text = min(usable, key=lambda text: count_losses(case, text))
    lost = [kind for kind, count in zip(LOSSES, count_losses(case, text), strict=False) if count]
    if "Role" in lost:
        return {"error": "would leave a message out"}
    return {"text": text, "lacks": [LOSSES[kind] for kind in lost]}


def agrees(ours: Result, expected: Result) -> bool:
    if "error" in expected:
        return expected["error"] in ours.get("error", "")
    warnings = [f"the model's chat template leaves {what} out of the prompt" for what in expected["lacks"]]
    return bool(ours == {"text": expected["text"], "warnings": warnings})


def describe(tokenizer: Any, case: Case, expected: Result) -> str:
    if "error" in expected:
        return (
            "both fail"
            if expected["error"] == "chat template"
            else "refused, where transformers drops a message"
        )
    form = "as sent" if expected["text"] == apply(tokenizer, case.sent, case.options) else "in another form"
    return f"the same text, {form}" + (", with a warning" if expected["lacks"] else "")


def run_both(program: Path, template: Path) -> tuple[Any, list[Result]]:
    """Gives transformers' tokenizer with that template, and our results."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(TOKENIZER, Path(scratch) / "model")
        shutil.copy(template, folder / "chat_template.jinja")
        requests = "".join(json.dumps(case.request()) + "\n" for case in CASES.values())
        lines = subprocess.run(
            [program, folder], input=requests, stdout=subprocess.PIPE, text=True, check=True
        ).stdout
        return AutoTokenizer.from_pretrained(folder), [json.loads(line) for line in lines.splitlines()]


def record(path: Path, expected: dict[str, dict[str, Result]]) -> None:
    """One line for each conversation, with the result of each template."""
    rows = [
        {"name": name, "request": case.request(), "results": expected[name]} for name, case in CASES.items()
    ]
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--verbose", action="store_true", help="print every outcome")
    parser.add_argument(
        "--record", action="store_true", help="save transformers' results as FOLDER/expected.jsonl"
    )
    options = parser.parse_args()
    templates = sorted(options.folder.glob("*.jinja"))
    if not templates:
        parser.error(f"{options.folder} has no *.jinja")
    outcomes: Counter[str] = Counter()
    expected: dict[str, dict[str, Result]] = {name: {} for name in CASES}
    for template in templates:
        tokenizer, results = run_both(options.build / "tests/bin/render-chats", template)
        for (name, case), ours in zip(CASES.items(), results, strict=True):
            theirs = expected[name][template.stem] = expect(tokenizer, case)
            outcome = describe(tokenizer, case, theirs) if agrees(ours, theirs) else "DIFFERENT"
            outcomes[outcome] += 1
            if outcome == "DIFFERENT":
                print(f"{template.stem}: {name}: DIFFERENT\n  ours:   {ours}\n  theirs: {theirs}")
            elif options.verbose:
                print(
                    f"{template.stem}: {name}: {outcome}", *theirs.get("lacks", [ours.get("error")]), sep="; "
                )
    print(f"{len(templates)} templates, {len(CASES)} conversations")
    for outcome, count in outcomes.most_common():
        print(f"{count:6} {outcome}")
    if options.record:
        record(options.folder / "expected.jsonl", expected)
    return int("DIFFERENT" in outcomes)


if __name__ == "__main__":
    sys.exit(main())
