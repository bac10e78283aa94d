import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import LINE, line, written

import boed
from boed.output.files import ranking_csv
from boed.scenario.draws import draw_names, read_draws
from boed.scenario.files import Folder

CLEAN = "x,y\n0.5,0.9\n2,-2.625\n3,\n1,<0.4\n"
SAVED = {
    "semicolons and decimal commas": "x;y\n0,5;0,9\n2;-2,625\n3;\n1;<0,4\n",
    "tabs": CLEAN.replace(",", "\t"),
    "quoted decimal commas": 'x,y\n"0,5","0,9"\n2,"-2,625"\n3,\n1,"<0,4"\n',
    "byte-order mark and line ends": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows encoding": f"Mesures à 20 °C\n{CLEAN}".encode("cp1252"),
    "headers": CLEAN.replace("x,y", " X , Y (mg)"),
    "title": f"Readings of y against x,\n,\n{CLEAN},\n\n",
    "comments": f'# x, y as "measured\n{CLEAN}# the end\n',
    "R": '"","x","y"\n"1",0.5,0.9\n"2",2,-2.625\n"3",3,NA\n"4",1,"<0.4"\n',
    "R's write.table": '"x" "y"\n"1" 0.5 0.9\n"2" 2 -2.625\n"3" 3 NA\n"4" 1 "<0.4"\n',
    "notes and a true minus": "note,y,x\nfine,0.9,0.5\n,−2.625,2\nlost,n/a,3\n,< 0.4,1\n",
    "NumPy's savetxt": "# " + CLEAN.replace("3,", "3,nan").replace(",", " "),
    "numbered under a hash": "# x y\n1 0.5 0.9\n2 2 -2.625\n3 3 NA\n4 1 <0.4\n",
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
}


def readings(folder, content):
    scenario = written(folder, line_toml=LINE, data_csv=content)
    rows = boed.load(scenario, data=folder / "data.csv").data.rows
    return [
        (row.design["x"].item(), row.values["y"].item(), row.sides["y"].item())
        for row in rows
        if row.values
    ]


@pytest.mark.parametrize("content", [CLEAN, *SAVED.values()], ids=["clean", *SAVED])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert readings(tmp_path, content) == [(0.5, 0.9, 0), (2, -2.625, 0), (1, 0.4, -1)]


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ("x,y\n0,5,0,9\n", ["line 2", "decimal commas"]),
        ('x,y\n1,"1,234"\n', ["line 2", "ambiguous"]),
        ("x;y\n0,5;1.234\n", ["line 2", "ambiguous"]),
        ("x,y\n1,high\n", ["line 2", "column 'y'", "not a number"]),
        ("x,y,Y\n1,2,3\n", ["two columns"]),
        ("x,y\n,2\n", ["line 2", "needs a value for 'x'"]),
        ("x,reading\n1,2\n", ["no column 'y'"]),
        ("", ["empty"]),
        ("x,y\n#DIV/0!,2\n", ["line 2", "not a number"]),
        ("who,x,y\na,1,2\nb,1,2\nTotal,2,4\n", ["line 4", "summary"]),
        (b"PK\x03\x04\x00\x00\xff\xfe\x00\x81", ["not a text file"]),
        ('x,y\n1,"2\n3,4\n', ["quote"]),
    ],
)
def test_an_unclear_table_names_the_cause(tmp_path, content, parts):
    with pytest.raises(boed.InputError) as caught:
        readings(tmp_path, content)
    for part in ["data.csv", *parts]:
        assert part in str(caught.value)


CELLS = [
    "x",
    "y",
    "y[0]",
    "y[9999999999]",
    "x[0,1]",
    "1",
    "2,5",
    "<",
    "<1",
    "1e999",
    "NA",
    '"',
    "#",
    ",",
    ",",
    ";",
    "\t",
    " ",
    "\n",
    "\n",
    "\r",
]


@settings(max_examples=500)
@given(st.sampled_from(["", "x,y\n"]), st.lists(st.sampled_from(CELLS), max_size=14).map("".join))
def test_any_table_is_read_or_refused_clearly(tmp_path_factory, header, rest):
    try:
        assert np.isfinite(readings(tmp_path_factory.getbasetemp(), header + rest)).all()
    except boed.InputError as error:
        assert "data.csv" in str(error)


MIXED = """
[parameters]
a = "normal(0, 1)"
[design]
T = { low = -5, high = 5 }
t = { low = 0, high = 9, size = 3 }
xy = { low = 0, high = 1, size = [2, 2] }
cost = { choices = ["=low", "High"] }
[observations]
y = "normal(a * t * T + sum(xy, axis=None), where(cost == 'High', 1, 2))"
[candidates]
"=1+1" = { T = -0.1, t = [1, 2], xy = [[0, 1]], cost = "=low" }
"#2, \\"é\\"" = { T = 0.1234567, t = [1.125, 2, 3, 4], xy = [[0, 1], [0.5, 0.25]], cost = "High" }
"""


def test_a_ranking_fed_back_gives_the_same_designs(tmp_path):
    scenario = written(tmp_path, mixed_toml=MIXED, bare_toml=MIXED.split("[candidates]")[0])
    result = boed.rank(boed.load(scenario))
    table = written(tmp_path, ranking_csv=ranking_csv(result))
    assert ",=" not in table.read_text("utf-8")
    again = boed.load(tmp_path / "bare.toml", candidates=table)
    assert {name: again.plain(design) for name, design in again.candidates.items()} == {
        d.name: d.design for d in result
    }


def test_typed_candidates_keep_odd_names_in_any_letter_case(tmp_path):
    text = 'name,t,t[0],t[1],"xy[0,0]",cost\n#1,2,3,,0.5,high\n# a note\n'
    scenario = written(tmp_path, bare_toml=MIXED.split("[candidates]")[0], typed_csv=text)
    problem = boed.load(scenario, candidates=tmp_path / "typed.csv")
    assert problem.plain(problem.candidates["#1"]) == {
        "T": 2,
        "t": [3],
        "xy": [[0.5]],
        "cost": "High",
    }


def test_constants_come_from_a_column(tmp_path):
    table = written(tmp_path, sites_csv="Sites\nname;Gain\nA;0,5\nB;2\n")
    problem = line(constants={"gain": {"file": str(table), "column": "gain"}})
    assert problem.model.fixed["gain"].ravel().tolist() == [0.5, 2]


DRAWS = "e,b[0],b[1]\n0.5,1,2\n1.5,3,4\n"


@pytest.mark.parametrize(
    "content",
    [
        DRAWS,
        f"Draws from the fit of 3 May\n\n{DRAWS}",
        "# " + DRAWS.replace(",", " "),
        "# " + DRAWS,
        '"e" "b.0." "b.1."\n"1" 0.5 1 2\n"2" 1.5 3 4\n',
        ",e (per h),b[0],b[1],weight\nfirst,0.5,1,2,1\nsecond,1.5,3,4,1\n",
        "# num_samples = 2\nlp__,e,b[0],b[1]\n# Step size = 0.8\n-7,0.5,1,2\n-8,1.5,3,4\n",
        DRAWS.replace(",", ";").replace(".", ","),
    ],
)
def test_draws_name_their_own_columns_for_a_likelihood(tmp_path, content):
    path = written(tmp_path, fit_csv=content)
    names = draw_names(Folder(), path)
    assert names == ["e", "b"]
    columns, _ = read_draws(Folder(), path, names)
    assert (columns["e"].tolist(), columns["b"].tolist()) == ([0.5, 1.5], [[1, 2], [3, 4]])
