"""The two layers: only the plugin needs mmcv."""

import ast
import subprocess
import sys

from helpers import ROOT

STACK = ("mmcv", "mmdet", "mmdet3d")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which this test cannot follow"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_only_the_plugin_imports_the_stack_and_nothing_imports_the_plugin():
    package = ROOT / "panoomni"
    users = {
        path.relative_to(package).parts[0]
        for path in package.rglob("*.py")
        for name in imports_of(path)
        if name.split(".")[0] in STACK or name.startswith("panoomni.plugin")
    }
    assert users == {"plugin"}


def test_help_imports_no_torch():
    code = "import sys; from panoomni.cli.main import build_parser; build_parser(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
