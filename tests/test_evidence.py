import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import slidemix
from slidemix.bags.batch import BagBatch
from slidemix.core.execution.hardware import Hardware
from slidemix.core.registry import AGGREGATORS
from slidemix.evaluation.agreement import divergence, top_overlaps
from slidemix.inference.explanations.explanation import Explanation
from slidemix.inference.explanations.maps import rasterise
from slidemix.inference.explanations.pictures import _heatmaps, draw_case, overlay
from slidemix.inference.explanations.sheet import HEADLINE, Sheet
from slidemix.io.features.reading import read_header
from slidemix.learners.neural.inference import score_instances
from slidemix.models.aggregators import transformer
from slidemix.models.cls_tuning import cls_tuned
from slidemix.models.config import TuningConfig
from slidemix.tasks.classification import Classification
from slidemix.tasks.targets import Tasks

from generated import PURPLE, QUICK, glass, network, read_features, slide_cohort, tissue, write_bag
from quick import shape_for, without_reports

pytestmark = pytest.mark.usefixtures("no_figures")

THREE = Tasks([Classification(label="y", classes=list("abc"))])


def explanation(folder, case):
    return Explanation.load(folder / "explanations" / case)


@pytest.mark.parametrize("instances", [1, 2, 7])
@pytest.mark.parametrize("name", [*AGGREGATORS, "moa-abmil+transmil+dsmil", "tuned"])
def test_evidence_is_the_slope_of_the_class_logit_away_from_the_training_mean(name, instances):
    base = "moa-abmil" if name == "tuned" else name
    model = slidemix.build_model(base, 4, 3, **shape_for(base, width=16, rank=2))
    model = (cls_tuned(model, 3, TuningConfig()) if name == "tuned" else model).eval()
    model.adapt_to(torch.randn(4), torch.ones(4), standardise=False)
    bag = torch.randn(instances, 4)
    scores = score_instances(model, BagBatch.pack([bag]), Hardware())

    def lead(row, step):
        moved = bag.double()
        moved[row] += step * (moved[row] - model.training_mean)
        logits = model.double()([moved]).logits[0].detach().numpy()
        return logits - logits.mean()

    expected = [(lead(row, 1e-6) - lead(row, -1e-6)) / 2e-6 for row in range(instances)]
    assert np.column_stack(list(THREE.evidence(scores.evidence).values())) == pytest.approx(
        np.array(expected), abs=1e-4
    )
    assert scores.attention.sum() == pytest.approx(1, abs=1e-5)


class LargestTensor(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.values = max([self.values, *(leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf))])
        return result


@pytest.mark.parametrize("name", [*AGGREGATORS, "moa-abmil"])
def test_explaining_holds_nothing_that_grows_faster_than_the_bag(name, monkeypatch):
    monkeypatch.setattr(transformer, "ROLLOUT_VALUES", 2**16)
    model, largest = slidemix.build_model(name, 4, 3, **shape_for(name, width=16, rank=2)).requires_grad_(False), []
    for instances in (1200, 2400):
        with LargestTensor() as watch:
            score_instances(model, BagBatch.pack([torch.randn(instances, 4)]), Hardware())
        largest.append(watch.values)
    assert largest[1] < 2.1 * largest[0]


def test_planted_tiles_rank_first_in_the_table_the_picture_and_the_geojson(slides):
    for case in slides.table.query("diagnosis == 'pos'").itertuples():
        folder, explained = slides.run.path / "explanations" / case.slide, explanation(slides.run.path, case.slide)
        assert explained.instances.loc[explained.top("evidence_pos", 1)[0], ["x", "y"]].tolist() == [case.x, case.y]
        tiles = json.loads((folder / "tiles.geojson").read_text())["features"]
        top = max(tiles, key=lambda tile: tile["properties"]["measurements"]["evidence_pos"])
        assert top["geometry"]["coordinates"][0][::2] == [
            [case.x, case.y],
            [case.x + 64, case.y + 64],
            [case.x, case.y],
        ]
        assert np.asarray(Image.open(folder / "top" / "evidence-1.png")).mean((0, 1)) == pytest.approx(PURPLE, abs=15)
        layer = next(layer for layer in explained.layers() if layer.column == "evidence_pos")
        drawn = np.asarray(
            overlay(explained, explained.summary.views[0], layer, Image.new("RGB", (4, 3), "white"))
        ).astype(int)
        assert np.unravel_index((drawn[..., 0] - drawn[..., 2]).argmax(), (3, 4)) == (case.y // 64, case.x // 64)


def test_cohort_cases_are_explained_by_the_models_that_tested_them(slides):
    for row in slides.run.predictions.itertuples():
        summary = explanation(slides.run.path, row.id).summary
        assert summary.models == [f"r0-f{row.fold}-m0"] and summary.prediction["p_pos"] == pytest.approx(
            row.p_pos, abs=1e-5
        )


def test_a_renamed_cohort_file_is_known_and_traced_to_its_slides(features, tmp_path):
    shutil.copy(features.input / "P05-1.h5", tmp_path / "renamed.h5")
    slidemix.explain(features.run, tmp_path / "renamed.h5", out=tmp_path / "e")
    explained = explanation(tmp_path / "e", "P05")
    sizes = [len(read_features(features.input / f"P05-{i}.h5")) for i in (0, 1)]
    assert list(explained.instances["source"]) == ["P05-0"] * sizes[0] + ["P05-1"] * sizes[1]
    assert explained.summary.models == ["r0-f2-m0", "r0-f2-m1"]
    assert set(explained.top("evidence_pos", 2)) <= {0, 1, sizes[0], sizes[0] + 1}
    bag = torch.tensor(np.concatenate([read_features(features.input / f"P05-{i}.h5") for i in (0, 1)]))
    first = network(features.run, features.run.record.folds[2].members[0])([bag], scores=True).pooled
    for expert in explained.summary.experts:  # one named model's, not a mean over models
        assert explained.instances[f"attention_expert_{expert}"].to_numpy() == pytest.approx(
            first.expert_attention[expert], abs=1e-6
        )


def test_training_patients_of_a_fixed_split_are_explained_by_the_models_that_left_them_out(features, tmp_path):
    table = features.table.assign(split=np.where(features.table["fold"] == 0, "test", "train"))
    with without_reports():  # `explain` writes one
        run = slidemix.train(features.input, table, label="diagnosis", split_column="split", out=tmp_path, **QUICK)
    slidemix.explain(run)
    for member in run.record.folds[0].members:
        assert {tuple(explanation(tmp_path, run.record.cases[row].id).summary.models) for row in member.validation} == {
            (member.name,)
        }


def test_a_new_slides_heatmap_has_the_tiles_and_probability_of_its_prediction(slides, tmp_path, no_reports):
    slide_cohort(tmp_path / "new", 2, seed=2)
    predicted = slidemix.predict(slides.run, tmp_path / "new", pages=False, out=tmp_path / "p").predictions
    slidemix.explain(slides.run, tmp_path / "new", out=tmp_path / "e")
    explained = explanation(tmp_path / "e", "s2-1")
    assert (
        explained.summary.prediction["p_pos"] == pytest.approx(predicted["p_pos"][1], abs=1e-5)
        and len(explained.summary.models) == 3
    )
    assert np.array_equal(explained.instances[["x", "y"]], read_header(tmp_path / "p" / "features" / "s2-1.h5").coords)


@pytest.mark.parametrize("tile", [64, 128])
def test_marks_near_the_corners_of_a_large_slide_with_bounds(slides, tmp_path, tile):
    """Two scales give two tile sizes. The top and left 256 px were never scanned."""
    pixels = glass(7013, 10007)
    last = [256 + (side - 256) // tile * tile - tile for side in (10007, 7013)]
    marks = [(256, 256), (last[0], last[1])]
    for x, y in [(256, 256), (last[0] - 3 * tile, last[1] - 2 * tile)]:
        pixels[y : y + 3 * tile, x : x + 4 * tile] = tissue(3 * tile, 4 * tile, seed=x)
    for x, y in marks:
        pixels[y : y + tile, x : x + tile] = tissue(tile, tile, PURPLE)
    tifffile.imwrite(tmp_path / "big.tiff", pixels, tile=(256, 256), compression="zstd")
    with tifffile.TiffFile(tmp_path / "big.tiff", mode="r+") as file:
        sizes = np.reshape(file.pages[0].databytecounts, (28, 40))
        sizes[0] = sizes[:, 0] = 0
        file.pages[0].tags["TileByteCounts"].overwrite(sizes.ravel().tolist())
    slidemix.explain(slides.run, tmp_path / "big.tiff", slide_mpp=32 / tile, out=tmp_path / "e")

    explained = explanation(tmp_path / "e", "big")
    [scene], top = explained.summary.views, explained.top("evidence_pos", 2)
    assert (
        scene.bounds[:2] == (256, 256)
        and sorted(map(tuple, explained.instances.loc[top, ["x", "y"]].to_numpy())) == marks
    )
    assert np.array_equal(explained.layout.pictures(top)[max(top)], tissue(tile, tile, PURPLE))
    tiles = json.loads((tmp_path / "e" / "explanations" / "big" / "tiles.geojson").read_text())["features"]
    assert tiles[0]["geometry"]["coordinates"][0][0] == [0, 0]  # QuPath counts from the bounds
    thumbnail = np.asarray(scene.thumbnail().convert("L"))
    raster = rasterise(
        explained.instances.index.isin(top),
        explained.instances[["x", "y"]].to_numpy(),
        scene.tile,
        scene.bounds,
        thumbnail.shape[::-1],
    )
    for half in (np.s_[:100], np.s_[-100:]):
        assert np.argwhere(raster[half] > 0.5).mean(0) == pytest.approx(
            np.argwhere(thumbnail[half] < 110).mean(0), abs=1
        )


def test_a_heatmaps_colour_bar_reads_back_its_tiles_evidence(slides):
    """The picture is read as a person would: a tile's colour is looked up on the bar, and its place among the ticks."""
    explained = explanation(slides.run.path, "s0-3")
    pixels = np.asarray(Image.open(slides.run.path / "explanations" / "s0-3" / "heatmap.png")).astype(float)
    slide, evidence = pixels[68:383, 24:444], pixels[68:383, 468:888]
    bar, under_bar = pixels[400, 498:858], pixels[408, 498:858]
    layer = next(layer for layer in explained.layers() if layer.column == "evidence_pos")
    on_bar = np.linspace(layer.low, layer.high, len(bar))
    ticks = on_bar[under_bar.max(1) == 0]
    assert len(ticks) >= 3 and ticks == pytest.approx([float(f"{tick:.1g}") for tick in ticks], abs=layer.high / 150)
    for x, y, value in explained.instances[["x", "y", "evidence_pos"]].to_numpy():
        place = round((y + 32) * 420 / 256), round((x + 32) * 420 / 256)
        colour = (evidence[place] - 0.35 * slide[place] @ [0.299, 0.587, 0.114]) / 0.65
        read = on_bar[np.abs(bar - colour).sum(1).argmin()]
        assert read == pytest.approx(np.clip(value, layer.low, layer.high), abs=layer.high / 25)


@pytest.mark.parametrize("name", ["TCGA-A2-A0T2-01Z-00-DX1.29A5C4C8-6AE8-44EE-98C2-ACBCBFBE9D60", "W" * 200])
def test_long_ids_and_class_names_stay_within_their_pictures(slides, tmp_path, name):
    explained = explanation(slides.run.path, "s0-3")
    renamed = json.loads(explained.summary.model_dump_json().replace('pos"', f'{name}"')) | {"id": name}
    instances = explained.instances.rename(columns={"evidence_pos": f"evidence_{name}"})
    explained = Explanation(explained.summary.model_validate(renamed), instances)
    draw_case(explained, tmp_path)
    heatmap, gallery = _heatmaps(explained, explained.summary.views[0]).image, Image.open(tmp_path / "gallery.png")
    for margins in (np.asarray(heatmap)[:, np.r_[:20, -20:0]], np.asarray(gallery)[:60, -10:]):
        assert margins.min() == 255
    assert "".join(HEADLINE.wrap(f"{name}: predicted", 300)).replace(" ", "") == f"{name}:predicted"


def test_an_id_starts_its_line_whatever_its_script_and_spaces():
    def written(text):
        sheet = Sheet(200, 60)
        sheet.write(0, 20, text, HEADLINE)
        return np.asarray(sheet.image)

    assert np.array_equal(written("a\tb\rc\nd"), written("a b c d"))
    hebrew = HEADLINE.width("חולה") - 2
    assert np.array_equal(written("חולה: labelled")[:, :hebrew], written("חולה")[:, :hebrew])


def test_cases_that_are_drawn_side_by_side_equal_those_drawn_in_turn(cells, tmp_path, monkeypatch):
    monkeypatch.setattr("slidemix.inference.explanations.explainer.thread_count", lambda: 4)
    folder = slidemix.explain(cells.run, out=tmp_path).path / "explanations"
    galleries = {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/gallery.png")}
    assert len(set(galleries.values())) == len(cells.table)
    assert all((cells.run.path / "explanations" / name).read_bytes() == drawn for name, drawn in galleries.items())


def test_the_scores_under_a_large_bags_top_tiles_are_not_rounded_to_zero(slides):
    explained = explanation(slides.run.path, "s0-3")
    instances = explained.instances.sample(20_000, replace=True, random_state=0, ignore_index=True)
    instances["evidence_pos"] = np.random.default_rng(0).normal(0, 1e-4, len(instances))
    large = Explanation(explained.summary, instances)
    layer, top = next(layer for layer in large.layers() if layer.column == "evidence_pos"), large.top("evidence_pos", 8)
    assert [float(layer.caption(row)) for row in top] == pytest.approx(layer.values[top], rel=0.01)


def test_uniform_attention_is_flat(features, tmp_path):
    write_bag(
        tmp_path / "even.h5",
        1 + 1e-4 * np.random.default_rng(0).normal(size=(6, 8)),
        256 * np.argwhere(np.ones((3, 2))),
    )
    slidemix.explain(features.run, tmp_path / "even.h5", out=tmp_path / "e")
    explained = explanation(tmp_path / "e", "even")
    drawn = np.asarray(
        overlay(explained, explained.summary.views[0], explained.layers()[0], Image.new("RGB", (30, 20)))
    )
    assert np.ptp(drawn, axis=(0, 1)).max() <= 1 and explained.summary.views[0].tile == (256, 256)
    assert (tmp_path / "e" / "explanations" / "even" / "heatmap.png").exists()


def test_stamps_microns_become_pixels_where_the_slide_is_at_hand(slides, tmp_path, no_reports):
    table = slide_cohort(tmp_path / "slides", 2, seed=3)
    slidemix.predict(slides.run, tmp_path / "slides", pages=False, out=tmp_path / "p")
    ours = tmp_path / "p" / "features" / "s3-1.h5"
    with h5py.File(tmp_path / "s3-1.h5", "w") as file:
        file.update(feats=read_features(ours)[::-1], coords=0.5 * read_header(ours).coords[::-1])
        file.attrs.update(unit="um", tile_size_um=32.0)
    for out, options, scale in (("without", {}, 0.5), ("with", {"slides": tmp_path / "slides"}, 1)):
        slidemix.explain(slides.run, tmp_path / "s3-1.h5", out=tmp_path / out, **options)
        explained = explanation(tmp_path / out, "s3-1")
        assert (
            explained.instances.loc[explained.top("evidence_pos", 1)[0], ["x", "y"]].tolist()
            == (scale * table.loc[1, ["x", "y"]]).tolist()
        )
        assert explained.instances["x"].iloc[0] == scale * 192  # the file's own order
        assert (tmp_path / out / "explanations" / "s3-1" / "tiles.geojson").exists() == (scale == 1)


@pytest.mark.figures
def test_cells_get_a_gallery_and_the_experts_a_scatter(cells, tmp_path):
    folder = slidemix.explain(cells.run, cells.input / "Patient 1", out=tmp_path).path / "explanations" / "Patient 1"
    top = pd.read_csv(folder / "instances.csv").nlargest(2, "evidence_pos")
    assert set(top["source"]) == {"Patient 1/0.png", "Patient 1/1.png"}
    assert np.array_equal(
        Image.open(folder / "top" / "evidence-1.png"), Image.open(cells.input / top["source"].iloc[0])
    )
    for name in ("gallery.png", "experts.png"):
        assert np.ptp(Image.open(folder / name)) > 0
        assert (cells.run.path / "explanations" / "Patient 1" / name).exists()


def test_a_users_picture_in_a_case_folder_that_they_made_is_kept(slides, tmp_path):
    out = slidemix.explain(slides.run, slides.run.path / "features" / "s0-0.h5", out=tmp_path).path
    (folder := out / "explanations" / "s0-1").mkdir()
    (folder / "heatmap.png").write_text("mine")
    slidemix.explain(slides.run, slides.run.path / "features" / "s0-1.h5", out=out)
    assert (folder / "heatmap-yours-1.png").read_text() == "mine" and Image.open(folder / "heatmap.png").format == "PNG"


def test_a_measurements_evidence_adds_up_to_its_prediction_in_the_unit_that_is_named(tmp_path, no_reports):
    x = np.random.default_rng(0).normal(size=(60, 4, 8))
    table = pd.DataFrame({"patient": [f"P{i}" for i in range(60)], "count": 5000 + 1000 * x[:, :, 0].mean(1)})
    options = {"task": "regression", "model": "linear-probe", "folds": 3, "seeds": 1, "out": tmp_path}
    run = slidemix.train(dict(zip(table["patient"], x, strict=True)), table, label="count", **options)
    slidemix.explain(run)
    explained = [explanation(tmp_path, name) for name in run.predictions["id"]]
    slope = np.polyfit([case.instances["evidence_count"].sum() for case in explained], run.predictions["predicted"], 1)[
        0
    ]
    assert slope == pytest.approx(table["count"].std(), rel=0.2)
    assert explained[0].layers()[-1].unit == "standard deviations"


def test_agreement():
    a, b = np.array([0.5, 0.5, 0, 0]), np.array([0, 0.5, 0.5, 0])
    assert [divergence(a, a), divergence(a, b), divergence(a, a[::-1])] == pytest.approx([0, 0.5, 1])
    ranks = np.arange(100.0)
    assert top_overlaps(ranks, np.roll(ranks, -5))[:3] == pytest.approx([0, 0, 1 / 3])


def test_overlapping_tiles_are_averaged():
    raster = rasterise(np.array([1.0, 3.0]), np.array([[10, 0], [11, 0]]), (2, 1), (10, 0, 4, 1), (4, 1))
    assert raster[0] == pytest.approx([1, 2, 3, np.nan], nan_ok=True)
