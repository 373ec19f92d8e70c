"""From a config to the processors of its family."""

from skerry.checkpoints.config import ModelConfig
from skerry.models.media import AudioProcessor, ImageProcessor


def image_processor(config: ModelConfig) -> ImageProcessor | None:
    """None for a model that reads no images."""
    match config.family:
        case "idefics3":
            from skerry.models.idefics3.processor import Idefics3Processor

            return Idefics3Processor(config.vision)
        case "llava":
            from skerry.models.llava.processor import LlavaProcessor

            return LlavaProcessor(config.vision)
        case "minicpmo":
            from skerry.models.minicpmo.processor import MiniCpmProcessor

            return MiniCpmProcessor(config.vision)
    return None


def audio_processor(config: ModelConfig) -> AudioProcessor | None:
    if config.audio is None:
        return None
    from skerry.models.minicpmo.audio_processor import MiniCpmAudioProcessor

    return MiniCpmAudioProcessor(config.audio)
