"""Chooses the modules that the converter quantizes, so that any loader can take the result."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...formats import Format
from ..modules._selection import SKIPPED, Selection, Site, matches, select
from .rows import SiteRows, pieces_of
from .source import Source

TOWER = "outside the language model"
#: vLLM makes one matrix of each of these and the one that it names.
_FUSED_WITH = {
    "k_proj": "q_proj",
    "v_proj": "q_proj",
    "up_proj": "gate_proj",
    "w3": "w1",
    "kv_a_proj_with_mqa": "q_a_proj",
    "in_proj_z": "in_proj_qkv",
    "in_proj_a": "in_proj_b",
}


def fused_name(module: str) -> str:
    """The same for all modules that a loader fuses."""
    parent, dot, own = module.rpartition(".")
    return parent + dot + _FUSED_WITH.get(own, own)


def _family(module: str) -> str:
    """Loaders want all or none of a fused matrix quantized, and likewise of a layer's experts."""
    return re.sub(r"(?<=\.experts)\..*", "", fused_name(module))


@dataclass
class Choice:
    source: Source
    selection: Selection
    rows: dict[str, SiteRows]

    def sources_of(self, site: Site) -> list[str]:
        """The checkpoint's weights that its parameters are made from."""
        groups = (
            self.source.origins.groups[f"{site.name}.{each.parameter}"]
            for each in site.layout.stacks
        )
        return list(dict.fromkeys(name for group in groups for name in group.names))

    def without(self, reasons: dict[str, str]) -> "Choice":
        """Leaves those sites, and whatever cannot be quantized without them."""
        selection = Selection(
            self.selection.sites, dict(self.selection.left), self.selection.unused_patterns
        )
        while True:
            selection.leave(reasons)
            families = {_family(name) for name in selection.left}
            chosen = {
                f"{name}.{each.parameter}"
                for site in selection.sites
                for name in site.names
                for each in site.layout.stacks
            }
            groups = self.source.origins.groups
            copied = {name for each in groups.keys() - chosen for name in groups[each].names}
            reasons = {
                site.name: "loaded as one with a tensor that is copied"
                for site in selection.sites
                if _family(site.name) in families or not copied.isdisjoint(self.sources_of(site))
            }
            if not reasons:
                return Choice(self.source, selection, self.rows)

    def reasons_by_weight(self) -> dict[str, str]:
        """Why each of the checkpoint's weights that is a layer's is copied."""
        reasons: dict[str, str] = {}
        for parameter, group in self.source.origins.groups.items():
            holders = (parameter.rsplit(".", depth)[0] for depth in (1, 2))
            if reason := next(filter(None, map(self.selection.left.get, holders)), None):
                reasons |= dict.fromkeys(group.names, reason)
        return reasons


def choose(source: Source, format: Format, skip: Iterable[str]) -> Choice:
    """A pattern of `skip` may match names in the model or in the checkpoint."""
    plain, skip = source.plain, list(skip)
    selection = select(plain, format, skip, to_store=True)
    unused = [
        p for p in selection.unused_patterns if not any(matches(name, p) for name in source.entries)
    ]
    selection.unused_patterns = unused
    language_model = set(_language_model(plain).modules())
    rows, reasons = {}, {}
    for site in selection.sites:
        if (found := source.origins.site_rows(site)) is None:
            reasons[site.name] = "the checkpoint does not hold its rows as they are"
            continue
        rows[site.name] = found
        if any(matches(piece.name, pattern) for pattern in skip for piece in pieces_of(found)):
            reasons[site.name] = SKIPPED
        elif plain.get_submodule(site.name) not in language_model:
            reasons[site.name] = TOWER
    return Choice(source, selection, rows).without(reasons)


def _language_model(plain: Any) -> Any:
    """Engines leave the vision and audio towers of a text generator unquantized."""
    has_towers = plain.can_generate() and "text_config" in plain.config.sub_configs
    return plain.get_decoder() if has_towers and not plain.config.is_encoder_decoder else plain
