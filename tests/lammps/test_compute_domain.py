"""The composition and strain checks reduce over the whole sample, for any rank count, group and back end."""

import pytest

from .snippets import COLUMNS, format_compute, format_crystal, format_dump

SLAB_GROUP = "region slab block 0 1.9 INF INF INF INF\ngroup slab region slab\n"
NOISE = "displace_atoms all random 0.08 0.08 0.08 15 units box\n"


def build_script(setup, model="CoCrFeNi-deepsets", group="all", keywords=COLUMNS):
    body = (
        format_crystal("block 0 8 0 4 0 4") + SLAB_GROUP + setup + format_compute(model, group=group, keywords=keywords)
    )
    return f"{body}{format_dump()}run 0\n"


SCRIPTS = {
    # Of four ranks, the first owns the slab, which is outside the Cr range by itself.
    "segregated": build_script("set group slab type/fraction 3 0.2 21\n"),
    "chromium": build_script("set group all type/fraction 3 0.35 21\n"),
    "group": build_script("set group all type/fraction 3 0.35 21\n", group="slab"),
    "inside": build_script(f"change_box all x scale 1.1 remap\n{NOISE}"),
    "stretched": build_script(f"change_box all x scale 1.135 remap\n{NOISE}"),
    "compressed": build_script("change_box all x scale 0.82 remap\n", "CoCrFeNi"),
    "error": build_script("set group all type/fraction 3 0.35 21\n", keywords="output energy answered outside error"),
}


@pytest.fixture(scope="module", params=[(1, "native"), (4, "native"), (2, "torch")], ids="{0[1]}-{0[0]}-ranks".format)
def results(request, run_scripts):
    rank_count, backend = request.param
    scripts = {name: script.replace(" output ", f" backend {backend} output ") for name, script in SCRIPTS.items()}
    return run_scripts(scripts, rank_count)


@pytest.mark.parametrize(
    ("name", "model", "expected", "message"),
    [
        ("segregated", "CoCrFeNi-deepsets", 1, ""),
        ("chromium", "CoCrFeNi-deepsets", 0, "was trained on 25.0% Co"),
        ("inside", "CoCrFeNi-deepsets", 1, ""),
        ("stretched", "CoCrFeNi-deepsets", 0, "was trained on 0.870 to 1.114"),
        ("compressed", "CoCrFeNi", 0, "was trained on 0.844 to 1.143"),
    ],
)
def test_answered_sites_match_python(results, name, model, expected, message):
    (frame,) = results[name].assert_matches_python(model)
    assert frame.arrays["c_ev[4]"].mean() == pytest.approx(expected, abs=0.03)
    assert message in results[name].log


def test_composition_does_not_depend_on_the_group(results):
    def get_reason(name):
        return results[name].log.partition("The sample has")[2].partition("Check")[0]

    assert get_reason("group") == get_reason("chromium") != ""


def test_outside_error_names_the_range(results):
    results["error"].assert_failed_on_all_ranks("was trained on 25.0% Co")
