"""Random changes to a genome. Each leaves the other parameters' values in place, so that a fit starts near its end.

Moves of one kind are equally likely, and choices within a move follow the prior's grammar.
"""

from typing import NamedTuple

import numpy as np

from mlsr.core.genome import (
    BRACKET,
    COLUMN,
    COSINE,
    EXPONENTIAL,
    FREE,
    KIND,
    LOGARITHM,
    MOST_NODES,
    NUMBER,
    PARENT,
    PLAIN,
    TERM,
    UNUSED,
    VARIABLE,
    Genome,
    adopt,
    assign,
    attach,
    count_children,
    is_child,
)
from mlsr.core.jit import helper, scalar

_POWERS = np.array([2, 2, 2, 2, -2, -2, -2, -2, 4, 4, -4, 1, -1, FREE, FREE, 6])  # in halves
_BRACKET_POWERS = np.array([-2, -2, -2, -2, 2, 2, 2, 1, 1, -1, 4, -4, FREE, FREE])
_TERMS, _VARIABLES, _FUNCTIONS = 1 << TERM, 1 << VARIABLE, (2 << COSINE) - (1 << BRACKET)
_MOVES = 14


class Source(NamedTuple):
    """What moves draw on: a generator's ``state (1,)``, the ``columns``, the ``functions``, and a ``donor``."""

    state: np.ndarray
    columns: np.ndarray
    functions: np.ndarray
    donor: Genome


@helper
def draw(source: Source, count: int) -> int:
    """Draw a whole number below ``count``, by Lehmer's generator."""
    source.state[0] = source.state[0] * 48271 % 2147483647
    return int(source.state[0] * count // 2147483647)


@helper
def _pick(source: Source, nodes: np.ndarray, kinds: int, parent: int) -> int:
    """Draw a node whose kind is in a bit mask, under ``parent`` or, for -1, any. Return 0 if there is none."""
    scalar()
    chosen = seen = 0
    for node in range(1, MOST_NODES):
        if kinds >> nodes[node, KIND] & 1 and (parent < 0 or nodes[node, PARENT] == parent):
            seen += 1
            chosen = node if draw(source, seen) == 0 else chosen
    return chosen


@helper
def _multiply(source: Source, genome: Genome, term: int) -> None:
    column = source.columns[draw(source, len(source.columns))]
    attach(genome, VARIABLE, term, column, _POWERS[draw(source, len(_POWERS))])


@helper
def _graft(source: Source, genome: Genome, term: int) -> None:
    """Multiply a term by a copy of one of the donor's functions."""
    scalar()
    donor = source.donor
    first, copies = _pick(source, donor.nodes, _FUNCTIONS, -1), donor.order
    for node in range(MOST_NODES):
        copies[node] = -1
    growing = first > 0
    while growing:
        growing = False
        for node in range(1, MOST_NODES):
            kind, parent = donor.nodes[node, KIND], term if node == first else copies[donor.nodes[node, PARENT]]
            if kind != UNUSED and parent >= 0 and copies[node] < 0:
                copies[node] = attach(genome, kind, parent, donor.nodes[node, COLUMN], donor.nodes[node, NUMBER])
                for g in range(genome.values.shape[1]):
                    genome.values[copies[node], g] = donor.values[node, g]
                growing = True


@helper
def _function(source: Source, genome: Genome, term: int) -> int:
    """Multiply a term by a function of a new term, which is returned still empty.

    The function is ``exp(a*u)``, a power or the logarithm of ``1 + a*u``, ``a + u`` or ``1 - exp(a*u)``, or a wave.
    """
    kind = source.functions[draw(source, len(source.functions))]
    power = _BRACKET_POWERS[draw(source, len(_BRACKET_POWERS))] if kind == BRACKET else PLAIN
    outer = attach(genome, kind, term, 0, 2 * PLAIN if kind > LOGARITHM and draw(source, 3) == 0 else power)
    if kind > LOGARITHM and draw(source, 3) == 0:
        attach(genome, TERM, outer, 0, FREE)
    if kind not in (BRACKET, LOGARITHM):
        return attach(genome, TERM, outer, 0, FREE)
    if kind == BRACKET and source.functions[draw(source, len(source.functions))] == EXPONENTIAL:
        attach(genome, TERM, outer, 0, 1)
        inner = attach(genome, TERM, outer, 0, -1 if draw(source, 3) else FREE)
        return attach(genome, TERM, attach(genome, EXPONENTIAL, inner, 0, PLAIN), 0, FREE)
    anchor = draw(source, 2)
    attach(genome, TERM, outer, 0, anchor)
    return attach(genome, TERM, outer, 0, 1 - anchor)


@helper
def _fill(source: Source, genome: Genome, term: int) -> None:
    """Give an empty term factors: mostly powers of columns."""
    scalar()
    while True:
        choice = draw(source, 8)
        if choice == 0:
            _graft(source, genome, term)
        else:
            _multiply(source, genome, term if choice > 1 else _function(source, genome, term))
        if draw(source, 3):
            return


@helper
def _wrap(source: Source, genome: Genome, factor: int) -> None:
    """Put a factor, and perhaps its siblings, inside a function, perhaps inverted. A bracket may take its exponent."""
    scalar()
    nodes = genome.nodes
    term, power, whole = nodes[factor, PARENT], nodes[factor, NUMBER], draw(source, 2)
    moved = 0
    for node in range(1, MOST_NODES):
        moved |= int(is_child(nodes, node, term) and (node == factor or (whole and draw(source, 4) > 0))) << node
    inner, inverted = _function(source, genome, term), draw(source, 4) == 0
    for node in range(1, MOST_NODES):
        if moved >> node & 1:
            nodes[node, PARENT] = inner
            if inverted and nodes[node, KIND] == VARIABLE and nodes[node, NUMBER] != FREE:
                nodes[node, NUMBER] *= -1
    outer = nodes[inner, PARENT]
    if not whole and nodes[outer, KIND] == BRACKET and draw(source, 2):
        nodes[outer, NUMBER], nodes[factor, NUMBER] = power, PLAIN


@helper
def _exchange(source: Source, genome: Genome, function: int) -> None:
    """Put another function round a function's terms."""
    scalar()
    nodes = genome.nodes
    inner = _function(source, genome, nodes[function, PARENT])
    for term in range(1, MOST_NODES):
        if is_child(nodes, term, function) and count_children(nodes, term):
            nodes[term, PARENT], nodes[term, NUMBER] = nodes[inner, PARENT], FREE
            assign(genome, term, np.nan)
    nodes[inner, KIND] = nodes[function, KIND] = UNUSED


@helper
def _bracket_terms(source: Source, genome: Genome, total: int) -> None:
    """Gather most of a sum's terms in a bracket, and multiply or raise that."""
    scalar()
    nodes = genome.nodes
    term = attach(genome, TERM, total, 0, FREE)
    assign(genome, term, 1.0)
    bracket = attach(genome, BRACKET, term, 0, PLAIN)
    for node in range(1, MOST_NODES):
        if node != term and is_child(nodes, node, total) and draw(source, 6):
            nodes[node, PARENT] = bracket
    if draw(source, 3):
        _fill(source, genome, term)
    else:
        nodes[bracket, NUMBER] = _BRACKET_POWERS[draw(source, len(_BRACKET_POWERS))]


@helper
def _change_power(source: Source, genome: Genome, factor: int) -> None:
    """Round a free exponent, free a fixed one, or draw another."""
    nodes, value = genome.nodes, genome.values[factor, 0]
    if nodes[factor, NUMBER] == FREE and abs(value) < 8 and draw(source, 4):
        nodes[factor, NUMBER] = round(2 * value)
        nodes[factor, KIND] *= nodes[factor, NUMBER] != 0
    elif nodes[factor, NUMBER] != FREE and draw(source, 3) == 0:
        assign(genome, factor, nodes[factor, NUMBER] / 2)
        nodes[factor, NUMBER] = FREE
    else:
        nodes[factor, NUMBER] = _POWERS[draw(source, len(_POWERS))]


@helper
def _change_coefficient(source: Source, genome: Genome, term: int) -> None:
    """Free or negate a sign. A coefficient becomes a sign only if its term has no unit."""
    nodes = genome.nodes
    if nodes[term, NUMBER] == FREE:
        if not _pick(source, nodes, _VARIABLES, term):
            nodes[term, NUMBER] = -1 if genome.values[term, 0] < 0 else 1
    elif draw(source, 2):
        assign(genome, term, nodes[term, NUMBER])
        nodes[term, NUMBER] = FREE
    else:
        nodes[term, NUMBER] *= -1


@helper
def mutate(source: Source, genome: Genome) -> None:
    """Make one move. One that finds nothing to act on makes none."""
    nodes, move = genome.nodes, draw(source, _MOVES)
    term, factor = _pick(source, nodes, _TERMS, -1), _pick(source, nodes, _VARIABLES | _FUNCTIONS, -1)
    function, variable = _pick(source, nodes, _FUNCTIONS, -1), _pick(source, nodes, _VARIABLES, -1)
    if not term:
        attach(genome, TERM, 0, 0, FREE)
    elif move == 0:
        _multiply(source, genome, term)
    elif move == 1:
        added = attach(genome, TERM, nodes[term, PARENT], 0, FREE)
        if draw(source, 3):
            _fill(source, genome, added)
    elif move == 2:
        _fill(source, genome, _function(source, genome, term))
    elif move == 3:
        _graft(source, genome, term)
    elif move == 4:
        _bracket_terms(source, genome, nodes[term, PARENT])
    elif move == 5:
        _change_coefficient(source, genome, term)
    elif move == 6:
        nodes[term, KIND] = UNUSED
    elif not factor:
        return
    elif move == 7:
        nodes[factor, KIND] = UNUSED
    elif move == 8:
        _wrap(source, genome, factor)
    elif move == 9:
        _change_power(source, genome, factor)
    elif move == 10:
        nodes[factor, PARENT] = term
    elif move == 11:
        nodes[variable, COLUMN] = source.columns[draw(source, len(source.columns))] if variable else 0
    elif function and move == 12:
        _exchange(source, genome, function)
    elif function:
        adopt(nodes, _pick(source, nodes, _TERMS, function) or MOST_NODES, nodes[function, PARENT])
        nodes[function, KIND] = UNUSED
