"""Balanced k-means in near ``n log n`` time: recursive cuts, then auctions among neighbouring clusters."""

import numpy as np

from mlsr.core.jit import kernel

# Points stay inside a block of this many clusters, so that finding neighbours is not quadratic.
BLOCK_CLUSTERS = 256
NEIGHBOURS = 16
ROUNDS = 8
# The smallest raise of a bid, as a share of the mean squared distance to a centre.
BID_STEP = 0.2
PATIENT_BIDS_PER_POINT = 8


def balanced_kmeans(points: np.ndarray, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
    """Cluster the rows of ``points (n, d)``, with sizes within one of each other; return labels ``(n,)``.

    Equal points are shared out in the order of the rows.
    """
    n_rows = len(points)
    bounds = np.arange(n_clusters + 1) * n_rows // n_clusters
    order = np.arange(n_rows)
    for first, last in _split(points, order, bounds, [(0, n_clusters)], BLOCK_CLUSTERS, rng):
        rows = order[bounds[first] : bounds[last]]
        rows[:] = rows[_cluster_block(points[rows], bounds[first : last + 1] - bounds[first], rng)]
    labels = np.empty(n_rows, np.int64)
    labels[order] = np.repeat(np.arange(n_clusters), np.diff(bounds))
    return labels


def _split(
    points: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    spans: list[tuple[int, int]],
    most: int,
    rng: np.random.Generator,
) -> list[tuple[int, int]]:
    """Cut spans of clusters across their long axis, permuting ``order``, until none has more than ``most``."""
    done = []
    while spans:
        first, last = spans.pop()
        if last - first <= most:
            done.append((first, last))
            continue
        rows = order[bounds[first] : bounds[last]]
        centred = points[rows]
        centred -= centred.mean(axis=0)
        scatter = centred.T @ centred
        # Two steps of the power method: near the principal axis, and different for each seed.
        axis = scatter @ (scatter @ rng.standard_normal(len(scatter)))
        # BLAS may round equal rows differently, by their position.
        along = np.einsum("ij,j->i", centred, axis)
        ranks = np.argsort(along, kind="stable")
        rows[:] = rows[ranks]
        margin = max(1, (last - first) // 8)
        cuts = bounds[first + margin : last - margin + 1] - bounds[first]
        between = np.cumsum(along[ranks])[cuts - 1] ** 2 / (cuts * (len(rows) - cuts))
        middle = first + margin + int(between.argmax())
        spans += [(first, middle), (middle, last)]
    return done


def _cluster_block(points: np.ndarray, bounds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the order of rows in which cluster ``k`` is ``bounds[k]:bounds[k + 1]``: Lloyd's steps, with seats."""
    sizes = np.diff(bounds)
    order = np.arange(len(points))
    _split(points, order, bounds, [(0, len(sizes))], 1, rng)
    points = points - points.mean(axis=0)
    homes = np.repeat(np.arange(len(sizes)), sizes)
    n_near = min(NEIGHBOURS, len(sizes))
    prices = np.zeros(len(sizes))
    best, least = order, np.inf
    for done in range(ROUNDS + 1):
        seated = points[order]
        centres = np.add.reduceat(seated, bounds[:-1]) / sizes[:, None]
        spreads = np.add.reduceat((seated - centres[homes]) ** 2, bounds[:-1]).sum(axis=1)
        # Judged by radii, a round cannot win by serving a few outliers at the cost of all other points.
        if np.sqrt(spreads).sum() < least:
            best, least = order, np.sqrt(spreads).sum()
        if done == ROUNDS or n_near == 1 or spreads.sum() <= 1e-12 * np.vdot(seated, seated):
            break
        distances = (centres**2).sum(axis=1) - 2 * centres @ centres.T
        # With its own cluster open to every point, the auction always has a solution.
        np.fill_diagonal(distances, -np.inf)
        neighbours = np.argpartition(distances, n_near - 1, axis=1)[:, :n_near].copy()
        holders = np.full(len(points), -1)
        scratch = np.empty((len(points), n_near)), np.repeat(prices, sizes), bounds[:-1].copy()
        step = BID_STEP * spreads.sum() / len(points)
        auction(seated, homes, centres, neighbours, bounds, step, prices, holders, *scratch)
        order = order[holders]
    return best


@kernel
def auction(
    points: np.ndarray,
    homes: np.ndarray,
    centres: np.ndarray,
    neighbours: np.ndarray,
    bounds: np.ndarray,
    step: float,
    prices: np.ndarray,
    holders: np.ndarray,
    costs: np.ndarray,
    seat_prices: np.ndarray,
    cheapest: np.ndarray,
) -> None:
    """Give each of ``points (n, d)`` a seat near one of ``centres (k, d)``, by Bertsekas' auction.

    Cluster ``c`` has the seats ``bounds[c]:bounds[c + 1]``. Point ``i`` bids among ``neighbours[homes[i]]`` for the
    least squared distance plus price, and raises by at least ``step``. ``holders (n,)`` goes from -1 to
    the point in each seat, and ``prices (k,)`` follows each cluster's ``cheapest (k,)`` seat. ``costs (n, m)`` is
    scratch space, and ``seat_prices (n,)`` start at their cluster's price.
    """
    n_points, n_near = costs.shape
    for point in range(n_points):
        for slot in range(n_near):
            centre, distance = neighbours[homes[point], slot], 0.0
            for j in range(points.shape[1]):
                distance += (points[point, j] - centres[centre, j]) * (points[point, j] - centres[centre, j])
            costs[point, slot] = distance
    n_bids = 0
    for newcomer in range(n_points):
        bidder = newcomer
        while bidder >= 0:
            home, wanted, lowest, second = homes[bidder], 0, np.inf, np.inf
            for slot in range(n_near):
                total = costs[bidder, slot] + prices[neighbours[home, slot]]
                if total < lowest:
                    wanted, lowest, second = neighbours[home, slot], total, lowest
                elif total < second:
                    second = total
            seat = cheapest[wanted]
            seat_prices[seat] += second - lowest + step
            holders[seat], bidder = bidder, holders[seat]
            for other in range(bounds[wanted], bounds[wanted + 1]):
                if seat_prices[other] < seat_prices[seat]:
                    seat = other
            cheapest[wanted], prices[wanted] = seat, seat_prices[seat]
            # Far-apart clumps start price wars; ever larger raises end them in a bounded number of bids.
            n_bids += 1
            if n_bids == PATIENT_BIDS_PER_POINT * n_points:
                n_bids, step = 0, 4 * step
