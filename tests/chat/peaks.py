"""Run by test_costs.py, in a process of its own. Prints each case's peak growth and estimate."""

import asyncio
import json
import re
import sys
from contextlib import ExitStack
from pathlib import Path

from skerry import system
from skerry.chat import costs, images
from skerry.chat.allowance import Allowance
from skerry.chat.prompt import PromptBuilder
from skerry.checkpoints.checkpoint import Checkpoint
from skerry.media.costs import header_bytes
from skerry.media.images import decode_image, read_header, scaled_down
from skerry.media.inline import decode_base64
from skerry.media.sources import MediaPolicy
from skerry.request import Message, Request

TEXTS = {
    "prose": "The quick brown fox jumps over the lazy dog. ",
    "digits": "1",
    "spaces": " ",
    "letters": "a ",
    "marks": "a,",
    "chinese": "猫在桌子上",
    "emoji": "🦊",
    "controls": "<image>",
}


def status(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def growth(work, *arguments):
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    work(*arguments)
    return status("VmHWM") - before


def image_case(builder, step, path):
    data, processor = Path(path).read_bytes(), builder.processor
    header = read_header(data)
    if step == "header":
        return growth(read_header, data), header_bytes(data)
    scale = 2 if step.endswith("half") else 1
    if step.startswith("decode"):
        width, height = scaled_down(header.size, scale)
        return growth(decode_image, data, scale), header.cost.peak(width * height, 0)
    tiles = processor.layout(*header.size).count(processor.marker) * processor.tile_bytes
    peak = growth(images.cut, images.ImageFile("", data, header), scale, processor)
    return peak, images.cutting_bytes(header, scale, processor) + tiles


def text_case(builder, name):
    claims, allowance = [], Allowance.unlimited()
    tokenise = allowance.tokenise
    allowance.tokenise = lambda size, work: claims.append(size) or tokenise(size, work)
    text = TEXTS[name] * (30_000 // len(TEXTS[name]))
    request = Request((Message("user", (text,)),))
    peak = growth(asyncio.run, builder.draft(request, 10**6, MediaPolicy(), allowance, ExitStack()))
    return peak, max(claims)


def main(folder, cases):
    system.return_freed_memory()
    builder = PromptBuilder(Checkpoint.open(Path(folder)))
    asyncio.run(builder.build("warm", 100, MediaPolicy()))
    results = {}
    for step, name in cases:
        if step == "text":
            result = text_case(builder, name)
        elif step == "base64":  # the raw and the parsed body are there already
            text = name * 1_000_000
            result = growth(decode_base64, text), (costs.BODY_COPIES - 2) * len(text)
        else:
            result = image_case(builder, step, name)
        results[f"{step} {Path(name).name}"] = result
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
