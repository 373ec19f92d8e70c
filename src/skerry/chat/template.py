"""A checkpoint's chat template, run in a sandbox with what transformers would give it."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NoReturn, get_args

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from skerry.errors import ModelError, RequestError
from skerry.request import Image, Message, Role

Content = str | list[dict[str, str]]
Turn = tuple[Role, Content]

_PROBE = "7f3a9c"
_SPEAK_BEFORE: dict[Role, tuple[Role, ...]] = {
    "system": (),
    "user": (),
    "assistant": ("user",),
    "tool": ("user", "assistant"),
}


class ChatTemplate:
    def __init__(self, source: str, named_tokens: dict[str, str], image_marker: str = "") -> None:
        self._template = _compile(source)
        self._named_tokens = named_tokens
        self._image_marker = image_marker
        # Given the wrong kind of content, many templates drop it or print it as data, and don't
        # fail. Some take typed parts from the user, but only a string as the system message.
        self._takes_strings = _PROBE in self._try(("user", _PROBE))
        self._takes_parts = {role for role in get_args(Role) if self._reads_parts_of(role)}

        question: Turn = ("user", self._content("user", ["?"]))
        answer: Turn = ("assistant", self._content("assistant", [_PROBE]))
        # True where the prompt ends "Assistant:" and a past reply reads "Assistant: Yes".
        self.spaces_replies = self._try(question, answer).startswith(
            f"{self._try(question)} {_PROBE}"
        )

    def render(self, messages: Sequence[Message]) -> str:
        """The conversation, up to where the assistant's next reply begins."""
        turns = [(each.role, self._content(each.role, each.parts)) for each in messages]
        try:
            return self._render(turns)
        except Exception as error:  # a template is a program, and can fail in any way
            cause = " ".join(str(error).split())
            raise RequestError(
                f"the model's chat template refuses these messages: {cause}", param="messages"
            ) from None

    def _content(self, role: Role, parts: Sequence[str | Image]) -> Content:
        plain = len(parts) <= 1 and all(isinstance(part, str) for part in parts)
        if role in self._takes_parts and not (plain and self._takes_strings):
            return [
                _text_part(part) if isinstance(part, str) else {"type": "image"}
                for part in parts or [""]
            ]
        return "".join(part if isinstance(part, str) else self._image_marker for part in parts)

    def _render(self, turns: Sequence[Turn]) -> str:
        return self._template.render(
            self._named_tokens,
            messages=[{"role": role, "content": content} for role, content in turns],
            tools=None,
            documents=None,
            add_generation_prompt=True,
        )

    def _try(self, *turns: Turn) -> str:
        try:
            return self._render(turns)
        except Exception:
            return ""

    def _reads_parts_of(self, role: Role) -> bool:
        other: Content = "?" if self._takes_strings else [_text_part("?")]
        before = [(earlier, other) for earlier in _SPEAK_BEFORE[role]]
        after: list[Turn] = [("user", other)] if role == "system" else []
        text = self._try(*before, (role, [_text_part(_PROBE)]), *after)
        return _PROBE in text and not re.search(rf"""text['"]: ?['"]{_PROBE}""", text)


def _text_part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's words for training. Here it only keeps its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _compile(source: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ModelError(
            f"the chat template is damaged at line {error.lineno}: {error.message}"
        ) from None


def _to_json(value: object, ensure_ascii: bool = False, indent: Any = None, **style: Any) -> str:
    """Jinja's own filter escapes for HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **style)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
