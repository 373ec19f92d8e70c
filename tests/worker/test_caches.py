"""What the worker encodes, seen through the whole front on real weights."""

import asyncio
import io

from skerry.chat.model import ChatModel
from skerry.media.sources import MediaPolicy
from skerry.options import ModelOptions
from skerry.request import Delta, Image, Message, Request, Sampling
from support.real import photo
from support.server import one_tile_model


def attached(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return Image(file.getvalue())


def test_an_image_is_encoded_once_and_only_for_itself(tmp_path):
    cat = photo("cat", (512, 512))
    speckled = cat.copy()
    speckled.putpixel((500, 500), (255, 0, 255))
    question = Message("user", (attached(cat), "What animal is this?"))

    async def scenario(model):
        async def ask(*messages):
            before = model.supervisor.stats.encoded
            reply = await model.submit(Request(messages, Sampling(max_tokens=10)))
            events = [event async for event in reply]
            text = "".join(event.text for event in events if isinstance(event, Delta))
            return model.supervisor.stats.encoded - before, events[-1].cached_tokens, text

        encoded, cached, answer = await ask(question)
        assert (encoded, cached) == (1, 0)
        assert "cat" in answer.lower()

        follow_up = (question, Message("assistant", (answer,)), Message("user", ("Its colour?",)))
        encoded, cached, _ = await ask(*follow_up)
        assert encoded == 0 and cached >= 64

        after_other_text = Message("user", ("Look closely.", *question.parts))
        assert (await ask(after_other_text))[:2] == (0, 0)

        for other in (photo("coffee", (512, 512)), speckled):
            assert (await ask(Message("user", (attached(other), question.parts[1]))))[:2] == (1, 0)

    async def main():
        model = await ChatModel.start(str(one_tile_model(tmp_path)), ModelOptions(), MediaPolicy())
        try:
            await scenario(model)
        finally:
            await model.close()

    asyncio.run(main())
