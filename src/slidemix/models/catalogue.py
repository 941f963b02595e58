"""Models by name. A new aggregator is one file and one line in `AGGREGATORS`."""

from collections.abc import Callable

from pydantic import NonNegativeInt, PositiveInt

from slidemix.errors import SlidemixError, unknown
from slidemix.models.abmil import Abmil
from slidemix.models.aggregator import Aggregator, Shape
from slidemix.models.attnmisl import AttnMisl
from slidemix.models.clam import ClamSb
from slidemix.models.dsmil import Dsmil
from slidemix.models.ensemble import Concatenation, Ensemble
from slidemix.models.ilra import Ilra
from slidemix.models.mixture import Mixture
from slidemix.models.model import BagModel
from slidemix.models.pooling import Max, Mean
from slidemix.models.routing import Router, RoutingSettings
from slidemix.models.transformer import Transformer
from slidemix.models.transmil import TransMil

AGGREGATORS: dict[str, Callable[[int, int, Shape], Aggregator]] = {
    "mean": Mean,
    "max": Max,
    "abmil": Abmil,
    "transformer": Transformer,
    "transmil": TransMil,
    "clam-sb": ClamSb,
    "dsmil": Dsmil,
    "attnmisl": AttnMisl,
    "ilra": Ilra,
}
COMBINATIONS = ("moa", "ensemble", "concat")


class ModelSettings(Shape, RoutingSettings):
    model: str = "moa-abmil"
    experts: PositiveInt = 4  # A, unless the name lists them
    frozen_experts: NonNegativeInt = 0  # the first few stay at their initialisation


def parse_name(settings: ModelSettings) -> tuple[str | None, list[str]]:
    """`moa-abmil+transmil` is ("moa", ["abmil", "transmil"]); a lone aggregator has no combination."""
    prefix, _, rest = settings.model.partition("-")
    combination, names = (prefix, rest.split("+")) if prefix in COMBINATIONS else (None, [settings.model])
    if not set(names) <= set(AGGREGATORS):
        known = [f"{start}{name}" for start in ("", *(f"{c}-" for c in COMBINATIONS)) for name in AGGREGATORS]
        raise unknown("model", settings.model, known)
    if combination and len(names) == 1:
        names *= settings.experts
    if combination == "moa" and settings.top_k > len(names):
        raise SlidemixError(f"top_k is {settings.top_k}, but there are only {len(names)} experts. Lower it.")
    if combination and settings.frozen_experts > len(names):
        raise SlidemixError(f"frozen_experts is above the {len(names)} experts there are. Lower it.")
    return combination, names


def build(settings: ModelSettings, in_features: int, outputs: int) -> BagModel:
    combination, names = parse_name(settings)
    experts = [AGGREGATORS[name](in_features, outputs, settings) for name in names]
    if combination is None:
        return BagModel(experts[0], in_features, outputs)
    for expert in experts[: settings.frozen_experts]:
        expert.requires_grad_(False)
    if combination == "moa":
        router = Router(in_features, settings.width, len(experts), settings.router)
        return BagModel(Mixture(experts, router, settings), in_features, outputs)
    return BagModel({"ensemble": Ensemble, "concat": Concatenation}[combination](experts), in_features, outputs)
