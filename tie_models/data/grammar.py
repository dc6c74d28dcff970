"""The model-written grammar from which `sentences.py` draws the training texts of the published model's word tagger.

A rule's options are divided by "|". Within an option, `<name>` stands for another rule, and `[a/b/]` for one of a few
words or none. `word=sense` labels a word with the attribute or the value that it names. `ANY` becomes a random word. An
option that starts with "*" is kept for validation.

A rule whose name starts with `side_`, `far_`, `kind_` or `opposite_` follows the sentence's meaning. In a sentence
about the left object, `<side_place>` is `<left_place>` and `<far_place>` is `<right_place>`.

The sentences of the `paraphrased` config cannot be drawn, and nor can the words by which they compare: share, matching,
identical, differ, unlike and dissimilar. Other forms of those words, such as "shared", can.
"""

VALUE_WORDS = {
    "gray": "grey | grey | silver | grayish | greyish | charcoal | silvery | *slate",
    "red": "reddish | crimson | cherry | maroon | ruby | *scarlet",
    "blue": "bluish | navy | cobalt | indigo | *sapphire",
    "green": "greenish | lime | olive | *emerald",
    "brown": "brownish | tan | bronze | copper | chocolate | beige",
    "purple": "violet | purplish | magenta | lavender | *lilac",
    "cyan": "teal | turquoise | aqua | aquamarine",
    "yellow": "gold | golden | yellowish | *mustard",
    "cube": "dice | block | block | box | square | cuboid | brick",
    "sphere": "ball | ball | orb | globe | marble",
    "cylinder": "can | tube | barrel | pillar | column | drum | *canister",
    "rubber": "matte | matte | dull | matt | plastic | rubbery | nonreflective | nonmetallic | unpolished",
    "metal": "metallic | shiny | shiny | glossy | reflective | steel | chrome | polished | *gleaming",
    "small": "tiny | petite | little | smaller | smallest | mini | *miniature",
    "large": "big | big | huge | massive | oversized | larger | bigger | largest | biggest | giant | *enormous",
}
"""Other words for each value. The value's own name is drawn as often as all of them together."""

SHAPE_ADJECTIVES = {
    "cube": "cubic | cubical | square | boxy",
    "sphere": "round | spherical",
    "cylinder": "cylindrical | tubular",
}

ATTRIBUTE_WORDS = {
    "color": """colour | colour | colors | colours | hue | hues | shade | coloring | colouring | paint | coloration
        | colouration | pigment | tone | *tint""",
    "shape": "shapes | form | forms | geometry | geometries | contour | profile | outline | *silhouette",
    "material": """materials | substance | finish | texture | stuff | substances | surfaces | sheen | shininess | makeup
        | surface | finishes | textures | *composition""",
    "size": "sizes | dimensions | scale | volume | dimension | proportions | bulk | bigness | height | *magnitude",
}
"""Other nouns for each attribute."""

PARTICIPLES = {"color": "colored | coloured | painted | hued", "shape": "shaped | formed", "size": "sized | scaled"}

_SIDES = {
    "left_adjective": "left | left | left | leftmost | leftmost | left-hand | left-most | far left | *leftward",
    "right_adjective": """right | right | right | rightmost | rightmost | right-hand | right-most | far right
        | *rightward""",
    "front_adjective": """front | front | front | frontmost | front-most | nearer | nearest | closer | closest | near
        | foremost | forward | foreground | less distant | more forward | *frontal""",
    "rear_adjective": """rear | rear | rear | back | back | rearmost | backmost | rear-most | farther | further
        | farthest | furthest | far | distant | [more/most] distant | background | deeper | hind | *hindmost
        | *remoter""",
    "left_place": """[on/to/at/towards/toward] the [/far] left [//side/hand side] [///of the <picture>]
        | on [my/your] left | [further/farther/more/furthest/farthest/most] [/to the] left | left | leftmost
        | not on the right | [closer/nearer/closest/nearest] to the left [edge/side/border]
        | [/to the] left of the other [/<thing>]""",
    "right_place": """[on/to/at/towards/toward] the [/far] right [//side/hand side] [///of the <picture>]
        | on [my/your] right | [further/farther/more/furthest/farthest/most] [/to the] right | right | rightmost
        | not on the left | [closer/nearer/closest/nearest] to the right [edge/side/border]
        | [/to the] right of the other [/<thing>]""",
    "front_place": """in front | in front | [at/in/to/towards/toward/on] the front [//of the <picture>]
        | in the foreground | [closer/nearer/closest/nearest] [/to <viewer>]
        | [closer/nearer/closest/nearest] [to/] <viewer> | up front
        | [further/farther/more/furthest/farthest/most] [forward/to the front/in front/toward the front] | front
        | [in front/ahead] of the other [/<thing>] | [closer/nearer/closest/nearest] to the front | not behind
        | less far [away/from <viewer>] | [close/near] to <viewer> | frontmost | nearer by""",
    "rear_place": """behind | behind | [at/in/to/towards/toward/on] the [back/rear] [//of the <picture>]
        | in the background | [further/farther/furthest/farthest/far] [/away/off] [/from <viewer>]
        | more distant [/from <viewer>] | rear
        | [further/farther/more/furthest/farthest/most] [back/behind/to the back/to the rear] | in back | not in front
        | [behind/in back of/beyond] the other [/<thing>] | [closer/nearer/closest/nearest] to the [back/rear]
        | deeper in the <picture> | in the distance | rearmost | less close [/to <viewer>]""",
    "left_of": "[/to the/on the] left of | on the left side of",
    "right_of": "[/to the/on the] right of | on the right side of",
    "front_of": "in front of | [closer/nearer] [/to <viewer>] than",
    "rear_of": "behind | behind | in back of | [further/farther] [back/away] than",
    "viewer": "the camera | the camera | the viewer | us | me | you | the observer | *the lens",
}

_COMPARISONS = {
    "same_adjective": """[the/the/the/the very/exactly the/one and the/] same | the same | the same | the same
        | [/an] equal | [/a] common | [/a] similar | [/a] shared | [/an] equivalent | [/a] uniform | like | twin
        | matched | one | a single | [/a] mutual | alike | indistinguishable | coinciding | agreeing | duplicate
        | repeated | consistent | akin | parallel | joint | constant | synonymous | resembling | selfsame | congruent
        | interchangeable | analogous | unvarying | the exact same | *corresponding | *homogeneous""",
    "different_adjective": """[/a] different | different | different | [completely/entirely/totally] different
        | distinct | differing | contrasting | unequal | opposite | separate | conflicting | mismatched | varying
        | unalike | unshared | clashing | opposing | divergent | unmatched | inconsistent | discordant | incompatible
        | distinguishable | varied | non-[equal/equivalent/uniform/similar] | no [common/shared] | not the same
        | unrelated | discrepant | contrary | distinctive | differentiated | dissonant | assorted | mixed | incongruous
        | uneven | incongruent | disagreeing | nonequivalent | *diverse | *disparate | *heterogeneous""",
    "same_verb": """agree <in> | match [/<in>/<in>] | match [each other/one another] <in> | [have/keep/use] one
        | shares [/a/its] | matches [/<in>] | resemble [each other/one another] <in>
        | [mirror/equal/copy/echo] each other <in> | tie <in> | shared [/a/their/the same] | have in common [/their]
        | are sharing [/a/their/the same/one] | correspond <in> | overlap <in> | conform <in> | align <in>
        | line up <in> | go together <in> | agrees <in> | duplicate each other <in> | *coincide <in> | *concur <in>""",
    "different_verb": """vary <in> | disagree <in> | diverge <in> | contrast [/with each other] <in> | clash <in>
        | differs <in> | differed [/from each other] <in> | mismatch <in> | varies <in> | contrasts <in>
        | disagrees <in> | diverges <in> | part ways <in> | [can be/are] told apart <in> | shares [no/neither]
        | conflict <in> | stand apart <in> | have nothing in common <in> | [show/have] a difference <in>
        | depart from each other <in> | have no common | *deviate <in>""",
    "same_state": """alike | equal | the same | the same | similar | indistinguishable | consistent | matched | twins
        | a match | equivalent | [exactly/just] [alike/the same] | uniform | no different | like each other
        | interchangeable | duplicates | [equal/similar] to each other | in agreement | identically made | akin
        | look-alikes | as one | of a kind | copies of each other | *comparable | *congruent""",
    "different_state": """distinct | different | different | unequal | distinguishable | inconsistent | mismatched
        | unalike | opposites | [different/distinct] from [each other/one another] | nothing alike | at odds | opposed
        | divergent | [completely/entirely/totally/all/both] different | contrasting | differing | unmatched | set apart
        | distinguished | differentiated | contrary | separate | not at all alike | *disparate""",
    "same_predicate": """[are/is] <same_state> | [are/is] <same_state> | match | matches | agree | [is/are] shared
        | [is/are] not <different_state> | [do/does] not [vary/clash/change] | *coincide""",
    "different_predicate": """[are/is] <different_state> | [are/is] <different_state>
        | [/all/both] [vary/disagree/clash/differs] | [are/is] not <same_state> | [do/does] not [match/agree]
        | *deviate""",
    "same_adverb": "same | same- | equally | similarly | identically | like- | equal-",
    "different_adverb": "differently | different | different- | unequally | distinctly",
    "same_tail": "in common | alike | the same | equal",
    "different_tail": "different | unequal | not in common",
    "in": """in | in | in | in | on | by | in their | in terms of | in both | with respect to | as to | regarding
        | as regards""",
    "has": """have | have | have | has | has | show | possess | both have | come in | are of | are made of | *exhibit
        | ANY""",
    "are": "are | are | are | is | is | look | appear | seem | are both | happen to be",
    "predicate": """<has> <compared> | <has> <compared> | <has> <compared> | <kind_verb> <attributes>
        | <kind_verb> <attributes> | <are> <kind_state> <in> <attributes> | <are> <kind_state> <in> <attributes>
        | <are> <compared> | <negated> | have [/their/a] <attributes> <kind_tail>
        | <has> <compared> <than> [each other/one another]""",
    "negated": """[do/does] not <opposite_verb> <attributes> | are not <opposite_state> <in> <attributes>
        | [do/does] not have <opposite_adjective> <attributes> | [never/fail to] <opposite_verb> <attributes>""",
    "modifier": """with <compared> | with <compared> | [of/having/showing/made of/in] <compared> | <that> <predicate>
        | <that> <predicate> | <that> <predicate> | whose <attributes> <kind_predicate> | <kind_state> <in> <attributes>
        | <kind_gerund> <attributes> | [with/having] [/their/a] <attributes> <kind_tail>
        | [where/for which/in which] [/the] <attributes> <kind_predicate>""",
    "same_gerund": "sharing [/a/their/one/the same] | agreeing <in> | matched <in> | resembling each other <in>",
    "different_gerund": "differing [/from each other] <in> | varying <in> | contrasting <in> | not sharing [/a/their]",
    "than": "as | as | from | to | than | compared [with/to]",
    "another": """another [/<thing>/one] | its [partner/counterpart/mate/twin] | [some/one/exactly one] other <thing>
        | a second one""",
}

_FRAMES = {
    "thing": """object | object | object | object | thing | thing | item | one | shape | solid | piece | figure
        | *entity | ANY""",
    "things": """objects | objects | objects | objects | things | things | items | shapes | solids | pieces | ones
        | figures | of the objects | of them | of these | *bodies | ANY""",
    "picture": "image | picture | scene | photo | frame | *render",
    "here": "| | | | | in [the/this] <picture> | here | shown | you can see | on the [table/floor] | ANY ANY",
    "that": "that | that | which",
    "pick": """find | pick | select | choose | locate | show [/me] | point [to/at/out] | give [/me] | identify | mark
        | take | [/draw a/put a] box [/around] | circle | return | I [want/mean/need/am looking for] | get
        | look [at/for] | click [/on] | [can/could] you <pick> | please <pick> | where is | which [/one] is | what is
        | detect | grab | outline | tell me | touch | name | go [for/with] | it is | the [answer/target] is | *highlight
        | *indicate | ANY | ANY ANY""",
    "ask": "| | <pick>",
    "the_pair": """the [/only] two <group> | the [/only] two <group> | [/the/those/these] [two/2] <group>
        | [the/those] <group> | [the/a] [/only/one/single/unique/sole/lone] [pair/couple/duo] [/of <group>]
        | both <group> | the two | those""",
    "some_pair": """[/only/just/exactly/precisely] two <group> | two <group>
        | [a/one/only one/a single/just one] [pair/couple] [/of <group>] | [/only] [two/2] | some <group>
        | exactly one [couple/duo]""",
    "pair": "<the_pair> <here> <modifier> | <the_pair> <modifier> <here>",
    "member": """one | one | one | one | <thing> | <thing> | member | of [them/the two/those/these]
        | one of [them/the two/the pair] |""",
    "chosen": """the <side_adjective> <member> | the <side_adjective> <member> | the [one/<thing>] <side_place>
        | the [one/<thing>] <that> [is/sits/lies/stands] <side_place> | whichever [/one] is <side_place>
        | their <side_adjective> [one/<thing>]""",
    "question": """<ask> <chosen> | <pick> <chosen> | <pick> <chosen>
        | which [/one/of them/of the two] is <side_place> ? | which is <chosen> ?
        | <pick> <chosen> [of/from/in] [that/this/the] [pair/couple]
        | <pick> <chosen> , [not/rather than] the <far_adjective> one | <chosen> is [the one/what] I [want/mean]
        | [of/between/among] [them/those/these/the two] [,/] <ask> <chosen>""",
    "stop": ". | . | ; | , | : | - | , [and/so/then] | . [now/then] | and | ?",
    "of": "of | of | of | among | from | in | out of | between | amongst",
    "there_are": "there are | there is | I see | you can see | the <picture> [has/contains] | ANY",
    "aside": """ | | | | | | | , and no others do | , while the rest do not | ( no other pair does )
        | , apart from all the others | , and no other two <things> do | [and/but] nothing else
        | , and only those two""",
    "comparison": """<ask> <chosen> <of> <pair> | <ask> <chosen> <of> <pair> | <ask> the <side_adjective> <of> <pair>
        | [among/from/between/out of/for/given/considering] <pair> [,/,/:/] <question>
        | of [the two/two/the pair of/the] <group> <modifier> [,/] <question>
        | <some_pair> <here> <predicate> <aside> <stop> <question>
        | <some_pair> <here> <predicate> <aside> <stop> <question>
        | <there_are> <some_pair> <here> <modifier> <aside> <stop> <question>
        | [<pick>/consider/compare] <pair> <stop> <question> | which [/two] <group> <predicate> ? <question>
        | which [/one/<thing>] <of> <pair> is <side_place> ?
        | <ask> <pair> [,/:/-/(] [<side_adjective> [one/]/<side_place>]
        | <ask> the <side_adjective> <thing> <modifier> [/<than> <another>]
        | <ask> the <thing> <side_place> <modifier> [/<than> <another>]
        | <ask> the <thing> <modifier> <than> <another> [/,] [/and is/and sits/that is] <side_place>
        | <in> <attributes> , <some_pair> <are> <kind_state> <stop> <question>
        | the <attributes> of <some_pair> <kind_predicate> <stop> <question>
        | <compared> [,/:/-] [/pair] [<side_adjective> [/one/<thing>]/<side_place>]
        | <side_adjective> [/<thing>] [,/] <compared> | <ask> <chosen> <of> the [/two] <prenominal> [<things>/pair]
        | the [/two] <prenominal> [<things>/pair] <stop> <question>
        | <ask> [whichever/whatever] <of> <pair> [is/sits/lies] <side_place>
        | <ask> the <thing> <side_place> <of> <pair> | <side_place> [,/] <of> <pair>
        | <ask> <chosen> <stop> [it and one other <thing>/the two/they] <predicate>
        | *if you look for <pair> , <question> | *<chosen> , given that <some_pair> <predicate>
        | *<some_pair> <modifier> [exist/stand out] , and my target is <chosen>""",
    "bare_comparison": """<ask> <chosen> <of> the [/only] two <kind_whole> <group>
        | <some_pair> <are> <kind_state> <every_way> <stop> <question>
        | <ask> <chosen> <of> <the_pair> <that> <are> <kind_state> <every_way>
        | <ask> <chosen> <of> <the_pair> <that> <kind_verb> <everything>""",
    "same_whole": "indistinguishable | twin | duplicate | equal | lookalike | [completely/fully] [alike/equal]",
    "different_whole": "[completely/entirely/totally/wholly] [different/distinct]",
    "every_way": "| in every [way/respect/attribute] | in all [respects/attributes/four attributes] | in everything",
    "everything": "everything | every [attribute/property] | all [/four/their] [attributes/properties]",
    "description": """<ask> [the/the/the/a/that/] <described> <here> | <ask> the <described>
        | there is a <described> <stop> <pick> it | <ask> the only <described> <here>
        | *it is the <described> that I am after""",
    "placed_description": """<ask> the <side_adjective> <described> | <ask> the <described> [/<that> is] <side_place>
        | <ask> <chosen> <of> [the/the two/the two/two/all the/the pair of/both] <several>
        | <of> [the/the two/all] <several> [,/] <question> | there are [two/some/several] <several> <stop> <question>
        | which [<described>/of the [/two] <several>] is <side_place> ?
        | <ask> the <described> [/<that> is] <side_of> the <landmark>
        | *<side_place> [,/] you will see a <described>""",
    "choice": """<ask> <chosen> <of> the <described> [and/and/or] the <second>
        | <of> the <described> and the <second> [,/] <question>
        | which is <side_place> [,/:] the <described> or the <second> ?
        | [there is/there are/compare/take] [a/the] <described> and [a/the] <second> <stop> <question>""",
    "opening": """ | | | | | | | | | | | [ok/hi/now/well/all right/please/hey] [,/] | in [the/this] <picture> [,/]
        | ANY ANY [,/./:]""",
    "closing": "| | | | . | . | . | ? | ! | [,/] please | for me | . thanks | ANY",
}

RULES = {**_SIDES, **_COMPARISONS, **_FRAMES}
