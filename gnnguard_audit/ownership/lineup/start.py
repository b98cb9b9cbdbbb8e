"""What the recorded runs show of the target's start: whether a seed replays it, or could have been
guessed."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.ownership.lineup.members import SKETCH
from gnnguard_audit.ownership.record import Groups, Recorded
from gnnguard_audit.tasks.probes import MAIN

# In standard deviations of the likeness between runs from different seeds.
SAME_START = 4.0
# A replay this like the target is the same run, up to the rounding of another machine.
SAME_RUN = 0.8


@dataclass(frozen=True)
class Replay:
    likeness: float  # to the target, in answers and in weights, whichever is less. A copy has 1
    same_start: bool  # the seed drew the target's first weights

    @property
    def same_run(self) -> bool:
        return self.likeness >= SAME_RUN


def replay_of(groups: Groups, members: Tensors) -> Replay:
    """`members` has the target first."""
    replay = groups(Recorded.REPLAY)
    alike = min(float(likeness(replay[name], members[name])[0, 0]) for name in (MAIN, SKETCH))
    same_start = alike >= SAME_RUN or bool(
        shares_start(replay, members)[0] or groups(Recorded.DECLARED)["strength"][0] >= 1
    )
    return Replay(alike, same_start)


def shares_start(runs: Tensors, members: Tensors) -> Tensor:
    """[runs]: which have weights like member 0's, unit for unit, as runs from one seed do."""
    cosines = likeness(runs[SKETCH], members[SKETCH])
    return cosines[:, 0] > SAME_START * cosines[:, 1:].std()


def likeness(runs: Tensor, members: Tensor) -> Tensor:
    """[runs, members] cosines between departures from the members' mean."""
    mean = members.nanmean(0)
    own, theirs = (F.normalize((side - mean).nan_to_num().flatten(1)) for side in (runs, members))
    return own @ theirs.T
