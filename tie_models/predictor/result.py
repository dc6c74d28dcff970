"""What a prediction holds. Importing it loads no torch."""

from dataclasses import dataclass, field

OK, NO_MATCH, AMBIGUOUS, NOT_UNDERSTOOD = STATUSES = ("ok", "no match", "ambiguous", "not understood")


@dataclass(frozen=True)
class TieResult:
    """A pipeline's answer to one sentence about one image."""

    prompt: str
    explicit: str
    bbox: list[float]
    """`[x, y, width, height]` in the pixels of the image that was given. It is the best guess, whatever the status."""
    confidence: float
    """The chance that the text singles out one object and that `bbox` is on it."""
    status: str = OK
    """One of STATUSES."""
    warnings: list[str] = field(default_factory=list)
    """Why the status is not "ok", and any other reason for doubt, in plain sentences."""
    understood: str = ""
    """What the text was taken to mean, in the dataset's words. It is empty when the text was not understood."""
    pair: list[list[float]] = field(default_factory=list)
    """The boxes of the two compared objects, the referent's first. It is empty when no pair was found."""
