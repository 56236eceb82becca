"""The package's structure, read from its source: the order of its layers, and the form of its functions."""

import ast
import re
import subprocess
import sys

import pytest
from helpers import ROOT

PACKAGE = ROOT / "panoomni"
BASE = ("errors", "paths", "profiling")
LAYERS = (
    *BASE,
    "geometry",
    "ops",
    "metrics",
    "io",
    "tracking",
    "viz",
    "data",
    "models",
    "deploy",
    "apis",
    "stack",
    "plugin",
    "cli",
)
STACK = ("mmcv", "mmdet", "mmdet3d")
MAX_ARGUMENTS = 14


def source_files(layer):
    return sorted((PACKAGE / layer).rglob("*.py")) or [PACKAGE / f"{layer}.py"]


def trees(layer):
    for path in source_files(layer):
        yield path.relative_to(ROOT).as_posix(), ast.parse(path.read_text(encoding="utf-8"))


def imports_of(tree):
    """Every dotted name that is imported: at the top, within a function, for typing only, or through importlib."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "this test cannot follow a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from re.findall(r"^f?['\"]([\w.]+)", ast.unparse(node.args[0]))


def functions_of(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]


def arguments_of(function):
    given = function.args
    every = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [one for one in every if one and one.arg not in ("self", "cls")]


def takes_tensors(function):
    return any(
        one.annotation and re.search(r"\bTensor\b", ast.unparse(one.annotation)) for one in arguments_of(function)
    )


def missing_sections(node, prefix=""):
    """Public functions, methods and constructors that take a tensor, each with a docstring section that it lacks."""
    for child in node.body:
        if isinstance(child, ast.ClassDef) and not child.name.startswith("_"):
            yield from missing_sections(child, f"{child.name}.")
        elif isinstance(child, ast.FunctionDef) and not re.match("_[^_]", child.name) and takes_tensors(child):
            text = ast.get_docstring(node if child.name == "__init__" else child) or ""
            if "Args:" not in text:
                yield f"{prefix}{child.name}: Args"
            if ast.unparse(child.returns) not in ("None", "NoReturn") and not re.search("(Returns|Yields):", text):
                yield f"{prefix}{child.name}: Returns"


def test_every_module_is_in_a_layer():
    found = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert found == {"__init__", *LAYERS}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
    before = (*BASE, "geometry", "ops") if layer == "models" else LAYERS[: LAYERS.index(layer)]
    allowed = {*before, layer, "__version__"}
    wrong = [
        f"{path}: {name}"
        for path, tree in trees(layer)
        for name in imports_of(tree)
        if name.startswith("panoomni.") and name.split(".")[1] not in allowed
    ]
    assert not wrong, "\n".join(wrong)


def test_only_the_plugin_imports_the_mmdet3d_stack():
    found = {
        (path, name)
        for layer in {"__init__", *LAYERS} - {"plugin"}
        for path, tree in trees(layer)
        for name in imports_of(tree)
        if name.split(".")[0] in STACK
    }
    assert found == {("panoomni/stack/configs.py", "mmdet3d.structures")}  # only to learn whether it is installed


@pytest.mark.parametrize("layer", LAYERS)
def test_no_function_takes_too_many_arguments(layer):
    wrong = [
        f"{path}:{function.lineno}: {function.name} takes {len(arguments_of(function))}"
        for path, tree in trees(layer)
        for function in functions_of(tree)
        if len(arguments_of(function)) > MAX_ARGUMENTS
    ]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("layer", LAYERS)
def test_what_takes_tensors_documents_its_arguments_and_result(layer):
    wrong = [f"{path}: {missing}" for path, tree in trees(layer) for missing in missing_sections(tree)]
    assert not wrong, "\n".join(wrong)


def test_the_checks_see_what_they_look_for():
    tree = ast.parse(
        "class A:\n"
        "    def __init__(self, x: Tensor) -> None: ...\n"
        "    def forward(self, x: list[Tensor]) -> Tensor:\n"
        "        'Args: x'\n"
        "        from panoomni import cli\n"
        "        importlib.import_module(f'panoomni.plugin.{x}')\n"
    )
    assert list(imports_of(tree)) == ["panoomni.cli", "panoomni.plugin."]
    assert list(missing_sections(tree)) == ["A.__init__: Args", "A.forward: Returns"]


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from panoomni.cli.main import build_parser; build_parser()", ("torch",)),
        ("import panoomni.cli.main, panoomni.apis.batch", STACK),
    ],
    ids=["help", "detect"],
)
def test_a_command_imports_no_more_than_it_needs(code, unwanted):
    check = f"import sys; {code}; sys.exit(any(name in sys.modules for name in {unwanted}))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
