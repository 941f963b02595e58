"""What a model says of one label of one case. Each task makes its kind of `Call` from a row of predictions.csv."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self


@dataclass(frozen=True, kw_only=True)
class Call(ABC):
    """A prediction, with the truth where that is known."""

    target: str  # the label's column; empty if the run has only one
    value: str | float
    label: str | float | None
    probabilities: Mapping[str, float] = field(default_factory=dict)  # by class, if there are classes
    plausible: list[str] = field(default_factory=list)  # the classes in the prediction set

    @property
    def confidence(self) -> float | None:
        """Return the probability of the predicted class, if there are classes."""
        return self.probabilities.get(str(self.value))

    @property
    def wrong(self) -> bool | None:
        """Tell whether a diagnosis differs from its known label. For any other call it is None."""
        return None

    @property
    def error(self) -> float | None:
        """Return how far the call is from a known label, where one case can show that."""
        return None

    @property
    def said(self) -> str:
        """Return the prediction in a few words."""
        return shown(self.value)

    @property
    def truth(self) -> str:
        """Return the label in a few words, or nothing if it is unknown."""
        return "" if self.label is None else shown(self.label)

    def phrases(self) -> Iterator[str]:
        """Yield the truth, if it is known, and the prediction, for the title of a picture."""
        if self.truth:
            yield f"{self.target} labelled {self.truth}".strip()
        yield f"{self.target} {self._phrase()}".strip()

    def _phrase(self) -> str:
        return f"predicted {shown(self.value)}"

    @abstractmethod
    def lines(self) -> Iterator[tuple[str, str]]:
        """Yield the heading and the text of each line of a case's printed page."""

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Return the call with its classes under these other names."""
        return self


@dataclass(frozen=True, kw_only=True)
class ClassCall(Call):
    """A diagnosis or a grade."""

    value: str
    label: str | None

    @property
    def wrong(self) -> bool | None:
        return None if self.label is None else self.label != self.value

    @property
    def error(self) -> float | None:
        return None if self.label is None else 1 - self.probabilities.get(self.label, 0)

    def _phrase(self) -> str:
        why = ", above its cut-off" if self._has_cut_off else ", furthest above its usual share"
        return f"predicted {self.value} (p = {self.confidence:.2f}{'' if self._is_likeliest else why})"

    @property
    def _has_cut_off(self) -> bool:
        """Tell whether the call follows a cut-off. Among more than two classes, none has one."""
        return len(self.probabilities) == 2

    @property
    def _is_likeliest(self) -> bool:
        return self.probabilities[self.value] == max(self.probabilities.values())

    def lines(self) -> Iterator[tuple[str, str]]:
        ranked = sorted(self.probabilities.items(), key=lambda item: -item[1])
        yield "Call", self.value
        yield "Probability", "; ".join(f"{name} {_percent(p)}" for name, p in ranked)
        if not self._is_likeliest:
            yield (
                "Why not the likeliest",
                "its cut-off allows for a rare class, or for a chosen sensitivity or specificity"
                if self._has_cut_off
                else "the call is the class that is furthest above its usual share, so that a rare one is not missed",
            )
        yield "Prediction set", f"{', '.join(self.plausible)} (what cannot be ruled out)"

    def renamed(self, names: Mapping[str, str]) -> Self:
        return replace(
            self,
            value=names.get(self.value, self.value),
            label=self.label and names.get(self.label, self.label),
            probabilities={names.get(name, name): p for name, p in self.probabilities.items()},
            plausible=[names.get(name, name) for name in self.plausible],
        )


@dataclass(frozen=True, kw_only=True)
class MeasurementCall(Call):
    """An estimate of a measurement."""

    value: float
    label: float | None

    @property
    def error(self) -> float | None:
        return None if self.label is None else abs(self.value - self.label)

    def lines(self) -> Iterator[tuple[str, str]]:
        yield "Estimate", shown(self.value)


@dataclass(frozen=True, kw_only=True)
class RiskCall(Call):
    """A risk of an event. Its label is the time for which the patient was followed."""

    value: float
    label: float | None
    had_event: bool
    risk_group: str
    survival: Mapping[str, float]  # the chance of no event, by horizon

    @property
    def said(self) -> str:
        return f"risk {self.value:.2f} ({self.risk_group})"

    @property
    def truth(self) -> str:
        if self.label is None:
            return ""
        return f"{'an event at' if self.had_event else 'no event by'} {shown(self.label)}"

    def _phrase(self) -> str:
        return f"risk {shown(self.value)}"

    def lines(self) -> Iterator[tuple[str, str]]:
        yield "Risk group", self.risk_group
        yield "Risk score", shown(self.value)
        for horizon, chance in self.survival.items():
            yield f"Chance of no event by {horizon}", _percent(chance)


def shown(value: str | float) -> str:
    """Return a class as it is, and a number to about three digits."""
    if isinstance(value, str):
        return value
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _percent(p: float) -> str:
    """Return a probability in per cent, never rounded to certainty."""
    if p < 0.001:
        return "under 0.1%"
    return "over 99.9%" if p > 0.999 else f"{p:.1%}"
