"""The usual batch, drawn and fitted in a few calls. `Learner` studies any other."""

from typing import Any

import numpy as np

from sb3_extras._learning.batch_loader import Filling
from sb3_extras._learning.scales import Fitting, may_survey_after
from sb3_extras._learning.updater import Phase
from sb3_extras._networks.normalizer import Undo
from sb3_extras._replay.reader import Reader


class Routine:
    """It holds for as long as the tapes stay settled.

    :param awaits_end: whether an episode's end would be news.
    """

    def __init__(
        self,
        reader: Reader,
        generator: np.random.Generator,
        noise: dict[Phase, Filling],
        fitting: Fitting,
        awaits_end: bool,
    ) -> None:
        self._reader, self._generator, self._noise = reader, generator, noise
        self._fitting, self._awaits_end = fitting, awaits_end
        self._basis = reader.ring, len(reader.windows.indices)

    def fits(self, buffer: Any, batch_size: int) -> bool:
        return (buffer.ring, batch_size) == self._basis

    def draw_and_fit(self, phase: Phase, number: int) -> Undo | None:
        """None says that the batch is drawn, and not a usual one."""
        has_end, largest = self._reader.read(self._generator)  # type: ignore[misc]
        for out, draw in self._noise[phase]:
            out[...] = draw()
        is_news = (has_end and self._awaits_end) or largest > self._fitting.usual_rewards
        return None if is_news or may_survey_after(number - 1) else self._fitting.fit()
