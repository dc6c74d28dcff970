"""English words for things. They apply to any source: a word counts where it leads to one of the source's categories.

Give names in the singular. Plurals follow by rule, and "hot dog", "hot-dog" and "hotdog" are one name.
"""


def _names(text: str) -> tuple[str, ...]:
    return tuple(" ".join(name.split()) for name in text.split(","))


SYNONYMS = [
    _names(group)
    for group in (
        "person, human",
        "airplane, aeroplane, plane, aircraft",
        "backpack, rucksack, knapsack, book bag",
        "bus, busses",
        "car, automobile",
        "cat, kitty",
        "cell phone, mobile phone, cellular phone, smartphone",
        "couch, sofa, settee",
        "cow, cattle",
        "dog, doggy, doggie",
        "donut, doughnut",
        "fire hydrant, hydrant, fireplug",
        "frisbee, flying disc",
        "hair drier, hair dryer, blow dryer",
        "handbag, purse",
        "hot dog, frankfurter",
        "laptop, laptop computer, notebook computer",
        "microwave, microwave oven",
        "monitor, computer monitor, computer screen",
        "computer, apple computer",
        "racket, racquet",
        "motorcycle, motorbike",
        "mouse, computer mouse",
        "potted plant, pot plant, houseplant",
        "refrigerator, fridge",
        "remote, remote control",
        "scissors, shears",
        "ski, snow ski",
        "sports ball, ball",
        "teddy bear, teddy",
        "tennis racket, tennis racquet",
        "tie, necktie",
        "traffic light, traffic signal, stoplight",
        "truck, lorry",
        "tv, television, tv monitor, tv set, television set",
    )
]

_NARROWER_NAMES = {
    "person": """man, woman, child, adult, baby, teenager, teen, someone, somebody, mother, father, parent, couple,
        family, crowd, friend, male, female, passenger, pedestrian, tourist, traveler, traveller, spectator, customer,
        shopper, student, teacher, worker, chef, baker, waiter, waitress, vendor, farmer, soldier, officer, policeman,
        firefighter, fireman, doctor, nurse, pilot, driver, bus driver, truck driver, rider, horse rider, bike rider,
        motorcycle rider, jockey, cowboy, cyclist, bicyclist, biker, motorcyclist, hiker, athlete, player,
        frisbee player, batter, pitcher, catcher, umpire, referee, goalkeeper, skier, snowboarder, surfer, skater,
        skateboarder, ball player, swimmer, photographer, musician""",
    "man": "guy, gentleman, businessman, groom",
    "woman": "lady, businesswoman, bride",
    "child": "boy, girl, kid, toddler, infant",
    "animal": """bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, goat, pig, deer, lion, tiger,
        monkey, gorilla, rabbit, fox, wolf, camel, donkey, rhino, hippo, kangaroo, squirrel, seal, sea lion, seahorse,
        whale, dolphin, turtle, fish, chicken, koala, koala bear""",
    "bird": """duck, duckling, goose, swan, gull, seagull, pigeon, parrot, parakeet, owl, eagle, hawk, crow, sparrow,
        finch, robin, hummingbird, woodpecker, heron, egret, stork, pelican, flamingo, ostrich, peacock, penguin, hen,
        rooster""",
    "cat": "kitten, tabby, tabby cat, kitty cat",
    "dog": """puppy, puppy dog, pup, poodle, terrier, bulldog, pit bull, beagle, pug, retriever, labrador, collie,
        husky, dachshund, chihuahua, corgi, spaniel, greyhound, dalmatian, rottweiler, german shepherd, sheepdog""",
    "horse": "pony, foal, stallion, mare, colt, horseback",
    "sheep": "lamb, ram, ewe",
    "cow": "bull, calf, ox",
    "elephant": "elephant calf, bull elephant",
    "giraffe": "giraffe calf",
    "zebra": "zebra foal, zebra calf",
    "bear": "grizzly, grizzly bear, panda, panda bear",
    "vehicle": "car, van, truck, bus, motorcycle, bicycle, train, boat, airplane",
    "bicycle": "mountain bike",
    "motorcycle": "dirt bike, moped, scooter, motor scooter",
    "car": "minivan, sedan, hatchback, suv, jeep, taxi, taxi cab, limousine",
    "truck": "pickup, pickup truck, fire truck, fire engine, truck bed",
    "bus": "minibus, trolley bus",
    "train": "locomotive, tram, streetcar, train car, rail car, subway car, boxcar, freight car, trolley car",
    "airplane": "jet, jet plane, jet airplane, jetliner, airliner, biplane, seaplane",
    "boat": "ship, sailboat, motorboat, speedboat, rowboat, tugboat, houseboat, yacht, ferry, canoe, kayak, barge",
    "umbrella": "parasol",
    "tie": "bow tie",
    "suitcase": "luggage, briefcase",
    "sports ball": "soccer ball, tennis ball, golf ball, beach ball",
    "baseball glove": "mitt, baseball mitt",
    "cup": "mug, teacup",
    "wine glass": "glass of wine, glasses of wine, champagne glass, goblet",
    "bowl": "dog bowl, cat bowl",
    "fruit": "apple, banana, orange, pear, peach, lemon, lime, grape, strawberry, pineapple, watermelon",
    "vegetable": "broccoli, carrot, potato, tomato, onion, cucumber, cabbage",
    "sandwich": "burger, hamburger, cheeseburger, panini",
    "cake": "cupcake, cheesecake, carrot cake, banana cake, apple cake",
    "furniture": "chair, couch, bed, table, bench, desk",
    "chair": "armchair, highchair, stool, barstool, recliner",
    "couch": "loveseat, futon, sofa bed",
    "bed": "dog bed, cat bed",
    "table": "dining table, coffee table, side table, end table, bedside table, night table",
    "dining table": "dinner table",
    "toilet": "toilet bowl, urinal",
    "laptop": "macbook, apple laptop",
    "keyboard": "computer keyboard",
    "remote": "tv remote, television remote, controller",
    "cell phone": "iphone",
    "phone": "cell phone, telephone, pay phone",
    "computer": "laptop, desktop computer",
    "oven": "stove, pizza oven",
    "book": "textbook, paperback",
    "teddy bear": "stuffed bear, toy bear, plush bear, stuffed animal, stuffed toy",
}
NARROWER_NAMES = {name: _names(narrower) for name, narrower in _NARROWER_NAMES.items()}
"""For each thing, the words that name one sort of it, as "puppy" and "poodle" do for a dog."""

_LOOSE_WORDS = {
    "bike": "bicycle, motorcycle",
    "van": "car, truck",
    "table": "dining table",
    "glass of": "cup, wine glass",
    "glasses of": "cup, wine glass",
    "computer": "laptop, tv",
    "desktop computer": "tv",
    "monitor": "tv, laptop",
    "phone": "cell phone",
    "toaster oven": "oven, toaster, microwave",
    "bat": "baseball bat",
    "racket": "tennis racket",
}
LOOSE_WORDS = {word: _names(meanings) for word, meanings in _LOOSE_WORDS.items()}
"""What a word may stand for where it is no category itself. It is true of an image that has any of them."""

OTHER_THINGS = _names(
    """couple of, family of, crowd of, pitcher of, bed of, dvd player, cd player, mp3 player, record player, jet ski,
    cable car, corn dog, prairie dog, gummy bear, rubber duck, dog park, tv stand, television stand, hot dog stand,
    cake stand, cake batter, tv show, television show, book store, bookshelf, bookcase, pizza place, flower bed,
    river bed, table tennis, pool table, tie dye, zebra print, baby blue, baby corn, baby spinach, oven mitt, ball game,
    ball park, ball cap, toilet roll, toilet brush, super bowl, ski run, ski jump, orange juice, man made, bird's eye,
    kitty litter, cat litter"""
)
"""Names that hold a thing's word and mean something else."""
OTHER_THINGS_IF_SINGULAR = _names("bus stop, train stop, truck stop, car park, car wash, bike stand, boat dock")
"""Names that mean something else only in the singular. With an s they are more often a sentence: a bus stops."""

COMPOUND_ENDS = _names(
    """track, station, platform, terminal, depot, yard, tunnel, lane, path, trail, route, rack, shelter, shop, booth,
    slope, lift, resort, lodge, pole, boot, jacket, goggles, mask, helmet, gear, area, ramp, paper, tissue, box, case,
    charger, pad, magnet, cutter, opener, holder, dispenser, feeder, cage, house, food, toy, lamp, cloth,
    tree, leaf, juice, pie, sauce, cider, bread, soup, dough, logo, room, stroller, chop, ticket, machine"""
)
"""Words that turn the word before them into the name of something else: a train track is no train."""

AGES_AND_ROLES = _names("baby, adult, mother, father, parent, male, female, passenger, couple, family, infant, pilot")
"""Words for people, unless they describe the thing that follows: a baby elephant, a passenger train."""

PLAIN_COLORS = _names(
    "black, white, gray, grey, red, yellow, green, blue, purple, pink, brown, beige, tan, silver, gold"
)
ALSO_ADJECTIVES = _names("orange, peach, lime, lemon, olive, rose, salmon, cream, remote, glass")
"""Words that name a thing only where they stand as a noun: an orange on a plate, but not an orange cat."""
BEFORE_AN_ADJECTIVE = _names("is, are, was, were, in, painted, wearing, colored, coloured, bright, dark, light, very")

ALSO_VERBS = _names(
    "tie, train, bear, book, sink, bowl, bat, ship, spoon, man, monitor, ram, pilot, nurse, ferry, groom"
)

ARTICLES = _names("a, an, the")
POSSESSIVES = _names("his, her, its, their")
NEGATIONS = _names("no, without, neither, devoid, absence, lacks, lacking")
TRACES = _names("sign, signs, trace, traces, evidence")
"""Words that a denial reaches past: no sign of people."""
AFTER_A_DENIAL = _names(
    """just, only, except, besides, apart, than, yet, so, though, there, around, nearby, outside, beneath, below,
    across, through, past, down, where, when, who, because, one, longer, can, could"""
)
"""Words that end what is denied, as a function word does: no cars except a taxi."""
DENIALS_THAT_FOLLOW = tuple(
    f"{verb} {state}"
    for verb in ("is", "are")
    for state in ("absent", *(f"{negation} {word}" for negation in ("not", "n't") for word in ("present", "there")))
)
FUNCTION_WORDS = (
    *ARTICLES,
    *POSSESSIVES,
    *_names(
        """and, or, but, that, which, while, as, is, are, was, were, has, have, of, on, in, at, to, by, for, from, with,
        into, inside, near, next, beside, between, behind, under, over, above, atop, against, among, along, up, it, i"""
    ),
)
AFTER_A_NOUN = (
    *FUNCTION_WORDS,
    *_names(
        """sits, sit, sitting, lies, lying, laying, rests, resting, hangs, hanging, growing, floating, placed, cut,
        sliced, peeled, being, slice, slices, half, halves, wedge, wedges, segment, segments, peel, fruit"""
    ),
)

OTHER_PLURALS = {"goose": "geese", "leaf": "leaves", "loaf": "loaves", "mango": "mangoes", "cactus": "cacti"}
"""The irregular plurals that `inflection` lacks."""
ALWAYS_PLURAL = _names("glasses, shorts, pants, jeans, goggles, scissors, shears, drums, cymbals, tongs, blinds, news")
