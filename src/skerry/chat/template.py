"""A checkpoint's chat template, run in a sandbox with what transformers would give it."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NoReturn, get_args

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from skerry.chat.attachments import Kind
from skerry.chat.markers import Markers, split_at
from skerry.errors import ModelError, RequestError
from skerry.request import Audio, Image, Message, Role

Content = str | list[dict[str, str]]
Turn = tuple[Role, Content]

_PROBE = "7f3a9c"
_PART_TYPES: dict[Kind, str] = {Image: "image", Audio: "audio"}
_SPEAK_BEFORE: dict[Role, tuple[Role, ...]] = {
    "system": (),
    "user": (),
    "assistant": ("user",),
    "tool": ("user", "assistant"),
}


class ChatTemplate:
    def __init__(
        self,
        source: str,
        named_tokens: dict[str, str],
        markers: Markers,
        separator: str = "",
        name: str = "the model's chat template",
    ) -> None:
        self.source = source
        self._template = _compile(source, name)
        self._named_tokens = named_tokens
        self._markers = markers
        self._separator = separator
        # Given the wrong kind of content, many templates drop it or print it as data, and don't
        # fail. Some take typed parts from the user, but only a string as the system message.
        self._takes_strings = _PROBE in self._try(("user", _PROBE))
        self._takes_parts = {role for role in get_args(Role) if self._reads_parts_of(role)}

        # Some write a marker where its part is, some move it, and some know no such part.
        self._written: set[Kind] = set()
        self._written_in_place: dict[str, Kind] = {}
        for kind, marker in markers.items():
            text = self._try(("user", [_text_part(_PROBE), _media_part(kind), _text_part(_PROBE)]))
            if marker in text:
                self._written.add(kind)
            if f"{_PROBE}{marker}{_PROBE}" in text:
                self._written_in_place[marker] = kind

        question: Turn = ("user", self._content("user", ["?"]))
        answer: Turn = ("assistant", self._content("assistant", [_PROBE]))
        # True where the prompt ends "Assistant:" and a past reply reads "Assistant: Yes".
        self.spaces_replies = self._try(question, answer).startswith(
            f"{self._try(question)} {_PROBE}"
        )

    def render(self, messages: Sequence[Message]) -> str:
        """The conversation, up to where the assistant's next reply begins.

        A marker in a message's text stays where it is.
        """
        turns = [(each.role, self._content(each.role, each.parts)) for each in messages]
        try:
            return self._render(turns)
        except Exception as error:  # a template is a program, and can fail in any way
            cause = " ".join(str(error).split())
        others = [turn for turn in turns if turn[0] != "system"]
        if len(others) < len(turns) and self._try(*others):
            fault = (
                f"refuses a system message here ({cause}); put its text in a user message, "
                "or give another template with --chat-template FILE"
            )
        else:
            fault = f"refuses these messages: {cause}"
        raise RequestError(f"the model's chat template {fault}", param="messages")

    def _content(self, role: Role, parts: Sequence[str | Image | Audio]) -> Content:
        if role in self._takes_parts:
            typed = list(self._typed(parts)) or [_text_part("")]
            if len(typed) > 1 or "text" not in typed[0] or not self._takes_strings:
                return typed
        return self._separator.join(
            part if isinstance(part, str) else self._markers[type(part)] for part in parts
        )

    def _typed(self, parts: Sequence[str | Image | Audio]) -> Iterator[dict[str, str]]:
        for part in parts:
            if not isinstance(part, str):
                kind = type(part)
                yield (
                    _media_part(kind) if kind in self._written else _text_part(self._markers[kind])
                )
                continue
            for index, piece in enumerate(split_at(part, self._written_in_place)):
                if index % 2:
                    yield _media_part(self._written_in_place[piece])
                elif piece or not part:
                    yield _text_part(piece)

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


def _media_part(kind: Kind) -> dict[str, str]:
    return {"type": _PART_TYPES[kind]}


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's words for training. Here it only keeps its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _compile(source: str, name: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ModelError(f"{name} is damaged at line {error.lineno}: {error.message}") from None
    except (RecursionError, SyntaxError):  # Jinja compiles to Python, which has its own limits
        raise ModelError(f"{name} is nested too deeply") from None


def _to_json(value: object, ensure_ascii: bool = False, indent: Any = None, **style: Any) -> str:
    """Jinja's own filter escapes for HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **style)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
