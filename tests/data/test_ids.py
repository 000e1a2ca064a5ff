from seqrec_cli.data.dataset import Texts
from seqrec_cli.data.ids import respelt


def test_an_exact_spelling_comes_before_the_float_twin():
    known = Texts.of(["1", "1.0", "2.0", "3", "4.5", "7"])
    asked = ["1", "1.0", "2", "3.0", "4", "007", "07.0", "7.00"]
    assert [respelt(text, known) for text in asked] == [0, 1, 2, 3, None, None, None, None]
