"""The models as their papers write them: one bag at a time, dense attention, and only the chosen experts.

Each form reads the weights of the real module, so outputs and gradients can be compared directly.
"""

import math

import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score

from slidemix.models.aggregators.attnmisl import kmeans


def linear(layer, x):
    return F.linear(x, layer.weight, layer.bias)


def abmil(m, x):
    h = linear(m.project[0], x).relu()
    (v, u), (v_bias, u_bias) = m.keys.weight.chunk(2), m.keys.bias.chunk(2)
    branches = torch.tanh(h @ v.T + v_bias), torch.sigmoid(h @ u.T + u_bias)
    gated = math.prod(F.dropout(branch, 0.25, m.training and m.dropout.p > 0) for branch in branches)
    a = torch.softmax(gated @ m.cls, 0)
    pooled = (a[:, None] * h).sum(0)
    return m.embed(torch.cat([pooled, h.max(0).values]) if m.peaks else pooled), a


def mean(m, x):
    return m.layers(x.mean(0)), torch.full((len(x),), 1 / len(x))


def heads(x, count):
    return x.reshape(len(x), count, -1).permute(1, 0, 2)


def rollout(attentions):
    product = torch.eye(len(attentions[0][0]), dtype=attentions[0].dtype)
    for a in attentions:
        product = (0.5 * a.mean(0) + 0.5 * torch.eye(len(product))) @ product
    return product[0]


def transformer(m, x, cls=None, gamma=1.0, beta=0.0, scores=True):
    x = torch.cat([(m.cls if cls is None else cls)[None], m.project(x)])
    attentions = []
    for layer in (m.first, m.last):
        q, k, v = (heads(linear(part, layer.norm(x)), 8) for part in (layer.query, layer.key, layer.value))
        logits = q @ k.mT / math.sqrt(q.shape[-1])
        if cls is not None:
            gated = torch.cat([logits[:, :1, :1], gamma[:, None, None] * logits[:, :1, 1:] + beta[:, None, None]], 2)
            logits = torch.cat([gated, logits[:, 1:]], 1)
        attentions.append(logits.softmax(-1))
        x = x + layer.out((attentions[-1] @ v).permute(1, 0, 2).reshape(len(x), -1))
        x = x + layer.feed(x)
    if not scores:
        return m.embed(x[0]), None
    row = (rollout(attentions) if cls is None else attentions[-1].mean(0)[0])[1:]
    return m.embed(x[0]), row / row.sum()


def nystrom(layer, x, scores=True):
    n = len(x)
    padded = F.pad(layer.norm(x), (0, 0, -n % 256, 0))
    q, k, v = (heads(linear(part, padded), 4) for part in (layer.query, layer.key, layer.value))
    q = q / math.sqrt(q.shape[-1])
    q_marks, k_marks = (t.reshape(4, 256, -1, t.shape[-1]).mean(2) for t in (q, k))
    f, a, g = (t.softmax(-1) for t in (q @ k_marks.mT, q_marks @ k_marks.mT, q_marks @ k.mT))
    a = a.float()  # the iteration is nearly all the work, and takes twice as long in float64
    z, eye = a.mT / (a.sum(-1).max() * a.sum(-2).max()), torch.eye(256)
    for _ in range(6):
        az = a @ z
        z = 0.25 * z @ (13 * eye - az @ (15 * eye - az @ (7 * eye - az)))
    z = z.to(x.dtype)
    out = (f @ z) @ (g @ v) + F.conv2d(v[None], layer.residual, padding=(16, 0), groups=4)[0]
    out = layer.out(out.permute(1, 0, 2).reshape(len(padded), -1))[-n:]
    return x + out, (f @ z @ g)[:, -n:, -n:] if scores else None


def transmil(m, x, scores=True):
    h, n = m.project(x), len(x)
    side = math.ceil(math.sqrt(n))
    x, first = nystrom(m.first, torch.cat([m.cls[None], h, h[: side * side - n]]), scores)
    image = x[1:].T.reshape(1, -1, side, side)
    image = image + sum(
        F.conv2d(image, c.weight, c.bias, padding=c.kernel_size[0] // 2, groups=c.groups) for c in m.ppeg.convolutions
    )
    x, last = nystrom(m.last, torch.cat([x[:1], image.flatten(2)[0].T]), scores)
    if not scores:
        return m.norm(x[0]), None
    row = x.new_zeros(n).index_add(0, torch.arange(side * side) % n, rollout([first, last])[1:]).clamp(min=0)
    return m.norm(x[0]), row / row.sum()


def maximum(m, x):
    return m.project(x).max(0).values, None


def dsmil(m, x):
    q, v = m.query(x), m.value(x)
    attention = [torch.softmax(q @ q[column.argmax()] / math.sqrt(128), 0) for column in m.instance_head(x).T]
    return torch.cat([a @ v for a in attention]), torch.stack(attention).mean(0)


def attnmisl(m, x):
    clusters, h = kmeans(x), m.project(x)
    means = torch.stack([h[clusters == c].mean(0) for c in clusters.unique()])
    return m.embed(torch.softmax(m.keys(means) @ m.cls, 0) @ means), None


def ilra(m, x):
    def block(b, queries, keys):
        q = b.query(queries)
        a = torch.softmax(heads(q, 8) @ heads(b.key(keys), 8).mT / math.sqrt(32), -1)
        out = b.norms[0](q + b.out((a @ heads(b.value(keys), 8)).permute(1, 0, 2).reshape(len(q), -1)))
        out = b.norms[1](out + b.feed(out).relu())
        return out * b.gate(queries) if b.gate else out, a.mean(0)

    for b in m.blocks:
        x = block(b.spread, x, block(b.gather, b.latents, x)[0])[0]
    out, a = block(m.pooling, m.cls[None], x)
    return out[0], a[0]


FORMS = {
    "Mean": mean,
    "Max": maximum,
    "Abmil": abmil,
    "ClamSb": abmil,
    "Transformer": transformer,
    "TransMil": transmil,
    "Dsmil": dsmil,
    "AttnMisl": attnmisl,
    "Ilra": ilra,
}


def aggregate(m, x):
    """The embedding, and the instance scores where the form gives them."""
    return FORMS[type(m).__name__](m, x)


def embedding(m, x):
    form = FORMS[type(m).__name__]
    return (form(m, x, scores=False) if form in (transformer, transmil) else form(m, x))[0]


def gate(logits, epoch, noise, k):
    """One bag's probabilities and number of active experts. `epoch` None is inference."""
    experts = len(logits)
    if epoch is None:
        return logits.softmax(0), k
    if epoch < 3:
        return torch.full((experts,), 1 / experts) + 0 * logits, experts
    if epoch < 6:
        a = (epoch - 3) / 3
        return (1 - a) / experts + a * torch.softmax(logits / (10 * 0.1**a), 0), int(experts - (experts - k) * a)
    return torch.softmax((logits + noise) / max(0.5, 0.95 ** (epoch - 6)), 0), k


def mixture(model, x, epoch=None, noise=None):
    """One bag's logits, router probabilities and choice of experts."""
    m = model.aggregator
    p, active = gate(m.router.decide(m.router.hidden(m.router.project(x).mean(0))), epoch, noise, m.config.top_k)
    top = p.topk(active).indices
    embeddings = torch.stack([m.to_width[i](embedding(m.experts[i], x)) for i in top])
    logits = model.head((p[top] / p[top].sum()) @ embeddings)
    return logits, p, torch.zeros(len(p)).index_fill(0, top, 1)


def mixture_step(model, bags, labels, epoch, noise):
    """Logits, and the loss of equations 1 and 2."""
    each = [mixture(model, x, epoch, n) for x, n in zip(bags, noise, strict=True)]
    logits, p, chosen = (torch.stack(part) for part in zip(*each, strict=True))
    balance = p.shape[1] * (chosen.mean(0) * p.mean(0)).sum()
    return logits, F.cross_entropy(logits, labels) + model.aggregator.config.balance * balance


def auroc_within_folds(table, name):
    """Of one class against the rest: scikit-learn's in each fold, under van Elteren's weights."""
    folds = [(fold["label"] == name, fold[f"p_{name}"]) for _, fold in table.groupby("fold")]
    folds = [(positive, p) for positive, p in folds if positive.nunique() == 2]
    weights = [positive.sum() * (~positive).sum() / len(positive) for positive, _ in folds]
    return sum(weight * roc_auc_score(*fold) for weight, fold in zip(weights, folds, strict=True)) / sum(weights)
