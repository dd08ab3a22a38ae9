"""Puts the sections together."""

import json
from base64 import b64encode
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from markupsafe import Markup

from forensics.analysis import Analysis
from forensics.render.baseline import changes
from forensics.render.report.chain import chain
from forensics.render.report.excerpts import Citations
from forensics.render.report.grid import grids
from forensics.render.report.inventory import environment_rows, file_list
from forensics.render.report.lateness import lateness
from forensics.render.report.rank_map import rank_map
from forensics.render.report.stacks import merged_stacks
from forensics.render.report.timeline import timeline
from forensics.render.report.verdict import first_screen
from forensics.render.templates import environment, render


class Section(NamedTuple):
    name: str
    """Its anchor, and its template in `reports/sections/`. That gets `view`, and `cite` to link to evidence."""
    title: str
    view: Callable[[Analysis], object] | None
    """If this finds nothing to show, the section is left out. The evidence has none: it is what the others cite."""


SECTIONS = (
    Section("replay", "Replay", lambda analysis: analysis.replays),
    Section("ranks", "Ranks", rank_map),
    Section("lateness", "Lateness", lateness),
    Section("collectives", "Collectives", grids),
    Section("chain", "Chain of waits", chain),
    Section("timeline", "Timeline", timeline),
    Section("stacks", "Stacks", merged_stacks),
    Section("notes", "Worth knowing", lambda analysis: [note for note in analysis.notes if not note.cleared_ranks]),
    Section("baseline", "Baseline", changes),
    Section("evidence", "Evidence", None),
    Section("findings", "Other findings", lambda analysis: analysis.findings),
    Section("runs", "Runs", lambda analysis: analysis.runs if len(analysis.runs) > 1 else None),
    Section("environment", "Environment", environment_rows),
    Section("files", "Files", file_list),
)
_MOST_EMBEDDED_ITEMS = 1024
_MOST_EMBEDDED_CHARACTERS = 250_000


def report(analysis: Analysis) -> str:
    citations = Citations(analysis)
    parts = environment().get_template("parts.html").make_module({"links_to": citations.links_to})
    fill = partial(_fill, cite=vars(parts)["cite"], badge=vars(parts)["badge"])
    verdict = fill("verdict", first_screen(analysis))
    bodies = {section.name: fill(section.name, section.view(analysis)) for section in SECTIONS if section.view}
    bodies["evidence"] = fill("evidence", citations.excerpts())
    script = render("report.js")
    return render(
        "report.html",
        analysis=analysis,
        verdict=verdict,
        sections=[(section, bodies[section.name]) for section in SECTIONS if bodies[section.name]],
        embedded=_embedded(analysis),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _fill(name: str, view: object, **macros: object) -> Markup:
    return Markup(render(f"sections/{name}.html", view=view, **macros) if view else "")


def _embedded(analysis: Analysis) -> Markup:
    """The JSON output, without those keys beside the verdict that grow too large with the job."""
    long = {name: () for name in ("ranks", "files") if len(getattr(analysis, name)) > _MOST_EMBEDDED_ITEMS}
    whole = replace(analysis, **long).to_dict()  # type: ignore[arg-type]
    kept = {
        key: value
        for key, value in whole.items()
        if key == "verdict" or (key not in long and len(json.dumps(value)) <= _MOST_EMBEDDED_CHARACTERS)
    }
    return Markup(json.dumps(kept, separators=(",", ":")).replace("<", "\\u003c"))
