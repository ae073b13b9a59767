"""Nothing outside a subject knows one family from another. import-linter holds the imports."""

import ast

import pytest

import llmspeed_lab as lab
from llmspeed_lab.core.registry import families
from llmspeed_lab.families import SUBJECTS
from tests.support import ROOT

NAMES = {family.name for family in families()}
TYPES = {type(x).__name__ for family in families() for x in (family.headline, *family.stages)}
SHARED = [
    path
    for folder in ("llmspeed_lab", "tools")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if not {"families", "engine", "lessons"} & set(path.relative_to(ROOT).parts)
]


def texts_in(nodes):
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


def tells_families_apart(node):
    """A name such as "fp8" has other meanings too, so that it alone proves nothing."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name in TYPES
        case ast.Compare() | ast.Match():
            asked = node.subject if isinstance(node, ast.Match) else node
            texts = texts_in(ast.walk(node))
            return texts & (NAMES if "family" in ast.unparse(asked) else set(SUBJECTS))
        case (
            ast.Dict(keys=items)
            | ast.Tuple(elts=items)
            | ast.List(elts=items)
            | ast.Set(elts=items)
        ):
            return len(NAMES & texts_in(items)) > max(1, len(items) / 2)
        case ast.Call(func=ast.Name(id="family") | ast.Attribute(attr="family"), args=args):
            return texts_in(args)
        case ast.ImportFrom(module=module, names=names) if "llmspeed_lab.families" in module:
            return {each.name for each in names} - {"FAMILIES", *lab.__all__}
    return False


def knowledge_in(code):
    return [node.lineno for node in ast.walk(ast.parse(code)) if tells_families_apart(node)]


def test_shared_code_does_not_tell_the_families_apart():
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for path in [*SHARED, ROOT / "tests/support.py"]
        for line in knowledge_in(path.read_text())
    ]
    assert found == []


@pytest.mark.parametrize(
    "code",
    [
        "usual = 32 if stage.family == 'gemm' else 16",
        "if name in ('int8', 'backward'): pass",
        "is_product = name == 'gemm'",
        "case = {'gemm': a, 'attention': b}.get(name, c)",
        "match stage.family:\n case 'decode': pass",
        "isinstance(case, AttentionCase)",
        "match case:\n case gemm.GemmCase(): pass",
        "registry.family('fp8')",
        "from llmspeed_lab.families.gemm import LLAMA_LAYERS",
    ],
)
def test_each_way_of_doing_so_is_seen(code):
    assert knowledge_in(code)
