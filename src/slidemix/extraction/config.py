"""The settings that turn images into features."""

from slidemix.config import Config
from slidemix.encoders.config import EncoderConfig
from slidemix.slides.config import ImageConfig, TilingConfig


class EmbeddingConfig(Config):
    encoder: EncoderConfig = EncoderConfig()
    tiling: TilingConfig = TilingConfig()
    images: ImageConfig = ImageConfig()
