import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aneext import InputError
from aneext.llm._pieces import StopStrings


def test_only_a_possible_start_is_held_back():
    stops = StopStrings("END")
    assert [stops.feed(piece) for piece in ("the E", "N", "d, E")] == ["the ", "", "ENd, "]
    assert (stops.found, stops.flush(), stops.flush()) == (False, "E", "")


def test_nothing_follows_a_stop():
    stops = StopStrings(iter(["\n\n", "END"]))
    assert [stops.feed(piece) for piece in ("a\n", "\nb", "c")] == ["a", "", ""]
    assert (stops.found, stops.flush()) == (True, "")


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.text("abé", min_size=1, max_size=4), max_size=3),
    st.lists(st.text("abé", max_size=5), max_size=8),
)
def test_the_division_into_pieces_does_not_matter(strings, pieces):
    text = "".join(pieces)
    cuts = (
        start
        for end in range(len(text) + 1)
        for start in range(end)
        if text[start:end] in strings  # The first to end, and then the longest.
    )
    cut = next(cuts, None)
    stops = StopStrings(strings)
    assert "".join(map(stops.feed, pieces)) + stops.flush() == text[:cut]
    assert stops.found == (cut is not None)


@pytest.mark.parametrize("stop", ["", ["a", ""], [1], 1, b"a", b""])
def test_a_stop_must_be_text(stop):
    with pytest.raises(InputError, match="a stop must be a non-empty string"):
        StopStrings(stop)
