"""What kind of thing a label is, and how a probability becomes a call."""

from typing import ClassVar

from slidemix.config import Config, Names, option


class TaskConfig(Config):
    title: ClassVar[str] = "Task"

    task: Names = option(["classification"], "classification, ordinal, regression or survival: one, or one per label.")
    positive: str | None = option(None, "Of two classes, the one that sensitivity is about.", shown="if its name tells")
    sensitivity: float | None = option(
        None, "With two classes, predict at the threshold that gives this sensitivity, such as 0.95.", gt=0, le=1
    )
    coverage: float = option(0.95, "How often a prediction set holds the true class.", advanced=True, gt=0.5, lt=1)
