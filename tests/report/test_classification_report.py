"""The tables and text of a classification report."""

import numpy as np
import pytest

from gazenet.report.classification import add_confusion
from gazenet.report.page import Report


@pytest.mark.parametrize(
    ("tested_class_count", "expected"),
    [
        (1, []),
        (5, ["Easiest: a (100%), b (95%). Hardest: e (80%), d (85%)."]),
        (
            12,
            [
                "Easiest: a (100%), b (95%), c (90%), d (85%), e (80%). "
                "Hardest: l (45%), k (50%), j (55%), i (60%), h (65%)."
            ],
        ),
    ],
)
def test_add_confusion_lists_no_class_as_both_easiest_and_hardest(tested_class_count, expected):
    counts = np.zeros((12, 12), int)
    for index in range(tested_class_count):
        counts[index, 0] = index
        counts[index, index] = 20 - index
    report = Report("title")
    add_confusion(report, "row", counts, list("abcdefghijkl"))
    assert [block["text"] for block in report.blocks if block["kind"] == "text"] == expected
