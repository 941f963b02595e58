"""What every model in the catalogue must do."""

from copy import deepcopy

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from slidemix import SlidemixError, build_model
from slidemix.core.registry import AGGREGATORS
from slidemix.extending import check_aggregator
from slidemix.models.cls_tuning import cls_tuned
from slidemix.models.config import TuningConfig

import textbook
from quick import shape_for

MIXED = "moa-abmil+abmil+transmil+transmil"
NAMES = [*AGGREGATORS, *(f"moa-{name}" for name in AGGREGATORS), MIXED, "ensemble-clam-sb", "concat-abmil"]


def small(name, **settings):
    return build_model(name, 6, 3, **shape_for(name, **({"width": 16, "attention_width": 8, "rank": 2} | settings)))


def bags(*lengths):
    return [torch.randn(n, 6) for n in lengths]


@pytest.mark.parametrize("name", NAMES)
def test_keeps_the_contract(name):
    check_aggregator(name, learning_rate=1e-3 if "ilra" in name else 1e-2)


@pytest.mark.parametrize("name", NAMES)
def test_only_transmil_depends_on_order(name):
    model, [bag] = small(name, top_k=4).eval(), bags(40)
    is_same = torch.allclose(model([bag]).logits, model([bag[torch.randperm(40)]]).logits, atol=1e-5)
    assert is_same == model.aggregator.order_free == ("transmil" not in name)


def test_an_aggregator_that_mixes_its_bags_breaks_the_contract(monkeypatch):
    class Leaky(AGGREGATORS["mean"]):
        def forward(self, bags, scores=False):
            return super().forward(bags.map(lambda x: x - x.mean(0)), scores)

    monkeypatch.setitem(AGGREGATORS, "leaky", Leaky)
    with pytest.raises(AssertionError, match="other bags of its batch"):
        check_aggregator("leaky")


def test_an_aggregator_that_learns_nothing_breaks_the_contract():
    with pytest.raises(AssertionError, match="must learn a signal"):
        check_aggregator("mean", learning_rate=0)


@pytest.mark.parametrize(("name", "width"), [*((name, 16) for name in AGGREGATORS), ("transmil", 512)])
def test_equals_its_textbook_form_in_outputs_scores_and_gradients(name, width):
    """225 tiles leave TransMIL with empty landmarks, 255 pad to a square past 256, and 700 fill three each."""
    model, each = small(name, width=width).eval(), bags(*((1, 2, 7, 225, 255, 700) if width == 16 else (40, 300)))
    ours = model(each, scores=True)
    # In float64: torch's float32 CPU gradient is wrong for the textbook's narrow grouped convolution.
    exact = deepcopy(model).double()
    theirs = [textbook.aggregate(exact.aggregator, bag.double()) for bag in each]
    logits = exact.head(torch.stack([embedding for embedding, _ in theirs]))
    assert_close(ours.logits, logits, atol=1e-5, rtol=1e-4, check_dtype=False)
    if theirs[0][1] is not None:  # for the transformers this is the dense N × N rollout
        assert_close(ours.pooled.attention, torch.cat([a for _, a in theirs]), atol=1e-6, rtol=1e-3, check_dtype=False)
    gradients = (
        torch.autograd.grad(result.square().sum(), list(network.parameters()), materialize_grads=True)
        for result, network in ((ours.logits, model), (logits, exact))
    )
    assert_close(*gradients, atol=2e-5, rtol=1e-3, check_dtype=False)


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("mean", 0.43),
        ("abmil", 0.69),
        ("transmil", 2.54),
        ("clam-sb", 0.79),
        ("moa-abmil", 3.15),
        ("moa-transmil", 10.56),
    ],
)
def test_parameter_counts_are_the_papers(name, millions):
    assert round(build_model(name, 768, 4).count_parameters()["total"] / 1e6, 2) == millions


def test_mistyped_names_get_the_nearest():
    with pytest.raises(SlidemixError, match="Did you mean 'moa-abmil'"):
        build_model("moa-abml", 6, 2)
    with pytest.raises(SlidemixError, match="Did you mean 'width'"):
        build_model("abmil", 6, 2, widht=32)
    with pytest.raises(SlidemixError, match="only 2 experts"):
        build_model("moa-abmil+max", 6, 2, top_k=3)


@pytest.mark.parametrize("stored", [torch.float16, torch.float32])
@pytest.mark.parametrize(
    "name", [*AGGREGATORS, MIXED, "moa-clam-sb", "moa-dsmil", "tuned-moa-abmil+transformer+transmil+ilra"]
)
def test_trains_and_predicts_in_bfloat16(name, stored):
    model, labels = small(name.removeprefix("tuned-"), peaks=True), torch.tensor([0, 1, 2])
    if name.startswith("tuned-"):
        model = cls_tuned(model, 3, TuningConfig())
    each = [bag.to(stored) for bag in bags(1, 7, 30, 2100)]
    with torch.autocast("cpu", torch.bfloat16):
        output = model(each[:3])
        loss = model.loss(output, cross_entropy(output.logits, labels, reduction="none"), labels).mean()
    loss.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    with torch.no_grad():
        exact = model.eval()(each[3:]).logits
        with torch.autocast("cpu", torch.bfloat16):
            assert_close(model(each[3:]).logits, exact, atol=0.05, rtol=0)
