"""Checking new features against a run's by their values, where their files do not name the encoder."""

from collections.abc import Mapping, Sequence
from itertools import compress
from math import ceil

import numpy as np

from slidemix.bags.bags import Bag, read_bag
from slidemix.bags.sampling import BagSample, bag_samples
from slidemix.bags.usual_sizes import UsualSizes
from slidemix.cohort.cases import Case
from slidemix.core.errors import SlidemixError, some
from slidemix.core.execution.threads import side_by_side
from slidemix.evaluation.other_encoder import (
    MIN_PATIENTS,
    is_odd_source,
    is_other_encoder,
    is_other_source,
    is_other_tissue,
    is_rescaled,
    of_usual_size,
)
from slidemix.inference.predictor import RunPredictor
from slidemix.io.features.spec import FeatureSpec
from slidemix.learners.closed_form.joint import JointModel
from slidemix.learners.spec import JOINT
from slidemix.progress import say
from slidemix.runs.sharing import parts_of, with_shared_centre
from slidemix.study.cohort import Cohort
from slidemix.study.sources import SourceFiles

SAMPLED_PATIENTS = 30
OTHER_ENCODER = (
    "have the run's width, but their values show that another encoder made them, or that they were scaled in another "
    "way. A new site or scanner does not change features so. Extract them exactly as the run's were."
)


class OtherEncoder(SlidemixError):
    """The values of many files together show that they were not made like the run's."""


def check_encoders(
    predictor: RunPredictor, cohort: Cohort, spec: FeatureSpec, sources: Sequence[SourceFiles]
) -> Mapping[str, list[str]]:
    """Refuse an input that is another encoder's. Return doubts about single cases' sources, by main file."""
    run = predictor.run
    record, doubts = run.record, dict[str, list[str]]()
    detector = with_shared_centre(run.detectors)[0]  # as a package holds it, so that both judge alike
    if not (spec.encoder and record.features.encoder):
        if len(cohort.cases) >= MIN_PATIENTS and is_other_encoder(detector, record.training_patients, _sample(cohort)):
            raise OtherEncoder(f"These features {OTHER_ENCODER}")
        say(
            "No encoder is recorded for these features or for the run's, so only their number and their values could "
            "be compared. Make sure that the same encoder made both."
        )
    for source in sources:
        cases = [case for case in cohort.cases if case.sources[source.name]]
        if not cases:
            continue
        centre = _centre_of(predictor, source.name)
        trained = len({case.patient for case in record.cases if case.sources[source.name]}) or record.training_patients
        means = [source.mean_of(case) for case in cases]
        # An encoder's name vouches for the pattern, but not for the scale.
        usual = record.source_sizes.get(source.name)
        are_odd = [_is_off_scale(source, case, centre, usual) for case in cases]
        if not (source.spec.encoder and record.spec.sources[source.name].features.encoder):
            by_patient = {case.patient: mean for case, mean in zip(cases, means, strict=True)}
            of_patients = np.stack(list(by_patient.values()))
            is_other = is_other_source(centre, trained, of_patients[of_usual_size(of_patients)])
            if is_other and not is_other_tissue(detector, _sample(cohort)):
                raise OtherEncoder(f"The features of --source {source.name} {OTHER_ENCODER}")
            are_odd = [
                is_off or is_other or is_odd_source(centre, trained, mean, _has_usual_size(source, case, usual))
                for is_off, case, mean in zip(are_odd, cases, means, strict=True)
            ]
        if odd := list(compress(cases, are_odd)):
            say(
                f"The {source.name} features of {some((case.id for case in odd), 3)} are unlike any in training, so "
                "these cases are flagged. Check their encoder and their scale."
            )
        for case in odd:
            doubts.setdefault(case.files[0], []).append(f"its {source.name} features are unlike any in training")
    return doubts


def _is_off_scale(source: SourceFiles, case: Case, centre: np.ndarray, usual: UsualSizes | None) -> bool:
    """Tell whether a case has the source on another scale. Without the `usual` sizes, only the centre can show it."""
    if usual and any(usual.is_far(source.sizes[key], len(centre)) for key in case.sources[source.name]):
        return True
    return not _has_usual_size(source, case, usual) and is_rescaled(centre, source.mean_of(case))


def _has_usual_size(source: SourceFiles, case: Case, usual: UsualSizes | None) -> bool:
    return usual is not None and all(usual.holds(source.sizes[key]) for key in case.sources[source.name])


def _sample(cohort: Cohort) -> list[BagSample]:
    """Return the main input of a few patients, from all through the cohort."""
    patients = list({case.patient: case for case in cohort.cases}.values())
    sampled = patients[:: ceil(len(patients) / SAMPLED_PATIENTS)]
    bags = [Bag([cohort.files[name] for name in case.files]) for case in sampled]
    samples = list(side_by_side(lambda bag: bag_samples(read_bag(bag))[0], bags))
    return list(compress(samples, of_usual_size(np.stack([sample.mean for sample in samples]))))


def _centre_of(predictor: RunPredictor, source: str) -> np.ndarray:
    stacks = [predictor.learner(fold.members[0]) for fold in predictor.run.record.folds]
    joint = [part for stack in stacks if isinstance(part := parts_of(stack)[JOINT], JointModel)]
    return JointModel.centres(joint)[source]
