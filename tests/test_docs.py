"""The manual's examples, run on generated data with a tiny encoder and a quick recipe."""

import re
import shlex
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import timm
from generated_smears import smear_cohort
from safetensors.torch import save_file
from shapely import box

from slidemix import train
from slidemix.core.execution import cluster
from slidemix.core.registry import ENCODERS
from slidemix.encoders.catalogue import DEFAULT_ENCODERS
from slidemix.encoders.hub import find_spec
from slidemix.learners.config import RECIPES
from slidemix.viewer.server import Viewer
from slidemix.workflows.watch import Watch

from generated import QUICK, cell_cohort, feature, feature_cohort, qupath, tissue, write_bag, write_pyramid

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PATIENTS = 24  # enough to hide among in a package
TILE_PX = 64
QUICKEST = QUICK | {"epochs": 1, "folds": 2}
SHARING = dict.fromkeys(("ours", "theirs/first", "theirs/later"), ("IDC", "ILC")) | {"local": ("Negative", "Positive")}
# Other pages, test_choosing_patients, test_next_model and test_three_weeks write the reports of these kinds of run.
WITHOUT_REPORTS = {"clusters.md", "evaluation.md", "choosing-patients.md", "next-model.md", "tutorial-weeks.md"}


def examples(page):
    """Each Python block whole, and each `slidemix` command as its arguments."""
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.S):
        lines = [shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines()]
        yield from [code] if language == "python" else (line[1:] for line in lines if line[:1] == ["slidemix"])


def settings_on(page):
    [settings] = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    return settings


def poll_until_predicted(watch, poll=Watch.poll):
    """An example's watch is ended with Ctrl-C once it has taken what was there."""
    poll(watch)
    if not watch.arrivals.pending:
        raise KeyboardInterrupt


def write_stains(folder, vectors, prefix):
    """The files of the tutorial on clinical data, whose settings file is taken from its page."""
    rng, ids = np.random.default_rng(ord(prefix)), [f"{prefix}{i:02}" for i in range(16)]
    vectors.mkdir(parents=True)
    for stain in ("HE", "CD3", "CD8"):
        np.savez(vectors / stain, **{id: rng.normal(size=6) for id in ids})
    table = pd.DataFrame({"p16": [0, 1] * 8, "fold": np.repeat([0, 1], 8)}, pd.Index(ids, name="patient_id"))
    table.assign(days_to_last_information=range(100, 116), survival_status="deceased").to_csv(folder / "labels.csv")
    pd.DataFrame({"Hemoglobin": rng.normal(14, size=16).round(2)}, table.index).to_csv(folder / "blood.csv")
    table[["p16"]].add_prefix("hpv_association_").to_csv(folder / "pathological.csv")
    columns = ["sex", "smoking_status", "age_at_initial_diagnosis"]
    pd.DataFrame(rng.integers(3, size=(16, 3)), table.index, columns).to_csv(folder / "clinical.csv")
    (folder / "p16.toml").write_text(settings_on("tutorial-clinical.md"))


def write_slides(folder, patients):
    """The cohort's slides have two tiles each, and every slide has a drawing around its first tile."""
    names = [f"S{i}" for i in range(patients)]
    for seed, name in enumerate(names):
        write_pyramid(folder / "slides" / f"{name}.tiff", tissue(TILE_PX, 2 * TILE_PX, seed=seed), 0.5)
    write_pyramid(folder / "new-slide.svs", tissue(256, 256, seed=patients), 0.5)  # one example has tiles of 256 px
    for name in (*names, "new-slide"):
        qupath(folder / "drawings" / f"{name}.geojson", feature(box(0, 0, TILE_PX, TILE_PX), "Tumor"))
    table = pd.DataFrame({"slide": names, "diagnosis": ["normal", "tumour"] * (patients // 2)})
    table.assign(patient=table.index, hospital=np.repeat(["North", "South"], patients // 2)).to_excel(
        folder / "diagnoses.xlsx", index=False
    )


def write_prescreening_cohort(folder):
    """A sensitivity of 0.95 takes many positive patients, so four in five are, and the cohort is only linked to."""
    table = feature_cohort(folder / "features", 290, classes="01111").rename(columns={"diagnosis": "TP53"})
    site = ["BH"] * 260 + ["A2", "AR", "E2"] * 10
    table.assign(site=site, subtype=np.repeat(["IDC", "ILC"], 145), age=30 + table.index % 47).to_csv(
        folder / "labels.csv", index=False
    )
    return folder


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Every file that an example names, other than those of `write_slides`."""
    folder = tmp_path_factory.mktemp("manual")
    write_stains(folder / "hancock", folder / "hancock" / "stains", "P")
    write_stains(folder / "new-cohort", folder / "new-cohort", "N")
    fields = pd.DataFrame({"slide": [f"S{i}" for i in range(8)]})
    fields = fields.assign(epithelium=["absent", "present"] * 4, fold=np.repeat([0, 1], 4))
    for name in fields["slide"]:
        write_pyramid(folder / f"colon/slides/{name}.tiff", tissue(200, 200, seed=int(name[1:])), 0.55)
    fields.to_csv(folder / "colon/labels.csv", index=False)

    patients = cell_cohort(folder / "smears", 9)[:8].assign(split=["train"] * 6 + ["test"] * 2)
    patients.to_csv(folder / "patients.csv", index=False)
    types = [(name, f"{i}.png", "large" if i < 2 else "small") for name in patients["patient"] for i in range(8)]
    pd.DataFrame(types, columns=["case", "file", "label"]).to_csv(folder / "cell_types.csv", index=False)
    (folder / "smears" / "Patient 8").rename(folder / "new-patient")
    shutil.copytree(folder / "new-patient", folder / "inbox" / "Patient 8")

    cohort, planted = smear_cohort(folder / "generated" / "fields", 7)
    (folder / "generated" / "fields").rename(folder / "fields")
    (folder / "fields" / "P06").rename(folder / "new-fields")
    pd.read_csv(cohort)[:6].to_csv(folder / "cohort.csv", index=False)
    planted[planted["id"] != "P06"].to_csv(folder / "types.csv", index=False)

    table = feature_cohort(folder / "features", PATIENTS, classes=("Negative", "Positive")).rename(
        columns={"diagnosis": "subtype"}
    )
    sides = np.repeat(["train", "val", "test"], PATIENTS // 3)
    external = feature_cohort(folder / "external", 4, classes=("Negative", "Positive"), seed=1, prefix="E")
    for name, content in {
        "labels.csv": table,
        "genes.csv": table.assign(mut_TP53=table.index % 2, months=30 + table.index, died=1),
        "dataset.csv": table,
        "breast.csv": table.assign(
            TP53=table.index % 2,
            subtype="IDC",
            age=49 + table.index,
            site=["BH"] * (PATIENTS - 4) + ["A2", "AR", "E2", "AR"],
        ),
        "survival.csv": table.assign(months=30 + table.index, died=1, age=70 - table.index),
        "external.csv": external.rename(columns={"diagnosis": "subtype"}),
        "splits_0.csv": pd.DataFrame({side: table["slide"][sides == side].to_numpy() for side in sides}),
        "TCGA-BRCA-DX_SLIDE.csv": pd.DataFrame({"PATIENT": table["patient"], "FILENAME": table["slide"] + ".h5"}),
    }.items():
        content.to_csv(folder / name, index=False)
    task = {"case_id": table["patient"], "slide_id": table["slide"], "BAP1_mutation": table.index % 2, "fold_0": sides}
    pd.DataFrame(task).to_csv(folder / "k=all.tsv", sep="\t", index=False)
    pd.DataFrame({"PATIENT": table["patient"], "ERStatus": table["subtype"]}).to_excel(
        folder / "TCGA-BRCA-DX_CLINI.xlsx", index=False
    )
    for seed, (name, classes) in enumerate(SHARING.items(), 2):
        labels = feature_cohort(folder / name, PATIENTS, classes=classes, seed=seed, prefix=f"H{seed}-")
        labels.rename(columns={"diagnosis": "subtype"}).to_csv(folder / f"{name}.csv", index=False)
    (folder / "breast").symlink_to(write_prescreening_cohort(tmp_path_factory.mktemp("breast")))
    shutil.copytree(folder / "features", folder / "h5_files")
    (folder / "study.toml").write_text(settings_on("settings.md"))
    write_bag(folder / "job/20x_256px_0px_overlap/features_resnet18/S0.h5", np.eye(2, 8), [[0, 0], [256, 0]])
    save_file(timm.create_model("vit_tiny_patch16_224").state_dict(), folder / "our-vit.safetensors")
    train(folder / "features", folder / "labels.csv", label="subtype", out=folder / "run", **QUICKEST)
    return folder


def lay_out(page, inputs, folder):
    """Give a page its own copy of the inputs that its examples name."""
    code = str(list(examples(page)))
    unnamed = [path.name for path in inputs.iterdir() if path.name not in code]
    shutil.copytree(inputs, folder, symlinks=True, ignore=lambda parent, _: unnamed if Path(parent) == inputs else ())
    if "slides" in code or "new-slide" in code:
        write_slides(folder, PATIENTS if "package" in code else 8)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, inputs, tiny, tmp_path, monkeypatch, cli, no_figures, request):
    if page.name in WITHOUT_REPORTS:
        request.getfixturevalue("no_reports")
    monkeypatch.chdir(lay_out(page, inputs, tmp_path / "here"))
    monkeypatch.setitem(RECIPES, "default", RECIPES["default"] | QUICKEST)
    for name in (*DEFAULT_ENCODERS.values(), "kaiko-vits16", "resnet18", "dinov2-small"):
        ENCODERS[name] = replace(find_spec(tiny["encoder"], tiny["weights"]), tile_px=TILE_PX)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda _, file, **__: str(tiny["weights"] / file))
    monkeypatch.setattr("slidemix.inference.explanations.explainer.draw_case", lambda *_: None)
    monkeypatch.setattr(Viewer, "wait", lambda _: None)
    here = SimpleNamespace(is_like_here=lambda: True, map=lambda work, *_: (piece() for piece in work))
    monkeypatch.setattr(cluster, "_joined", lambda _: nullcontext(here))  # test_execution has a real one
    monkeypatch.setattr(Watch, "poll", poll_until_predicted)
    names = {}
    for example in examples(page):
        if isinstance(example, str):
            exec(example, names)
        else:
            status, said = cli(*example, *["--settle", 0.1] * ("--watch" in example))
            assert status == 0, (example, said)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
