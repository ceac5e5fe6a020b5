import ast
import re
from pathlib import Path

import yaml

import strands_pond
from strands_pond import clients

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src" / "strands_pond"


def test_every_public_name_can_be_imported():
    adapters = {"Pond", "PondRepository", "PondSessionManager", "PondStorage", "PondMemoryStore"}
    assert (
        adapters <= {getattr(strands_pond, name).__name__ for name in strands_pond.__all__} == set(strands_pond.__all__)
    )


def imported_parts(path):
    """The top-level parts of the package that a file imports."""
    package = path.relative_to(SOURCE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level > len(package):
            yield from [node.module.partition(".")[0]] if node.module else [alias.name for alias in node.names]


def test_imports_follow_the_layers_of_the_architecture_page():
    rows = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    depth = {name: number for number, row in enumerate(rows) for name in re.findall(r"`(\w+)`", row)}
    files = [path for path in SOURCE.rglob("*.py") if path.parent != SOURCE or not path.name.startswith("__")]
    edges = {
        (path.relative_to(SOURCE).parts[0].removesuffix(".py"), part) for path in files for part in imported_parts(path)
    }

    assert [edge for edge in edges if depth[edge[0]] > depth[edge[1]]] == []
    assert len(edges) > 40


def test_no_operation_store_or_command_names_a_client():
    folders = {type(client).__module__.rpartition(".")[2] for client in clients.CLIENTS}
    names = {*clients.targets(), *(name for client in clients.CLIENTS for name in (client.source, client.name))}
    neutral = [SOURCE / "pond.py"]
    front_ends = ("cli", "mcp", "web", "rendering")
    for part in (*front_ends, "operations", "search", "stores", "log", "clients/shared", "clients/conversion"):
        # The demo is a program that uses the package, as a user's would.
        neutral += [path for path in (SOURCE / part).rglob("*.py") if path.name != "demo.py"]

    def names_a_client(node):
        if isinstance(node, ast.ImportFrom) and node.level:
            return folders & {*(node.module or "").split("."), *(alias.name for alias in node.names)}
        if isinstance(node, ast.Attribute):
            return node.attr in folders
        return isinstance(node, ast.Constant) and node.value in names

    assert [path for path in neutral if any(map(names_a_client, ast.walk(ast.parse(path.read_text()))))] == []


def test_no_client_imports_another():
    folders = {type(client).__module__.rpartition(".")[2] for client in clients.CLIENTS}
    for path in (path for folder in folders for path in (SOURCE / "clients" / folder).glob("*.py")):
        assert not re.search(rf"^from \.\.({'|'.join(folders)})\b", path.read_text(), re.MULTILINE), path


def test_search_has_no_database_in_it():
    for path in (SOURCE / "search").glob("*.py"):
        assert not re.search(r"apsw|sqlite|\bSELECT\b", path.read_text()), path


def test_the_catalog_entry_has_just_the_keys_that_the_catalog_takes():
    entry = yaml.safe_load((ROOT / "catalog" / "strands-pond.yaml").read_text())

    assert entry.keys() == {"name", "description", "integrationType", "languages", "github", "docsUrl", "addedDate"}
    assert len(entry["description"]) <= 160 and entry["languages"]["python"]["package"] == "strands-pond"
