import base64
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from searches import small_problem
from stored import FORMAT_1

from nasrun import search
from nasrun.report import page
from nasrun.report.analysis import importances, pareto_front

HOSTILE = "<script>document.title='run'</script>$x^$"
PROBE = """<script>onload = () => {
  const column = (index) => [...body.rows].map((row) => row.cells[index].textContent);
  const index = headers.findIndex((each) => each.textContent === "job_id");
  const sorted = [1, 2].map(() => (headers[index].querySelector("button").click(), column(index)));
  document.body.textContent = JSON.stringify({
    sorted,
    title: document.title,
    headers: headers.map((each) => each.textContent),
    images: [...document.images].map((each) => each.naturalWidth > 0),
    failures: document.querySelector("#failures").innerText,
    text: document.querySelector("p").innerText,
  });
}</script>"""


@pytest.mark.usefixtures("warm_worker")
def test_the_report_works_in_a_browser(tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("needs chromium")
    problem = small_problem()
    problem.hyperparameters(shuffle_data=problem.add_hyperparameter([True, False], HOSTILE))
    found = search(problem, 12, workers=1, algorithm="grid", log_dir=tmp_path / "a")
    page = (found.directory / "report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:)', page)
    (tmp_path / "probe.html").write_text(page + PROBE)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--dump-dom"),
        f"--user-data-dir={tmp_path / 'profile'}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    dom = subprocess.check_output([browser, *flags, (tmp_path / "probe.html").as_uri()], text=True)
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    ids = [str(number) for number in range(12)]
    assert seen["sorted"] == [ids, ids[::-1]]
    assert (seen["title"], seen["images"]) == ("Search a", [True] * 5)
    assert HOSTILE in seen["headers"]
    assert f"{(found.results['m:status'] == 'unbuildable').sum()}\tunbuildable" in seen["failures"]
    assert f"{found.best.objective:.5g}" in seen["text"]


def test_the_pareto_front_has_what_no_smaller_network_beats():
    trials = pd.DataFrame({"m:n_parameters": [9, 1, 5, 5, 7], "objective": [4, 1, 2, 3, 3]})
    assert pareto_front(trials).index.tolist() == [1, 3, 0]


def test_only_the_choices_that_matter_are_important():
    rng = np.random.default_rng(0)
    seqs, rate = rng.integers(0, [2, 31], (400, 2)), rng.uniform(size=400)
    columns = {"p:arch_seq": [str(each) for each in seqs.tolist()], "p:rate": rate}
    shares = importances(pd.DataFrame(columns | {"objective": seqs[:, 0] + rate}))
    assert shares.to_dict() == pytest.approx(
        {"decision 0": 0.75, "rate": 0.24, "decision 1": 0}, abs=0.06
    )


@pytest.mark.parametrize(
    ("objective", "label"),
    [("val_acc__max", "val_accuracy"), ("-val_mean_squared_error", "val_mse"), ("a.b", "val_loss")],
)
def test_the_curves_are_those_of_the_objective_or_else_a_loss(tmp_path, objective, label):
    folder = shutil.copytree(FORMAT_1 / "search", tmp_path / "search")
    record = json.loads((folder / "search.json").read_text())
    record["problem"]["objective"] = objective
    (folder / "search.json").write_text(json.dumps(record))
    for path in folder.glob("trials/*/result.json"):
        result = json.loads(path.read_text())
        same = [abs(result["objective"])] * 2  # so that the values cannot tell them apart
        result["history"] = dict.fromkeys(("loss", "val_loss", "val_accuracy", "val_mse"), same)
        path.write_text(json.dumps(result))
    images = re.findall(r"svg\+xml;base64,([\w+/=]+)", page.write_report(folder).read_text())
    curves = [svg for svg in map(base64.b64decode, images) if b"<!-- epoch -->" in svg]
    assert re.findall(rb"<!-- (val_\w+) -->", *curves) == [label.encode()]
