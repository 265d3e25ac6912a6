import re
from pathlib import Path

from folder.cli import main

ROOT = Path(__file__).parent.parent


def test_the_example_prints_and_writes_what_the_readme_shows(tmp_path, capsys):
    readme = (ROOT / "README.md").read_text()
    source, target = re.search(r"-m folder optimize (examples/\S+) (\S+)", readme).groups()
    assert main(["optimize", str(ROOT / source), str(tmp_path / target)]) == 0
    table = capsys.readouterr().out.split("\n\n")[0]
    assert table in readme
    assert "y = Mul (x, gain)" in (tmp_path / target).read_text()
