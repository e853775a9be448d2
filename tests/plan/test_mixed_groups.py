"""Groups that hold several classes."""

import itertools

import numpy as np

from evenshard.plan import partitions, splitting


def is_possible(holds, weights, room):
    """Whether any way to deal the groups out gives each split every class, and no small one too much."""
    ways = np.array(list(itertools.product(range(len(room)), repeat=len(weights))))
    whole = [((ways == split) @ holds > 0).all(axis=1) for split in range(len(room))]
    fitting = [(ways == split) @ weights <= room[split] for split in range(1, len(room))]
    return np.all(whole + fitting, axis=0).any()


def test_every_class_reaches_every_split_wherever_some_way_allows_it():
    shares, possible = np.array([0.6, 0.2, 0.2]), 0
    for seed in range(150):
        random = np.random.default_rng(seed)
        weights = random.integers(2, 12, 8)
        unit = np.repeat(np.arange(8), weights)
        stratum = random.integers(0, 4, (8, 2))[unit, random.integers(0, 2, len(unit))]
        holds = np.zeros((8, 4), int)
        holds[unit, stratum] = 1
        due = holds.sum(axis=0) >= 3
        if not is_possible(holds[:, due], weights, np.ceil(shares * len(unit))):
            continue
        keys, numbers = random.integers(0, 2**63, len(unit)), np.arange(len(unit))
        rows = partitions.made(
            splitting.CANDIDATE, row=numbers, key=keys, unit=unit, stratum=stratum, pinned=splitting.FREE
        )
        chosen = splitting.assign(rows, splitting.allot([splitting.survey(0, rows, True)], shares, True)[0])
        reached = np.zeros((3, 4), bool)
        reached[chosen["split"], stratum[chosen["row"]]] = True
        assert reached[:, due].all(), seed
        possible += 1
    assert possible > 50
