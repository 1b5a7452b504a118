import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smoothjax as sj
from smoothjax.results import read_log

LOG = (
    "idx\tlabel\tpredict\tradius\tcorrect\ttime\n"
    "0\t3\t3\t0.486\t1\t0:00:13.736080\n"
    "20\t7\t-1\t0.0\t0\t16.6\n"
    "1000\t1\t4\t1.25\t0\t17.2\n"
    "1020\t0\t0\t5.2e-05\t1\t17.2\n"
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "log.tsv"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path)

    return load


@given(
    delimiter=st.sampled_from("\t,;"),
    comma=st.booleans(),
    words=st.booleans(),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    case=st.sampled_from([str, str.upper, str.title]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.booleans(),
    blanks=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_however_a_spreadsheet_saves_it(
    read, delimiter, comma, words, ending, case, encoding, title, blanks, quoting
):
    header, *rows = (line.split("\t") for line in LOG.splitlines())
    for row in rows:
        row[3] = row[3].replace(".", ",") if comma else row[3]
        row[4] = ("FALSE", "TRUE")[int(row[4])] if words else row[4]
    table = [["Résultats, run 1"]] * title + [list(map(case, header)), *[[""] * 6] * blanks, *rows]
    csv.writer(
        text := io.StringIO(), delimiter=delimiter, lineterminator=ending, quoting=quoting
    ).writerows(table)
    log = read(text.getvalue().encode(encoding))
    assert log["radius"].tolist() == [0.486, 0, 1.25, 5.2e-5]
    assert (log["idx"].tolist(), log["correct"].tolist()) == ([0, 20, 1000, 1020], [1, 0, 0, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LOG + "20\t7\t7\t0.5\t1\t1\n", "line 6: idx is '20', a duplicate"),
        (LOG.replace("0.486", "nan"), "line 2: radius is 'nan'"),
        (LOG.replace("0.486", "inf"), "line 2: radius"),
        (LOG.replace("0.486", "-0.4"), "line 2: radius"),
        (LOG.replace("0.486", ""), "line 2: radius"),
        (LOG.replace("0.486", "0,486"), "decimal points"),
        (LOG.replace("1000", "#N/A"), "line 4: idx"),
        (LOG.replace("1000", "1.000"), "line 4: idx"),
        (LOG.replace("1.25\t0", "1.25\t1"), "line 4: correct.*at odds"),
        (LOG.replace("\t0\t16.6", ""), "line 3: 4 fields"),
        (LOG.replace("predict", "guess"), "columns predict"),
        ("", "empty"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_what_cannot_be_trusted_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@given(st.integers(LOG.index("1020") + 1, len(LOG) - 1))
def test_a_cut_off_last_line_is_never_counted_silently(read, length):
    with pytest.warns(sj.SmoothjaxWarning, match="line 5.*cut off"):
        log = read(LOG[:length])
    whole = length > LOG.rindex("\t") + 1
    assert (len(log), log.finished) == ((4, None) if whole else (3, False))


@pytest.mark.filterwarnings("ignore::smoothjax.SmoothjaxWarning")
@given(st.integers(0, len(LOG)), st.binary(max_size=6))
def test_any_damage_gives_sane_columns_or_a_value_error(read, position, junk):
    try:
        log = read(LOG[:position].encode() + junk + LOG[position + 1 :].encode())
    except ValueError as error:
        assert "log.tsv" in str(error)
    else:
        assert len(set(log["idx"])) == len(log)
        assert np.isfinite(log.columns.get("radius", 0)).all()
