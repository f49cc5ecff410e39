import re
import runpy
from pathlib import Path

MANUAL = Path(__file__).parents[3] / "docs" / "partitioning.md"


def blocks(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", MANUAL.read_text(), re.S | re.M))


def test_the_example_backend_prints_what_the_manual_shows(tmp_path, capsys):
    script = tmp_path / "example.py"
    script.write_text(blocks("python"))
    runpy.run_path(str(script))
    assert capsys.readouterr().out == blocks("text")
