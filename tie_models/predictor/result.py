"""What a prediction holds. Importing it loads no torch."""

from dataclasses import dataclass, field

OK, NO_MATCH, AMBIGUOUS, NOT_UNDERSTOOD = STATUSES = ("ok", "no match", "ambiguous", "not understood")
TRUTH = "truth"
"""The name that stands for no detector: each call then brings a dataset's true boxes."""


@dataclass(frozen=True)
class TieResult:
    """A pipeline's answer to one sentence about one image.

    Example:
        result = TiePipeline.from_pretrained()("scene.png", "the red cube")
        print(result.bbox if result.status == "ok" else result.warnings)
    """

    prompt: str
    """The sentence with a `[MASK]` for each value that it leaves unsaid."""
    explicit: str
    """The prompt with its masks filled."""
    bbox: list[float]
    """The box, as `[x, y, width, height]` in the given image's pixels. It is the best guess, whatever the status."""
    confidence: float
    """The chance that the text singles out one object and that `bbox` is on it."""
    status: str = OK
    """One of "ok", "no match", "ambiguous" and "not understood"."""
    warnings: list[str] = field(default_factory=list)
    """Why the status is not "ok", and any other reason for doubt, in plain sentences."""
    understood: str = ""
    """What the text was taken to mean, in the dataset's words. It is empty when the text was not understood."""
    pair: list[list[float]] = field(default_factory=list)
    """The boxes of the two compared objects, the referent's first. It is empty when no pair was found."""
