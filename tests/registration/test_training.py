"""`gnnguard register --train`."""

import tomllib

import pytest

from gnnguard_audit.recipes.recipe import weight_distance
from gnnguard_audit.registration import command, training
from gnnguard_audit.settings.secrets_file import SecretsFile
from tests.registration.support import (
    ARCHITECTURE,
    BUILT_IN,
    OWN_CODE,
    RECORD,
    SECRETS,
    SPEC,
    TARGET,
    contents,
    edit,
    opened,
    project,
    register,
    registered,
)
from tests.repository import staged

DRAWN_SPLIT = "data.train_mask = torch.rand(120) < 0.3; data.val_mask = data.test_mask = None"


@pytest.mark.parametrize(
    ("recipe", "file", "in_load"),
    [
        (BUILT_IN, TARGET, DRAWN_SPLIT),
        (OWN_CODE, "best.pt", DRAWN_SPLIT),
        (OWN_CODE, TARGET, "torch.manual_seed(0)"),
        (OWN_CODE, "target.onnx", ""),
    ],
    ids=["built-in, drawn split", "own code, drawn split", "seed in load", "onnx"],
)
def test_the_replay_is_the_target_in_an_empty_cache(tmp_path, recipe, file, in_load):
    folder = project(tmp_path / "project", recipe, file, in_load)
    with opened(registered(folder, "--train", "--cache", tmp_path / "cache")) as case:
        (replay,) = case.pool.results([case.twins.replay])
        assert weight_distance(replay, case.target.existing.weights) == 0
        assert case.twins.fixed_seed is None
        assert case.target.registered.trained


def test_git_gets_the_record_and_no_secret(undated):
    kept = tomllib.loads((undated / SECRETS).read_text())
    owner = kept["targets"][TARGET]["seed"]
    assert staged(undated) == {".gitignore", SPEC, RECORD, TARGET, "recipe.py"}
    for secret in (kept["seed"], kept["salt"], owner, owner % 2**32):
        assert str(secret) not in (undated / RECORD).read_text()


def test_the_commitment_changes_with_the_salt(undated):
    first = (undated / RECORD).read_text()
    commitment = next(line for line in first.splitlines() if "owner_seed" in line)
    (undated / RECORD).unlink()
    edit(undated / SECRETS, "salt =", "# salt =")
    assert commitment not in (registered(undated) / RECORD).read_text()


@pytest.mark.parametrize(
    ("module", "step"), [(training, "_trained"), (training, "write_new"), (command, "write_new")]
)
def test_an_interrupted_run_is_continued_from_its_seed(tmp_path, module, step):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, step, interrupt)
        with pytest.raises(KeyboardInterrupt):
            register(project(tmp_path), "--train")
    seed = SecretsFile(tmp_path).drawn_seed(TARGET)
    with opened(registered(tmp_path, "--train")) as case:
        assert (case.target.seed, case.target.registered.trained) == (seed, True)


def test_a_second_run_changes_nothing(undated):
    before = contents(undated)
    assert "exists already, and fits" in register(undated, "--train").output
    assert contents(undated) == before


@pytest.mark.parametrize(
    ("recipe", "files", "message"),
    [
        (BUILT_IN, {TARGET: "mine"}, "it exists already"),
        (BUILT_IN, {RECORD: "mine"}, "is no record"),
        (BUILT_IN, {SECRETS: f'[targets."{TARGET}"]\nseed = 2093417785\n'}, "it has a seed already"),
        (f"{BUILT_IN}seed = 2093417785\n", {}, "it has a seed already"),
        (f'{BUILT_IN}depends = ["."]\n', {}, "would hold the record"),
        (ARCHITECTURE, {}, "no recipe"),
    ],
)
def test_it_overwrites_nothing(tmp_path, recipe, files, message):
    (project(tmp_path, recipe) / "models").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    before, ran = contents(tmp_path), register(tmp_path, "--train")
    assert (ran.status, message in ran.output) == (1, True), ran.output
    assert contents(tmp_path) == before


def test_a_file_that_the_kept_seed_does_not_give_is_not_taken_for_its_own(undated):
    (undated / RECORD).unlink()
    edit(undated / SPEC, "epochs = 8", "epochs = 9")
    before = contents(undated)
    assert "is not what the recipe gives" in register(undated, "--train").output
    assert contents(undated) == before


def test_a_recipe_that_fixes_its_own_start_is_refused(tmp_path):
    ran = register(project(tmp_path, OWN_CODE, in_build="torch.manual_seed(42)"), "--train")
    assert "recipe.py, line" in ran.output
    assert "the same first weights" in ran.output
    assert not (tmp_path / TARGET).exists()


def test_a_secrets_file_that_takes_no_more_is_left_whole(tmp_path):
    text = 'targets = { "old.pt" = { seed = 2093417785 } }\n'
    (project(tmp_path) / SECRETS).write_text(text)
    assert "no secret can be added" in register(tmp_path, "--train").output
    assert (tmp_path / SECRETS).read_text() == text
