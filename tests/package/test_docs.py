"""The manual's code runs, its links lead somewhere, and the README shows what the commands really print."""

import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner

from strands_pond.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]

# The manual leaves the model out, as Strands' own does.
SCRIPTED = """
import strands.agent.agent, strands_pond.testing
strands.agent.agent.BedrockModel = strands_pond.testing.ScriptedModel
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_runs(request, page, tmp_path):
    code = "\n".join(blocks(page, "python"))
    if "hybrid" in code and not find_spec("fastembed"):
        pytest.skip("onnxruntime has no build for this Python")
    if "s3://" in code:
        code = code.replace("my-bucket", request.getfixturevalue("s3_store").bucket)
    if '"postgresql://' in code:
        code = re.sub(r'(?<=")postgresql://[^"]*', request.getfixturevalue("postgres_store").url, code)
    if "http://" in code:
        code = code.replace("http://127.0.0.1:9797", request.getfixturevalue("server_store").url)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    done = subprocess.run([sys.executable, "-c", SCRIPTED + code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_shows_what_the_commands_print(home, monkeypatch):
    def general(text):
        """Less what differs from run to run."""
        return re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\d \d\d:\d\d", "*", text.replace(str(home), "/home/dev"))

    monkeypatch.chdir(ROOT)
    [session] = blocks(ROOT / "README.md", "console")
    for command, _, shown in (step.partition("\n") for step in session.split("$ strands-pond ")[1:]):
        assert general(CliRunner().invoke(main, shlex.split(command)).output) == general(shown)
