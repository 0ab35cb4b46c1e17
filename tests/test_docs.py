"""The manual's code and the examples run, and print what the manual says."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import nestfit as nf

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
NUMBER = re.compile(r"-?\d[\d,]*(?:\.(\d+))?")


def assert_prints(printed, shown):
    """The same words and figures. A last decimal may be one off, as libraries round."""
    assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split(), printed
    for ours, theirs in zip(NUMBER.finditer(printed), NUMBER.finditer(shown), strict=True):
        gap = abs(float(ours[0].replace(",", "")) - float(theirs[0].replace(",", "")))
        assert gap <= (1.01 * 0.1 ** len(theirs[1]) if theirs[1] else 0), printed


def test_a_wrong_figure_in_the_manual_is_noticed():
    assert_prints("R2 0.52 on 1,000 rows", "R2 0.51 on 1,000 rows")
    for wrong in ("R2 0.54 on 1,000 rows", "R2 0.51 on 1,001 rows", "R2 -0.51 on 1,000 rows"):
        with pytest.raises(AssertionError):
            assert_prints(wrong, "R2 0.51 on 1,000 rows")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_code_in_the_manual(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for code, shown in BLOCK.findall(page.read_text("utf-8")):
        exec(code, names)
        printed = capsys.readouterr().out
        if shown:
            assert_prints(printed, shown)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    words = [re.sub(r"\]\(.*?\)|[^\w -]", "", heading) for heading in headings]
    return [each.lower().replace(" ", "-") for each in words]


def test_links_in_the_manual():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page} links to {path}#{anchor}"


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in nf.__all__ if f"`{name}" not in reference] == []


@pytest.mark.parametrize("name", nf.__all__)
def test_help_has_an_example(name):
    public = getattr(nf, name)
    assert ">>>" in public.__doc__ or issubclass(public, Exception)


@pytest.mark.parametrize("name", [name for name in nf.__all__ if name[0].isupper()])
def test_help_has_the_parameters_that_a_class_takes_and_no_others(name):
    text = inspect.getdoc(getattr(nf, name))
    if f"nf.{name}" not in text:  # a result or a warning, which users do not make
        assert "Parameters\n" not in text and not hasattr(getattr(nf, name), "fit")
        return
    section = text.partition("Parameters\n----------\n")[2].partition("\n\n")[0]
    entries = re.findall(r"^(\w[\w, ]*?)(?: :|$)", section, re.MULTILINE)
    documented = {parameter for entry in entries for parameter in entry.split(", ")}
    assert documented == set(inspect.signature(getattr(nf, name)).parameters)


def test_docstring_examples():
    modules = [module.name for module in pkgutil.walk_packages(nf.__path__, "nestfit.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in modules]
    assert sum(result.attempted for result in results) > 0
    assert not any(result.failed for result in results)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("audit_pipeline", "mended: No leak was found"),
        ("custom_stage", "-0.568"),
        ("doctor_visits --people 300 --folds 3", "poisson_deviance"),
        ("flight_delays --flights 1500 --folds 2 --fast", "new rows only"),
        ("general_and_specialised --rows 500 --folds 2 --fast", "new rows only"),
        ("storm_pressure --since 2003 --folds 2 --fast", "new rows only"),
        ("high_cardinality", "impact"),
        ("time_ordered_stack", "forward in time"),
    ],
)
def test_examples(name, expected, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", name.split())
    runpy.run_path(str(ROOT / "examples" / f"{name.split()[0]}.py"), run_name="__main__")
    assert expected in capsys.readouterr().out


def test_the_treatment_effect_is_one_of_the_two_that_hernan_and_robins_find(capsys):
    runpy.run_path(str(ROOT / "examples/treatment_effect.py"), run_name="__main__")
    assert re.search(r"quitting: +3\.[45] kg", capsys.readouterr().out)
