"""Generated cohorts, slides and cells with planted answers."""

import json

import h5py
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from shapely.geometry import mapping

from slidemix.api.demo_cohort import write_pyramid
from slidemix.bags.working_set import WorkingSetWriter
from slidemix.io.features.reading import read_file
from slidemix.settings.commands import resolve
from slidemix.study.plan import plan_on_features
from slidemix.study.study import load_study

__all__ = ["write_pyramid"]

QUICK = {"width": 16, "attention_width": 8, "seeds": 1, "folds": 3}
QUICK |= {"epochs": 9, "least_steps": 3, "learning_rate": 2e-2}
GLASS, PINK, PURPLE = (243, 242, 245), (225, 150, 195), (60, 30, 130)


def write_bag(path, features, coords=None, **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"] = np.asarray(features, np.float32)
        file["features"].attrs.update(attributes)
        if coords is not None:
            file["coords"] = coords


def read_features(path):
    return read_file(path)[1]


def study_of_features(features, table, scratch, **options):
    config = resolve(options).study
    return load_study(plan_on_features(features, table, config, scratch / "out"), config, WorkingSetWriter(scratch))


def feature_cohort(folder, patients=30, slides=1, classes=("neg", "pos"), signal=5.0, seed=0, prefix="P", ids=None):
    """Rows 0 and 1 of a class's bags are shifted along that class's own feature; the first class has no shift."""
    rng, rows = np.random.default_rng(seed), []
    for patient in range(len(ids) if ids else patients):
        name, label = ids[patient] if ids else f"{prefix}{patient:02}", patient % len(classes)
        for slide in range(slides):
            bag = rng.normal(size=(rng.integers(6, 14), 8))
            bag[:2, label] += signal * (label > 0)
            file = name if slides == 1 else f"{name}-{slide}"
            write_bag(folder / f"{file}.h5", bag)
            rows.append(
                {"slide": file, "patient": name, "diagnosis": classes[label], "fold": patient // len(classes) % 3}
            )
    return pd.DataFrame(rows)


def tissue(height, width, colour=PINK, seed=0, grain=14):
    """Stained texture, coarse enough to survive resampling."""
    noise = np.random.default_rng(seed).normal(0, grain, (height // 16 + 2, width // 16 + 2)).astype(np.float32)
    smooth = np.asarray(Image.fromarray(noise).resize((width, height), Image.Resampling.BILINEAR))
    return np.clip(np.array(colour, np.float32) + smooth[:, :, None], 0, 254).astype(np.uint8)


def glass(height, width):
    return np.full((1, width, 3), GLASS, np.uint8).repeat(height, 0)


def slide_cohort(folder, patients=18, seed=0):
    """Slides of 4 × 3 tiles of 64 px. A positive one has one dark tile, whose corner the table gives."""
    rng, rows = np.random.default_rng(seed), []
    for patient in range(patients):
        pixels, (x, y) = tissue(192, 256, seed=1000 * seed + patient), 64 * rng.integers(0, (4, 3))
        if patient % 2:
            pixels[y : y + 64, x : x + 64] = tissue(64, 64, PURPLE, patient)
        write_pyramid(folder / f"s{seed}-{patient}.tiff", pixels, 0.5, compression="zlib")
        rows.append({"slide": f"s{seed}-{patient}", "diagnosis": ["neg", "pos"][patient % 2], "x": x, "y": y})
    return pd.DataFrame(rows)


def cell(seed, abnormal=False):
    picture = Image.fromarray(tissue(40, 40, (235, 220, 225), seed))
    radius = 17 if abnormal else 7
    ImageDraw.Draw(picture).ellipse((20 - radius, 20 - radius, 20 + radius, 20 + radius), PURPLE)
    return picture


def cell_cohort(folder, patients=18):
    """Eight cells each; a positive patient's first two are abnormal."""
    for patient in range(patients):
        (folder / f"Patient {patient}").mkdir(parents=True)
        for i in range(8):
            cell(100 * patient + i, patient % 2 and i < 2).save(folder / f"Patient {patient}" / f"{i}.png")
    return pd.DataFrame([{"patient": f"Patient {p}", "diagnosis": ["neg", "pos"][p % 2]} for p in range(patients)])


def network(run, member):
    """The torch module of one of a run's models: in a stack, its mixture."""
    learner = run.learner(member)
    return (learner.parts["moa-abmil"] if hasattr(learner, "parts") else learner).model


def feature(area, name=None, **properties):
    classed = {"classification": {"name": name, "color": [200, 0, 0]}} if name else {}
    return {"type": "Feature", "geometry": mapping(area), "properties": classed | properties}


def qupath(path, *features):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path
