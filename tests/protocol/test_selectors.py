import random
import re
import time
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resilient_watch._protocol.selectors import Requirement, parse_labels
from tests.support.apiserver import StatusError

LABELS = {
    "bare": {},
    "web": {"app": "web", "n": "1"},
    "db": {"app": "db", "n": "007", "example.com/tier": "A_b.c-1"},
    "blank": {"app": "", "n": ""},
    "keywords": {"in": "notin", "notin": "in", "app": "in"},
    "largest": {"n": str(2**63 - 1)},
    "too-large": {"n": str(2**63)},
    "not-a-number": {"n": "1_0"},
}

# A selector and the objects that it picks. After "all but", those that it leaves.
ACCEPTED = {
    "": "all but",
    " \t\r\n": "all but",
    "app": "web db blank keywords",
    "! app": "all but web db blank keywords",
    "app=web": "web",
    " app == web , n ": "web",
    "app!=web": "all but web",
    "app=": "blank",
    "app!=,app": "web db keywords",
    "app=web,app=db": "",
    "app in(web,db)": "web db",
    "app notin (web, db)": "all but web db",
    "app in ()": "blank",
    "app in (,)": "blank",
    "app in (web,)": "web blank",
    "app in (web,,db)": "web db blank",
    "app in (web,,,)": "web blank",
    "in": "keywords",
    "in in (notin),notin notin (notin),app=in": "keywords",
    "example.com/tier=A_b.c-1": "db",
    "n>1": "db largest",
    "n<08": "web db",
    f"n<{2**63 - 1}": "web db",
    f"{'a' * 253}/{'b' * 63}={'c' * 63}": "",
    "app\0=web": "web",
    "app=web \0 (": "web",
}

# A selector, the position of its fault, and what is expected there.
REFUSED = [
    (",", 0, "a label key"),
    ("app,", 4, "a label key"),
    ("!", 1, "a label key"),
    ("!!app", 1, "a label key"),
    ("=web", 0, "a label key"),
    ("-app", 0, "a label key"),
    ("äpp", 0, "a label key"),
    ("a/b/c", 0, "a label key"),
    ("/app", 0, "a label key"),
    ("Example.com/app", 0, "a label key"),
    ("a..b/app", 0, "a label key"),
    ("a" * 64, 0, "a label key"),
    ("a" * 254 + "/b", 0, "a label key"),
    ("app\f", 0, "a label key"),
    ("!app=web", 4, "',' or the end"),
    ("app=web db", 8, "',' or the end"),
    ("app web", 4, "an operator"),
    ("app IN (web)", 4, "an operator"),
    ("app===web", 5, "a label value"),
    ("app=web.", 4, "a label value"),
    ("app=" + "a" * 64, 4, "a label value"),
    ("app in web", 7, "'('"),
    ("app in (", 8, "a label value"),
    ("app in (web", 11, "',' or ')'"),
    ("app in (web db)", 12, "',' or ')'"),
    ("app in (web,,)", 13, "a label value"),
    ("app in (,,)", 10, "a label value"),
    ("n>", 2, "an integer"),
    ("n>=1", 2, "an integer"),
    ("n>-1", 2, "an integer"),
    ("n>1_0", 2, "an integer"),
    (f"n<{2**63}", 2, "an integer"),
]

KEYS = ["app", "app", "n", "in", "notin", "example.com/tier", "absent"]
VALUES = ["", "", "web", "db", "in", "notin", "1", "7", "007", "A_b.c-1", str(2**63)]
NOISE = [*"=!<>(),,/-_. \t\n\0é", "==", "!=", "in", "notin", "a" * 62]


def selected_here(text):
    try:
        selector = parse_labels(text)
    except ValueError:
        return None
    return {name for name, labels in LABELS.items() if selector.matches(labels)}


@pytest.fixture
def selected_by_server(real, namespace):
    for name, labels in LABELS.items():
        metadata = {"name": name, "namespace": namespace, "labels": labels}
        real.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    def selected(text):
        path = f"/api/v1/namespaces/{namespace}/configmaps?{urlencode({'labelSelector': text})}"
        try:
            return {item["metadata"]["name"] for item in real.request("GET", path)["items"]}
        except StatusError as error:
            if error.code != 400:
                raise
            return None

    return selected


def generate(rng):
    """Return a selector that is right, or a few slips away from it."""
    tokens = []
    for _ in range(rng.choice([1, 1, 2, 3])):
        key = rng.choice(KEYS)
        members = [t for value in rng.choices(VALUES, k=rng.randint(1, 4)) for t in (",", value)]
        forms = [
            [rng.choice(["", "!"]), key],
            [key, rng.choice(["=", "==", "!=", "<", ">"]), rng.choice(VALUES)],
            [key, rng.choice([" in", " notin"]), "(", *members[1:], ")"],
        ]
        tokens += [",", *rng.choice(forms)]
    del tokens[0]
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        at = rng.randint(0, len(tokens))
        tokens[at : at + rng.randint(0, 1)] = rng.choices(NOISE, k=rng.randint(0, 1))
    return "".join(token + rng.choice(["", "", " "]) for token in tokens)


def test_a_selector_picks_the_objects_that_meet_all_its_requirements():
    for text, names in ACCEPTED.items():
        listed = set(names.removeprefix("all but").split())
        expected = LABELS.keys() - listed if names.startswith("all but") else listed
        assert selected_here(text) == expected, text


def test_a_bad_selector_is_refused_with_the_position_and_what_was_expected():
    for text, position, expected in REFUSED:
        with pytest.raises(
            ValueError, match=re.escape(f"position {position}, expected {expected}")
        ):
            parse_labels(text)


def test_requirements_keep_their_order_and_spell_equality_as_membership():
    assert parse_labels("e==1,d!=2,c notin (x,y),b,!a,n>3").requirements == (
        Requirement("e", "in", frozenset("1")),
        Requirement("d", "notin", frozenset("2")),
        Requirement("c", "notin", frozenset("xy")),
        Requirement("b", "exists"),
        Requirement("a", "!"),
        Requirement("n", ">", frozenset("3")),
    )


def test_the_server_agrees_on_every_listed_selector(selected_by_server):
    for text in [*ACCEPTED, *(row[0] for row in REFUSED)]:
        assert selected_here(text) == selected_by_server(text), text


def test_the_server_agrees_on_generated_selectors(selected_by_server):
    rng = random.Random(0)
    outcomes = {text: selected_here(text) for text in (generate(rng) for _ in range(2000))}
    assert [text for text, ours in outcomes.items() if ours != selected_by_server(text)] == []
    assert sum(ours is None for ours in outcomes.values()) > 400
    assert sum(bool(ours) for ours in outcomes.values()) > 400


@given(st.text() | st.lists(st.sampled_from(KEYS + VALUES + NOISE)).map("".join), st.text())
def test_any_text_gives_a_working_selector_or_names_a_position(text, value):
    try:
        selector = parse_labels(text)
    except ValueError as error:
        assert int(re.findall(r"at position (\d+), expected", str(error))[-1]) <= len(text)
    else:
        assert selector.matches(dict.fromkeys(KEYS, value)) in (True, False)


@pytest.mark.parametrize(
    ("start", "piece", "end"),
    [
        ("", " ", "("),
        ("", "a", "-"),
        ("", "a.", "/b"),
        ("", "a=b,", "("),
        ("a in (", ",", "("),
        ("a in (", "b,", "("),
        ("a>", "9", ""),
    ],
)
def test_parsing_takes_linear_time(start, piece, end):
    def cost(repeats):
        text = start + piece * repeats + end
        began = time.thread_time()
        assert selected_here(text) is None
        return time.thread_time() - began

    # Twenty times the text would cost a quadratic parser 400 times as much.
    assert cost(40_000) < 100 * cost(2_000) + 0.02
