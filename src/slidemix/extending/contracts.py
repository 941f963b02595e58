"""What every aggregator and every learner must do, as checks on generated bags. The built-in ones pass the same."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load, save
from torch import Tensor
from torch.nn.functional import cross_entropy

from slidemix.bags.batch import BagBatch
from slidemix.bags.working_set import WorkingSetWriter
from slidemix.core.execution.hardware import Hardware
from slidemix.io.output import claim
from slidemix.learners.job import FitJob
from slidemix.learners.learner import Learner, State, TrainingData
from slidemix.learners.tree import new_learner
from slidemix.models.catalogue import build, parse_name
from slidemix.models.config import ModelConfig
from slidemix.models.model import BagModel

FEATURES, NOISE_FEATURES, CASES = 6, 128, 36
SMALL_SHAPE = {"width": 16, "attention_width": 8, "rank": 2}
QUICK_TRAINING = {"folds": 2, "seeds": 2, "epochs": 6, "learning_rate": 1e-2}
MIN_SCORE = 0.85  # an aggregator's accuracy, or a learner's AUROC, on the planted signal

ORDER_RULE = "The order of a bag's instances must not matter, unless `order_free` is False."
SAVING_RULE = "A model that is saved and loaded must give the same logits."
LEARNING_RULE = "It must learn a signal that is planted in one instance of a bag."


def check_aggregator(name: str, learning_rate: float = 1e-2, **shape: Any) -> None:
    """Raise an AssertionError that names the rule, if the aggregator or mixture of this name breaks one.

    `shape` takes the keywords of `build_model`, and `learning_rate` is the one at which it must learn a planted signal.
    """
    config = ModelConfig(model=name).replace(**SMALL_SHAPE | shape)
    every_expert = config.replace(top_k=len(parse_name(config)[1]))
    with _seeded():
        _check_packing(build(config, FEATURES, 3).eval())
    with _seeded():
        _check_order(build(every_expert, FEATURES, 3).eval())
    with _seeded():
        _check_gradients(build(every_expert, FEATURES, 3).double())
    with _seeded():
        _check_saved_weights(build(config, FEATURES, 3).eval(), build(config, FEATURES, 3).eval())
    with _seeded():
        _check_bfloat16(build(every_expert, FEATURES, 3).eval())
    with _seeded():
        _check_learning(build(config.replace(experts=2, width=2 * config.width), FEATURES, 3), learning_rate)


@torch.no_grad()
def _check_packing(model: BagModel) -> None:
    lengths = [1, 2, 7, 1025]
    bags = _random_bags(*lengths)
    packed, alone = model(bags, scores=True), [model([bag], scores=True) for bag in bags]
    _require(packed.logits.shape == (len(bags), 3), "There must be one embedding for each bag.")
    rule = "A bag's results must not depend on the other bags of its batch."
    _require_close(packed.logits, torch.cat([output.logits for output in alone]), rule)
    attention = packed.pooled.attention
    _require(attention is not None and attention.shape == (sum(lengths),), "Each instance must have an attention.")
    for of_bag, output in zip(attention.split(lengths), alone, strict=True):
        _require_close(of_bag, output.pooled.attention, rule)
        _check_attention(of_bag.numpy())


@torch.no_grad()
def _check_order(model: BagModel) -> None:
    if model.aggregator.order_free:
        [bag], order = _random_bags(40), torch.randperm(40)
        before, after = model([bag], scores=True), model([bag[order]], scores=True)
        _require_close(before.logits, after.logits, ORDER_RULE)
        _require_close(before.pooled.attention[order], after.pooled.attention, ORDER_RULE)


def _check_gradients(model: BagModel) -> None:
    """Take a model in float64, where a gradient that cancels is far below one that is merely small."""
    _loss(model, [bag.double() for bag in _random_bags(1, 2, 7, 30)], torch.tensor([0, 1, 2, 0])).backward()
    trained = {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}
    dead = [name for name, gradient in trained.items() if gradient is None or gradient.abs().max() < 1e-12]
    _require(not dead, f"Every parameter must get a gradient, but these get none: {', '.join(dead)}.")


def _check_saved_weights(model: BagModel, fresh: BagModel) -> None:
    bags = _random_bags(3, 9)
    model.adapt_to(torch.randn(FEATURES), torch.rand(FEATURES) + 1, standardise=True)
    fresh.load_state_dict(_stored(model.state_dict()))
    _require(torch.equal(model(bags).logits, fresh(bags).logits), SAVING_RULE)


def _check_bfloat16(model: BagModel) -> None:
    bags, rule = _random_bags(2, 20), "It must train and predict under bfloat16 autocast."
    with torch.autocast("cpu", torch.bfloat16):
        logits, loss = model(bags, scores=True).logits, _loss(model, bags, torch.tensor([0, 1]))
    loss.backward()
    _require(torch.allclose(logits, model(bags).logits, atol=0.1, rtol=0.1), rule)
    _require(all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None), rule)


def _check_learning(model: BagModel, learning_rate: float) -> None:
    optimiser = torch.optim.Adam(model.parameters(), learning_rate)
    for _ in range(45):
        optimiser.zero_grad()
        _loss(model, *_planted_bags(8)).backward()
        optimiser.step()
    bags, labels = _planted_bags(40)
    _require((model.eval()(bags).logits.argmax(1) == labels).float().mean() >= MIN_SCORE, LEARNING_RULE)


def _loss(model: BagModel, bags: Sequence[Tensor], labels: Tensor) -> Tensor:
    output = model(bags)
    return model.loss(output, cross_entropy(output.logits, labels, reduction="none"), labels).mean()


def check_learner(name: str, **settings: Any) -> None:
    """Raise an AssertionError that names the rule, if the learner of this name breaks one.

    It is fitted to two classes of generated bags. `settings` takes the model's and the training's keywords of `train`.
    """
    options = {"model": name} | SMALL_SHAPE | QUICK_TRAINING | settings
    with _seeded(), _generated_jobs(options, *_planted_bags(CASES)) as jobs:
        bags, labels = _planted_bags(40)
        batch, data = BagBatch.pack(bags), [job.data for job in jobs]
        swapped = replace(data[0], targets=1 - data[0].targets)
        *learners, of_swapped = _fitted(jobs[0], [*data, swapped])
        _check_outputs(learners[0], bags)
        _check_explanations(learners, BagBatch.pack(bags[:1]))

        logits = [learner.predict(batch).logits for learner in learners]
        _require(_ranks_correctly(np.mean(logits, axis=0), labels.numpy()), LEARNING_RULE)
        _check_evidence(learners, bags[1::2])
        _require(
            _ranks_correctly(of_swapped.predict(batch).logits, 1 - labels.numpy()), "Each fit must learn its labels."
        )
        last_fold = [fit for fit in data if fit.fold == data[-1].fold]
        rule = "A model must depend on its data and seed alone, and not on the other folds of `fit_many`."
        _require_close(_fitted(jobs[0], last_fold)[-1].predict(batch).logits, logits[-1], rule)

        loaded = [new_learner(job.spec, job.tasks, Hardware()) for job in jobs]
        for fresh, learner, expected in zip(loaded, learners, logits, strict=True):
            fresh.load(_stored(learner.save()))
            _require_close(fresh.predict(batch).logits, expected, SAVING_RULE)
        loaded[0].share_centre(loaded, data[0].bags.means.mean(0))
        for learner, expected in zip(loaded, logits, strict=True):
            _require_close(learner.predict(batch).logits, expected, "`share_centre` must not change predictions.")
    with _seeded():
        _check_validation_is_unseen(options)


def _check_validation_is_unseen(options: dict[str, Any]) -> None:
    """Fit labels that mean nothing. The bags are so wide that a model knows the label of each that it trained on."""
    bags, labels = [torch.randn(NOISE_FEATURES) + torch.randn(6, NOISE_FEATURES) for _ in range(CASES)], _labels(CASES)
    with _generated_jobs(options, bags, labels) as jobs:
        data = [job.data for job in jobs]
        logits = [
            learner.predict(BagBatch.join([fit.bags.whole(row) for row in fit.validation])).logits
            for learner, fit in zip(_fitted(jobs[0], data), data, strict=True)
        ]
    validation_labels = np.concatenate([fit.targets[fit.validation, 0, 0] for fit in data])
    rule = "It must not train on `data.validation`, since those cases calibrate it."
    _require(not _ranks_correctly(np.concatenate(logits), validation_labels), rule)


@contextmanager
def _generated_jobs(options: dict[str, Any], bags: Sequence[Tensor], labels: Tensor) -> Iterator[list[FitJob]]:
    """Yield the jobs of a cross-validation on feature files that hold these bags."""
    # Every plug-in imports this package, also in workers that have no use for these.
    from slidemix.settings.commands import resolve
    from slidemix.study.plan import plan_on_features
    from slidemix.study.study import load_study
    from slidemix.training.experiment import Experiment

    settings = resolve(options | {"label": "label"})
    table = pd.DataFrame({"slide": [f"case-{i}" for i in range(len(bags))], "label": np.array(["a", "b"])[labels]})
    with TemporaryDirectory() as temporary, claim(Path(temporary) / "run", "run") as folder:
        (features := Path(temporary) / "features").mkdir()
        for name, bag in zip(table["slide"], bags, strict=True):
            np.save(features / f"{name}.npy", bag.numpy())
        plan = plan_on_features(features, table, settings.study, folder.path)
        experiment = Experiment(load_study(plan, settings.study, WorkingSetWriter(folder.scratch)), settings, folder)
        yield experiment.all_jobs


def _fitted(like: FitJob, data: Sequence[TrainingData]) -> list[Learner]:
    learners = [new_learner(like.spec, like.tasks, Hardware()) for _ in data]
    histories = learners[0].fit_many(learners, data)
    _require(len(histories) == len(data), "`fit_many` must return a history, or None, for each fit.")
    positions = sorted(position for group in learners[0].fit_groups(data) for position in group)
    _require(positions == list(range(len(data))), "`fit_groups` must name each fit once.")
    return learners


def _check_outputs(learner: Learner, bags: Sequence[Tensor]) -> None:
    bags = [*bags[:2], *_random_bags(1, 2, 1025)]
    packed = learner.predict(BagBatch.pack(bags))
    _require(packed.logits.shape == (len(bags), 2), "The logits must be bags × outputs.")
    _require(packed.embeddings.ndim == 2 and len(packed.embeddings) == len(bags), "Each bag must have an embedding.")
    alone = np.concatenate([learner.predict(BagBatch.pack([bag])).logits for bag in bags])
    _require_close(packed.logits, alone, "A bag's logits must be finite, and not depend on the batch's other bags.")
    if learner.order_free:
        _require_close(learner.predict(BagBatch.pack([bag.flip(0) for bag in bags])).logits, alone, ORDER_RULE)


def _check_explanations(learners: Sequence[Learner], bag: BagBatch) -> None:
    scores, size = [learner.explain(bag) for learner in learners], bag.lengths[0]
    _require(scores[0].attention.shape == (size,), "Each instance must have an attention.")
    _require(scores[0].evidence.shape == (size, 2), "The evidence must be instances × outputs.")
    _check_attention(scores[0].attention)
    together = learners[0].explain_together(learners, bag, np.full((len(learners), 2), 1 / len(learners)))
    rule = "Evidence must be finite, and `explain_together` must give the weighted sum of each model's."
    _require_close(together.evidence, np.mean([score.evidence for score in scores], axis=0), rule)


def _check_evidence(learners: Sequence[Learner], planted_bags: Sequence[Tensor]) -> None:
    found = []
    for bag in planted_bags:
        evidence = np.sum([learner.explain(BagBatch.pack([bag])).evidence for learner in learners], axis=0)
        found.append(np.argmax(evidence[:, 1] - evidence[:, 0]) == int(bag[:, :3].sum(1).argmax()))
    _require(np.mean(found) > 0.5, "In most bags, the planted instance must be the strongest evidence for its class.")


def _ranks_correctly(logits: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether the AUROC is high. The logits need not be calibrated, since a study does that."""
    margins = logits[:, 1] - logits[:, 0]
    return bool((margins[labels == 1, None] > margins[labels == 0]).mean() >= MIN_SCORE)


def _check_attention(attention: np.ndarray) -> None:
    _require(attention.min() >= 0 and abs(attention.sum() - 1) < 1e-4, "A bag's attention must be shares of 1.")


def _random_bags(*lengths: int) -> list[Tensor]:
    return [torch.randn(length, FEATURES) for length in lengths]


def _labels(count: int) -> Tensor:
    return torch.arange(count) % 2


def _planted_bags(count: int) -> tuple[list[Tensor], Tensor]:
    """Return bags and their labels. In each bag of class 1, one instance lies far from the others."""
    labels, bags = _labels(count), _random_bags(*[6] * count)
    for bag, label in zip(bags, labels, strict=True):
        bag[torch.randint(6, ()), :3] += 8 * label
    return bags, labels


def _stored(state: State) -> State:
    """Return the state as it comes back from a model's file."""
    return load(save({name: value.contiguous() for name, value in state.items()}))


@contextmanager
def _seeded() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


def _require_close(actual: np.ndarray | Tensor, expected: np.ndarray | Tensor, rule: str) -> None:
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), 1e-4, 1e-4, equal_nan=False, err_msg=rule)
