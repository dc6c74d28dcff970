"""The scenes of a stream. Each is constructed from its number alone, so any of them can be made without the rest."""

from collections import defaultdict

from clevr_implicit_builder.expressions.recipe import Recipe
from clevr_implicit_builder.expressions.unanswerable import STATUSES
from clevr_implicit_builder.scenes.vocabulary import SIDES
from clevr_implicit_builder.sources.construction import (
    Case,
    annotated_scenes,
    check_recipe,
    possible_cases,
    single_objects,
    twin_objects,
)
from clevr_implicit_builder.sources.sampling import Drawn
from clevr_implicit_builder.sources.unanswerable_twins import changes_to, unanswerable_twin
from vl_common.errors import UserError
from vl_common.seeds import Stream, derive_seed

MAX_UNANSWERABLE = 0.5
RUN = 20
"""The number of units within which the share of rows with no referent is exact."""
TRIES_FOR_A_STATUS = 20
"""The scenes that are tried for one status before the other is taken. Three objects always have two of one size."""


class EndlessScenes:
    """Makes a stream's scenes, one unit at a time. A unit is one row, or two where the stream has twins.

    A row's case is drawn at random, where a build takes them in turn. Workers take every n-th unit, and any turn that
    divides by n would give each of them only some of the cases.
    """

    def __init__(self, seed: int, recipe: Recipe, twins: bool, unanswerable: float) -> None:
        if not 0 <= unanswerable <= MAX_UNANSWERABLE:
            raise UserError(
                f"`unanswerable` must be between 0 and {MAX_UNANSWERABLE}, not {unanswerable}: "
                "each row with no referent comes with an answerable twin"
            )
        check_recipe(recipe, ["train"])
        groups = defaultdict(list)
        for case in possible_cases(recipe, "train"):
            groups[case.kind, case.objects].append(case)
        self._groups = list(groups.values())
        self.seed, self.recipe, self.twins, self.unanswerable = seed, recipe, twins, unanswerable
        self.rows_per_unit = 2 if twins or unanswerable else 1
        # Other options give other scenes, so they must give other ids, or a cache would confuse them.
        options = derive_seed(recipe.stored(), twins, float(unanswerable))
        self._name = f"stream_{seed}_{options % 16**6:06x}"

    def unit(self, number: int) -> list[Drawn]:
        """Construct the scenes of one unit, each with its one row."""
        # No build seeds anything with the word "stream", so no scene here is in any split.
        stream, first = Stream("stream", self._name, number), number * self.rows_per_unit
        image_ids = [f"{self._name}_{first + place:09d}" for place in range(self.rows_per_unit)]
        if status := self._status(number):
            return self._with_unanswerable_twin(status, image_ids, stream)
        if self.twins:
            case, side = self._draw_case(stream)
            return list(annotated_scenes(image_ids, case, side, twin_objects(case, stream), stream))
        scenes: list[Drawn] = []
        for image_id in image_ids:
            case, side = self._draw_case(stream)
            scenes += annotated_scenes([image_id], case, side, single_objects(case, stream), stream)
        return scenes

    def _draw_case(self, stream: Stream) -> tuple[Case, str]:
        """Draw a case and a side. Each kind is equally likely with each number of objects that it can have."""
        return stream.choice(stream.choice(self._groups)), stream.choice(SIDES)

    def _status(self, number: int) -> str | None:
        """Give the status of a unit's row with no referent, or None if the unit has no such row."""
        if not self.unanswerable:
            return None
        run, place = divmod(number, RUN)
        turn = run * RUN + Stream("stream statuses", self._name, run).shuffled(range(RUN))[place]
        before, after = (int(count * 2 * self.unanswerable) for count in (turn, turn + 1))
        return STATUSES[before % 2] if after > before else None

    def _with_unanswerable_twin(self, wanted: str, image_ids: list[str], stream: Stream) -> list[Drawn]:
        """Construct an answerable scene and its twin, in a random order. The sentence is drawn first, and is kept."""
        (case, side), (own_id, twin_id) = self._draw_case(stream), stream.shuffled(image_ids)
        statuses = sorted(STATUSES, key=lambda status: status != wanted)
        for status in [status for status in statuses for _ in range(TRIES_FOR_A_STATUS)]:
            variants = single_objects(case, stream)
            if not any(changes_to(status, variants[0].objects, case.kind, case.attributes, stream)):
                continue
            (scene,) = annotated_scenes([own_id], case, side, variants, stream)
            (row,) = scene.annotated.expressions
            if twin := unanswerable_twin(row, scene.picture, status, twin_id, stream):
                row["twin"] = twin.annotated.expressions[0]["id"]
                return [scene, twin] if own_id < twin_id else [twin, scene]
        return self._with_unanswerable_twin(wanted, image_ids, stream)
