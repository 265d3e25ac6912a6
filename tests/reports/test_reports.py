import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import onnx
import pytest

import folder
from tests.harness import parse
from tests.samples import image_model, renamed
from tests.test_docs import text

MARKUP = '</title><img src=x onerror="document.title=1"><script>alert(1)</script>'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.words = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.words.append(data)


def hostile_page():
    model = renamed(image_model(), {"width": MARKUP, "images": MARKUP})
    model.graph.name = MARKUP
    model.graph.node.append(onnx.helper.make_node(MARKUP, [MARKUP], ["unread"], domain="x"))
    folder.optimize(model, report="r.html")
    return Path("r.html").absolute()


def fields(data, prefix=""):
    for key, value in data.items():
        yield prefix + key
        if isinstance(value, dict) and key not in ("ops", "rules_fired"):
            yield from fields(value, f"{prefix}{key}.")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield from fields(value[0], f"{prefix}{key}[].")


def test_the_json_report_has_the_documented_fields(workdir):
    model = image_model()
    model.graph.input.append(onnx.helper.make_tensor_value_info("bias", 1, [5]))
    onnx.save(model, "model.onnx")
    report = folder.optimize_file("model.onnx", "out.onnx", report="r.json", check=True)
    data = json.loads(Path("r.json").read_text())
    cells = re.findall(r"^\| (`.*?) \|", text("api").partition("### The JSON report")[2], re.MULTILINE)
    assert set(fields(data)) == set(re.findall(r"`(.*?)`", " ".join(cells)))
    assert data["after"] == {
        "nodes": report.nodes_after,
        "bytes": os.path.getsize("out.onnx"),
        "ops": report.ops_after,
    }
    assert (data["schema_version"], data["rules_fired"]) == (1, report.rules_fired)
    assert data["held_back"][0]["flag"] == "--freeze-inputs" and data["left"]["flags"] == ["--dim width=N"]


def test_the_page_draws_each_rule_before_and_after(workdir):
    report = folder.optimize_file("model.onnx", "out.onnx", report="r.html", dims={"width": 4}, target="ort")
    sections = re.findall(r"<section>.*?</section>", Path("r.html").read_text(encoding="utf-8"))
    assert len(sections) == len(report.rules_fired)
    (gemm,) = [section for section in sections if "fuse_matmul_add" in section]
    before, after = (set(Page(svg).words) for svg in re.findall(r"<svg.*?</svg>", gemm))
    assert before - after == {"MatMul", "Add"} and after - before == {"Gemm"}


def test_reporting_does_not_change_the_result(workdir):
    assert folder.optimize(image_model(), report=["r.html", "r.json"]) == folder.optimize(image_model())


def test_names_stay_text(workdir):
    page = Page(hostile_page().read_text(encoding="utf-8"))
    assert MARKUP in page.words and {"img", "script", "link"}.isdisjoint(page.tags)


def test_the_page_does_not_grow_with_the_model(workdir):
    def size(count):
        body = "".join(f"a{i} = com.acme.Op{i}(v{i})  v{i + 1} = Identity(a{i}) " for i in range(count))
        folder.optimize(
            parse(f"g (float[2] v0) => (float[2] v{count}) {{ {body} }}", domains=["com.acme"]),
            report="r.html",
        )
        return os.path.getsize("r.html")

    assert size(600) < 1.05 * size(150)


@pytest.mark.browser
def test_a_browser_shows_the_page_as_written(workdir):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    path = hostile_page()
    command = [
        shutil.which("chromium"),
        *flags.split(),
        f"--user-data-dir={workdir / 'profile'}",
        path.as_uri(),
    ]
    shown = Page(subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout)
    assert shown.tags == Page(path.read_text(encoding="utf-8")).tags
    assert f"{MARKUP}: folder report" in shown.words and "svg" in shown.tags
