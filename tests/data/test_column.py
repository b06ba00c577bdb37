"""Sparse columns against a dict."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from palate.data import filters
from palate.data.attributes import Attributes


@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 1, 2, 900, 3000, 3001, 90_000]),
            st.sampled_from([None, 0, 1, 2, 90]),  # tags, or None to erase the row
            st.booleans(),
        ),
        max_size=15,
    )
)
def test_sparse_columns_agree_with_a_dict(changes):
    attributes, expected, rows = Attributes(), {}, np.array([90_000, 2, 3001, 0, 900, 1, 3000])
    for turn, (row, tags, reload) in enumerate(changes):
        if tags is None:
            attributes.erase(row)
            expected.pop(row, None)
        else:
            cells = {
                "tags": [f"t{turn + n}" for n in range(tags)],
                "vector": [turn, 0.5][: 2 * tags],
            }
            attributes.setting(np.array([row]), {name: [cell] for name, cell in cells.items()})()
            expected |= {row: cells} if tags else {}
        attributes = attributes.copy() if reload else attributes
    for name, column in attributes.columns.items():
        cells = [expected[row][name] if row in expected else [] for row in rows]
        places, values = column.entries(rows)
        values = values if column.labels is None else np.take(column.labels.ids, values)
        assert [column.cell(row) for row in rows] == cells
        assert [values[places == place].ravel().tolist() for place in range(len(rows))] == cells
    if expected:
        matching = ~filters.matching(attributes, {"tags": {"not": "t14"}}, 90_001).mask
        assert set(np.flatnonzero(matching)) == {
            row for row in expected if "t14" in expected[row]["tags"]
        }
