"""Who is tested, who is trained on, and who decides when training stops. A patient is never on two sides."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import not_
from pathlib import PureWindowsPath

import numpy as np
from pydantic import BaseModel, Field
from sklearn.model_selection import StratifiedGroupKFold

from slidemix.cohort.cases import Case, first_of_linked
from slidemix.cohort.config import FoldConfig
from slidemix.cohort.labels import usual_spellings
from slidemix.cohort.split_files import SIDES, Split, read_splits
from slidemix.core.errors import SlidemixError, some
from slidemix.core.text import natural_order, spelling_key, tidy
from slidemix.io.discovery import without_extension

INNER_FOLDS = 5


class Member(BaseModel):
    """One model of a fold. It trains on the fold's pool without its validation cases."""

    name: str
    reported_as: str  # the fold's name; with a fixed test set, the inner fold's
    seed: int
    validation: list[int]


class Fold(BaseModel):
    """The models that share a test set. Cases are given by their position in the cohort."""

    repeat: int
    name: str
    pool: list[int]
    test: list[int]
    members: list[Member]
    inner: list[list[int]] = Field([], exclude_if=not_)  # its inner folds, if they are an earlier run's carried on

    def train(self, member: Member) -> list[int]:
        """Return the positions of the cases that the member trains on."""
        return sorted(set(self.pool) - set(member.validation))


def stratified_group_split(
    cases: Sequence[Case], strata: np.ndarray, rows: Sequence[int], folds: int, seed: Sequence[int]
) -> list[list[int]]:
    """Return each fold's rows, made by dealing out the groups in turn, sorted by class and then site.

    StratifiedGroupKFold balances only one of the two: stratified by their pairs, it leaves the classes uneven.
    """
    frequency = Counter(strata[list(rows)])
    groups = defaultdict(list)
    for row in rows:
        groups[cases[row].group].append(row)
    members = list(groups.values())
    shuffled = [members[i] for i in np.random.default_rng(seed).permutation(len(members))]
    # A patient whose slides differ counts as the rarest of their classes.
    shuffled.sort(key=lambda group: (min((frequency[strata[row]], strata[row]) for row in group), cases[group[0]].site))
    folds = min(folds, len(shuffled))
    return [sorted(row for group in shuffled[fold::folds] for row in group) for fold in range(folds)]


def inner_folds(cases: Sequence[Case], strata: np.ndarray, fold: Fold) -> list[list[int]]:
    """Return the parts of a fold's pool on which penalties and the out-of-distribution limit are cross-validated."""
    if fold.inner and sorted(row for part in fold.inner for row in part) == fold.pool:
        return fold.inner
    return stratified_group_split(cases, strata, fold.pool, INNER_FOLDS, [fold.members[0].seed])


def make_folds(cases: list[Case], strata: np.ndarray, config: FoldConfig) -> list[Fold]:
    """Return the folds of every repeat, made or read as `config` says. Refuse a split with a patient on two sides."""
    refuse_two_ways(config)
    folds = []
    for repeat in range(config.repeats):
        for position, (name, (pool, test, validations)) in enumerate(sides_of(cases, strata, config, repeat).items()):
            check_fold(name, cases, (pool, test, validations))
            seed = [config.seed, repeat, position]
            if validations:
                planned = [(part, held) for part, held in validations.items() for _ in range(config.seeds)]
            else:
                inner = stratified_group_split(cases, strata, pool, INNER_FOLDS, [*seed, 1])
                planned = [(name, inner[i % len(inner)]) for i in range(config.seeds)]
            seeds = np.random.SeedSequence([*seed, 2]).generate_state(len(planned)).tolist()
            members = [
                Member(name=f"r{repeat}-f{position}-m{i}", reported_as=part, seed=seeds[i], validation=held)
                for i, (part, held) in enumerate(planned)
            ]
            folds.append(Fold(repeat=repeat, name=name, pool=pool, test=test, members=members))
    return folds


Sides = tuple[list[int], list[int], dict[str, list[int]]]  # pool, test, and any given validation sets


def refuse_two_ways(config: FoldConfig) -> None:
    """Refuse settings that give the folds in more than one way."""
    given = [config.splits, config.fold_column or config.split_column, config.hold_out_sites]
    if sum(map(bool, given)) > 1:
        raise SlidemixError("Use only one of --splits, --hold-out-sites and the fold or split columns.")


def check_fold(name: str, cases: list[Case], sides: Sides) -> None:
    """Refuse a fold that has a patient on two sides, or a side that is too small."""
    pool, test, validations = sides
    _check_sides(name, cases, [sorted(set(pool).difference(*validations.values())), *validations.values(), test])
    if not test or len({cases[row].group for row in pool}) < 2:
        raise SlidemixError(f"Fold {name} leaves nobody to test, or too few to train on. Check the split.")


def sides_of(cases: list[Case], strata: np.ndarray, config: FoldConfig, repeat: int) -> dict[str, Sides]:
    """Return the sides of each of a repeat's folds, by its name."""
    if config.splits:
        return {name: _from_split(name, split, cases) for name, split in read_splits(config.splits).items()}
    everyone = list(range(len(cases)))
    pool = [row for row in everyone if _side(cases[row], config.split_column) != "test"]
    if config.fold_column:
        parts = _from_column(cases, pool, config.fold_column)
    elif config.hold_out_sites:
        parts = _by_site(cases, strata, config.folds, config.seed + repeat)
    else:
        parts = {
            str(i): rows
            for i, rows in enumerate(stratified_group_split(cases, strata, pool, config.folds, [config.seed, repeat]))
        }
    if config.split_column:
        return {"test": (pool, sorted(set(everyone) - set(pool)), parts)}
    return {name: (sorted(set(everyone) - set(test)), test, {}) for name, test in parts.items()}


def _side(case: Case, column: str | None) -> str:
    if column and spelling_key(case.values[column]) not in SIDES:
        raise SlidemixError(f"{case.id!r} has {case.values[column]!r} in column {column!r}. Write train, val or test.")
    return SIDES[spelling_key(case.values[column])] if column else "train"


def _from_column(cases: list[Case], rows: list[int], column: str) -> dict[str, list[int]]:
    parts, names = defaultdict(list), usual_spellings(case.values[column] for case in cases)
    for row in rows:
        if not cases[row].values[column]:
            raise SlidemixError(f"{cases[row].id!r} has no fold in column {column!r}. Give it one.")
        parts[names[cases[row].values[column]]].append(row)
    if len(parts) < 2 or (len(parts) <= 3 and set(map(spelling_key, parts)) <= set(SIDES)):
        raise SlidemixError(
            f"Column {column!r} holds {some(parts)}, not two or more folds. To `train` on one part and test on "
            "another, use --split-column."
        )
    return {name: parts[name] for name in sorted(parts, key=natural_order)}


def linked_sites(cases: list[Case]) -> list[str]:
    """Return a name for each case's site, which is the same for sites that share a patient."""
    if nowhere := [case.id for case in cases if not case.site]:
        raise SlidemixError(f"--hold-out-sites needs a site for {some(nowhere, 3)}. Name its column with --site.")
    links = [(f"group {case.group}", f"site {site}") for case in cases for site in case.site.split("+")]
    linked = first_of_linked([name for link in links for name in link], links)
    sites = [linked[f"group {case.group}"] for case in cases]
    if len(set(sites)) < 2:
        raise SlidemixError("--hold-out-sites needs at least two sites that share no patient.")
    return sites


def _by_site(cases: list[Case], strata: np.ndarray, folds: int, seed: int) -> dict[str, list[int]]:
    sites = linked_sites(cases)
    names, numbers = np.unique(sites, return_inverse=True)
    # Shuffled here, since before scikit-learn 1.8 the splitter's own shuffle undoes the balance of the classes.
    shuffled = np.random.RandomState(seed).permutation(len(names)).argsort()[numbers]
    splitter = StratifiedGroupKFold(min(folds, len(names)))
    tests = [test.tolist() for _, test in splitter.split(strata, strata, shuffled) if len(test)]
    return {str(i): test for i, test in enumerate(tests)}


def _from_split(name: str, split: Split, cases: list[Case]) -> Sides:
    by_patient = defaultdict(list)
    by_file = {tidy(file): [row] for row, case in enumerate(cases) for file in case.files}
    for row, case in enumerate(cases):
        by_patient[case.patient].append(row)

    def rows(side: str) -> list[int]:
        ids = [(str(id), without_extension(PureWindowsPath(str(id)).name)) for id in split.get(side, [])]
        return sorted({row for id, bare in ids for row in by_file.get(id) or by_file.get(bare) or by_patient[id]})

    train, validation, test = rows("train"), rows("val"), rows("test")
    _check_sides(name, cases, [train, validation, test])
    return sorted(train + validation), test, {name: validation} if validation else {}


def _check_sides(name: str, cases: list[Case], sides: list[list[int]]) -> None:
    counts = Counter(group for side in sides for group in {cases[row].group for row in side})
    if both := sorted({case.patient for case in cases if counts[case.group] > 1}):
        shared = any(case.group != case.patient for case in cases if counts[case.group] > 1)
        raise SlidemixError(
            f"Fold {name} has {len(both)} patients on both sides of the split"
            f"{', counting those who share a barcode, slide or cells' if shared else ''}: {some(both, 20)}. "
            "That inflates every figure. Keep each on one side, or let slidemix make the folds."
        )
