"""Predicting and training, against the textbook forms and torchmil."""

import shutil
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import loky
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode

import slidemix
from slidemix.cohort.folds import Fold
from slidemix.execution.hardware import Hardware, cores
from slidemix.features.bags import BagCache, load_bag
from slidemix.features.inspection import inspect
from slidemix.learners.config import TrainingConfig
from slidemix.learners.neural.inference import forward_all
from slidemix.learners.neural.trainer import Trainer
from slidemix.models.cls_tuning import cls_tuned
from slidemix.models.config import TuningConfig
from slidemix.models.model import BagModel
from slidemix.settings import resolve
from slidemix.sources import Source
from slidemix.study.study import study_of_features
from slidemix.tasks.classification import Classification
from slidemix.tasks.regression import Regression
from slidemix.tasks.targets import Tasks
from slidemix.tasks.task import Fitted

import textbook
from cohorts import Bench, show
from timing import DEFAULT, PRECISIONS, once, product_gflops, race

WIDTH, STEP_BAGS = 1024, 2
LABELS = torch.arange(16, device=DEFAULT.device) % 2


def generated_bags(bench: Bench, instances: int, count: int) -> BagCache:
    parts = []
    for i in range(count):
        if not (path := bench.out / "bags" / f"{instances}-{i}.npy").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, np.random.default_rng(i).standard_normal((instances, WIDTH), np.float32))
        parts.append([inspect(Source(path.stem, path, (path,))).part])
    return BagCache(parts)


def _trainer(model: BagModel, cache: BagCache, hardware: Hardware) -> Trainer:
    task = Classification(label="y", classes=["0", "1"]) if model.head.out_features == 2 else Regression(label="y")
    targets, rng = LABELS.float()[:, None, None].repeat(1, 1, 2), np.random.default_rng(0)
    return Trainer(model, cache, Tasks([task]), [Fitted(prior=[0.5, 0.5])], targets, TrainingConfig(), hardware, rng)


def _bag(cache: BagCache, row: int) -> Tensor:
    return torch.from_numpy(cache[row]).to(DEFAULT.device)


def _ours(model: BagModel, cache: BagCache, work: str) -> dict[str, Callable[[], object]]:
    def step(trainer: Trainer) -> None:
        model.train()
        trainer.accumulate(range(STEP_BAGS))

    return {
        name: partial(forward_all, model, cache, [0], own)
        if work == "predict"
        else partial(step, _trainer(model, cache, own))
        for name, own in PRECISIONS.items()
    }


def _textbook(model: BagModel, cache: BagCache, work: str) -> None:
    with torch.device(DEFAULT.device), torch.set_grad_enabled(work != "predict"):
        model.train(work != "predict").zero_grad()
        if work == "predict":
            textbook.mixture(model, _bag(cache, 0))
        for row in range(STEP_BAGS * (work != "predict")):
            textbook.mixture_step(model, [_bag(cache, row)], LABELS[[row]], 6, torch.zeros(1, 4))[1].backward()


def _gflop(model: BagModel, cache: BagCache) -> float:
    """Of matrix products. The counter does not know the CPU's fused attention, so that is done plainly."""
    with FlopCounterMode(display=False) as counter, nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        deepcopy(model).eval().requires_grad_(False)([_bag(cache, 0)])
    return counter.get_total_flops() / 1e9


def mixtures(bench: Bench) -> None:
    rows, rates = [], {name: product_gflops(hardware) for name, hardware in PRECISIONS.items()}
    for name, instances in (("moa-abmil", 8000), ("moa-transmil", 8000), ("moa-transformer", 4000)):
        torch.manual_seed(0)
        model, cache = (
            slidemix.build_model(name, WIDTH, 2).to(DEFAULT.device),
            generated_bags(bench, instances, STEP_BAGS),
        )
        for work in ("predict", "step"):
            ours = _ours(model, cache, work)
            rounds = 7 if name == "moa-abmil" else 3
            timed = race({"textbook": partial(_textbook, model, cache, work)} | ours, rounds, warm_up=work == "predict")
            gflop = _gflop(model, cache) if work == "predict" else None
            for precision in ours:
                own = timed[precision]
                share = f"{gflop / np.median(own.seconds) / rates[precision]:.0%}" if gflop else ""
                rows.append(
                    [
                        f"{name}, {instances:,}",
                        work,
                        precision,
                        timed["textbook"],
                        own,
                        own.over(timed["textbook"]),
                        share,
                    ]
                )
    show(["Model, instances", "Work", "Precision", "Textbook", "slidemix", "Ratio", "Share of the product rate"], rows)


def _torchmil(model: nn.Module, cache: BagCache, work: str, hardware: Hardware) -> None:
    with hardware.autocast(), torch.set_grad_enabled(work != "predict"):
        model.train(work != "predict").zero_grad()
        if work == "predict":
            model(_bag(cache, 0)[None])
        for row in range(STEP_BAGS * (work != "predict")):
            sum(model.compute_loss(LABELS[[row]], _bag(cache, row)[None])[1].values()).backward()


def peers(bench: Bench) -> None:
    """torchmil's DSMIL keeps the features' width and has one output, so ours is built likewise."""
    from torchmil import models

    def project(dropout: float) -> nn.Module:
        return nn.Sequential(nn.Linear(WIDTH, 512), nn.ReLU(inplace=True), nn.Dropout(dropout))

    theirs = {
        "abmil": models.ABMIL((WIDTH,), 256, gated=True, feat_ext=project(0)),
        "clam-sb": models.CLAM_SB((WIDTH,), 384, k_sample=8, gated=True, feat_ext=project(0.25)),
        "dsmil": models.DSMIL((WIDTH,), 128, nonlinear_q=True, nonlinear_v=True),
        "transmil": models.TransMIL((WIDTH,), dropout=0.1, feat_ext=project(0)),
    }
    rows, cache = [], generated_bags(bench, 8000, STEP_BAGS)
    for name, peer in theirs.items():
        model = (
            slidemix.build_model(name, WIDTH, 1, width=WIDTH)
            if name == "dsmil"
            else slidemix.build_model(name, WIDTH, 2)
        )
        for precision, hardware in PRECISIONS.items():
            cells = []
            for work in ("predict", "step"):
                sides = {
                    "peer": partial(_torchmil, peer.to(DEFAULT.device), cache, work, hardware),
                    "ours": _ours(model.to(DEFAULT.device), cache, work)[precision],
                }
                timed = race(sides, 3 if (name, work) == ("transmil", "step") else 7)
                cells += [timed["peer"], timed["ours"], timed["ours"].over(timed["peer"])]
            rows.append([name, precision, *cells])
    show(["Model", "Precision", "Predict: torchmil", "slidemix", "Ratio", "Step: torchmil", "slidemix", "Ratio"], rows)


def tuning(bench: Bench) -> None:
    """An epoch over eight bags, after the first, which computes the frozen keys."""
    whole, cache = slidemix.build_model("abmil", WIDTH, 2).to(DEFAULT.device), generated_bags(bench, 8000, 8)
    tuned = cls_tuned(whole, 2, TuningConfig()).to(DEFAULT.device)
    sides = {
        name: partial(_trainer(model.train(), cache, DEFAULT).accumulate, range(8))
        for name, model in (("whole", whole), ("tuned", tuned))
    }
    timed = race(sides, 3)
    show(
        ["abmil, trained whole", "CLS-tuned", "Ratio"],
        [[timed["whole"], timed["tuned"], timed["tuned"].over(timed["whole"])]],
    )


def _textbook_fold(bags: list[Tensor], labels: Tensor, fold: Fold, threads: int) -> float:
    """The MoA paper's recipe, one bag at a time. Returns the fold's AUROC."""
    torch.set_num_threads(threads)
    [member] = fold.members
    torch.manual_seed(member.seed)
    model, train = slidemix.build_model("moa-abmil", bags[0].shape[1], 2), torch.tensor(fold.train(member))
    optimiser, best, best_epoch = torch.optim.AdamW(model.parameters(), 5e-5), torch.inf, 6

    @torch.no_grad()
    def logits(rows: list[int]) -> Tensor:
        return torch.stack([textbook.mixture(model.eval(), bags[row])[0] for row in rows])

    for epoch in range(150):
        model.train()
        for rows in train[torch.randperm(len(train))].split(16):
            optimiser.zero_grad()
            noise = -torch.empty(len(rows), 4).exponential_().log()
            textbook.mixture_step(model, [bags[row] for row in rows], labels[rows], epoch, noise)[1].backward()
            optimiser.step()
        loss = cross_entropy(logits(member.validation), labels[member.validation])
        if epoch >= 6 and loss < best:
            best, best_epoch, state = loss, epoch, {name: value.clone() for name, value in model.state_dict().items()}
        if epoch - best_epoch >= 15:
            break
    model.load_state_dict(state)
    return roc_auc_score(labels[fold.test], logits(fold.test).softmax(1)[:, 1])


def cohort(bench: Bench) -> None:
    """Each side once, on the CPU. The textbook loop gets a process per core, which suits it better than threads."""
    options, out = bench.cohort("lung"), bench.out / "lung"
    shutil.rmtree(out, ignore_errors=True)
    ours = once(lambda: slidemix.train(**options, out=out, device="cpu"))[0]
    study = study_of_features(
        options.pop("features"), options.pop("table"), resolve(options | {"recipe": "moa-paper"}), out
    )
    bags, labels = (
        [torch.from_numpy(load_bag(bag)).float() for bag in study.bags],
        torch.tensor(study.targets[:, 0, 0]).long(),
    )
    workers, aurocs = min(cores(), len(study.folds)), []
    work = partial(_textbook_fold, bags, labels, threads=cores() // workers)
    theirs = once(lambda: aurocs.extend(loky.ProcessPoolExecutor(workers).map(work, study.folds)))[0]
    auroc = (slidemix.load(out).metrics or {})["targets"]["subtype"]["mean_over_folds"]["auroc"]["value"]
    rows = [["textbook loop, 5 models", f"{theirs:.0f}", f"{np.mean(aurocs):.3f}", ""]]
    rows += [["slidemix train, 25 models and the report", f"{ours:.0f}", f"{auroc:.3f}", f"{theirs / ours:.1f}×"]]
    show(["Five folds of lung", "Seconds", "AUROC", "Ratio"], rows)
