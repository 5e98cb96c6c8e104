"""A setting that is tuned, and the values that it can take."""

from dataclasses import dataclass

RATE = "rate"
FARTHEST = 16  # steps from the first value: a factor of 256 in the rate
MOST_DOUBLINGS = 8  # of a dial other than the rate, in each direction
Settings = tuple[tuple[str, float], ...]  # by the dials' names, in their order
_DECAY_FROM = 0.8


@dataclass(frozen=True)
class Dial:
    """A step multiplies the rate by √2, and doubles any other setting.

    A setting from 0.8 to below 1 is taken for a decay, such as Adam's β₂, and a step halves its
    distance from 1.
    """

    name: str
    first: float
    whole: bool = False  # whether only integers will do
    lowest: int = -FARTHEST  # the steps between which its values are valid
    highest: int = FARTHEST

    def at(self, step: float) -> float:
        """Rounded, so that the value can be typed and names a folder."""
        if self.name == RATE:
            return float(f"{self.first * 2 ** (step / 2):.3g}")
        if not step:
            return self.first
        if _DECAY_FROM <= self.first < 1:
            return round(1 - float(f"{(1 - self.first) / 2**step:.3g}"), 12)
        return round(self.first * 2**step) if self.whole else float(f"{self.first * 2**step:.3g}")
