"""What cannot be run is refused, and never skipped."""

import pytest

from tests.virtual_gpu.executor import Module, PtxError


def run(body="", name="k", grid=(1,), block=(32,), shared_bytes=0, params=(bytes(4),)):
    ptx = f".target sm_90\n.entry k(.param .u32 p) .maxntid 64\n{{\n.reg .b32 %r<2>;\n{body}\n}}"
    return Module(ptx).launch(name, grid, block, shared_bytes, params)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("dp4a.u32.u32 %r0, %r1, %r1, %r1;", "unsupported instruction at .*PTX line 5: dp4a"),
        ("prmt.b32.f4e %r0, %r1, %r1, %r1;", r"unsupported qualifier \.f4e"),
        ("mov.u32 %r0, %r2;", "unknown name %r2"),
        ("bra NOWHERE;", "no label NOWHERE"),
    ],
)
def test_unknown_ptx_is_refused(body, complaint):
    with pytest.raises(PtxError, match=complaint):
        run(body)


@pytest.mark.parametrize(
    ("allowed", "refused", "complaint"),
    [
        ({"name": "k"}, {"name": "other"}, "no kernel is called other"),
        ({"block": (32, 2)}, {"block": (65,)}, "does not allow a block"),
        ({"grid": (1, 2)}, {"grid": (1, 65536)}, "no GPU allows a grid"),
        ({"shared_bytes": 227 << 10}, {"shared_bytes": 228 << 10}, "fit no GPU"),
        ({"params": [bytes(4)]}, {"params": [bytes(8)]}, "takes parameters of"),
    ],
)
def test_a_bad_launch_is_refused(allowed, refused, complaint):
    run(**allowed)
    with pytest.raises(PtxError, match=complaint):
        run(**refused)
