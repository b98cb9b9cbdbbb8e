"""How the reference side is rounded, and how a bundle codes it."""

import zlib

import pytest
import torch

from gnnguard_audit.core.hashing import digest, generator
from gnnguard_audit.evidence.coding import VALUES_A_BYTE, decoded, encoded
from gnnguard_audit.evidence.pieces import packed, unpacked
from gnnguard_audit.ownership.lineup.embeddings import orthonormal
from gnnguard_audit.ownership.lineup.members import HIDDEN, NORMS
from gnnguard_audit.ownership.lineup.start import likeness
from gnnguard_audit.ownership.record import Recorded, TwinRange
from gnnguard_audit.ownership.rounding import SPARES, Rounding
from gnnguard_audit.tasks.probes import MAIN, TASK, TRAINED
from gnnguard_audit.verification.retrain import _as_recorded


def runs(count, spread=0.3, purpose="members"):
    usual = 3 * torch.randn(4000, 4, generator=generator("usual"))
    return usual + spread * torch.randn(count, 4000, 4, generator=generator(purpose))


def rounding_for(spread=0.3):
    return Rounding(lambda: {MAIN: runs(SPARES, spread, "spares")})


def test_a_member_is_rounded_alike_in_every_place_and_company():
    rounding, members = rounding_for(), runs(5)
    together = rounding(TwinRange(1, 6), {MAIN: members})[MAIN]
    assert not torch.equal(together, members)
    for group in (Recorded.TARGET, Recorded.REPLAY, TwinRange(20, 21)):
        assert torch.equal(rounding(group, dict.fromkeys((MAIN, TASK), members[3:4]))[MAIN][0], together[3])


@pytest.mark.parametrize("spread", [1, 1e-2, 1e-5])
def test_twins_stay_apart_and_a_replay_near_however_little_runs_differ(spread):
    rounding, members = rounding_for(spread), runs(12, spread)
    replay = members[:1] + 0.05 * spread * torch.randn(4000, 4, generator=generator("replay"))
    recorded, again = (rounding.rounded({MAIN: side})[MAIN] for side in (members, replay))
    assert (recorded - members).std() < 0.16 * spread
    alike = likeness(again, recorded)[0]
    assert alike[0] > 0.98
    assert alike[1:].abs().max() < 0.15
    assert digest(unpacked(packed({MAIN: recorded}))) == digest({MAIN: recorded})


def test_a_temperature_or_a_spare_that_diverged_makes_no_step_coarser():
    spares, members = runs(SPARES, 0.01, "spares"), runs(2, 0.01)
    spares[0], spares[1] = torch.nan, 2 * spares[1] + 5
    assert 0 < (Rounding(lambda: {MAIN: spares}).rounded({MAIN: members})[MAIN] - members).std() < 0.0016


def test_where_twins_do_not_differ_nothing_is_rounded():
    assert torch.equal(rounding_for(0).rounded({MAIN: runs(2)})[MAIN], runs(2))


def test_a_recorded_layer_still_spans_its_strongest_directions():
    layer = torch.randn(1024, 32, generator=generator("layer")) * 0.7 ** torch.arange(32)
    recorded = rounding_for().rounded({HIDDEN: orthonormal(layer)[None]})[HIDDEN][0]
    logits = (layer - layer.mean(0)) @ torch.randn(32, 5, generator=generator("reading"))
    assert (orthonormal(recorded).T @ logits).square().sum() / logits.square().sum() > 0.999


def test_what_no_finding_reads_is_left_out():
    made = dict.fromkeys((MAIN, TRAINED, NORMS, HIDDEN), runs(2))
    assert rounding_for()(Recorded.GUESSES, made).keys() == {MAIN}
    assert rounding_for()(TwinRange(1, 3), made).keys() == made.keys()


def test_coding_loses_nothing_and_takes_a_few_bits_a_value():
    rounded = rounding_for().rounded({MAIN: runs(130)[:, :1500]})[MAIN]
    broken = rounded[:2].index_fill(1, torch.tensor(0), torch.nan)
    tensors = {"rounded": rounded, "flat": rounded[:, :, 0], "exact": runs(2), "broken": broken}
    assert digest(list(unpacked(packed(tensors)).items())) == digest(list(tensors.items()))
    assert 8 * len(packed({MAIN: rounded})) / rounded.numel() < 4


def test_a_stream_cannot_grow_beyond_its_bound():
    parts = encoded(torch.zeros(4, 1000, 2))
    assert len(parts["stream"]) == 8000 / VALUES_A_BYTE
    assert not decoded(parts).any()
    with pytest.raises(ValueError, match="claims the shape"):
        decoded(parts | {"shape": torch.tensor([4, 1001, 2])})
    longer = torch.tensor(list(zlib.compress(bytes(10**7))), dtype=torch.uint8)
    with pytest.raises(ValueError, match="as many values as it claims"):
        decoded(parts | {"stream": longer})
    with pytest.raises(ValueError, match="weights do not fit"):
        decoded(parts | {"models": torch.zeros(4, 1000)})


def test_a_retrained_twin_may_drift_as_before_and_a_record_may_not_use_the_room_within_a_step():
    rounding, exact = Rounding(lambda: {MAIN: runs(SPARES, purpose="spares")}), runs(2)
    honest, apart = rounding.rounded({MAIN: exact})[MAIN], (exact[0] - exact[1]).norm()

    def gap(made, recorded):
        return (_as_recorded({MAIN: made}, {MAIN: recorded}, 0, rounding)[MAIN] - recorded[0]).norm() / apart

    assert gap(exact[0], honest) < 1e-5
    assert gap(exact[0].lerp(exact[1], 0.015), honest) < 0.015
    assert gap(exact[0], exact + 0.05) > 0.05


def test_a_target_in_a_small_unit_outlives_the_rounding():
    def in_units(answers):
        return answers * torch.tensor([1e-3] + [1.0] * (answers.shape[-1] - 1))

    exact = in_units(runs(2))
    rounding = Rounding(lambda: {MAIN: in_units(runs(SPARES, purpose="spares"))}, own_units=True)
    for group in (Recorded.REPLAY, Recorded.BACKGROUND):
        error = (rounding(group, {MAIN: exact})[MAIN] - exact)[..., 0]
        assert 0 < error.std() < 0.2 * (exact[0] - exact[1])[:, 0].std()
