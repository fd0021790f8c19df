"""The study, its draft, a site's mapping and a pinned study."""

import json
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clientapp.release import ClearRelease
from fedtab.base import codec
from fedtab.data.encoding import inputs
from fedtab.data.study import parse_study
from fedtab.errors import FedtabError, MappingError, UsageError
from fedtab.protocol.policy import Policy
from fedtab.tables.frames import from_frame
from fedtab.tables.mapping import read_mapping
from fedtab.tasks import TASKS
from fedtab.training.config import RunConfig
from fedtab.training.design import with_study
from tests.tables import Sites, patients, save, visits


def study(text):
    return parse_study(text, "study.toml", TASKS)


def encoded(sites, site="a"):
    splits = sites.splits(site)
    sides = splits.train, splits.validation, splits.test
    return [np.column_stack([rows.x, rows.y]).tolist() for rows in sides]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\nlable = "y"', "line 2: .* Did you mean label?"),
        ('task = "binray"', 'line 1: .* Did you mean "binary"?'),
        ('[colums.age]\nkind = "number"', "line 1: .* Did you mean columns?"),
        ("[columns.a]\nmissing = [\n1,\n]\n[columns.b]\nmising = [1]", "line 6: .* mean missing?"),
        (
            '[columns.a]\r\nkind = "date"\r\n[columns.b]\r\nkind = "numbr"',
            'line 4: .* mean "number"',
        ),
        ("[columns]\nage = { bounds = [9, 1] }", "line 2: bounds must have the lower end first"),
        ("[columns.a]\nbounds = [1, 2024-01-01]", "line 2: bounds must be numbers, or dates"),
        ('[columns.a]\nkind = "number"\ncategories = [1]', 'line 3: .* needs kind = "category"'),
        ('[columns.a]\ndate-format = "DD/MM/YYYY"', "line 2: date-format must be"),
        ("[columns.a]\nmissing = -999", "line 2: missing must be a list"),
        ("[columns.a]\n[columns.A]", 'line 2: "A" is declared twice'),
        ('[select]\nage = "> 18"', 'line 2: "age" must be a section'),
        ('[select]\nage = { min = "old" }', "line 2: min and max must be numbers"),
        ("\nlabel = \u201cy\u201d", "line 2.*straight double quotes"),
        ("format-version = 2", "Upgrade fedtab"),
    ],
)
def test_a_mistake_gets_its_line_and_a_suggestion(text, message):
    with pytest.raises(UsageError, match=message):
        study(text)


def test_a_misspelt_column_gets_its_line_and_a_suggestion(tmp_path):
    sites = Sites(tmp_path, patients(), study='\n[columns.incme]\nkind = "number"')
    assert sites.findings()["problems"] == [
        'the sites have no column "incme". Did you mean "income"? '
        "It is named on line 2 of the study."
    ]
    sites = Sites(tmp_path, patients(), study='\n\nlabel = "smokr"')
    with pytest.raises(FedtabError) as error:
        sites.schema()
    assert sites.study.located(str(error.value)).endswith(
        '"smoker"? It is named on line 3 of the study.'
    )


def test_the_digest_is_of_what_is_declared():
    plain = study('label = "y"\n[columns.a]\nmissing = [9]')
    same = study('# Ours\ndrawn-from-rows = true\ncolumns.A = { missing = [9] }\nlabel="y"\n')
    assert plain.digest == same.digest != study('label = "y"\ncolumns.a.missing = [8]').digest
    # Sites hold digests in their policies, so this one must never change.
    assert plain.digest == "ed76f45366aff3b3b6a67e77cc3d7bb463d26f94b23891859c717a92b7d637d4"


def test_the_run_config_overrides_the_study():
    declared = study('label = "y"\ntask = "regression"\nperson = "p"')
    taken = with_study(RunConfig(), declared, ())
    assert (taken.label, taken.task, taken.group_column) == ("y", "regression", "p")
    other = with_study(RunConfig(group_column=""), declared, ["label"])
    assert (other.label, other.task, other.group_column) == ("Label", None, "")


def test_rows_are_selected_by_values_and_ranges(tmp_path):
    frame = patients(600).assign(Split="train")
    frame.seen += pd.Timedelta(hours=9)
    text = (
        '[select]\ncity = ["ZÜRICH", "Rome, IT"]\nratio = { min = 0.5 }\nsmoker = [false]\n'
        "seen = { min = 2024-02-01, max = 2025-06-30 }"
    )
    wanted = frame.query(
        "city != 'São Paulo' and ratio >= 0.5 and not smoker "
        "and '2024-02-01' <= seen < '2025-07-01'"
    )
    sites = Sites(tmp_path / "1", frame, study=text)
    assert sites.profiles["a"].left_out == {"not selected by the study": 600 - len(wanted)}
    assert encoded(sites) == encoded(Sites(tmp_path / "2", wanted))


def test_what_is_declared_is_not_guessed(tmp_path):
    frame = patients().astype({"change": object}).assign(ward=np.resize([1, 2, 3], 120))
    frame.loc[:29, "change"] = "pending"
    text = """
        other-columns = "ignore"
        columns.Label.categories = ["yes", "no"]
        columns.age.bounds = [30, 60]
        columns.change.kind = "number"
        columns.ward.categories = [1, 2, 4]
    """
    sites = Sites(tmp_path, frame, study=text)
    schema = sites.schema()
    assert [(f.name, f.kind) for f in schema.features] == [
        ("age", "number"),
        ("change", "number"),
        ("ward", "category"),
    ]
    assert (schema.classes, schema.features[2].categories) == (("no", "yes"), ("1", "2", "4"))
    assert set(sites.profiles["a"].columns[2].counts) == {"1", "2"}
    ages = sites.splits("a").train.x.numbers[:, 0] * schema.global_std[0] + schema.global_mean[0]
    assert (ages.min(), ages.max()) == pytest.approx((30, 60))


ODD = patients(200).assign(**{'a "b".c\\': np.resize(['x"\n#y', "]]", "é\\"], 200), "none": ""})
DRAFTED = {
    "patients": ([patients(200, 1), patients(200, 2)], {"styles": ["month first", "Excel"]}),
    "regression": ([patients(200).assign(Label=lambda f: f.change * 2 + f.age)], {}),
    "people": ([visits(), visits(seed=1)], {}),
    "odd names": ([ODD], {"ignore_columns": ("age",), "categorical_columns": ("smoker",)}),
    "declared": ([ODD], {"study": "select.age = { min = 20 }\ncolumns.age.missing = [77, '-']"}),
    "units": ([patients().assign(age=lambda f: f.age.astype(str) + " years")], {}),
}


@pytest.mark.parametrize("name", DRAFTED)
def test_a_draft_is_complete_and_gives_what_was_guessed(tmp_path, name):
    frames, options = DRAFTED[name]
    frames = [frame.drop(columns="income", errors="ignore") for frame in frames]  # It is clipped.
    guessed = Sites(tmp_path, *frames, **options)
    draft = guessed.checked().draft
    declared = Sites(tmp_path, *frames, styles=options.get("styles"), study=draft)
    assert declared.study.drawn_from_rows
    assert set(declared.study.columns) == set(frames[0])
    assert all(
        c.bounds or c.categories or c.kind == "ignore" for c in declared.study.columns.values()
    )
    assert encoded(declared) == encoded(guessed)
    assert declared.schema().classes == guessed.schema().classes
    assert study(declared.checked().draft).digest == declared.study.digest


def test_a_draft_holds_no_rare_value_and_no_extreme(tmp_path):
    frame = patients(300).astype(object).assign(Split="train")
    frame.loc[0, ["city", "Label", "age"]] = ["Qzxplanted", "Qzxplanted", 117]
    draft = Sites(tmp_path, frame).checked().draft
    assert "qzx" not in draft.lower()
    bounds = tomllib.loads(draft)["columns"]
    for name in ("age", "income", "change"):
        assert not set(bounds[name]["bounds"]) & {frame[name].min(), frame[name].max()}


STUDY = 'columns.weight.unit = "kg"\ncolumns.city.categories = ["Bern", "Köln"]'
GERMAN = """
encoding = "cp1252"
separator = ";"
decimal = ","
header-row = 3
withhold = ["Geheim"]
columns.Gewicht = { rename = "weight", scale = 0.001, unit = "g", missing = [-9] }
columns.Ziel = { rename = "Label", recode = { 1 = "no", 2 = "yes" } }
columns.Tag = { rename = "seen", date-format = "%d%m%Y" }
"""
AMERICAN = """
date-format = "month-first"
columns.weight = { unit = "lb", scale = 0.45359237 }
columns.temp = { scale = 0.5555555555555556, offset = -17.77777777777778 }
columns.city.recode = { cologne = "Köln", NA = "Bern" }
"""


def test_three_ways_of_writing_train_on_the_same_rows(tmp_path):
    def clean(seed):
        frame = patients(150, seed)[["change", "seen", "Label"]]
        weight = (75 + frame.change).round(1).where(frame.index % 10 > 0)
        return frame.assign(
            weight=weight,
            temp=(frame.change / 4).round(1),
            city=np.resize(["Bern", "Köln"], 150),
            seen=frame.seen.map(lambda day: day.replace(day=day.day % 12 + 1)),
        )

    a, b, c = map(clean, range(3))
    german = a.assign(
        weight=(a.weight * 1000).round().fillna(-9),
        Label=a.Label.map({"no": 1, "yes": 2}),
        Geheim=a.Label,
    ).rename(columns={"weight": "Gewicht", "Label": "Ziel", "seen": "Tag"})
    text = "a;b;c;d;e;f;g\nx\n" + german.to_csv(
        index=False, sep=";", decimal=",", date_format="%d%m%Y"
    )
    american = b.assign(
        weight=b.weight / 0.45359237,
        temp=b.temp * 1.8 + 32,
        city=b.city.map({"Bern": "NA", "Köln": "Cologne"}),
    ).to_csv(index=False, date_format="%m/%d/%Y")
    mapped = Sites(
        tmp_path / "1", text.encode("cp1252"), american, c, study=STUDY, mappings=[GERMAN, AMERICAN]
    )
    plain = Sites(tmp_path / "2", a, b, c, study=STUDY)
    assert mapped.schema() == plain.schema()
    assert [encoded(mapped, site) for site in "abc"] == [encoded(plain, site) for site in "abc"]
    told = json.dumps(codec.to_plain(mapped.profiles["a"]))
    assert not [name for name in ("Geheim", "Gewicht", "Ziel") if name in told]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ('withhold = ["hiv statu"]', 'Did you mean "hiv status"'),
        ('withold = ["hiv status"]', "line 1: .* Did you mean withhold"),
        ('withhold = "hiv status"', "line 1: withhold must be a list"),
        ('columns."hiv status".rename = "age"', "a name that another column has"),
        ('encoding = "hiv"', "line 1: encoding must be"),
        ('columns."hiv status".scale = 0', "scale can't be 0"),
    ],
)
def test_a_faulty_mapping_stops_the_site_and_its_text_stays_there(tmp_path, mapping, message):
    with pytest.raises(MappingError, match=message) as error:
        Sites(tmp_path, patients().assign(**{"hiv status": 1}), mappings=[mapping]).schema()
    assert "hiv" not in ClearRelease(Policy()).refusal(error.value)[1]


@pytest.mark.parametrize("key", ["label", "group_column"])
def test_a_withheld_column_answers_like_one_that_is_not_there(tmp_path, key):
    def refusal(folder, frame, mapping):
        with pytest.raises(FedtabError) as error:
            Sites(tmp_path / folder, frame, mappings=[mapping], **{key: "hiv"}).schema()
        return str(error.value)

    twice = pd.concat([patients(), *[patients().smoker.rename("hiv")] * 2], axis=1)
    assert refusal("1", twice, 'withhold = ["HIV"]') == refusal("2", patients(), "")


def test_a_unit_that_is_not_the_studys_needs_a_factor(tmp_path):
    mapping = 'columns.age.unit = "months"'
    with pytest.raises(FedtabError, match=r'"months" by its mapping, but must be in "years"'):
        Sites(tmp_path, patients(), study='columns.age.unit = "years"', mappings=[mapping]).schema()


def test_an_edited_mapping_is_a_changed_file(tmp_path):
    before = Sites(tmp_path, patients(), mappings=[""]).tables["a"]
    fingerprint = before.fingerprint
    after = Sites(tmp_path, patients(), mappings=['withhold = ["age"]']).tables["a"]
    assert after.fingerprint != fingerprint


@pytest.mark.parametrize("style", [None, "Excel"])
def test_nothing_that_the_coordinator_sends_chooses_the_header(tmp_path, style):
    frame = patients().astype(object)[["city", "age", "Label"]]
    frame.loc[5] = ["Qzxplanted", "unknown age", "HIV"]
    for options in ({"label": "hiv"}, {"study": 'label = "hiv"\ncolumns.Qzxplanted = {}'}):
        with pytest.raises(FedtabError, match='no column "hiv"'):
            Sites(tmp_path, frame, styles=[style], **options).schema()


PINNED = 'label = "Label"\ntask = "binary"\ncolumns.income.kind = "ignore"\nselect.age.min = 20'


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"study": ""}, "the run has no study"),
        ({"study": PINNED.replace("20", "21")}, "the run has the study"),
        ({"label": "smoker"}, "changes label"),
        ({"task": "regression"}, "changes task"),
        ({"ignore_columns": ("Split",)}, "changes ignore-columns"),
        ({"categorical_columns": ("income",)}, "changes categorical-columns"),
        ({"group_column": "city"}, "changes group-column"),
    ],
)
def test_a_pinned_study_refuses_any_other(tmp_path, options, message):
    policy = Policy(study=study(PINNED).digest)
    with pytest.raises(FedtabError, match=f"pins the study.*{message}"):
        Sites(tmp_path, patients(), policy=policy, **{"study": PINNED} | options).schema()


def test_under_a_pinned_study_neither_seed_nor_schema_gets_other_rows(tmp_path):
    policy = Policy(study=study(PINNED).digest)
    first, second = (
        Sites(tmp_path, patients(), policy=policy, study=PINNED, seed=n) for n in (1, 2)
    )
    assert first.profiles == second.profiles
    for schema in (
        Sites(tmp_path / "2", patients()).schema(),
        replace(first.schema(), label="city"),
    ):
        with pytest.raises(FedtabError, match="the pinned study doesn't allow"):
            second.tables["a"].split(second.config, schema)


CELLS = {
    "seen": ["03/04/2023", "13/04/2023", "04/13/2023", "2023-04-03", "3/4/45", "1.2.2023", ""],
    "change": [
        "1.234",
        "1,234",
        "0,5",
        "2.5",
        "1,234.5",
        "<5",
        "$5",
        "€5",
        "7 kg",
        "9:30",
        "x",
        ".",
    ],
    "ward": ["042", "42", "0042", "1,234", "1.234", "NA", "$5", "€5", "7", "7.0", "0,5"],
}


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    def reader(style, wards, declare):
        frame = patients(200)[["seen", "change", "Label"]].assign(ward=np.resize(wards, 200))
        folder, options = tmp_path_factory.mktemp("reader"), {"categorical_columns": ("ward",)}
        sites = Sites(folder, frame, styles=[style], **options)
        return (
            Sites(folder, frame, styles=[style], study=sites.checked().draft) if declare else sites
        ).reader()

    styles = (None, "month first", "day first", "decimal commas", "quoted decimal commas")
    wards = (["042", "7", "1234"], ["$5", "€5", "x"])
    return [reader(s, w, declare) for s in styles for w in wards for declare in (False, True)]


@pytest.mark.thorough
@settings(max_examples=120)
@given(
    st.integers(0, 19),
    st.lists(st.tuples(*map(st.sampled_from, CELLS.values())), min_size=2, max_size=7),
    st.sampled_from([",", ";", "\t", "frame"]),
)
def test_a_rows_inputs_never_depend_on_the_other_rows(tmp_path_factory, readers, which, rows, form):
    """Other rows can get a file refused, and that is all that they can do."""
    reader, path = readers[which], tmp_path_factory.getbasetemp() / "new rows.csv"

    def first_row(some):
        frame = pd.DataFrame(some, columns=list(CELLS))
        try:
            if form == "frame":
                table = from_frame(frame, reader.rules())
            else:
                table = reader.read(save(frame.to_csv(index=False, sep=form), path))
            assert len(table) == len(some)
            return tuple(np.asarray(inputs(reader.checked(table)[0], reader.schema))[0])
        except FedtabError:
            return None

    files = [rows[:1], rows, *([rows[0], other] for other in rows[1:])]
    assert len(set(map(first_row, files)) - {None}) <= 1


def test_a_new_row_is_read_in_the_order_that_training_showed(tmp_path, readers):
    month_first, path = readers[4], tmp_path / "new.csv"

    def seen(reader, *cells, mapping=None):
        save("seen,change,ward\n" + "".join(f"{cell},1,7\n" for cell in cells), path)
        table, _ = reader.checked(reader.read(path, mapping))
        return str(table.get("seen").days()[0].astype("M8[D]"))

    assert seen(month_first, "03/04/2023") == "2023-03-04"
    with pytest.raises(FedtabError, match="should be month-first, but some can't be"):
        seen(month_first, "03/04/2023", "25/12/2023")
    mapping = read_mapping(save('date-format = "day-first"', tmp_path / "mapping.toml"))
    assert seen(month_first, "03/04/2023", "25/12/2023", mapping=mapping) == "2023-04-03"
