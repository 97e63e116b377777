"""The examples in the README and docs/ run, and the migration tables are true."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

import gpuconv
from tests.api.common import OPERATIONS, bare_signature

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_GPU = 'title="needs a GPU"'
OPTIONAL = {"dask", "dask_cuda", "distributed", "onnx", "safetensors", "zarr"}
OURS = {name: getattr(gpuconv, name) for name in gpuconv.__all__}


def blocks(page):
    """What follows "python" on each block's opening fence, and its code, with the page's line numbers."""
    text = page.read_text()
    for block in re.finditer(r"^```python(.*?)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        yield block[1].strip(), "\n" * text.count("\n", 0, block.start(2)) + block[2]


def pages_to_run():
    for page in PAGES:
        titles = {title for title, _ in blocks(page)}
        if titles:
            yield pytest.param(page, [""], id=page.name)
        if NEEDS_GPU in titles:
            mark = pytest.mark.real_gpu("torch.cuda") if "torch.cuda.CUDAGraph" in page.read_text() else pytest.mark.gpu
            yield pytest.param(page, ["", NEEDS_GPU], id=f"{page.name}-gpu", marks=mark)


@pytest.mark.filterwarnings("ignore::gpuconv.FallbackWarning")
@pytest.mark.parametrize(("page", "titles"), list(pages_to_run()))
def test_examples_run(page, titles, tmp_path, monkeypatch):
    """Blocks with other titles are only compiled."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for title, code in blocks(page):
        compiled = compile(code, page, "exec")
        if title in titles:
            for module in OPTIONAL.intersection(re.findall(r"^\s*(?:import|from) (\w+)", code, re.MULTILINE)):
                pytest.importorskip(module)
            exec(compiled, namespace)


def table(heading):
    section = (ROOT / "docs/migrating.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \|$", section, re.MULTILINE)
    assert len(rows) == section.count("\n|") - 2
    return rows


@pytest.mark.parametrize(("theirs", "ours"), table("PyTorch"))
def test_the_pytorch_table(theirs, ours):
    rng, shapes = np.random.default_rng(0), {"x": (2, 3, 8, 10), "w": (4, 3, 3, 3), "b": (4,), "y": (2, 4, 6, 8)}
    arrays = {name: rng.standard_normal(shape) for name, shape in shapes.items()}
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    expected = eval(theirs, {"torch": torch, "F": torch.nn.functional, **tensors}).numpy()
    np.testing.assert_allclose(eval(ours, OURS | arrays), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize(("theirs", "ours"), table("SciPy"))
def test_the_scipy_table(theirs, ours):
    modules = {name: pytest.importorskip(f"scipy.{name}") for name in ("signal", "ndimage")}
    rng = np.random.default_rng(0)
    for taps, imaginary in product((5, 2, 4), (0, 1j)):
        v, h = (rng.standard_normal(size) + imaginary * rng.standard_normal(size) for size in (10, taps))
        names = {"np": np, "v": v, "h": h}
        np.testing.assert_allclose(eval(ours, OURS | names), eval(theirs, modules | names), atol=1e-12, strict=True)


def test_the_reference_gives_the_real_signatures():
    text = "".join(re.findall(r"^```text\n(.*?)^```", (ROOT / "docs/operations.md").read_text(), re.M | re.S))
    documented = dict(re.findall(r"^(\w+)\((.*?)\)", text, re.MULTILINE | re.DOTALL))
    assert set(documented) == {function.__name__ for function in OPERATIONS}
    for name, parameters in documented.items():
        real = bare_signature(OURS[name]).partition(", channels_last")[0].removesuffix(", *")
        assert " ".join(parameters.split()).replace('"', "'") == real
