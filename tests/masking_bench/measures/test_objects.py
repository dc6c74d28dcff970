from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from masking_bench.measures import word_lists
from masking_bench.measures.objects import Names, image_truths, mentions_in
from masking_bench.records import Original
from vl_common.labels.formats.coco import read_coco

COMMON = """person, dog, cat, hot dog, bear, teddy bear, orange, apple, elephant, giraffe, train, car, bus, truck, bed,
    toilet, chair, couch, tv, remote, knife, mouse, skis, sheep, bench, wine glass, cup, tie, bicycle, motorcycle,
    microwave, oven, cell phone, dining table, sports ball, scissors"""
CATEGORIES = tuple(name.strip() for name in COMMON.split(","))
names_for = cache(Names)


def named(caption, categories=CATEGORIES):
    return ", ".join(mention.categories[0] for mention in mentions_in(caption, names_for(tuple(categories))))


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Two DOGS, three mice, knives, benches and buses.", "dog, mouse, knife, bench, bus"),
        ("Women and children watch television on a sofa", "person, person, tv, couch"),
        ("a hot dog, hot-dogs and a hotdog", "hot dog, hot dog, hot dog"),
        ("It is hot. Dogs pant.", "dog"),
        ("teddy bears, a stuffed bear and a polar bear", "teddy bear, teddy bear, bear"),
        ("an orange cat", "cat"),
        ("an orange and white cat", "cat"),
        ("an orange, white, and black bus", "bus"),
        ("The bus is orange.", "bus"),
        ("a bus in blue and orange", "bus"),
        ("an orange on a plate, oranges, an orange slice", "orange, orange, orange"),
        ("an apple, orange and pear", "apple, orange"),
        ("a cup of orange juice under an apple tree", "cup"),
        ("a baby elephant", "elephant"),
        ("a mother and her baby elephant", "elephant"),
        ("a giraffe and its baby", "giraffe"),
        ("a baby and a dog", "person, dog"),
        ("a baby boy holds a teddy", "person, teddy bear"),
        ("a passenger train with passengers", "train, person"),
        ("empty train tracks by a bus stop", ""),
        ("a train on the train track", "train"),
        ("a man and a sheep stand as the bus stops", "person, sheep, bus"),
        ("train cars", "train"),
        ("a toilet seat", "toilet"),
        ("toilet paper in a remote village", ""),
        ("a tv remote, and a remote on a dog bed", "remote, remote, bed"),
        ("the dog's bed", "dog, bed"),
        ("a microwave oven", "microwave"),
        ("a couple of cats and a couple", "cat, person"),
        ("a man trains his dog and ties a tie", "person, dog, tie"),
        ("No people, and without a single doubt no other cars.", ""),
        ("A bench, with no cars or people nearby.", "bench"),
        ("A bench. There are no other objects or dogs in view.", "bench"),
        ("a bus without any small dogs, teddy bears, or parked cars", "bus"),
        ("neither a cat nor a dog is on the bed", "bed"),
        ("There aren't any people, and it does not show a dog; it is a cat, not a bear", "cat"),
        ("a bench with no sign of people or moving cars", "bench"),
        ("People are not present, and cars are absent from the bench", "bench"),
        ("a man with no shirt and a dog", "person, dog"),
        ("a man without a helmet riding motorcycles", "person, motorcycle"),
        ("a man without a helmet rides a bicycle or a motorcycle", "person, bicycle, motorcycle"),
        ("no cars, just people or dogs", "person, dog"),
        ("With no cars, people cross", "person"),
        ("a no parking sign by a car, not far from a bus", "car, bus"),
        ("a cat that does not like the dog", "cat, dog"),
        ("a carpet, a catalogue, blue skies and sunglasses", ""),
        ("one ski, a jet ski and a ski slope", "skis"),
        ("a glass of wine and a smartphone on a table, by a coffee table", "wine glass, cell phone, dining table"),
        ("a truck bed", "truck"),
    ],
)
def test_a_caption_names_these_categories(caption, expected):
    assert named(caption) == expected


@pytest.mark.parametrize(
    ("categories", "caption", "expected"),
    [
        (
            ["aeroplane", "tvmonitor", "sofa", "diningtable"],
            "planes, a TV, a couch, a table",
            "aeroplane, tvmonitor, sofa, diningtable",
        ),
        (["black-rook", "white_queen"], "Two black rooks, a white queen and a rook", "black-rook, white_queen"),
        (["Man", "Person", "Animal"], "a guy, a woman and a puppy", "Man, Person, Animal"),
        (["dog", "bear"], "a hot dog and a teddy bear", ""),
        (
            ["Cookies", "Monitor/TV", "bow_(weapon)", "wolf"],
            "a cookie, a television, bows, wolves",
            "Cookies, Monitor/TV, bow_(weapon), wolf",
        ),
        (["bat", "baseball bat", "glasses"], "a bat by a glass", "bat"),
        (["0", "A", "", "acorn"], "a corn field, 0 clouds", ""),
        (["狗", "热狗"], "一只狗和热狗", "狗, 热狗"),
        (["kite", "track"], "a kite over a race track", "kite, track"),
    ],
)
def test_other_sources_categories_are_found_under_their_own_names(categories, caption, expected):
    assert named(caption, categories) == expected


def test_every_listed_name_leads_to_its_thing():
    for name, kinds in [*word_lists.NARROWER_NAMES.items(), *((group[0], group) for group in word_lists.SYNONYMS)]:
        assert {kind: named(f"a {kind}.", [name]) for kind in kinds} == dict.fromkeys(kinds, name)


def test_each_of_cocos_categories_is_found_as_itself(shared_data):
    names = list(read_coco(shared_data / "coco/annotations/instances_val2017.json").classes)
    assert named(", ".join(f"a {name}" for name in names), names) == ", ".join(names)


@pytest.mark.slow
@given(st.text(max_size=40), st.lists(st.text(max_size=8), max_size=4))
def test_any_text_gives_only_the_sources_categories(caption, categories):
    mentions = mentions_in(f"{caption} {' '.join(categories)}", names_for(tuple(categories)))
    assert {category for mention in mentions for category in mention.categories} <= set(categories)


def test_an_image_holds_its_labels_what_they_are_kinds_of_and_what_its_references_name():
    annotations = {"categories": ["motorcycle", "dog"], "references": ["A man with a dog."]}
    original = Original(
        image_id="a",
        source="s",
        width=1,
        height=1,
        digest="d",
        source_categories=(*CATEGORIES, "animal"),
        **annotations,
    )
    truth = image_truths({"a": original})["a"]
    assert truth.hallucinated("A woman on a bike, an animal, two cats, a kitten and a bicycle") == ["bicycle", "cat"]


def test_a_category_that_the_source_did_not_check_on_an_image_is_neither_true_nor_false_there():
    first = Original(
        image_id="1", source="s", width=1, height=1, digest="d", categories=["apple"], source_categories=["apple"]
    )
    second = replace(first, image_id="2", categories=["plum"], source_categories=["apple", "plum"])
    truths = image_truths({"1": first, "2": second})
    assert [truth.hallucinated("An apple and a plum.") for truth in truths.values()] == [[], ["apple"]]
    assert truths["1"].named("An apple and a plum.") == ["apple"]
