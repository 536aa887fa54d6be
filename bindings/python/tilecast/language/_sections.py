"""Divides a kernel's stores among sections, in an order that keeps their meaning."""

from collections.abc import Sequence
from dataclasses import replace

from ._graph import Memory, Store
from ._lowering import Scratch, Section, View
from ._places import refuse

MAX_SECTIONS = 6
#: Leaves some of a function's 32 arguments for what it reads.
MAX_STORES = 20


def _meet(a: Memory, a_start: int, a_count: int, b: Memory, b_start: int, b_count: int) -> bool:
    if a is not b:
        return a.argument is not None and a.argument == b.argument
    return a_start < b_start + b_count and b_start < a_start + a_count


def _grouped(stores: Sequence[Store]) -> list[list[Store]]:
    """Those of one width go together, unless one overwrites another."""
    groups: list[list[Store]] = []
    for store in stores:
        span, home = (store.memory, store.start, store.value.columns), None
        for group in reversed(groups):
            if any(_meet(*span, each.memory, each.start, each.value.columns) for each in group):
                break
            widths = {each.cover for each in (*group, store)} - {0}
            if len(widths) < 2 and len(group) < MAX_STORES:
                home = group
        if home:
            home.append(store)
        else:
            groups.append([store])
    return groups


def _overwritten(sections: Sequence[Section]) -> set[int | None]:
    """The arguments that are written while another thread may yet read their old contents."""

    def span(section: Section, view: View) -> tuple[Memory, int, int]:
        return view.memory, view.columns.start, section.count(view.columns)

    return {
        written.memory.argument
        for at, writer in enumerate(sections)
        for written in writer.written
        for reader in sections[at:]
        for read in reader.read
        if _meet(*span(writer, written), *span(reader, read))
        and not (reader is writer and read == written and writer.may_update(read))
    }


def sections_of(stores: Sequence[Store], has_rows: bool, room: int = MAX_SECTIONS) -> list[Section]:
    """Every load sees what the kernel was given: where need be, writes wait in scratch memory."""
    waiting: set[int | None] = set()
    while True:
        scratch = Scratch()
        prompt = _grouped([each for each in stores if each.memory.argument not in waiting])
        prompt.sort(key=lambda group: any(each.memory.argument is not None for each in group))
        sections = [Section(group, scratch, has_rows) for group in prompt]
        if not (overwritten := _overwritten(sections)):
            break
        waiting |= overwritten
    copies = [
        replace(each, value=scratch.load(each.value), index=each.index and scratch.load(each.index))
        for each in stores
        if each.memory.argument in waiting
    ]
    sections += [Section(group, scratch, has_rows) for group in _grouped(copies)]
    sections[:0] = [Section(group, scratch, has_rows) for group in _grouped(scratch.numbers)]
    if len(sections) + bool(scratch.stores) > room:
        refuse(
            f"this would need more than {MAX_SECTIONS} launches, one for each width of output, "
            "each value that another width needs, and each scatter to one tensor; split the kernel",
            (scratch.stores[0] if scratch.stores else sections[-1]).place,
        )
    if not scratch.stores:
        return sections
    return sections_of(scratch.stores, has_rows, room - len(sections)) + sections
