import numpy as np
import pytest
from numpy.testing import assert_array_equal

from octstream import InputError
from octstream.files.boundaries import COLUMNS, read_boundaries, write_table

PLANE = (np.arange(8)[:, None] * 10 + np.arange(4) + 5.25).astype(np.float32)
PLANE[2, 1] = PLANE[7, 2] = np.nan


@pytest.fixture
def read(tmp_path):
    def read(change=lambda text: text, planes=(PLANE,), depth=100, width=4):
        write_table(path := tmp_path / "eye.csv", COLUMNS, planes)
        changed = change(path.read_text())
        path.write_bytes(changed if isinstance(changed, bytes) else changed.encode())
        return read_boundaries(path, (len(planes), depth, width))

    return read


def cells(change):
    return lambda text: "\n".join(",".join(change(line.split(","))) for line in text.splitlines())


SAVED = {
    "as written": lambda text: text,
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": cells(lambda row: [f'"{cell.replace(".", ",")}"' for cell in row]),
    "tabs": lambda text: text.replace(",", "\t"),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "headings": lambda text: text.upper().replace("NFL_GCL_PX", " NFL/GCL (px) ").replace("ASCAN", "A-scan"),
    "title": lambda text: ("sep=,\nRétine; corrigée, ILM\n\n" + text).encode("cp1252"),
    "empty rows": lambda text: text.replace("\n", "\n,,,,,,,,,\n\n"),
    "columns reversed": cells(lambda row: row[::-1]),
    "rows reversed": lambda text: "\n".join([text.split()[0], *text.split()[:0:-1]]),
    "notes": cells(lambda row: ["note", *row, "", ""]),
    "no places": cells(lambda row: row[2:]),
    "#N/A": cells(lambda row: [cell or "#N/A" for cell in row]),
    "no trailing separator": lambda text: text.replace(",\n", "\n"),
    "three decimals": lambda text: text.replace(".25", ".250"),
}


@pytest.mark.parametrize("change", SAVED.values(), ids=SAVED)
def test_a_table_is_the_same_however_it_is_saved(read, change):
    assert_array_equal(read(change)[0], PLANE)


def test_a_stack_may_have_only_some_slices_and_a_retina_may_be_upside_down(read):
    planes = read(lambda text: "\n".join(line for line in text.split() if line[0] != "1"), (PLANE, PLANE, 90 - PLANE))
    assert list(planes) == [0, 2]
    assert_array_equal(planes[2], 90 - PLANE)


def test_thousands_are_read_where_they_cannot_be_decimals(read):
    assert read(lambda text: text.replace("75.25", '"1,075.25"'), depth=2000)[0][7, 0] == 1075.25
    with pytest.raises(InputError, match=r"1\.075, which is 1075 or 1\.075"):
        read(lambda text: text.replace("75.25", "1.075"), depth=2000)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("15.25", "26", r"line 2: nfl_gcl \(26\) and ipl_inl \(25.25\) cross at A-scan 0\."),
        ("16.25", "40", r"line 3: nfl_gcl \(40\) and inl_opl \(36.25\) cross at A-scan 1"),
        ("78.25", "313", "line 5: bruch is 313, outside the scan's rows 0 to 100"),
        (",5.25", ",-1", "line 2: ilm is -1, outside"),
        ("78.25", "inf", "bruch is inf, outside"),
        ("78.25", "7 Aug", "line 5: bruch is '7 Aug', which is no number"),
        (".", ",", "line 2: it has more cells than the header"),
        ("0,3,", "0,4,", "ascan is 4, and this scan's go from 0 to 3"),
        ("0,3,", "1,3,", "slice is 1"),
        ("0,3,", "0,2,", "line 5: A-scan 2 is already on line 4"),
        ("bruch_px", "brook", "no column bruch_px"),
        ("slice", "ILM", "two columns for ilm"),
        (",", " ", "no header"),
    ],
)
def test_a_fault_is_named_with_its_line(read, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(lambda text: text.replace(old, new))


def test_a_table_of_another_size_is_refused(read):
    with pytest.raises(InputError, match="no row for A-scan 4, 5"):
        read(width=6)
    with pytest.raises(InputError, match="no rows"):
        read(lambda text: text.split()[0])
    with pytest.raises(InputError, match="needs the columns slice and ascan"):
        read(cells(lambda row: row[1:]), (PLANE, PLANE))
