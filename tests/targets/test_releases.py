"""What folder writes for a transformer is right in each release of ONNX Runtime that it is meant for."""

import functools
import pickle
import subprocess
import sys

import onnx
import onnxruntime
import pytest

import folder
from folder import targets
from folder.options import Options
from folder.targets.releases import Releases
from tests.fuzz import attention
from tests.fuzz.differential import keeps_contract, outcomes, runs
from tests.fuzz.runner import Child
from tests.fuzz.specialising import options_of
from tests.harness import assert_same, kept_cases, meets_assumptions

# The first of each minor release, and the patches that mend a defect.
RELEASES = [*(f"1.{minor}.{int(minor == 24)}" for minor in range(20, 33)), "1.23.1"]
SEEDS = range(400)
RULE_TESTS = [f"tests/rules/test_{name}.py" for name in ("attention", "rotary", "kernels", "composites")]


def heeded(target, **options):
    """The last release of each defect that the target heeds."""
    chosen = targets.chosen(Options.of({"target": target, **options}))
    return {form.releases.last[1] for form in chosen.avoids if form.releases}


@pytest.mark.parametrize(
    ("target", "defects"),
    [
        ("onnxruntime", {21, 23, 24, 26, 27, 28}),
        ("portable", {23, 24, 26, 27}),
        ("onnxruntime==1.32", set()),
        (" ONNX Runtime == 1.32.0 ", set()),
        ("ort 1.32", set()),
        ("ort@v1.32.*", set()),
        ("onnxruntime-1.33.0.dev20270101", set()),
        ("onnxruntime v1.29+", set()),
        ("onnxruntime=1.28", {28}),
        ("onnxruntime==1.22.1", {28}),
        ("onnxruntime>=1.27", {27, 28}),
        ("onnxruntime>1.27", {27, 28}),
        ("onnxruntime~=1.22", {23, 24, 26, 27, 28}),
        ("onnxruntime~=1.22.0", {28}),
        ("onnxruntime<1.23", {21, 28}),
        ("onnxruntime (>=1.22, <1.23.1)", {23, 24, 26, 27, 28}),
    ],
)
def test_a_release_is_read_as_people_write_it(target, defects):
    assert heeded(target) == defects


@pytest.mark.parametrize(
    ("release", "is_wrong"), [("==1.23", True), ("==1.23.0", True), ("==1.23.1", False), (">1.23.0", False)]
)
def test_a_patch_may_mend_a_defect(release, is_wrong):
    chosen = targets.chosen(Options(target=f"onnxruntime{release}"))
    assert ("Attention with shared keys (wrong in 1.23.0)" in map(str, chosen.avoids)) == is_wrong


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("onnxruntime==1.19", "from 1.20 on"),
        ("onnxruntime==latest", "cannot read the release"),
        ("onnxruntime==32", "cannot read the release"),
        ("onnxruntime>=1.30,<1.25", "no release is"),
        ("onnxrutime==1.32", "did you mean 'onnxruntime'"),
        ("openvino==2025.1", "openvino takes no release"),
        ("onnxruntime==1.20.1", "loads no opset above 21"),
    ],
)
def test_a_release_that_cannot_be_meant_is_refused(target, cause):
    with pytest.raises(folder.UsageError, match=cause):
        heeded(target, opset=22)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Each is a model, its options, and the feeds on which it runs, with their outputs."""
    paths = kept_cases(tmp_path_factory.mktemp("cases"), *RULE_TESTS)
    found = {path.name: pickle.loads(path.read_bytes()) for path in paths}
    for seed in SEEDS:
        model, feeds = attention.program(seed)
        found[f"seed {seed}"] = model, feeds, options_of(model)
    return {
        name: (
            model,
            options,
            [(f, y) for f, y in zip(feeds, outcomes(model, feeds), strict=True) if runs(y)],
        )
        for name, (model, feeds, options) in found.items()
    }


@pytest.fixture(scope="module")
def optimized(cases):
    @functools.cache
    def result(name, target):
        model, options, _ = cases[name]
        return folder.optimize(model, **options | {"target": target})

    return result


def installed_version():
    return onnxruntime.__version__


def faults_of(model, trials, tolerance):
    """By the number of the trial. It is called in the process that has the release."""
    faults = {}
    for number, found in enumerate(outcomes(model, [feed for feed, _ in trials])):
        try:
            assert runs(found), found
            for name, wanted in trials[number][1].items():
                assert_same(wanted, found[name], tolerance)
        except AssertionError as error:
            faults[number] = " ".join(str(error).split())[:200]
    return faults


def tried(child, model, trials, tolerance):
    try:
        return child.call(faults_of, model, trials, tolerance)
    except ChildProcessError as error:
        if len(trials) == 1:
            return {0: str(error)}
    alone = (tried(child, model, [trial], tolerance) for trial in trials)
    return {number: faults[0] for number, faults in enumerate(alone) if faults}


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_what_a_release_gets_right_it_gets_right_after_folder(
    release, cases, optimized, request, monkeypatch
):
    home = request.config.cache.mkdir(f"onnxruntime-{release}")
    if not (home / "onnxruntime").exists():
        install = ["install", "-q", "--no-deps", "--no-compile", "--target", home, f"onnxruntime=={release}"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    monkeypatch.syspath_prepend(home)  # a child process inherits the path
    numbers = tuple(map(int, release.split(".")))
    newest = targets.newest_opset(targets.described("onnxruntime"), numbers)
    losses, judged, excused = [], 0, 0
    with Child() as child:
        assert child.call(installed_version) == release
        for name, (model, options, trials) in cases.items():
            target = options.get("target", "portable")
            target = f"onnxruntime=={release}" if "=" in target else target
            opset = max(model.opset_import[0].version, options.get("opset") or 0)
            if opset > newest or numbers < targets.described(target).get("releases", Releases()).first:
                continue
            tolerance = 3e-2 if "float16" in onnx.printer.to_text(model.graph) else 1e-3
            result = optimized(name, target)
            trials = [trial for trial in trials if meets_assumptions(result, trial[0])]
            judged += len(trials)
            for number, fault in tried(child, result, trials, tolerance).items():
                if tried(child, model, [trials[number]], tolerance) or not keeps_contract(
                    model, trials[number][0]
                ):
                    excused += 1  # the original is wrong there too
                else:
                    losses.append(f"{name} for {target}, trial {number}: {fault}")
    assert losses == []
    assert excused < judged / 20
