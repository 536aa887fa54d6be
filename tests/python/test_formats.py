"""The framework-free vocabulary, against the C API."""

import itertools
import pickle
import re
from pathlib import Path

import pytest

import tilecast
from tilecast import Format, _abi, _native
from tilecast._layout import layout_of

HEADERS = Path(__file__).parents[2] / "include" / "tilecast"
FLOAT_LAYOUTS = ("row-major", "column-major", "packed-ue8m0", "padded")
LAYOUTS = {
    **dict.fromkeys(("fp8-row", "fp8-group", "fp8-1x128", "fp8-block"), FLOAT_LAYOUTS),
    **dict.fromkeys(("mxfp8", "mxfp6", "mxfp4"), tuple(_abi.SCALE_LAYOUTS)),
    "nvfp4": tuple(name for name in _abi.SCALE_LAYOUTS if name != "packed-ue8m0"),
    "fp8-tensor": ("row-major",),
}


def test_constants_are_those_of_the_headers():
    text = "".join(header.read_text() for header in HEADERS.glob("*.h"))
    in_c = {name: int(value) for name, value in re.findall(r"TILECAST_(\w+) = (-?\d+)", text)}
    in_c |= {
        "MOE_FORMAT_FP8_TENSOR": in_c["MOE_FORMAT_FP8_PER_TENSOR"],
        "MOE_FORMAT_FP8_ROW": in_c["MOE_FORMAT_FP8_PER_ROW"],
        "MOE_FORMAT_FP8_GROUP": in_c["MOE_FORMAT_FP8_PER_GROUP"],
        **{f"RECIPE_FP8_{n}": in_c[f"RECIPE_PER_{n}"] for n in ("TENSOR", "GROUP", "ROW")},
        "RECIPE_FP8_1X128": in_c["RECIPE_BLOCK_1X128"],
        "RECIPE_FP8_BLOCK": in_c["RECIPE_BLOCK_128X128"],
    }
    tables = {
        "dtype": _abi.DTYPES,
        "recipe": _abi.RECIPES,
        "scales": _abi.SCALE_LAYOUTS,
        "slot": _abi.SLOTS,
        "tensor": _abi.ATTRIBUTES,
        "order": _abi.ORDERS,
        "config": _abi.OPTIONS,
        "device": {"auto": _abi.AUTO, "emulator": _abi.EMULATOR},
        "scaling": {name: number for number, name in enumerate(_abi.SCALINGS)},
        **{option.removesuffix("_layout"): values for option, values in _abi.CHOICES.items()},
    }
    assert tables.pop("activation_format") == tables["moe_format"]
    for prefix, table in tables.items():
        for name, value in table.items():
            assert in_c[f"{prefix}_{name}".upper().replace("-", "_")] == value, name


def test_the_package_names_no_format_that_the_tables_describe_in_full():
    sources = (HEADERS.parents[1] / "bindings" / "python").rglob("*")
    texts = [path.read_text() for path in sources if path.suffix in (".py", ".pyi", ".cpp", ".h")]
    assert texts
    assert not any(re.search("mxfp6|e2m3", text, re.IGNORECASE) for text in texts)


@pytest.mark.parametrize("name", LAYOUTS)
def test_scales_have_the_shapes_that_the_library_plans(name):
    shapes = [(0, 64), (5, 0), (46,), (1, 2), (130, 576), (3, 50, 258), (1024, 7168)]
    extras = [{}, {"group_size": 48}] if name == "fp8-group" else [{}]
    for scale_layout, transposed, shape, extra in itertools.product(
        LAYOUTS[name], (True, False), shapes, extras
    ):
        options = {"scale_layout": scale_layout, "columnwise_transposed": transposed, **extra}
        layout = layout_of(Format(name, columnwise=True, **options)._text)
        tensor = layout.attributes, [(0, 0, _abi.DTYPES[layout.dtype], shape, 0, None)]
        for slot in ("scale_inv", "columnwise_scale_inv"):
            dtype, extents = layout.parts(shape)[slot]
            planned = _native.plan_slot(tensor, _abi.SLOTS[slot])
            assert (_abi.DTYPES[dtype], list(extents)) == planned, (options, shape, slot)


def test_a_format_survives_its_text_and_its_repr_and_pickling():
    format = Format("fp8-group", dtype="e5m2", group_size=64, amax_floor=1e-4, fp8_max=240)
    assert layout_of(format._text).format == format
    assert eval(repr(format)) == format
    assert pickle.loads(pickle.dumps(format))._text == format._text
    assert not layout_of(Format("mxfp8", rowwise=False, columnwise=True)._text).format.rowwise


VERSION_1 = (
    b"ccopyreg\n_reconstructor\n(ctilecast\nFormat\ncbuiltins\nobject\nNtR"
    b"(dVversion\nI1\nsVformat\nVfp8-group dtype=e5m2 group_size=64 columnwise=True\nsb."
)


def test_a_pickle_of_version_1_still_loads():
    format = pickle.loads(VERSION_1)
    assert format == Format("fp8-group", dtype="e5m2", group_size=64, columnwise=True)
    assert b"formats" not in pickle.dumps(format)


@pytest.mark.parametrize(
    ("old", "new"), [(b"I1", b"I2"), (b"fp8-group", b"fp6"), (b"columnwise", b"sparse")]
)
def test_a_pickle_of_a_later_release_is_refused(old, new):
    with pytest.raises(tilecast.FileError, match="use a later one"):
        pickle.loads(VERSION_1.replace(old, new))


def test_naming_the_default_dtype_gives_the_same_format():
    assert Format("fp8-row", dtype="e4m3") == Format("fp8-row")
    assert repr(Format("fp8-row", dtype="e4m3")) == "Format('fp8-row')"


def test_an_option_of_a_wrong_type_is_a_type_error():
    with pytest.raises(TypeError, match="group_size is '64', but must be of type int"):
        Format("fp8-group", group_size="64")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("fp8", {}, "name is 'fp8', but must be one of: fp8-tensor, fp8-group"),
        ("mxfp8", {"group_size": 64}, "group_size is 64, but mxfp8 has no such option"),
        ("nvfp4", {"dtype": "e4m3"}, "dtype is 'e4m3', but must be one of: e2m1"),
        ("fp8-row", {"group_size": 64}, "fp8-row has no such option"),
        ("mxfp6", {"stochastic": True}, "mxfp6 has no such option"),
        ("fp8-group", {"group_size": 0}, "group_size is 0, but must be 1 to"),
        ("mxfp8", {"scale_layout": "a b=c"}, "scale_layout is 'a b=c', but must be one of"),
        ("int4", {"group_size": 16}, "must be 32, 64 or 128, or 0 for one group in each row"),
        ("int4", {"columnwise": True}, "int4 has no such option"),
        ("int4", {"dtype": "uint4"}, "int4 has no such option"),
        ("mxfp4", {"zero_point": True}, "mxfp4 has no such option"),
        ("nvfp4", {"hadamard": True}, "columnwise is False"),
        ("nvfp4", {"hadamard_signs": 3}, "needs hadamard=True"),
    ],
)
def test_a_wrong_format_is_refused(name, options, message):
    with pytest.raises(tilecast.InvalidArgumentError, match=re.escape(message)):
        Format(name, **options)
