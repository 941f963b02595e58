"""What a program needs to add an aggregator or an encoder of its own."""

from slidemix.encoders.catalogue import ENCODERS, EncoderSpec, Preprocessing
from slidemix.models.aggregator import Aggregator, Pooled, Shape
from slidemix.models.bags import Bags
from slidemix.models.catalogue import AGGREGATORS

__all__ = ["AGGREGATORS", "ENCODERS", "Aggregator", "Bags", "EncoderSpec", "Pooled", "Preprocessing", "Shape"]
