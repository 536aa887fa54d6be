"""Renders the device primitives, GEMM main loops, routing and repacking into a C++ source file."""

import argparse
import hashlib
import re
from pathlib import Path

import jinja2

# What the `primitive` macro writes before each definition.
MARKER = re.compile(r"^@@ (\w+)$", re.MULTILINE)


def render(template: str, **flags: bool | str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(flags)
    return environment.get_template(template).render()


def primitives(*, host: bool = False, ampere: bool = False) -> dict[str, str]:
    """Maps each primitive's name to its definition, in the order of the templates."""
    _, *parts = MARKER.split(render("primitives.j2", host=host, ampere=ampere))
    return {name: text.strip() for name, text in zip(parts[::2], parts[1::2], strict=True)}


def gemm_templates() -> str:
    """C++ statements that return the text of the main loop or the work template called `name`."""
    folder = Path(__file__).parent / "gemm"
    statements = ""
    for path in sorted([*folder.glob("loops/*.j2"), *folder.glob("work/*.j2")]):
        name = f"{path.parent.name}/{path.stem}"
        for weights in ("native", "standard", "repacked"):
            for fed in (True, False) if name == "loops/hopper" else (False,):
                text = render(f"gemm/{name}.j2", weights=weights, fed=fed)
                test = f'name == "{name}" && weights == "{weights}" && {"" if fed else "!"}fed'
                statements += f'if ({test}) return R"j2({text})j2";\n'
    return statements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("sources", type=Path, nargs="+", help="the generator's own sources")
    arguments = parser.parse_args()

    identity = hashlib.sha256()
    for source in arguments.sources:
        identity.update(source.read_bytes())
    host, ampere = primitives(host=True), primitives(ampere=True)
    entries = "".join(
        f'    {{"{name}", R"cuda({cuda})cuda", R"cuda({ampere[name]})cuda",'
        f' R"host({host[name]})host"}},\n'
        for name, cuda in primitives().items()
    )
    arguments.output.write_text(
        '#include "codegen/codegen.h"\n'
        '#include "codegen/primitives.h"\n\n'
        "namespace tilecast::codegen {\n\n"
        f"static constexpr Primitive table[] = {{\n{entries}}};\n\n"
        "std::span<const Primitive> primitives() { return table; }\n"
        "std::string_view gemm_template(std::string_view name, std::string_view weights,"
        " bool fed) {\n"
        f'{gemm_templates()}throw GenerationError("no template " + std::string(name));\n}}\n'
        f'std::string_view route_body() {{ return R"body({render("moe/route.j2")})body"; }}\n'
        f'std::string_view top_k_body() {{ return R"body({render("moe/top_k.j2")})body"; }}\n'
        f'std::string_view repack_body() {{ return R"body({render("repack.j2")})body"; }}\n'
        f'std::string_view generator_identity() {{ return "{identity.hexdigest()[:32]}"; }}\n\n'
        "}\n",
        encoding="utf-8",
    )


if __name__ == "__main__":
    main()
