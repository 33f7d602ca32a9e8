"""Which cells and rows of a file become data, and where the user is asked."""

import io
import re
import zipfile
from functools import partial

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from talweg.cli.tables import ReadOptions, read_table

X, Y = [1, 2, 3, 4, 5, 6, 7, 8], [3.5, 5.25, 7, 9.5, 11, 13.75, 15, 17.5]
POINTS = list(zip(X, Y))


def rows(form="s{0},{0},{1}", at=slice(None)):
    return "".join(form.format(x, y) + "\n" for x, y in POINTS[at])


PLAIN, NAMED = "x,y\n" + rows("{},{}"), "id,x,y\n" + rows()
NUMBERED = "no,id,x,y\n" + rows("{0},s{0},{0},{1}")
FIRST, SECOND = "id,x,y\n" + rows(at=slice(4)), rows(at=slice(4, None))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "data"

    def points(content, mentioned="y ~ a + b*x", **options):
        if isinstance(content, openpyxl.Workbook):
            content.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        for key in {"skip", "keep"} & {*options}:
            options[key] = partial(np.isin, test_elements=options[key])
        table = read_table(str(path), ReadOptions(mentioned, **options))
        has_gap = table.has_gap(["x", "y"])
        account = table.report_rows(has_gap)["table"]
        spans = [account["used"], *account["left_out"].values()]
        told = [i for some in spans for first, last in some for i in range(first, last + 1)]
        assert sorted([*told, account["header_row"]]) == list(range(1, len(told) + 2))
        return list(zip(table["x"][~has_gap], table["y"][~has_gap]))

    return points


SAME = {
    "total in the second column": NUMBERED + ",Total,36,82.5\n",
    "total in the last column": "x,y,id\n" + rows("{},{},s") + "36,82.5,TOTAL:\n",
    "total that lacks a number": NAMED + "Total,,70\n",
    "total with more words": NAMED + "Total (all runs),36,82.5\n",
    "statistics": NAMED + "\nMean,4.5,10.3\nSD,2.45,4.92\nn,8,8\nMin,1,3.5\nMax,8,17.5\n",
    "statistics in any order": NAMED + "n,8,8\nSEM,0.87,1.74\nStd. dev.,2.45,4.92\nsum,36,82.5\n",
    "statistics in place of x": PLAIN + "Mean,10.3\nSD,4.92\nn,8\nCV,47\n",
    "extremes alone": NAMED + "MIN,1,3.5\nMAX,8,17.5\n",
    "statistics under a title": NAMED + "\nSummary\nmedian,4.5,10.25\ncount,8,8\n",
    "subtotals": FIRST + "Subtotal,10,25.25\n" + SECOND + "Subtotal,26,57.25\nTotal,36,82.5\n",
    "named subtotals": FIRST + "A total,10,25.25\n\n" + SECOND + "B total,26,57.25\n",
    "means of groups": FIRST
    + "Mean,2.5,6.3\nSD,1.3,2.6\n"
    + SECOND
    + "Mean,6.5,14.3\nSD,1.3,2.7\n",
    "footnotes": PLAIN + "\n* by hand, twice, at noon\nSource: the lab\n",
    "footnote below labels": NAMED + "* measured twice\n",
    "units": "id,x,y\n,min,mV\n" + rows(),
    "two rows of units": "x,y\ntime,signal\n(s),(mV)\n" + rows("{},{}"),
    "group names above": "Input,Output\nx,y\n" + rows("{},{}"),
    "labels like statistics": NAMED.replace("s2", "Max").replace("s4", "N").replace("s6", "SD"),
    "a count after such labels": NAMED.replace("s2", "N") + "Mean,4.5,10.3\nn,8,8\n",
    "other spreads": NAMED
    + "\nVar,6,24.2\nσ,2.29,4.6\nRange,7,14\nRSD (%),54.4,47.7\nCount (n),8,8\n",
    "a list beside the table": "x,y,name,value\n"
    + rows("{},{},,", slice(7))
    + "8,17.5,Mean,10.3\n",
    "a first label that differs": NAMED.replace("s1", "blank"),
    "no last remark": "x,y,note\n" + rows("{},{},n/a", slice(1)) + rows("{},{},ok", slice(1, None)),
    "a last error left off": "x,y,err\n" + rows("{},{},0.1", slice(7)) + "8,17.5\n",
    "a number in a cell of two lines": "x,y,note\n" + rows('{},{},"rinsed, 2\nagain"'),
    "wells": "id,x,y\n"
    + rows("A{0},{0},{1}", slice(4))
    + rows("B{0},{0},{1}", slice(4, 7))
    + "C1,8,17.5\n",
    "blocks of data": FIRST + "\n" + SECOND,
    "a remark like a title": "x,y,note\n" + rows("{},{},").replace("7,\n", "7,mean of two\n"),
    "many comments": "x,y\n" + rows("# a\n# b\n{},{}"),
    "a grade": "id,x,y\n" + rows("average,{},{}").replace("average", "good", 3),
    "a unit in each row": "x,y,unit\n" + rows("{},{},min"),
    "all labels with a hash": "id,x,y\n# by hand\n" + rows("#{0},{0},{1}"),
    "a hash as a name": "#,x,y\n" + rows("{0},{0},{1}"),
    "numbers made a comment": PLAIN + "#9,99\n%10,99\n// 11,99\n",
    "a commented header": "# made today\n#x,y\n" + rows("{},{}"),
    "inch marks": "id,x,y\n" + rows('{0}" pipe,{0},{1}'),
    "quoted inch marks": "id,x,y\n" + rows('"{0}"" pipe, 2",{0},{1}'),
    "lines in a cell": "id,x,y\n" + rows('"one,\ntwo, and\nthree",{},{}'),
    "lines in a name": '"long\ntitle"\n"my\nid",x,y\n' + rows(),
    "a remark left off": "x,y,note\n" + rows("{},{}").replace("3.5\n", "3.5,odd\n", 1),
    "gaps in a last column": "id,x,y,z\n" + rows('"a, b",{},{},').replace("7,\n", "7,1\n"),
    "a cut last row": NAMED + "s9,9",
    "empty columns": ",x,,y,\n" + rows(",{},,{},"),
    "separator line": "sep=;\n" + NAMED.replace(",", ";"),
    "NUL": "id,x,y\n" + rows("s\0,{},{}\0"),
}


@pytest.mark.parametrize("name", SAME)
def test_only_the_data_are_read(read, name):
    assert read(SAME[name]) == POINTS


DITTOS = "id,x,y\nsteel,1,3.5\n" + rows('",{},{}', slice(1, 7)) + "steel,8,17.5\n"
SKIP, KEEP = {"skip": range(10, 99)}, {"keep": [9]}
PEOPLE = "id,x,y\n" + "".join(f"{name},{x},{y}\n" for name, (x, y) in zip("ABCDEFGH", POINTS))
ASKED = {
    "a stale total": (NAMED + "Total,30,70\nSD,2,5\n* by hand\n", "rows 10-11: 'Total'", SKIP),
    "a last label like a title": (NAMED.replace("s8", "Min"), "row 9: 'Min'", KEEP),
    "a last grade": ("x,y,z\n" + rows("{},{},good", slice(7)) + "8,17.5,average\n", "row 9", KEEP),
    "quartiles": (NAMED + "Q1,2.75,6.6\nQ3,6.25,14.1\n", "rows 10-11: 'Q1' is unlike", SKIP),
    "a lone remark": ("x,y,z\n" + rows("{},{},") + "2,3,Stabw\n", "row 10: 'Stabw'", SKIP),
    "a mean among names": (PEOPLE + "Mittel,4.5,10.3\nStabw,2.45,4.92\n", "row 10", SKIP),
    "a total above names": (PEOPLE.replace("A,", "Alle,36,82.5\nA,"), "row 2", {"skip": [2]}),
    "rows made comments": (NAMED + "#s9,9,99\n% s10,10,99\n", "rows 10-11: '#s9'", SKIP),
    "a hash among numbers": ("no,x,y\n" + rows("{0},{0},{1}").replace("8,8", "#8,8"), "#8", KEEP),
    "label with a hash": (NAMED.replace("s8", "#8"), "row 9: '#8'", KEEP),
    "dittos": (DITTOS, "row 3: quotation marks", {"quotes": "text"}),
    "an odd ditto": (NAMED.replace("s5", '"'), "row 6 is never closed", {"quotes": "text"}),
    "last dittos": ("x,y,id\n" + rows('{},{},"'), "row 2: quot", {"quotes": "text"}),
    "dittos side by side": ("a,b,x,y\n" + rows('",",{},{}'), "quot", {"quotes": "text"}),
    "stray quotes": (NAMED.replace("s2", '"big').replace("s5", '5"'), "row 3", {"quotes": "text"}),
    "a row in a cell": (NAMED.replace("s2", '"see\n1, 2"'), "row 3: quot", {"quotes": "csv"}),
    "sums without a title": (PLAIN + "36,82.5\n", "row 10: its numbers are the sums", SKIP),
    "means without a title": (PLAIN + "\n4.5,10.3\n", "row 11: set apart", SKIP),
    "unknown statistics": (NAMED + "Mean,4.5,10.3\nSkew,0,0.1\nKurt,1,1\n", "rows 11-12", SKIP),
    "one among known ones": (NAMED + "Mean,4.5,10.3\nSkew,0,0.1\nMax,8,17.5\n", "row 11", SKIP),
    "stale subtotals": (
        FIRST + "Sum,4,20\n" + SECOND + "Sum,8,50\n",
        "rows 6, 11",
        {"skip": [6, 11]},
    ),
    "total in German": (NUMBERED + "9,Gesamt,36,82.5\n", "--skip 10", SKIP),
    "subtotal without a title": (FIRST + ",10,25.25\n" + SECOND, "row 6", {"skip": range(6, 7)}),
    "a total that is none": (NAMED.replace("s3", "Total"), "row 4", {"keep": range(4, 5)}),
    "total on top": ("id,x,y\nTotal,36,82.5\n" + rows(), "row 2", {"skip": range(2, 3)}),
    "a second table": (PLAIN + "\nx,y\n" + rows("{},1{}") * 3, "--skip 11-", SKIP),
    "a wider second table": (PLAIN + "\nx,y,z\n" + rows("{},1{},1") * 3, "11", SKIP),
    "another table": (NAMED + "\nid,p,q\n" + rows(), "--skip 11-", SKIP),
    "a first table": ("x,y\n1,2\n2,9\n\n" + PLAIN, "row 5", {"skip": range(1, 5)}),
    "a header again": (FIRST + "id,x,y\n" + SECOND, "--skip 6,", {"skip": range(6, 7)}),
    "a long row": (NAMED + "s9,9,1,000\n", "row 10: there are more", SKIP),
    "thousands in a gap": (
        "x,y,z\n" + rows("{},{},") + "9,1,000,\n",
        "row 10: there are more",
        SKIP,
    ),
    "a short row": ("id,x,y,z\n" + rows("1,{},{},1") + "9,19,1\n", "row 10: there are fewer", SKIP),
}


@pytest.mark.parametrize("name", ASKED)
def test_what_is_in_doubt_is_asked_and_an_option_settles_it(read, name):
    content, message, options = ASKED[name]
    with pytest.raises(ValueError, match=re.escape(message)):
        read(content)
    assert read(content, **options) == POINTS


@pytest.mark.parametrize("x", [[0, 1, 2, 3], [1, 2, 3], [2**k for k in range(14)], [5, 5, 5, 5]])
def test_a_series_is_no_total(read, x):
    assert len(read("x,y\n" + "".join(f"{i},{2 * i}\n" for i in x))) == len(x)


@pytest.mark.parametrize(
    "points",
    [
        [(-1, 4.1), (1, 8), (-1, 3.9), (1, 8.2), (0, 6.05)],
        [(1, 0.11), (2, 0.2), (5, 0.52), (12, 1.2), (20, 2.03)],
    ],
)
def test_a_plain_row_is_data_though_it_equals_a_mean_or_a_sum(read, points):
    assert read("x,y\n" + "".join(f"{x},{y}\n" for x, y in points)) == points


def test_a_word_for_a_statistic_is_a_label_in_a_column_that_is_named(read):
    assert read(NAMED.replace("s8", "average"), "y ~ a + b*x id") == POINTS


def column(separator, cells, x="{}"):
    quoted = (f'"{cell}"' if separator in cell else cell for cell in cells.split("|"))
    return f"x{separator}y\n" + "".join(
        f"{x.format(i)}{separator}{cell}\n" for i, cell in enumerate(quoted)
    )


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " "])
@pytest.mark.parametrize(("grouping", "mark"), [",.", ".,"])
def test_thousands_or_decimals_are_asked(read, separator, grouping, mark):
    content = column(separator, "500|750|1_000|1_250".replace("_", grouping))
    with pytest.raises(ValueError, match=r"row 4, column 'y'.*'1.000'.*--decimal"):
        read(content)
    assert [y for _, y in read(content, decimal=mark)] == [500, 750, 1000, 1250]
    assert [y for _, y in read(content, decimal=grouping)] == [500, 750, 1, 1.25]


@pytest.mark.parametrize(
    ("content", "y"),
    [
        (column(",", "251|753|1.011"), None),
        (column("\t", "251|753|1,011", "{},5"), None),
        (column(",", "1.125|2|3.5"), [1.125, 2, 3.5]),
        (column("\t", "1.250|2.500|3.750"), [1.25, 2.5, 3.75]),
        (column(";", "1,250|2,500|3,750", "{},5"), [1.25, 2.5, 3.75]),
        (column(";", "1,250|0,500|3"), [1.25, 0.5, 3]),
        (column(";", "1.250|2,5|3"), [1250, 2.5, 3]),
        (column(",", "1,250|1,000,000|3"), [1250, 1e6, 3]),
        (column(";", "500|1 000|1'250|1\u202f500,5"), [500, 1000, 1250, 1500.5]),
        (column(";", "1.5|2.5|3.5", "{},5"), [1.5, 2.5, 3.5]),
        (column(";", "1,250|2,500|3,750"), [1.25, 2.5, 3.75]),
        (column(";", "1.250|2.500|3.750"), None),
        (column("\t", "500|750|1.125"), None),
        (column("\t", "1,250|2,500|3,750", "{}.5"), None),
        (column(";", "500|750|1,000", "{},5"), None),
        (column("\t", "500||750|1.000"), None),
        (column("\t", "500||750"), [500, 750]),
        (column("\t", "7|" * 500 + "1.000"), None),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_the_evidence_for_a_decimal_mark(read, content, y):
    if y:
        assert [value for _, value in read(content)] == y
    else:
        with pytest.raises(ValueError, match="decimals or thousands"):
            read(content)


def test_a_long_file_that_ends_otherwise_than_it_begins(read):
    x = np.arange(300_000)
    content = "x,y\n" + "".join(f"{i},{i % 7}.5\n" for i in x) + '-1,"1,000.5"\n-2,n/a\nSum,1\n'
    np.testing.assert_array_equal(read(content), [*zip(x, x % 7 + 0.5), (-1, 1000.5)])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.text('ab ",;\n', min_size=1, max_size=5), min_size=8, max_size=8),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_any_quoted_labels_leave_the_numbers_alone(read, labels, separator, end):
    quoted = ['"a' + label.replace('"', '""') + '"' for label in [*labels[:-1], labels[0]]]
    lines = [("id", "x", "y"), *zip(quoted, X, Y)]
    assert read(end.join(separator.join(map(str, line)) for line in lines)) == POINTS


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, lines in sheets.items():
        page = book.create_sheet(name)
        for line in lines:
            page.append(line)
    return book


TABLE, OTHER = [("x", "y"), *POINTS], [("x", "y"), *zip(X, X)]


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(read, state, capsys):
    book = workbook(old=OTHER, new=TABLE)
    book["old"].sheet_state, book.active = state, 1
    assert read(book) == POINTS and "sheet 'new'" in capsys.readouterr().err
    assert read(book, sheet="old") == OTHER[1:]
    book["new"].delete_rows(1, 9)
    with pytest.raises(ValueError, match=r"'old'.* hidden"):
        read(book)


def test_several_sheets_that_fit_are_asked(read):
    book = workbook(one=OTHER, two=TABLE, fit=[("a", "b"), (1, 2)])
    with pytest.raises(ValueError, match=r"\['one', 'two'\].*--sheet"):
        read(book)
    assert read(book, sheet="two") == POINTS
    with pytest.raises(ValueError, match="Did you mean 'two'"):
        read(book, sheet="twoo")


def test_a_sheet_without_the_response_is_no_rival(read):
    assert read(workbook(fit=[("a", "b"), (1, 2)], data=TABLE)) == POINTS


def test_statistics_with_their_titles_beside_the_table(read):
    assert read(workbook(data=[*TABLE, (), (1, 3.5, "Min"), (8, 17.5, None, "Max")])) == POINTS


def test_a_point_that_is_merged_downwards_counts_once(read):
    book = workbook(data=[("x", "y", "note"), POINTS[0], (None, None, "odd"), *POINTS[1:]])
    book["data"].merge_cells("A2:A3")
    book["data"].merge_cells("B2:B3")
    assert read(book) == POINTS


@pytest.mark.parametrize("how", [("hidden", True), ("height", 0)])
def test_hidden_rows_are_asked(read, how):
    book = workbook(data=TABLE)
    setattr(book["data"].row_dimensions[3], *how)
    with pytest.raises(ValueError, match=r"row 3.*--hidden-rows"):
        read(book)
    assert read(book, hidden_rows="keep") == POINTS
    assert read(book, hidden_rows="skip") == POINTS[:1] + POINTS[2:]


def test_merged_cells_error_cells_and_notes_beside_the_table(read):
    book = workbook(data=[("Run 3",), ("x", "y"), (1, 3, None, "odd"), (None, 4), (2, "#DIV/0!")])
    for line in [(3, 7), (4, 9), (5, 12)]:
        book["data"].append(line)
    book["data"].merge_cells("A1:B1")
    book["data"].merge_cells("A3:A4")
    assert read(book) == [(1, 3), (1, 4), (3, 7), (4, 9), (5, 12)]


def test_numbers_of_a_workbook_say_nothing_of_its_text(read):
    assert read(workbook(data=[("x", "y"), (1, 500), (2, 1.125), (3, "2,5")]))[1:] == [
        (2, 1.125),
        (3, 2.5),
    ]
    with pytest.raises(ValueError, match="decimals or thousands"):
        read(workbook(data=[("x", "y"), (1, 0.5), (2, 1.125), (3, "1,250")]))
    with pytest.raises(ValueError, match="decimals or thousands"):
        read(workbook(data=[("x", "y"), (1, 500), (2, 750), (3, "1.010")]))


def saved(book, value):
    """Return the workbook with `value` saved for each formula."""
    book.save(plain := io.BytesIO())
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % value, old.read(name)))
    return result.getvalue()


def test_a_formula_needs_its_value_if_its_column_is_used(read):
    book = workbook(data=[*TABLE, (9, "=A10*2"), ("=A10+1", "=B10")])
    for content in (book, saved(book, 0)):
        with pytest.raises(ValueError, match=r"row 1[01], .* no saved value"):
            read(content)
    assert read(saved(book, 18)) == [*POINTS, (9, 18), (18, 18)]
    beside = [("x", "y", "z"), *((x, y, "=1") for x, y in POINTS), ("Total", "=SUM(B2:B9)")]
    assert read(workbook(data=beside)) == POINTS
