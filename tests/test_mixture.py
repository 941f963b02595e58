import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from slidemix import build_model
from slidemix.features.bags import BagCache
from slidemix.features.inspection import inspect
from slidemix.hardware import Hardware
from slidemix.models.routing import Gate, RoutingSettings
from slidemix.sources import find_sources
from slidemix.tasks.classification import Classification
from slidemix.tasks.targets import Tasks
from slidemix.tasks.task import Fitted
from slidemix.training.loop import Trainer
from slidemix.training.recipe import TrainingSettings

import textbook
from generated import write_bag


def without_dropout(name, **settings):
    model = build_model(name, 6, 3, width=16, attention_width=8, **settings)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    return model


@pytest.mark.parametrize("budget", [10_000, 25], ids=["packed", "micro-batches"])
@pytest.mark.parametrize(
    ("name", "router", "epoch"),
    [*(("moa-abmil", "linear", e) for e in (0, 3, 4, 5, 6, 30)), ("moa-abmil+max+transformer+mean", "mlp", 8)],
)
def test_a_step_equals_the_textbook_form_in_loss_and_gradients(tmp_path, name, router, epoch, budget):
    bags, labels = [torch.randn(n, 6) for n in [1, 2, 7, *range(5, 18)]], torch.arange(16) % 3
    for i, bag in enumerate(bags):
        write_bag(tmp_path / f"{i}.h5", bag)
    # With no room, every bag is streamed from disk.
    cache = BagCache([[inspect(source).part] for source in find_sources(tmp_path).sources], room_bytes=0)
    model = without_dropout(name, router=router, balance=0.5)
    model.aggregator.begin_epoch(epoch)
    tasks, targets = (
        Tasks([Classification(label="y", classes=list("abc"))]),
        labels.float()[:, None, None].repeat(1, 1, 2),
    )
    settings, cpu = TrainingSettings(token_budget=budget), Hardware(torch.device("cpu"))
    trainer = Trainer(
        model, cache, tasks, [Fitted(prior=[1 / 3] * 3)], targets, settings, cpu, np.random.default_rng(0)
    )

    torch.manual_seed(1)
    loss = trainer.accumulate(list(range(16)))
    torch.manual_seed(1)
    noise = -torch.empty(16, 4).exponential_().log()
    logits, expected = textbook.mixture_step(model, bags, labels, epoch, noise)
    assert_close(loss, expected)
    gradients = torch.autograd.grad(expected, list(model.parameters()), materialize_grads=True)
    for parameter, gradient in zip(model.parameters(), gradients, strict=True):
        assert_close(
            torch.zeros_like(gradient) if parameter.grad is None else parameter.grad, gradient, atol=1e-6, rtol=1e-3
        )
    torch.manual_seed(1)
    assert_close(model(bags).logits, logits)


def test_inference_has_no_noise_and_runs_only_the_chosen_experts():
    model, bags = build_model("moa-abmil", 6, 3, width=16).eval(), [5 * torch.randn(4, 6) for _ in range(9)]
    expected = torch.stack([textbook.mixture(model, bag)[0] for bag in bags])
    seen = []
    for expert in model.aggregator.experts:
        expert.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    output = model(bags, scores=True)
    assert_close(output.logits, expected)
    assert sum(seen) == 2 * 9 and len(seen) <= 4
    weights = output.pooled.expert_weights.repeat_interleave(4, dim=0).T
    assert torch.equal(output.pooled.expert_attention.isnan(), weights == 0)
    assert_close(output.pooled.attention, (weights * output.pooled.expert_attention.nan_to_num()).sum(0))


def test_schedule():
    gates = [Gate.in_training(epoch, 4, RoutingSettings()) for epoch in (0, 2, 3, 4, 5, 6, 7, 40)]
    assert [gate.active for gate in gates] == [4, 4, 4, 3, 2, 2, 2, 2]
    assert [gate.noisy for gate in gates] == [False] * 5 + [True] * 3
    assert [gate.temperature for gate in gates[3:]] == pytest.approx([4.6416, 2.1544, 1, 0.95, 0.5], abs=1e-4)
    assert not Gate.in_training(9, 4, RoutingSettings(gumbel=False)).noise(torch.ones(3, 4)).any()


def test_noise_is_standard_gumbel():
    noise = Gate(2, noisy=True).noise(torch.zeros(20_000, 4))
    assert (float(noise.mean()), float(noise.var())) == pytest.approx((np.euler_gamma, np.pi**2 / 6), abs=0.03)


def test_with_one_expert_chosen_the_task_still_trains_the_router():
    model = without_dropout("moa-abmil", top_k=1)
    output = model([torch.randn(5, 6) for _ in range(4)])
    assert_close(output.pooled.expert_weights.amax(1), torch.ones(4))
    cross_entropy(output.logits, torch.zeros(4).long()).backward()
    assert model.aggregator.router.decide.weight.grad.abs().max() > 1e-6


def test_ensembles_average_or_join_every_expert():
    bag = torch.randn(5, 6)
    for name, join in (("ensemble-abmil", lambda each: each.mean(0)), ("concat-abmil", torch.flatten)):
        model = without_dropout(name, experts=3)
        each = torch.stack([textbook.embedding(expert, bag) for expert in model.aggregator.experts])
        assert_close(model([bag]).logits[0], model.head(join(each)))


def test_frozen_experts_have_nothing_to_train():
    experts = without_dropout("moa-abmil", frozen_experts=2).aggregator.experts
    assert [any(p.requires_grad for p in expert.parameters()) for expert in experts] == [False, False, True, True]
