"""The conversations to compare: each as a client sends it, and in other forms that say the same."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

Message = dict[str, Any]


@dataclass
class Case:
    """A word such as Call1 or Text2 stands in each message and call, to show whether a prompt has it."""

    sent: list[Message]
    forms: list[list[Message]] = field(default_factory=list)  # for transformers, the preferred first
    options: dict[str, Any] = field(default_factory=dict)
    forms_with_null: list[list[Message]] = field(default_factory=list)  # which apply_chat_template would drop

    def request(self) -> dict[str, Any]:
        return {"messages": self.sent, **self.options}


def says(role: str, content: Any, **more: Any) -> Message:
    return {"role": role, "content": content, **more}


def parts(*texts: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


def tool(name: str, description: str, **properties: Any) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TOOLS = [
    tool(
        "tide",
        'Tools1: the <tide> in "m"',
        at={"type": "string", "description": "Où"},
        days={"type": "integer", "description": "How many", "default": 1},
    ),
    tool(
        "plot",
        "Draws it",
        at={"type": "string", "description": "Where", "enum": ["a", "b"]},
        marks={"type": "array", "description": "Heights", "items": {"type": "number"}},
        style={
            "type": "object",
            "description": "Looks",
            "properties": {"bold": {"type": "boolean"}},
            "additionalProperties": {"type": "string"},
        },
    ),
]
WITH_TOOLS = {"tools": TOOLS}
SYSTEM, USER = says("system", "Text0 Be brief."), says("user", "Text1 Tide?")
ANSWER, AGAIN = says("assistant", "Text2 High."), says("user", "Text3 Why?")
SIMPLE = {"at": "Call1"}
RICH = {"at": 'Call2 Tromsø 😀 "q" <&>\n', "marks": [1, 0.1, 1e20], "style": {"bold": True, "ink": None}}


def calls(content: str | None, *arguments: Any) -> Message:
    functions = [
        {"name": name, "arguments": given} for name, given in zip(("tide", "plot"), arguments, strict=False)
    ]
    listed = [{"id": f"call0000{i}", "type": "function", "function": f} for i, f in enumerate(functions)]
    return says("assistant", content, tool_calls=listed)


def results(count: int) -> list[Message]:
    names = ("tide", "plot")
    return [says("tool", f"Result{i} 2 m", tool_call_id=f"call0000{i}", name=names[i]) for i in range(count)]


def history(
    arguments: list[Any],
    *,
    on_wire: bool = True,
    text: str | None = None,
    before: tuple[Message, ...] = (USER,),
    after: tuple[Message, ...] = (),
    options: dict[str, Any] = WITH_TOOLS,
) -> Case:
    def around(*middle: Message) -> list[Message]:
        return [*before, *middle, *results(len(arguments)), *after]

    texts = [json.dumps(given, ensure_ascii=False) for given in arguments]
    usual = around(calls(text or "", *arguments))
    forms = [
        usual,
        around(calls(text, *texts)),
        around(calls(text, *arguments)),
        around(calls(text or "", *texts)),
    ]
    apart = [says("assistant", text)] if text else []
    with_null = [around(*apart, calls(None, *given)) for given in (arguments, texts)]
    return Case(forms[1] if on_wire else usual, forms, options, with_null)


def resent(case: Case, call: Message) -> Case:
    """The same history, with its call sent in another way."""
    return replace(case, sent=[call if "tool_calls" in message else message for message in case.sent])


def in_parts(messages: list[Message], pieces: int, options: dict[str, Any]) -> Case:
    def split(message: Message) -> list[str]:
        return [message["content"], "Text9 More."][:pieces] if message["content"] else []

    sent = [m | {"content": parts(*split(m))} if split(m) else m for m in messages]
    return Case(sent, [sent, [m | {"content": "\n".join(split(m))} for m in messages]], options)


def instructed(*instructions: Message, options: dict[str, Any]) -> Case:
    """compare_templates.py passes over a form with "developer" unless the template names that role."""
    renamed = [message | {"role": "system"} for message in instructions]
    merged = [says("system", "\n\n".join(message["content"] for message in instructions))]
    return Case([*instructions, USER], [[*form, USER] for form in (instructions, renamed, merged)], options)


def late(role: str) -> Case:
    text = "System1 Rhyme." if role == "system" else "Role1 Rhyme."
    forms = [[USER, ANSWER, says(name, text), AGAIN] for name in (role, "system")]
    return Case(forms[0], forms)


TURNS = [SYSTEM, USER, ANSWER, AGAIN]
DEVELOPER = says("developer", "Role1 Rhyme.")
FIRST_DEVELOPER = SYSTEM | {"role": "developer"}
THOUGHT = ANSWER | {"reasoning_content": "Hm."}
ONE_CALL = history([SIMPLE])
FIREFUNCTION = {"chat_template_kwargs": {"functions": "[]", "datetime": "1 May"}}

CASES = {
    "user": Case([USER]),
    "system": Case([SYSTEM, USER]),
    "turns": Case(TURNS),
    "no generation prompt": Case([USER, ANSWER], options={"add_generation_prompt": False}),
    "continued": Case(
        [SYSTEM, USER, says("assistant", "Text2 Once ")], options={"continue_final_message": True}
    ),
    "non-ASCII": Case(
        [says("system", "Text0 Ünï ß İ"), says("user", ' \u00a0Text1 日本語 😀 "<&>" \\ {{ 7 }} %s\r\n')]
    ),
    "empty": Case([says("system", ""), USER, says("assistant", ""), says("user", "")]),
    "two users": Case([USER, AGAIN]),
    "thinking": Case([USER, THOUGHT, AGAIN], options={"chat_template_kwargs": {"enable_thinking": True}}),
    "not thinking": Case([USER], options={"chat_template_kwargs": {"enable_thinking": False}}),
    "thought in the text": Case([USER, says("assistant", "<think>\nHm.\n</think>\n\nText2 High."), AGAIN]),
    "developer": instructed(FIRST_DEVELOPER, options={}),
    "developer and tools": instructed(FIRST_DEVELOPER, options=WITH_TOOLS),
    "system and developer": instructed(SYSTEM, DEVELOPER, options={}),
    "two systems": instructed(SYSTEM, says("system", "System1 Rhyme."), options={}),
    "late system": late("system"),
    "late developer": late("developer"),
    "unknown role": Case([USER, ANSWER, says("human", "Role1 Why?")]),
    "one part": in_parts(TURNS, 1, {}),
    "two parts": in_parts(TURNS, 2, {}),
    "a user's parts": in_parts([USER], 2, {}),
    "continued parts": in_parts([USER, ANSWER], 1, {"continue_final_message": True}),
    "tools": Case([USER], options=WITH_TOOLS),
    "system and tools": Case(TURNS, options=WITH_TOOLS),
    "call on the wire": ONE_CALL,
    "call parsed": history([SIMPLE], on_wire=False),
    "call with empty content": resent(ONE_CALL, calls("", json.dumps(SIMPLE))),
    "call without content": resent(
        ONE_CALL, {"role": "assistant", "tool_calls": calls("", json.dumps(SIMPLE))["tool_calls"]}
    ),
    "call without tools": history([SIMPLE], options={}),
    "call and variables": history([SIMPLE], options=WITH_TOOLS | FIREFUNCTION),
    "call beside text": history([SIMPLE], text="Text4 Let me see."),
    "call long ago": history([RICH], before=(SYSTEM, USER), after=(ANSWER, AGAIN)),
    "call after system": history([SIMPLE], before=(SYSTEM, USER)),
    "parallel calls on the wire": history([SIMPLE, RICH]),
    "parallel calls parsed": history([SIMPLE, RICH], on_wire=False),
    "no calls": Case([USER, ANSWER | {"tool_calls": []}, AGAIN], [[USER, ANSWER, AGAIN]]),
}
