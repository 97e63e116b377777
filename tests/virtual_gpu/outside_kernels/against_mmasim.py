"""`exact=True` against MMA-Sim, whose authors checked its tensor-core arithmetic bit for bit on hardware."""

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from mmasim.nv_ptx.sim import MMA

from tests.virtual_gpu.executor import Module
from tests.virtual_gpu.executor.arrays import aligned, launch

# c += a b', where each row of a and b is 32 bytes.
PTX = """
.target sm_{arch}
.entry one(.param .u64 a_param, .param .u64 b_param, .param .u64 c_param) {{
  .reg .b32 %a<4>, %b<2>, %c<4>, %row, %word;
  .reg .b64 a, b, c;
  ld.param.u64 a, [a_param];
  ld.param.u64 b, [b_param];
  ld.param.u64 c, [c_param];
  shr.u32 %row, %laneid, 2;
  and.b32 %word, %laneid, 3;
  mad.lo.u32 %word, %row, 8, %word;
  mad.wide.u32 a, %word, 4, a;
  mad.wide.u32 b, %word, 4, b;
  mad.wide.u32 c, %laneid, 8, c;
  ld.b32 %a0, [a];
  ld.b32 %a1, [a+256];
  ld.b32 %a2, [a+16];
  ld.b32 %a3, [a+272];
  ld.b32 %b0, [b];
  ld.b32 %b1, [b+16];
  ld.v2.b32 {{%c0, %c1}}, [c];
  ld.v2.b32 {{%c2, %c3}}, [c+256];
  mma.sync.aligned.m16n8k{terms}.row.col.f32.{kind}.{kind}.f32
    {{%c0, %c1, %c2, %c3}}, {{%a0, %a1, %a2, %a3}}, {{%b0, %b1}}, {{%c0, %c1, %c2, %c3}};
  st.v2.b32 [c], {{%c0, %c1}};
  st.v2.b32 [c+256], {{%c2, %c3}};
}}"""
DTYPES = {"f16": np.float16, "bf16": bfloat16, "tf32": np.float32}


@pytest.mark.parametrize(("arch", "generation"), [(80, "Ampere"), (90, "Hopper")])
@pytest.mark.parametrize("kind", DTYPES)
def test_sums_agree_bit_for_bit(arch, generation, kind):
    rng, dtype = np.random.default_rng(0), np.dtype(DTYPES[kind])
    terms = 32 // dtype.itemsize
    module = Module(PTX.format(arch=arch, terms=terms, kind=kind))
    model = MMA(generation, f"m16n8k{terms}.f32.{kind}.{kind}.f32")
    for trial in range(90):
        # The last third are near the ends of the range.
        spread, shift = (0, 3, 12)[trial % 3], 0 if trial < 60 else -12 if kind == "f16" else (-66, 62)[trial % 2]
        a, b, c = (
            rng.standard_normal(shape) * 2.0 ** (rng.integers(-spread, spread + 1, shape) + shift)
            for shape in ((16, terms), (8, terms), (16, 8))
        )
        with np.errstate(all="ignore"):
            a, b = aligned(a.astype(dtype)), aligned(b.astype(dtype))
            c = aligned((c * 2.0**shift * (trial % 5 > 0)).astype(np.float32))
        x, y = (torch.from_numpy(factor.astype(np.float32)).to(getattr(torch, dtype.name)) for factor in (a, b))
        wanted = model(x, y.T, torch.from_numpy(c.copy())).numpy()
        launch(module, "one", ([1], 32, 0), (a, b, c), exact=True)
        np.testing.assert_array_equal(c.view(np.uint32), wanted.view(np.uint32))
