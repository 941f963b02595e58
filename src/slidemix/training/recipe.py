"""How a model is trained."""

from typing import Any, Literal

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt


class TrainingSettings(BaseModel):
    """The defaults here are plain training; the recipes below change them."""

    optimiser: Literal["adamw", "adam"] = "adamw"
    learning_rate: PositiveFloat = 5e-5
    weight_decay: NonNegativeFloat = 0.01
    schedule: Literal["constant", "cosine"] = "constant"
    step_bags: PositiveInt = 16
    least_steps: PositiveInt = 1  # in an epoch: a small cohort takes smaller steps
    epochs: PositiveInt = 150
    patience: PositiveInt | None = 15
    # Few validation patients choose an epoch badly, so none is kept before this many bags, or a quarter of `epochs`.
    least_bags: NonNegativeInt = 0
    least_gain: NonNegativeFloat = 0.0  # a smaller fall in the validation loss does not renew the patience
    standardise: bool = False
    class_weights: bool = False
    least_kept: float = Field(1.0, gt=0, le=1)  # each step sees a share of a bag, drawn between these two
    most_kept: float = Field(1.0, gt=0, le=1)
    subsample_up_to: PositiveInt = 128  # larger bags are seen whole: one tile in thousands can decide them
    feature_dropout: float = Field(0.0, ge=0, lt=1)  # the share of features that a step hides from a bag
    average_epochs: NonNegativeFloat = 0.0  # the reach of the moving average of the weights
    token_budget: PositiveInt = 8192  # instances in a micro-batch; it changes memory, not the gradient


RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "width": 128,
        "attention_width": 64,
        "peaks": "auto",
        "learning_rate": 7e-4,
        "step_bags": 32,
        "least_steps": 8,
        "epochs": 100,
        "patience": 6,
        "least_bags": 1600,
        "least_gain": 0.005,
        "standardise": True,
        "class_weights": True,
        "least_kept": 0.25,
        "most_kept": 0.6,
        "feature_dropout": 0.4,
        "average_epochs": 2,
        "seeds": 5,
    },
    "moa-paper": {},
    "ct-mil-paper": {
        "optimiser": "adam",
        "learning_rate": 1e-4,
        "weight_decay": 1e-4,
        "schedule": "cosine",
        "step_bags": 1,
        "epochs": 50,
        "patience": None,
        "unit": "slide",
        "repeats": 5,
    },
}

# With all but a few hundred parameters frozen: a far higher rate, and whole bags, whose keys are computed once.
FROZEN_RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "learning_rate": 5e-3,
        "step_bags": 16,
        "least_kept": 1.0,
        "most_kept": 1.0,
        "feature_dropout": 0,
    },
}
