"""Deals records to shards: even in count, in every class, and in bytes."""

import numpy as np

from evenshard.common.columns import offsets_of, runs

SHARD_BYTES = 250_000_000
_TOLERANCE = 0.002  # between the heaviest and lightest shard: a fifth of what is promised
_CAREFUL_ROUNDS = 4096
_PARTNERS = 8


def shard_count(records: int, size: int, asked: int | None) -> int:
    """A power of two, which divides well among ranks, for shards of 125 to 250 MB."""
    return min(records, asked or min(65_536, 1 << (max(1, -(-size // SHARD_BYTES)) - 1).bit_length()))


def by_class_and_size(stratum: np.ndarray, size: np.ndarray) -> np.ndarray:
    """An order by class, and within a class from the largest. Ties keep their order."""
    return np.argsort(stratum.astype(np.int64) << 32 | (2**32 - 1 - size.astype(np.int64)), kind="stable")


def deal(stratum: np.ndarray, size: np.ndarray, shards: int) -> np.ndarray:
    """The shard of each record. Records come in random order."""
    shard = np.zeros(len(size), np.int32)
    if shards == 1 or not len(size):
        return shard
    size = size.astype(np.int64)
    order = by_class_and_size(stratum, size)
    counts = np.diff(runs(stratum[order]))
    rank = np.arange(len(order)) - np.repeat(offsets_of(counts)[:-1], counts)
    in_round = rank < np.repeat(counts - counts % shards, counts)

    # What is left of each class after its whole rounds goes round the shards without a break,
    # which keeps both the classes and the totals within one. Like sizes next to each other even out.
    rest = order[~in_round]
    left = (counts % shards)[counts % shards > 0]
    typical = np.repeat(size[rest[offsets_of(left)[:-1]]], left)
    rest = rest[np.argsort(-typical, kind="stable")]
    shard[rest] = np.arange(len(rest)) % shards

    # A round is one record of a class for each shard, in any order. Those of least spread just
    # alternate in direction; the others give their largest record to the lightest shard.
    rounds = order[in_round].reshape(-1, shards)
    rounds = rounds[np.argsort(size[rounds[:, -1]] - size[rounds[:, 0]], kind="stable")]
    careful, plain = rounds[:_CAREFUL_ROUNDS], rounds[_CAREFUL_ROUNDS:]
    shard[plain[::2]], shard[plain[1::2]] = np.arange(shards), np.arange(shards)[::-1]
    dealt = np.concatenate([rest, plain.ravel()])
    load = np.bincount(shard[dealt], size[dealt], shards).astype(np.int64)
    for records in careful:
        lightest = np.argsort(load, kind="stable")
        shard[records] = lightest
        load[lightest] += size[records]

    if np.ptp(load) > _TOLERANCE * load.min():
        _swap(shard, load, stratum.astype(np.int64), size)
    return shard


def fill(seats: np.ndarray, stratum: np.ndarray, size: np.ndarray, mean: float) -> np.ndarray:
    """The part of each record, where `seats` has, class by class, the parts that must get one.

    Records come in random order. Each part's bytes come near `mean` times its number of seats.
    """
    parts, order = int(seats.max()) + 1, by_class_and_size(stratum, size)
    classes = runs(stratum[order])
    starts_round = (np.arange(len(order)) - np.repeat(classes[:-1], np.diff(classes))) % parts == 0
    bounds, round_ = np.append(np.flatnonzero(starts_round), len(order)), np.cumsum(starts_round) - 1
    excess = size - mean
    # Within a round of like sizes, seats go by chance; in those of most spread, the largest to the lightest.
    part = np.empty(len(order), np.int64)
    part[order[np.argsort(round_ << 32 | order)]] = seats
    spread = excess[order[bounds[:-1]]] - excess[order[bounds[1:] - 1]]
    careful = [
        slice(bounds[i], bounds[i + 1]) for i in np.argsort(-spread, kind="stable")[: 4 * _CAREFUL_ROUNDS]
    ]
    by_chance = np.ones(len(order), bool)
    by_chance[np.concatenate([order[each] for each in careful])] = False
    load = np.bincount(part[by_chance], excess[by_chance], parts).astype(float)
    for each in careful:
        part[order[each]] = lightest = seats[each][np.argsort(load[seats[each]], kind="stable")]
        np.add.at(load, lightest, excess[order[each]])
    return part


def _swap(shard: np.ndarray, load: np.ndarray, stratum: np.ndarray, size: np.ndarray) -> None:
    """Evens out bytes by trading records between the extreme shards and their opposites."""
    order = np.argsort(shard, kind="stable")
    members = np.split(order, offsets_of(np.bincount(shard, minlength=len(load)))[1:-1])
    # Where shards are too small for the promise, a short effort does.
    for _ in range(len(load) * (200 if len(size) >= 1000 * len(load) else 4)):
        if np.ptp(load) <= _TOLERANCE * load.min():
            return
        ranked = np.argsort(load, kind="stable").tolist()
        pairs = [(ranked[-1], s) for s in ranked[:-1][:_PARTNERS]]
        pairs += [(s, ranked[0]) for s in ranked[:0:-1][1:_PARTNERS]]
        for heavy, light in pairs:
            trade = _best_trade(members[heavy], members[light], load[heavy] - load[light], stratum, size)
            if trade:
                give, take = members[heavy][trade[0]], members[light][trade[1]]
                members[heavy][trade[0]], members[light][trade[1]] = take, give
                shard[give], shard[take] = light, heavy
                load[[heavy, light]] += np.array([-1, 1]) * (size[give] - size[take])
                break
        else:
            return


def _best_trade(
    heavy: np.ndarray, light: np.ndarray, gap: int, stratum: np.ndarray, size: np.ndarray
) -> tuple[int, int] | None:
    """Places in the two shards whose exchange comes nearest to halving the gap."""
    _, classes = np.unique(stratum[np.concatenate([heavy, light])], return_inverse=True)
    mine, theirs = classes[: len(heavy)], classes[len(heavy) :]
    surplus = np.bincount(mine, minlength=len(classes)) - np.bincount(theirs, minlength=len(classes))
    # Records trade within a class, or, as class -1, between classes that each shard has one more of.
    gives = np.concatenate([np.arange(len(heavy)), np.flatnonzero(surplus[mine] > 0)])
    takes = np.concatenate([np.arange(len(light)), np.flatnonzero(surplus[theirs] < 0)])
    offered = np.where(np.arange(len(gives)) < len(heavy), mine[gives], -1) * 2**36 + size[heavy[gives]]
    held = np.where(np.arange(len(takes)) < len(light), theirs[takes], -1) * 2**36 + size[light[takes]]
    order = np.argsort(held, kind="stable")
    gap = min(gap, 2**34)  # so that no aim reaches into another class
    at = np.searchsorted(held[order], offered - gap // 2)
    partner = order[np.clip([at - 1, at], 0, len(order) - 1)]
    miss = np.abs(2 * (offered - held[partner]) - gap)
    side, best = np.unravel_index(miss.argmin(), miss.shape)
    return (int(gives[best]), int(takes[partner[side, best]])) if miss[side, best] < gap else None
