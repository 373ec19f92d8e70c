"""A script, for a process of its own. Prints what cutting each image takes, and its estimate."""

import json
import re
import sys
from pathlib import Path

from PIL import Image

from skerry import system
from skerry.checkpoints.checkpoint import Checkpoint
from skerry.models.processor import image_processor


def status(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(processor, size, full_size):
    image = Image.new("RGB", size, "red")
    system.trim_heap()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    list(processor.tiles(image, full_size))
    held = sum(piece.held_bytes for piece in processor.layout(*full_size, 0).pieces)
    return status("VmHWM") - before, held + processor.tiling_bytes(size, full_size)


def main(folder, cases):
    system.return_freed_memory()
    processor = image_processor(Checkpoint.open(Path(folder)).config)
    measure(processor, (500, 500), (500, 500))  # Pillow's code is read in once
    print(json.dumps([measure(processor, *map(tuple, case)) for case in cases]))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
