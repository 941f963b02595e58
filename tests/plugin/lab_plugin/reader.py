import numpy as np
from PIL import Image

from slidemix.extending import Slide


class ArraySlide(Slide):
    """A scan at 0.5 µm per pixel, saved by NumPy."""

    suffixes = (".scan",)

    def __init__(self, path):
        self.image = Image.fromarray(np.load(path))
        self.level0_size, self.downsamples, self.mpp = self.image.size, (1.0,), (0.5, 0.5)

    def read_level(self, level0_x, level0_y, level, size):
        return self.image.crop((level0_x, level0_y, level0_x + size[0], level0_y + size[1]))

    def close(self):
        self.image.close()
