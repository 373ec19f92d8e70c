"""From messages to a prompt's text, through the template that suits them."""

import bisect
from collections.abc import Mapping, Sequence
from functools import partial

from skerry.chat import limits, markers
from skerry.chat.attachments import NOUNS, Attachment, Kind
from skerry.chat.senses import Senses
from skerry.chat.template import ChatTemplate
from skerry.chat.template_file import read_template
from skerry.chat.tokenizer import PromptTokenizer
from skerry.checkpoints.vocabulary import Vocabulary
from skerry.errors import RequestError
from skerry.request import Audio, Message


class Renderer:
    def __init__(
        self,
        vocabulary: Vocabulary,
        tokenizer: PromptTokenizer,
        senses: Senses,
        template_path: str | None,
    ) -> None:
        self._tokenizer = tokenizer
        self._markers = {kind: each.marker for kind, each in senses.processors.items()}
        separator = next((each.separator for each in senses.processors.values()), "")
        compiled = partial(
            ChatTemplate,
            named_tokens=vocabulary.named_tokens,
            markers=self._markers,
            separator=separator,
        )
        self.template: ChatTemplate | None
        self._with_audio = None
        if template_path is not None:
            name = f"the chat template {' '.join(template_path.split()):.300}"
            self.template = compiled(read_template(template_path, name), name=name)
            return
        source = vocabulary.chat_template
        # A file that has no token for images has the template of the text model that it grew from.
        if senses.image and (not source or tokenizer.id_of(senses.image.filler) is None):
            source = senses.image.chat_template or source
        self.template = compiled(source) if source else None
        if senses.audio and senses.audio.chat_template:
            self._with_audio = compiled(senses.audio.chat_template)

    def render(
        self, numbered: Mapping[int, Message], attachments: Sequence[Attachment]
    ) -> tuple[list[str], list[int]]:
        """The shielded texts around the attachments, and the index of the one after each.

        Messages are keyed by their place in the request.
        """
        template = self._template_for(attachments)
        messages = [self._placed(each, position) for position, each in numbered.items()]
        pieces = markers.split_at(self._run(template, messages), self._markers.values())
        found = pieces[1::2]
        waiting = {}
        for kind, marker in self._markers.items():
            indexes = [index for index, each in enumerate(attachments) if each.kind is kind]
            if (count := found.count(marker)) > len(indexes):
                fault = f"places {count} {NOUNS[kind]}s, but the messages hold {len(indexes)}"
            elif count < len(indexes):
                lost = self._first_lost(template, messages, kind, len(indexes))
                fault = f"leaves out {attachments[indexes[lost]].name}"
            else:
                waiting[marker] = iter(indexes)
                continue
            raise RequestError(f"the model's chat template {fault}", param="messages")
        return pieces[::2], [next(waiting[marker]) for marker in found]

    def _template_for(self, attachments: Sequence[Attachment]) -> ChatTemplate:
        if self._with_audio and any(each.kind is Audio for each in attachments):
            return self._with_audio
        if self.template is None:
            raise RequestError(
                "this model has no chat template, so it can only continue a raw prompt; "
                "give it one with --chat-template FILE",
                param="messages",
            )
        return self.template

    def _placed(self, message: Message, position: int) -> Message:
        for part in message.parts:
            if isinstance(part, str):
                limits.check_unicode(part, f"message {position}", "messages")
        return markers.placed(message, self._markers, self._tokenizer.shield)

    def _run(self, template: ChatTemplate, messages: Sequence[Message]) -> str:
        try:
            return template.render(messages)
        except RequestError as error:  # it may quote a message
            raise RequestError(self._tokenizer.unshield(str(error)), param=error.param) from None

    def _first_lost(
        self, template: ChatTemplate, messages: Sequence[Message], kind: Kind, count: int
    ) -> int:
        marker = self._markers[kind]

        def loses_one_up_to(index: int) -> bool:
            first = markers.with_first(messages, kind, marker, index + 1)
            return self._run(template, first).count(marker) <= index

        return bisect.bisect_left(range(count), True, key=loses_one_up_to)
