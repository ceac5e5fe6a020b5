"""What search knows of English beyond its stemmer."""

STOP_WORDS = frozenset(
    """
    a about after again all also am an and any are as at be because been before being both but by can could d did do
    does doing during each for from had has have having he her here hers herself him himself his how i if in into
    is it its itself just ll m many me might more most much my myself no nor not of on or other our ours re s she
    should so some such than that the their theirs them themselves then there these they this those to too us ve
    very was we were what when where which while who whom whose why will with would you your yours yourself
    aren't can't couldn't didn't doesn't don't hadn't hasn't haven't isn't shouldn't wasn't weren't won't wouldn't
    """.split()  # noqa: SIM905
)

# People ask "when did she buy" about "I bought", and no stemmer relates the two. Forms that are also common words
# of their own (left, saw, found, felt, ground) are not here.
_IRREGULAR = """
    become became, begin began begun, break broke broken, bring brought, build built, buy bought, catch caught,
    child children, choose chose chosen, come came, draw drew drawn, drink drank, drive drove driven, eat ate eaten,
    fight fought, fly flew flown, forget forgot forgotten, get got gotten, give gave given, go went gone goes,
    grow grew grown, hear heard, hide hid hidden, hold held, keep kept, know knew known, lose lost, make made,
    meet met, pay paid, ride rode ridden, run ran, say said, see seen, sell sold, send sent, sing sang sung,
    sleep slept, speak spoke spoken, spend spent, stand stood, steal stole stolen, swim swam, take took taken,
    teach taught, tell told, think thought, throw threw thrown, understand understood, wake woke, wear wore worn,
    win won, woman women, write wrote written
"""
BASE_FORMS = {form: base for base, *forms in map(str.split, _IRREGULAR.split(",")) for form in forms}

ENDINGS = """
    abilities ably al alities alizations ally ances ants ately ationally ations atively ativeness ators edly eedly
    ements ences encies entially ently ers es fully fulness ibilities ibles ically ications ied ies ingly ings ions isms
    ities ively iveness izations izers izing lessly ly ments nesses ously ousness
""".split()  # noqa: SIM905
"""What the stemmer may take off a word. The tails of these stand for the rest."""
