"""A saved model lists its parts, and a stack is the same model however it is fitted."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import slidemix
from slidemix.core.execution.hardware import Hardware
from slidemix.io.output import claim
from slidemix.learners import job, stack
from slidemix.learners.tree import new_learner
from slidemix.settings.commands import resolve
from slidemix.training.cross_validation import cross_validate
from slidemix.training.experiment import Experiment

from generated import QUICK, feature_cohort, study_of_features

pytestmark = pytest.mark.usefixtures("no_figures")

# Written by 0.2.0 from generated features: `auto` with a source and a clinical column, both with gaps.
WITH_INPUTS = Path(__file__).parent / "formats" / "2" / "inputs"


def change_the_default(monkeypatch):
    monkeypatch.setattr(stack, "AUTO_LEARNERS", ("top-tiles", "kernel", "abmil"))
    monkeypatch.setattr(stack, "AUTO_LEARNERS_FOR_ONE_VECTOR", ("kernel", "linear-probe"))


def test_changing_the_default_changes_no_saved_runs_predictions_or_reports(features, tmp_path, monkeypatch):
    run, bags = shutil.copytree(features.run.path, tmp_path / "run"), tmp_path / "bags"
    feature_cohort(bags, 4, seed=1, prefix="N")

    def results():
        new = slidemix.predict(run, bags, out=tmp_path / "new", pages=False)
        texts = [
            path.read_text() for path in (new.path / "predictions.csv", slidemix.report(new), slidemix.report(run))
        ]
        shutil.rmtree(new.path)
        return texts

    before = results()
    change_the_default(monkeypatch)
    assert results() == before
    assert all("a covariance model and a top-tile model" in report for report in before[1:])


@pytest.mark.parametrize("model", ["run", "run.slidemix"])
def test_a_model_of_format_2_with_a_source_and_a_column_predicts_as_it_did(model, tmp_path, monkeypatch):
    change_the_default(monkeypatch)
    inputs = {"table": WITH_INPUTS / "new.csv", "source": [f"cd8={WITH_INPUTS / 'new-cd8'}"]}
    new = slidemix.predict(WITH_INPUTS / model, WITH_INPUTS / "new", out=tmp_path, pages=False, **inputs)
    now, then = pd.read_csv(new.path / "predictions.csv"), pd.read_csv(WITH_INPUTS / "run-predicts.csv")
    pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-4)


def test_a_run_of_format_2_reports_the_parts_that_it_has(tmp_path, monkeypatch):
    change_the_default(monkeypatch)
    report = slidemix.report(shutil.copytree(WITH_INPUTS / "run", tmp_path / "run")).read_text()
    assert "a covariance model and a top-tile model" in report
    assert "cd8: kernel" in (tmp_path / "run" / "supplement.html").read_text()


def test_models_are_reused_only_with_the_same_parts_in_the_same_order(tmp_path, monkeypatch):
    options = QUICK | {"label": "diagnosis"}
    with claim(tmp_path / "run", "run") as folder:
        study = study_of_features(tmp_path / "f", feature_cohort(tmp_path / "f"), folder.scratch, **options)
        before = Experiment(study, resolve(options), folder).jobs[0][0]
        assert not before.further_fingerprints  # as in 0.2.0, whose runs therefore resume
        monkeypatch.setattr(stack, "AUTO_LEARNERS", stack.AUTO_LEARNERS[::-1])
        assert Experiment(study, resolve(options), folder).jobs[0][0].fingerprint != before.fingerprint


@pytest.fixture
def centred(monkeypatch):
    """Sources are centred, as if having one went with the diagnosis."""
    monkeypatch.setattr(stack, "_selection", lambda *_: 1.0)


@pytest.mark.usefixtures("centred")
def test_fitting_a_stack_directly_gives_the_model_of_a_study(tmp_path):
    table = feature_cohort(tmp_path / "he", 24, signal=2).assign(age=range(40, 64))
    feature_cohort(tmp_path / "cd8", 20, seed=1)
    options = QUICK | {"label": "diagnosis", "folds": 2, "seeds": 2, "epochs": 2, "workers": 1, "precision": "float32"}
    options |= {"clinical": ["age"], "source": [f"cd8={tmp_path / 'cd8'}"]}
    with claim(tmp_path / "run", "run") as folder:
        study = study_of_features(tmp_path / "he", table, folder.scratch, **options)
        experiment = Experiment(study, resolve(options), folder)
        data = [job.data for jobs in experiment.jobs for job in jobs]
        direct = [new_learner(experiment.spec, study.tasks, Hardware()) for _ in data]
        stack.Stack.fit_many(direct, data)
        run = cross_validate(experiment).run
    saved = [run.learner(member) for fold in study.folds for member in fold.members]
    for ours, theirs in zip(direct, saved, strict=True):
        assert ours.offsets.any()
        for name in ("weights", "bias", "offsets"):
            assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=1e-3)


@pytest.mark.usefixtures("centred")
@pytest.mark.usefixtures("no_reports")
def test_a_study_that_is_stopped_while_its_stacks_are_weighed_resumes_to_the_same_predictions(tmp_path, monkeypatch):
    """The source is so scarce that some models leave out nobody who has it, and are centred by the others' logits."""
    table = feature_cohort(tmp_path / "he", 48, signal=2)
    feature_cohort(tmp_path / "cd8", 14, seed=1)
    options = {"label": "diagnosis", "model": "linear-probe", "folds": 2, "seeds": 5, "workers": 1}

    def train(out):
        return slidemix.train(tmp_path / "he", table, out=tmp_path / out, source={"cd8": tmp_path / "cd8"}, **options)

    write_model, weighed = job._write_model, []

    def stop_at_every_third(path, state, *more):
        if "weights" in state and path not in weighed:
            weighed.append(path)
            if len(weighed) % 3 == 0:
                raise KeyboardInterrupt
        write_model(path, state, *more)

    expected = train("whole").predictions["p_pos"].to_numpy()
    monkeypatch.setattr(job, "_write_model", stop_at_every_third)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            train("stopped")
    assert train("stopped").predictions["p_pos"].to_numpy() == pytest.approx(expected, abs=1e-9)
