"""The summary of a hierarchy."""

from mlsr.formula.table import listing
from mlsr.report.render import Block, Summary, Table, Text, number
from mlsr.report.summary import describe_rows
from mlsr.systems.fitted import FittedSystem
from mlsr.systems.graph import on_cycles

METHODS = {
    "shortest": "shortest description",
    "naive": "the naive method",
    "h1": "the hierarchical method h1",
    "h2": "the hierarchical method h2",
}
# Below this R2, an equation more likely reflects a missing variable than a law.
WEAK = 0.5
LISTED = 20


def summarise(system: FittedSystem) -> Summary:
    """Report the variables, the equations by layer, and what to be wary of."""
    fits, edges = system.fits, system.edges
    counts = f"stimuli {len(system.stimuli)}, states {len(system.states)}, edges {len(edges)}"
    heading = [describe_rows(system.nobs, system.n_dropped, any(fit.facts.weighted for fit in fits.values()))]
    heading.append(f"Graph: {counts}; inputs may {'' if system.shared_inputs else 'not '}be shared")
    if system.tiers:
        heading.append(f"Tiers: {'; then '.join(', '.join(tier) for tier in system.tiers)}")
    if fits and (levels := next(iter(fits.values())).model.encoder.levels):
        groups = ", ".join(f"{level.name} ({len(level.values)})" for level in levels)
        heading.append(f"Groups: {groups}; a letter is a parameter that differs between them")
    blocks: list[Block] = [Text("", heading)]
    if fits:
        rows = [
            [
                name,
                text,
                str(system.layers[name]),
                number(fits[name].facts.rmse, 3),
                f"{fits[name].facts.r_squared:.4f}",
            ]
            for name, text in system.equations.items()
        ]
        blocks.append(Table("Equations", ["state", "equation", "layer", "RMSE", "R2"], rows, 2))
    if notes := _notes(system):
        blocks.append(Text("Notes", notes))
    return Summary(f"Hierarchy of equations, by {METHODS[system.method]}", blocks)


def _notes(system: FittedSystem) -> list[str]:
    read = set(system.edges.source)
    findings = {
        "Unexplained by any other variable": system.unexplained,
        "Less than half explained, so an input may be missing": [
            name for name, fit in system.fits.items() if fit.facts.r_squared < WEAK
        ],
        "Stimuli that no equation reads": [name for name in system.stimuli if name not in read],
        "On a cycle, so not determined by the stimuli": on_cycles(system.inputs),
        "Not converged": [name for name, fit in system.fits.items() if not fit.converged],
    }
    notes = [f"{finding}: {listing(names, LISTED)}." for finding, names in findings.items() if names]
    if system.ambiguous:
        arrows = ", ".join(f"{source} -> {target}" for source, target in sorted(system.ambiguous))
        notes.append(f"Another graph fits about as well without each of these edges: {arrows}.")
    if system.noise == "measurement":
        notes.append(
            "The noise was taken as measurement error, which does not pass from one state to the next. The "
            "coefficients are those of the observed inputs, and it shrinks them."
        )
    return notes
