import io
import json

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from jaxhpo.data import Encoding, from_path, from_table, limits
from jaxhpo.errors import InputError

rng = np.random.default_rng(0)
HOUSES = pd.DataFrame(
    {
        "area": np.where(np.arange(40) % 9 == 1, np.nan, rng.uniform(20, 3000, 40).round(1)),
        "city": rng.choice(["Köln", "New York", "Paris, TX", None], 40),
        "sold": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 600, 40), "D"),
        "garden": rng.choice([True, False], 40),
        "price": rng.uniform(1e3, 9e5, 40).round(2),
    }
)
CLEAN = HOUSES.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines()


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def as_bytes(write, **options):
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def everything(dataset):
    return dataset.take(range(len(dataset)))


def one_column(cells, delimiter="\t"):
    """Return a file whose column `a` has `cells`, repeated to at least 12 rows."""
    cells = list(cells) * -(-12 // len(cells))
    return "".join([f"a{delimiter}y\n", *(f"{c}{delimiter}{n % 2}\n" for n, c in enumerate(cells))])


def stored_values(dataset):
    numbers = everything(dataset)[0]["numbers"][:, 0].astype(float)
    return numbers + dataset.encoding.features.columns[0].origin


FORMS = {
    "clean.csv": CLEAN,
    "european.csv": HOUSES.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "american.tsv": HOUSES.to_csv(index=False, sep="\t", date_format="%m/%d/%y"),
    "worded.txt": HOUSES.to_csv(index=False, sep="|", date_format="%d %b %Y", na_rep="NA"),
    "windows.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "title.csv": "Price, by house\nTarget,price,,,\n\n" + CLEAN,
    "gaps.csv": "\n".join([HEADER, "", *LINES[:5], ",,,,", "  ", HEADER, *LINES[5:], ",,"]),
    "footer.csv": CLEAN + "Total,,,,18000000\nSource: the land registry\n",
    "padded.csv": CLEAN + "Total:,,,,18000000\n,,,,\n# checked,,\n",
    "capitals.csv": "\n".join([HEADER.upper().replace(",", " , "), *LINES]),
    "trailing.csv": "\n".join([HEADER, *(line + "," for line in LINES)]),
    "indexed.csv": HOUSES.to_csv(),
    "spellings.csv": CLEAN.replace("Köln", "KO\u0308LN", 1).replace("w Y", "w\u00a0Y", 1),
    "table.parquet": lambda: as_bytes(HOUSES.set_axis(np.arange(40) ** 2).to_parquet),
    "table.xlsx": lambda: as_bytes(HOUSES.to_excel, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_file_gives_the_data_frames_rows(saved, name):
    path = saved(FORMS[name]() if callable(FORMS[name]) else FORMS[name], name)
    clean, dataset = from_table(HOUSES, "price"), from_path(path, "price")
    np.testing.assert_equal(everything(dataset), everything(clean))
    assert dataset.spec == clean.spec
    np.testing.assert_equal(clean.encoding.store(path), everything(clean)[0])


def test_inputs_match_scikit_learn_fitted_on_the_training_rows():
    table = HOUSES[["area", "city", "price"]].copy()
    table.loc[35, ["area", "city"]] = [1e6, "Zürich"]  # what training must not learn of
    dataset = from_table(table, "price")
    train = np.arange(30)
    inputs = jax.jit(dataset.encoding.inputs)(dataset.statistics(train), everything(dataset)[0])
    area, city = table[["area"]].to_numpy(), table[["city"]].fillna("").to_numpy()
    filled, flags = SimpleImputer(add_indicator=True).fit(area[train]).transform(area).T
    scaled = (filled - np.nanmean(area[train])) / np.nanstd(area[train])
    one_hot = OneHotEncoder(handle_unknown="ignore").fit(city[train]).transform(city).toarray()
    expected = np.column_stack([scaled, flags, one_hot, np.zeros(40)])
    np.testing.assert_allclose(inputs, expected, rtol=1e-5, atol=1e-5)
    assert dataset.spec.input_shape == (7,)


def test_what_never_varied_in_training_stays_at_zero():
    table = pd.DataFrame({"a": [0.1] * 18 + [900, np.nan], "b": [np.nan] * 18 + [5, 6]})
    dataset = from_table(table.assign(y=[0, 1] * 10), "y")
    inputs = dataset.encoding.inputs(dataset.statistics(range(18)), dataset.take([18])[0])
    assert not np.any(inputs)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "7"], [1234.5, 7]),
        (["1.234,5", "7"], [1234.5, 7]),
        (["1\u00a0234,5", "1 000"], [1234.5, 1000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["$1,200.50", "-$3", "($4)", "5"], [1200.5, -3, -4, 5]),
        (["\u22122", "3-", "+4", "1e3"], [-2, -3, 4, 1000]),
        (["12,5 %", "50%"], [0.125, 0.5]),
        (["12 kg", "3.5kg"], [12, 3.5]),
        (["TRUE", "false"], [1, 0]),
        (["4", "n/a", "-", "?", "#DIV/0!", "5"], [4, *[np.nan] * 4, 5]),
        (["1700000001", "1700000002"], [1700000001, 1700000002]),
        (["1970-01-03", "1970-01-01T12:00:00"], [2, 0.5]),
        (["1970-01-02 02:00+02:00", "1970-01-03 00:00Z"], [1, 2]),
        (["01/02/1970", "13/01/1970"], [31, 12]),
        (["01/02/1970", "01/13/1970 6:00 PM"], [1, 12.75]),
        (["01.02.1970", "1970-01-02", "Jan 5, 1970"], [31, 1, 4]),
        (["6:00", "18:00:00"], [0.25, 0.75]),
    ],
)
def test_numbers_and_dates_as_people_write_them(saved, cells, values):
    found = stored_values(from_table(saved(one_column(cells)), "y"))[: len(values)]
    np.testing.assert_allclose(found, values, atol=1e-3, rtol=0)


def test_another_column_or_an_option_settles_what_is_ambiguous(saved):
    rows = "1.234;0,5;a\n2.500;1,5;b\n" * 6
    assert stored_values(from_table(saved("n;m;y\n" + rows), "y"))[0] == 1234
    path = saved(one_column(["1.234", "2.500"], ";"))
    assert stored_values(from_table(path, "y", decimal=","))[0] == 1234
    assert stored_values(from_table(path, "y", decimal="."))[0] == pytest.approx(1.234)
    path = saved(one_column(["01/02/1970", "03/02/1970"]))
    dataset = from_table(path, "y", dayfirst=True)
    assert stored_values(dataset)[0] == 31
    np.testing.assert_equal(dataset.encoding.store(path), everything(dataset)[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (one_column(["1.234", "2.500"], ";"), r"'1.234' in row 1 .* decimal="),
        (one_column(["7", "1,234"]), r"'1,234' in row 2 .* decimal="),
        (one_column([*range(30), "about 5"]), "'about 5' in row 31 .* not a number"),
        (one_column([*range(30), *["unknown"] * 70]), "'unknown' in row 31"),
        (one_column([*(f"{n} kg" for n in range(20)), "300 g"]), "'300 g' in row 21"),
        (one_column([*(n + 0.5 for n in range(20)), "2,5"]), "'2,5' in row 21"),
        (one_column(["1", "inf"]), "infinite"),
        (one_column(["01/02/2024", "03/04/2024"]), "dayfirst=True"),
        (one_column(["13/02/2024", "14/02/2024", "02/13/2024"]), "row 3 .* the other way"),
        (one_column(["2024-01-01", "2024-02-30"]), "'2024-02-30' in row 2"),
        ("a,y\n1,0\n2,1,3\n4,0\n", "3 cells, but the header has 2"),
        ('a,y\n1,x\n2,"z\n3,x\n4,z\n', "unclosed quote"),
        ("a,a,y\n1,2,3\n", "two columns called 'a'"),
        ("a;yy\n1,5;0\n2,5;1\n", "Unknown column 'y'. Did you mean 'yy'"),
        ("a,y\n1,EU\n2,NA\n", "classes="),
        ("a,y\n1,\n2,\n", "'y' is empty"),
        ("a,y\n1,2024-01-01\n", "holds dates"),
        ("a,y\n" + "".join(f"{n},name {n}\n" for n in range(30)), "right column"),
        ("id,y\n" + "".join(f"{n},{n % 2}\n" for n in range(30)), "No column is left"),
        ("a,y\n", "no rows"),
        ("a,y", "no rows"),
        ("", "is empty"),
        ("a,y\nKöln,1\n".encode("cp1252"), "not utf-8 text"),
        (("a,y\n" + "Bonn,1\n" * 3000 + "Köln,0\n").encode("cp1252"), "not utf-8 text"),
    ],
    ids=range(24),
)
def test_an_unclear_file_gets_a_message_with_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        from_table(saved(content), "y")


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
def test_a_damaged_file_is_named(saved, name):
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        from_table(saved(b"PK\x03\x04 and no more", name), "y")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding_is_used(saved, encoding):
    dataset = from_table(saved(CLEAN.encode(encoding)), "price", encoding=encoding)
    np.testing.assert_equal(everything(dataset), everything(from_table(HOUSES, "price")))
    np.testing.assert_equal(dataset.encoding.store(HOUSES), everything(dataset)[0])


def test_a_file_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_BYTES", 100)
    with pytest.raises(InputError, match="the limit"):
        from_table(saved(CLEAN), "price")


def test_ids_are_left_out_and_wide_text_is_capped():
    rows = np.arange(1000)
    table = pd.DataFrame(
        {
            "PassengerId": rows,
            "name": [f"person {row}" for row in rows],
            "ticket": [f"PC {row}" if row % 4 == 0 else str(row) for row in rows],
            "blank": None,
            "x": rows,
            "street": [f"street {row % 200}" for row in rows],
            "children": np.array(["0", "1", "2", "3+"])[rows % 4],
            "zip": rows % 3,
            "y": rows % 2,
        }
    )
    dataset = from_table(table, "y", categorical=["ZIP"])
    assert dataset.spec.input_shape == (1 + 64 + 4 + 3,)
    for name in ("PassengerId", "name", "ticket", "blank", "street", "children"):
        assert repr(name) in repr(dataset)
    assert from_table(table, "y", ignore=["street", "children"]).spec.input_shape == (2,)


@pytest.mark.parametrize(
    ("cells", "options", "classes"),
    [
        (["yes", "no", "Yes", "yes"], {}, ("no", "yes")),
        (["AA", "Aa", "aa", "None"], {}, ("AA", "Aa", "None", "aa")),
        (["EU", "NA"], {"classes": ["NA", "EU"]}, ("NA", "EU")),
        (["-1", "0", "1.0"], {}, (-1, 0, 1)),
        (["TRUE", "FALSE"], {}, (False, True)),
        (["1", "2", "3+", "4"], {"kind": "classes"}, ("1", "2", "3+", "4")),
        (["1", "2", "3"], {"kind": "regression"}, None),
        (["0.5", "1"], {}, None),
        ([str(1000 * n) for n in range(12)], {}, None),
    ],
)
def test_the_kind_of_target(saved, cells, options, classes):
    path = saved("a,y\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells * 5)))
    assert repr(from_table(path, "y", **options).encoding.classes) == repr(classes)


def test_pandas_own_column_types():
    rows = np.arange(30)
    table = pd.DataFrame(
        {
            "nullable": pd.array([None, *rows[1:]], "Int64"),
            "month": pd.period_range("1970-01", periods=30, freq="M"),
            "grade": pd.Categorical(rows % 3),
            "address": [f"10.0.0.{row}" for row in rows],
            "y": pd.cut(rows, [-1, 9, 29]),
        }
    )
    dataset = from_table(table, "y")
    x, _ = dataset.take([0, 1])
    np.testing.assert_equal(x["numbers"][:, :2], [[np.nan, 0], [1, 31]])
    assert dataset.spec.input_shape == (2 + 5 + 3,)
    assert dataset.encoding.classes == ("(-1, 9]", "(9, 29]")


def test_a_label_spelt_like_the_target_is_not_the_header(saved):
    table = pd.DataFrame({"links": np.arange(20) / 2, "spam": ["spam", "ham"] * 10})
    assert len(from_table(saved(table.to_csv()), "spam")) == 20


def test_rows_without_a_target_are_left_out_and_groups_follow():
    table = pd.DataFrame({"a": np.arange(40.0), "who": np.arange(40) // 4, "y": [0.5, 1.5] * 20})
    table.loc[[0, 13], "y"] = np.nan
    for dataset in (
        from_table(table, "y", groups="who"),
        from_table(table[["a", "y"]], "y", groups=table["who"]),
    ):
        _, fit, test = dataset.split()
        people = everything(dataset)[0]["numbers"].ravel() // 4
        assert len(people) == 38
        assert not set(people[fit]) & set(people[test])
        assert "Left out 2 rows" in dataset.notes[0]


def test_rows_to_predict_on_may_come_in_any_form(saved):
    dataset = from_table(HOUSES, "price")
    encoding = Encoding.from_json(json.loads(json.dumps(dataset.encoding.to_json())))
    rows = HOUSES.drop(columns="price").iloc[:3, ::-1]
    for raw in (rows, rows.to_dict("records"), rows.to_dict("list"), pa.table(rows)):
        np.testing.assert_equal(encoding.store(raw), dataset.take(range(3))[0])
    np.testing.assert_equal(encoding.store(rows.iloc[1]), dataset.take([1])[0])

    new = encoding.store(saved("CITY;garden;sold;area;other\nOslo;;;1,5;x\n"))
    inputs = encoding.inputs(dataset.statistics(range(40)), new)
    assert new["numbers"][0, 0] == 1.5
    assert np.count_nonzero(inputs) == 1  # the area; all else is unseen or imputed
    with pytest.raises(InputError, match=r"lacks the columns \['area'\]"):
        encoding.store(rows.drop(columns="area"))
    with pytest.raises(InputError, match="'big' in row 1"):
        encoding.store(rows.assign(area="big"))


def test_the_sheet_with_the_target_is_read(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": ["Prices of houses"]}).to_excel(book, sheet_name="Notes")
        HOUSES.to_excel(book, sheet_name="Sales", index=False)
    dataset = from_table(tmp_path / "book.xlsx", "price")
    np.testing.assert_equal(everything(dataset), everything(from_table(HOUSES, "price")))
