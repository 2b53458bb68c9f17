import numpy as np
import openpyxl
import pandas as pd
import pytest
from houses import houses
from hypothesis import given
from hypothesis import strategies as st

from nasrun import DataError, evaluate, load_model, problem_from_table
from nasrun.data.tables.cells import Spelling, as_numbers, kind_of
from nasrun.data.tables.encoding import Column, Encoding
from nasrun.data.tables.preparing import TableOptions, prepare_table

HOUSES = houses()
CLEAN = HOUSES.to_csv(index=False)


def prepared(source, target="price", **options):
    return prepare_table(source, target, TableOptions(**options))


def arrays(table):
    return [array.tolist() for x, y in table.splits for array in (x.values.round(9), y)]


def csv(**options):
    return HOUSES.to_csv(index=False, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("Lyon", "Lyon.", 3).encode(),
        CLEAN.replace("É", "E\u0301", 3).encode(),
        csv(sep=";", decimal=",", date_format="%d.%m.%Y", lineterminator="\r\n").encode("cp1252"),
        csv(sep="\t", date_format="%m/%d/%Y", na_rep="N/A").encode("utf-16"),
        csv(date_format="%d %b %Y", float_format="${:,.2f}".format).encode("utf-8-sig"),
        csv(date_format="%B %d, %Y", quoting=1).upper().encode(),
        ("Price\n\nHouses, sold in 2020\n" + CLEAN.replace("\n", ",\n\n,,,\n")).encode(),
    ],
    ids=range(8),
)
def test_a_table_as_people_save_it_is_the_clean_table(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    assert arrays(prepared(tmp_path / "t.csv")) == arrays(prepared(HOUSES))


def test_xlsx_and_parquet_are_the_clean_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["made up"]}).to_excel(book, sheet_name="notes")
        HOUSES.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    HOUSES.to_parquet(tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        assert arrays(prepared(tmp_path / name)) == arrays(prepared(HOUSES))


@given(st.integers(-(10**11), 10**11), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_are_read_back(cents, marks):
    column = pd.Series([f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))])
    assert as_numbers(column, Spelling())[0] == cents / 100


@pytest.mark.parametrize(
    ("cell", "message", "spelling", "meant"),
    [
        ("1,23{}", "line 2: '1,230' could be either.*--decimal", Spelling(decimal=","), 1.23),
        ("0{}/10/1970", "could be either of two days", Spelling(day_first=True), 273),
    ],
)
def test_what_is_ambiguous_is_refused_until_it_is_settled(tmp_path, cell, message, spelling, meant):
    start = int("/" in cell)
    lines = [f"{cell.format(start + row % 9)};{row * 7 % 50};{row * row}" for row in range(50)]
    (tmp_path / "t.csv").write_text("\n".join(["odd;other;price", *lines]))
    with pytest.raises(DataError, match=message):
        prepared(tmp_path / "t.csv")
    assert (
        min(x.values[:, 0].min() for x, _ in prepared(tmp_path / "t.csv", spelling=spelling).splits)
        == meant
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("price", "prize"), "Did you mean 'prize'"),
        (CLEAN.replace("rooms", "AREA"), "Two columns"),
        (CLEAN.replace(str(HOUSES.area[3]), "big"), "'area', line 5: 'big' is not a number"),
        (CLEAN + "Total,5\n", "line 202, has 2 cells"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "is empty"),
        (CLEAN.replace(",FR,", ',"FR,', 1), "line 2, has a stray quote"),
        (CLEAN + ",,,Total,,,99999\n", "Remove the totals"),
        (CLEAN + ",,,Total,,,99999\n,,,Source: a survey,,,\n", "line 202, says 'total'"),
        (CLEAN.replace("\n", "\n,,,Subtotal,,,99\n", 2), "line 2, says 'subtotal'"),
        (csv(date_format="%y-%m-%d"), "four-digit years"),
        (
            HOUSES.assign(area=HOUSES.area.astype(object).mask(HOUSES.index < 40, "big")).to_csv(),
            "'big' is not a",
        ),
        (HOUSES[:9].to_csv(index=False), "needs 20 rows"),
        (HOUSES.to_csv() + "Total,,9999,,,,,99999\n", "line 202, is labelled as totals"),
        (HOUSES.assign(sold=["13/05/65", "14/06/99"] * 100).to_csv(), "either century"),
    ],
    ids=range(15),
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        prepared(tmp_path / "t.csv")


def test_it_says_what_it_did():
    table = HOUSES.assign(price=HOUSES.price.mask(HOUSES.index < 4))
    notes = " ".join(problem_from_table(table, "price").notes)
    for words in ("a regression", "4 rows without", "id: it is an id", "country: it is constant"):
        assert words in notes
    assert "classification with 5 classes" in problem_from_table(HOUSES, "rooms").notes[0]
    assert "regression" in problem_from_table(HOUSES, "rooms", task="regression").notes[0]


def test_imputation_and_categories_come_from_the_training_rows():
    table = prepared(HOUSES, time="sold")
    train = HOUSES[HOUSES.price.isin(table.splits[0][1])]
    late = ~HOUSES.index.isin(train.index)
    changed = HOUSES.assign(
        rooms=HOUSES.rooms.mask(late, 99), **{"<script>": HOUSES["<script>"].mask(late, "new")}
    )
    columns = {
        each.name: each for each in prepared(changed, time="sold").splits[0][0].encoding.columns
    }
    assert columns["rooms"].median == train.rooms.median()
    assert columns["<script>"].categories == ["lyon", "nice, est", "évry"]
    assert train.sold.max() < HOUSES.sold[late].min()


def test_the_split_is_stratified_and_keeps_duplicates_and_groups_together():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=400), "label": ["rare"] * 40 + ["common"] * 360})
    twice = pd.concat([frame, frame], ignore_index=True).assign(id=range(800))
    splits = prepared(twice, "label").splits
    assert [(y == "rare").sum() for _, y in splits] == [56, 12, 12]
    assert sum(len(set(x.values[:, 0])) for x, _ in splits) == 400
    assert arrays(prepared(twice, "label", seed=1)) != arrays(prepared(twice, "label"))
    grouped = prepared(frame.assign(person=frame.x.round(1)), "label", group="person").splits
    people = [set(x.values[:, 0].round(1)) for x, _ in grouped]
    assert sum(map(len, people)) == len(set.union(*people))
    assert grouped[0][0].shape[1] == 1


def test_a_named_decimal_mark_beats_what_another_column_shows():
    table = prepared(
        HOUSES.astype(str).assign(price=[f"{20 + row}.001" for row in range(200)]),
        spelling=Spelling(","),
    )
    assert min(y.min() for _, y in table.splits) == 20001
    assert min(x.values[:, 0].min() for x, _ in table.splits) == HOUSES.area.min()


def test_labels_keep_their_zeros_and_missing_ones_are_no_class():
    table = prepared(HOUSES.assign(price=["007", "010", "NA", "?"] * 50))
    assert {label for _, y in table.splits for label in y} == {"007", "010"}
    assert sum(len(y) for _, y in table.splits) == 100


@pytest.mark.parametrize("rare", [3, 4, 5, 9])
def test_a_rare_class_reaches_every_split(rare):
    table = prepared(HOUSES.assign(price=["fraud"] * rare + ["fine"] * (200 - rare)))
    assert all("fraud" in set(y) for _, y in table.splits)


def test_years_are_no_ids_and_codes_can_be_text():
    frame = HOUSES.assign(year=range(1800, 2000), order=np.random.default_rng(0).permutation(200))
    columns = prepared(frame, text=["rooms"], ignore=["sold"]).splits[0][0].encoding.columns
    expected = {"area": "number", "rooms": "category", "<script>": "category", "year": "number"}
    assert {each.name: each.kind for each in columns} == expected


def test_two_sheets_that_fit_are_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name in ("2023", "2024"):
            HOUSES.to_excel(book, sheet_name=name)
    with pytest.raises(DataError, match=r"\['2023', '2024'\]"):
        prepared(tmp_path / "t.xlsx")


def test_a_row_of_empty_cells_still_gets_a_prediction(tmp_path):
    (tmp_path / "new.csv").write_text("area,rooms\n50,1\n,\n\n70,2\n,\n")
    encoding = prepared(HOUSES[["area", "rooms", "price"]]).splits[0][0].encoding
    areas = encoding.encode_raw(tmp_path / "new.csv").values[:, 0]
    assert areas.tolist() == [50, encoding.columns[0].median, 70]


def test_a_percent_sign_means_what_it_does_in_a_workbook():
    assert as_numbers(pd.Series(["12%", "0,5 %", "7"]), Spelling(",")).tolist() == [0.12, 0.005, 7]


@given(st.text("0123.,-e", min_size=1, max_size=9), st.sampled_from([None, ".", ","]))
def test_the_quick_way_reads_a_number_as_the_slow_way_does(text, decimal):
    def reading(cell):
        column = pd.Series([cell], dtype=object)
        try:
            number = as_numbers(column, Spelling(decimal)).item()
        except DataError:
            number = None
        return repr(number), kind_of(column), Spelling.shown_by([column])

    assert reading(text) == reading(f" {text}")  # a space keeps it off the quick way


def test_rows_with_a_repeated_id_stay_together_unless_it_is_named_as_text():
    people = np.arange(400) // 8
    visits = houses(400).assign(area=people + np.arange(400) / 1000, PatientID=people)
    seen = [set(x.values[:, 0].astype(int)) for x, _ in prepared(visits).splits]
    assert sum(map(len, seen)) == 50
    widths = [prepared(visits, text=text).splits[0][0].shape[1] for text in ([], ["PatientID"])]
    assert widths[1] - widths[0] == 50
    with pytest.raises(DataError, match="PatientID and ward_id repeat"):
        prepared(visits.assign(ward_id=np.arange(400) % 30))


def test_a_tables_searched_rate_can_be_fixed():
    problem = problem_from_table(HOUSES, "price")
    assert problem.hyperparameter_names == ["learning_rate"]
    problem.hyperparameters(learning_rate=0.5)
    assert problem.gen_config()["hyperparameters"]["learning_rate"] == 0.5


def test_a_few_repeated_ids_are_categories():
    table = prepared(HOUSES.assign(agent_id=100 + np.arange(200) % 3))
    assert "Read as categories: <script>, agent_id." in table.notes


def test_a_code_that_lost_its_leading_zeros_is_the_same_code():
    codes = np.resize(["01067", "00000", "20095", None], 200)
    encoding = prepared(HOUSES[["area", "price"]].assign(zip=codes)).splits[0][0].encoding
    new = pd.DataFrame({"area": 1, "zip": [1067, 0, 20095, None, 67]})
    expected = [[0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0]]
    assert encoding.encode_raw(new).values[:, 1:].tolist() == expected


@pytest.mark.parametrize("repeats", [1, 2])
def test_rows_without_an_id_are_no_group(repeats):
    ids = pd.Series(np.arange(200) // repeats * 3).where(np.arange(200) < 60)
    sizes = [len(y) for _, y in prepared(HOUSES.assign(coupon_id=ids)).splits]
    assert sizes == pytest.approx([140, 30, 30], abs=4)


def test_owners_that_share_their_few_features_can_still_be_split():
    rows = np.arange(700)
    sales = pd.DataFrame({"store_id": rows // 7, "weekday": rows % 7 * 2, "price": np.sqrt(rows)})
    sizes = [len(y) for _, y in prepared(sales).splits]
    assert sizes == pytest.approx([490, 105, 105], abs=7)


def test_a_stored_category_may_end_in_a_full_stop():
    encoding = Encoding([Column("job", "category", Spelling(), categories=["admin.", "cook"])])
    assert encoding.encode_raw(pd.DataFrame({"job": ["Admin."]})).values.tolist() == [[1, 0]]


@pytest.mark.parametrize("name", ["userid", "PATIENTID", "Customer No.", "patient_nbr", "client"])
def test_an_owner_is_known_by_any_usual_name(name):
    people = np.arange(400) // 8
    visits = houses(400).assign(area=people + np.arange(400) / 1000, **{name: people * 3})
    assert sum(len(set(x.values[:, 0].astype(int))) for x, _ in prepared(visits).splits) == 50


def test_merged_cells_hold_for_each_of_their_rows(tmp_path):
    table = HOUSES.assign(person=np.arange(200) // 4)
    headed = table.assign(person=table.person.where(table.index % 4 == 0))
    headed.to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(DataError, match="fill it down"):
        prepared(tmp_path / "t.xlsx", group="person")
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    for top in range(2, 202, 4):
        book.active.merge_cells(f"H{top}:H{top + 3}")
    book.save(tmp_path / "t.xlsx")
    ours, clean = (prepared(each, group="person") for each in (tmp_path / "t.xlsx", table))
    assert arrays(ours) == arrays(clean)


@pytest.mark.parametrize("content", [b"", b"a,b", b"PK\x03\x04 cut short"])
def test_a_damaged_workbook_is_named(tmp_path, content):
    (tmp_path / "t.xlsx").write_bytes(content)
    with pytest.raises(DataError, match=r"Cannot read .*t\.xlsx"):
        prepared(tmp_path / "t.xlsx")


def test_totals_in_a_frames_index_are_refused():
    with pytest.raises(DataError, match="Remove the totals"):
        prepared(HOUSES.rename(index={199: "Total"}))
    assert arrays(prepared(HOUSES.set_index(["id", "country"]))) == arrays(prepared(HOUSES))


def test_a_category_is_the_same_as_another_program_writes_it():
    encoding = Encoding([Column("ward", "category", Spelling(), categories=["", "101", "b"])])
    new = pd.DataFrame({"ward": ["101.0", "NA", "101.5"]})
    assert encoding.encode_raw(new).values.tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]


def test_postcodes_are_codes_although_few_start_with_a_zero():
    assert kind_of(pd.Series(["01067", *map(str, range(20095, 20195))])) == "category"


def test_an_empty_line_of_a_single_column_gets_a_prediction(tmp_path):
    (tmp_path / "new.csv").write_text("area\n50\n\n70\n\n")
    encoding = prepared(HOUSES[["area", "price"]]).splits[0][0].encoding
    areas = encoding.encode_raw(tmp_path / "new.csv").values[:, 0]
    assert areas.tolist() == [50, encoding.columns[0].median, 70]


def test_a_model_has_no_test_score_on_another_split(tmp_path):
    table = HOUSES[["<script>", "rooms", "price"]]
    problem = problem_from_table(table, "price")
    problem.hyperparameters(num_epochs=1)
    model = load_model(evaluate(problem.gen_config() | {"log_dir": tmp_path}).directory)
    assert problem_from_table(table, "price").test_score(model) == problem.test_score(model)
    with pytest.raises(DataError, match="another table or split"):
        problem_from_table(table, "price", seed=1).test_score(model)


def test_a_measurement_with_an_owners_name_is_a_number():
    encoding = prepared(HOUSES.assign(user=np.arange(200) % 50 / 10)).splits[0][0].encoding
    assert (encoding.columns[-1].name, encoding.columns[-1].kind) == ("user", "number")
