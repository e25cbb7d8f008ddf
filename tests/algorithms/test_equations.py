"""Each rule against a plain loop over its paper's equations, given the same random numbers.

An oracle is a generator: it yields the positions that it expects, and is sent those that the rule
gave, with their losses. `numbers.step` is the round that it is working on.
"""

import itertools
import math
import zlib
from statistics import NormalDist

import jax
import numpy as np
import pytest
from rule_runs import cube_space, key, loop
from scipy import stats

from jaxhpo import algorithms
from jaxhpo.algorithms.draws import Draws
from jaxhpo.space import Choice, Float, Int, Space

D = 4
AXES = range(D)
CONTINUOUS = cube_space(D)
MIXED = Space(a=Float(0, 1), b=Int(1, 50), c=Choice([*"abcdef"]), d=Int(1, 7))


class Numbers:
    """The named streams of `Draws`, one number at a time."""

    step = 0

    def uniform(self, name, i=0, j=0, width=1):
        def mix(x):
            x = (x ^ x >> 16) * 0x85EBCA6B % 2**32
            x = (x ^ x >> 13) * 0xC2B2AE35 % 2**32
            return x ^ x >> 16

        counter = ((i * width + j) * 0x9E3779B9 + zlib.crc32(name.encode())) % 2**32
        return (mix((mix(counter) + self.step) % 2**32) >> 8) / 2**24

    def signed(self, *where):
        return 2 * self.uniform(*where) - 1

    def normal(self, *where):
        return NormalDist().inv_cdf(self.uniform(*where) + 2**-25)

    def below(self, limit, *where):
        return int(self.uniform(*where) * limit)

    def sample(self, pool, count, name, i):
        pool = list(pool)
        return [pool.pop(self.below(len(pool), name, i, k, count)) for k in range(count)]

    def start(self, count):
        return [[self.uniform("start", i, j, D) for j in AXES] for i in range(count)]


def agree(rule, oracle, rounds):
    numbers = Numbers()
    expected, state, told = oracle(numbers), rule.init(key(0, 0)), None
    for numbers.step in range(1, rounds + 1):
        positions, state = rule.ask(key(0, numbers.step), state)
        wanted = np.clip(expected.send(told), 0, 1)
        np.testing.assert_allclose(positions, wanted, atol=2e-4, err_msg=f"round {numbers.step}")
        positions = np.asarray(positions)
        losses = ((positions - [0.7, 0.2, 0.9, 0.4]) ** 2).sum(axis=1).astype(np.float32)
        state = rule.tell(state, positions, losses)
        told = positions.tolist(), losses.tolist()


def sizes_of(space):
    return [parameter.size for parameter in space.parameters.values()]


def cell(position, size):
    return min(max(math.floor(position * size), 0), size - 1)


def centre(index, size):
    return (min(max(index, 0), size - 1) + 0.5) / size


def best_of(rows, losses):
    return min(rows, key=losses.__getitem__)


def worst_of(rows, losses):
    return max(rows, key=losses.__getitem__)


def fill_memory(n, q, hms):
    memory, losses = [], []
    while len(memory) < hms:
        positions, told = yield n.start(q)
        memory, losses = memory + positions, losses + told
    return memory, losses


@pytest.mark.parametrize(
    ("name", "q", "space"),
    [(name, q, MIXED) for name in ("harmony", "ihs", "ghs", "sghs") for q in (1, 3)]
    + [("harmony", 6, CONTINUOUS)],
)
def test_harmony_searches(name, q, space):
    hms, total = 6, 48

    def pitch(value, size, step):
        if size is None:
            return value + step
        cells = math.copysign(max(1, round(abs(step) * (size - 1))), step)
        return centre(cell(value, size) + cells, size)

    def truncated(mean, deviation, low, uniform):
        normal = NormalDist(mean, deviation)
        return normal.inv_cdf(normal.cdf(low) + uniform * (normal.cdf(1) - normal.cdf(low)))

    def improvise(n, i, ranked, t, hmcr, par):
        for j, size in enumerate(sizes_of(space)):
            value, step = ranked[n.below(hms, "row", i, j, D)][j], n.signed("pitch", i, j, D)
            adjusted = n.uniform("par", i, j, D) < par
            if n.uniform("hmcr", i, j, D) >= hmcr:
                yield n.uniform("start", i, j, D)
            elif name == "sghs":
                width = 0.1 - (0.1 - 0.0005) * 2 * t / total if t < total / 2 else 0.0005
                yield ranked[0][j] if adjusted else pitch(value, size, width * step)
            elif not adjusted:
                yield value
            elif name == "ghs":
                yield ranked[0][n.below(D, "coordinate", i, j, D)]
            else:
                width = 0.01 if name == "harmony" else 0.05 * (1e-4 / 0.05) ** (t / total)
                yield pitch(value, size, width * step)

    def oracle(n):
        memory, losses = yield from fill_memory(n, q, hms)
        rows = list(zip(losses, memory, strict=True))
        means, record = (0.98, 0.9), []
        for done in itertools.count(0, q):
            rows.sort(key=lambda row: row[0])
            rates = [
                (0.9, 0.3 if name == "harmony" else 0.01 + 0.98 * (done + i + 1) / total)
                for i in range(q)
            ]
            if name == "sghs":
                rates = [
                    (
                        truncated(means[0], 0.01, 0.9, n.uniform("hmcr rate", i)),
                        truncated(means[1], 0.05, 0, n.uniform("par rate", i)),
                    )
                    for i in range(q)
                ]
            ranked = [position for _, position in rows]
            told = yield [list(improvise(n, i, ranked, done + i + 1, *rates[i])) for i in range(q)]
            for i, (position, loss) in enumerate(zip(*told, strict=True)):
                if loss < rows[-1][0]:
                    rows = sorted([*rows[:-1], (loss, position)], key=lambda row: row[0])
                    record.append(rates[i])
                if (done + i + 1) % 7 == 0 and record:
                    means, record = np.mean(record, axis=0), []

    options = {"period": 7} if name == "sghs" else {}
    factory = algorithms.FACTORIES[name]
    rule = factory(space, population=q, budget=hms + total, memory=hms, **options)
    agree(rule, oracle, (hms + total) // q)


@pytest.mark.parametrize(("q", "untuned"), [(1, "random"), (5, "memory")])
def test_lachs(q, untuned):
    hms, total = 10, 60

    def improvise(n, i, memory, losses, t, s):
        recalled = n.uniform("hmcr", i) < 0.8
        if not (recalled and n.uniform("par", i) < 0.1 + 0.9 * t / total):
            if recalled and untuned == "memory":
                return [memory[n.below(hms, "row", i, j, D)][j] for j in AXES]
            return n.start(q)[i]
        rows = range(hms) if s < 5 else n.sample(range(hms), 3, "bases", i)
        new = list(memory[(best_of if s < 10 else worst_of)(rows, losses)])
        k = round((D - 1) * (1 / (D - 1)) ** (t / total))
        for j in sorted(AXES, key=lambda j: n.uniform("order", i, j, D))[:k]:
            size, uniform = sizes_of(MIXED)[j], n.uniform("redraw", i, j, D)
            if size is None:
                new[j] = uniform
            else:
                others = [index for index in range(size) if index != cell(new[j], size)]
                new[j] = centre(others[int(uniform * len(others))], size)
        return new

    def oracle(n):
        memory, losses = yield from fill_memory(n, q, hms)
        s, longest = 0, 0
        for done in range(0, total, q):
            rivals = [n.sample(range(hms), 3, "rivals", i) for i in range(q)]
            longest = max(longest, s)
            assert done < total - q or longest >= 10  # All three kinds of base have come up.
            told = yield [improvise(n, i, memory, losses, done + i + 1, s + i) for i in range(q)]
            for position, loss, rows in zip(*told, rivals, strict=True):
                s = 0 if loss < min(losses) else s + 1
                if loss < losses[row := worst_of(rows, losses)]:
                    memory[row], losses[row] = position, loss

    rule = algorithms.lachs(MIXED, population=q, budget=hms + total, memory=hms, untuned=untuned)
    agree(rule, oracle, (hms + total) // q)


def levy(n, name, i, j):
    divisor = abs(n.normal(f"{name} divisor", i, j, D)) ** (1 / 1.5)
    return 0.6965745 * n.normal(name, i, j, D) / divisor


def flight(n, i, nest, best, alpha, origin=None):
    return [
        (origin or nest)[j]
        + alpha * levy(n, "flight", i, j) * (nest[j] - best[j]) * n.normal("noise", i, j, D)
        for j in AXES
    ]


@pytest.mark.parametrize(("variant", "alpha"), [("paper", 0.01), ("repaired", 1)])
def test_cuckoo(variant, alpha):
    size = 8

    def discovery(n, nests):
        p, q = (sorted(range(size), key=lambda i, s=s: n.uniform(s, i)) for s in "pq")
        return [
            [
                nests[i][j]
                + n.uniform("r")
                * (nests[p[i]][j] - nests[q[i]][j])
                * (n.uniform("pa", i, j, D) > 0.25)
                for j in AXES
            ]
            for i in range(size)
        ]

    def oracle(n):
        nests, losses = yield n.start(size)
        for flying in itertools.cycle([True, False]):
            best = nests[best_of(range(size), losses)]
            origin = best if variant == "repaired" else None
            flights = [flight(n, i, nests[i], best, alpha, origin) for i in range(size)]
            moved, told = yield flights if flying else discovery(n, nests)
            for i in range(size):
                if told[i] <= losses[i]:
                    nests[i], losses[i] = moved[i], told[i]

    agree(algorithms.cuckoo(CONTINUOUS, population=size, budget=99, variant=variant), oracle, 9)


@pytest.mark.parametrize(
    ("mode", "adaptive", "chaotic"),
    [
        ("fused", False, False),
        ("literal", False, False),
        ("literal", True, True),
        ("fused", True, True),
    ],
)
def test_improved_cuckoo(mode, adaptive, chaotic):
    size, iterations = 12, 4
    phases = [(True, True)] if mode == "fused" else [(True, False), (False, True)]
    sizes = sizes_of(MIXED)

    def rounded(nests):
        return [
            [centre(cell(x, s), s) if s else x for x, s in zip(nest, sizes, strict=True)]
            for nest in nests
        ]

    def oracle(n):
        z = [[Numbers().uniform("chaos", i, j, D) for j in AXES] for i in range(size)]
        nests, losses = yield rounded(n.start(size))
        record, best = min(zip(losses, nests, strict=True))
        for t, (flying, abandoning) in itertools.product(range(iterations), phases):
            alpha = 0.01 ** (t / iterations) if adaptive else 0.01
            if abandoning:
                z = [[4 * value * (1 - value) for value in row] for row in z]
            abandoned = [abandoning and n.uniform("pa", i) < 0.25 for i in range(size)]
            moves = []
            for i, nest in enumerate(nests):
                if not abandoned[i]:
                    moves.append(flight(n, i, nest, best, alpha) if flying else nest)
                elif chaotic:
                    moves.append(
                        [best[j] + 0.5 * (1 - t / iterations) * (2 * z[i][j] - 1) for j in AXES]
                    )
                else:
                    moves.append([nest[j] + 0.1 * levy(n, "jump", i, j) for j in AXES])
            moved, told = yield rounded(moves)
            for i in range(size):
                if abandoned[i] or told[i] < losses[i]:
                    nests[i], losses[i] = moved[i], told[i]
                if told[i] < record:
                    record, best = told[i], moved[i]

    rounds = 1 + iterations * len(phases)
    options = {"variant": "paper", "mode": mode, "adaptive": adaptive, "chaotic": chaotic}
    rule = algorithms.improved_cuckoo(MIXED, population=size, budget=size * rounds, **options)
    agree(rule, oracle, rounds)


def test_only_the_repaired_flight_moves_small_integers():
    space = Space({f"x{axis}": Int(1, 5) for axis in AXES})

    def moved(variant):
        rule = algorithms.cuckoo(space, population=100, budget=200, variant=variant)
        before, after = loop(rule, lambda x: x.sum(axis=1), 2)[0]
        return (space.decode(before) != space.decode(after)).any(axis=1).mean()

    assert moved("paper") < 0.3
    assert moved("repaired") == 1


@pytest.mark.parametrize("variant", ["mirjalili", "repaired"])
def test_whale(variant):
    size, generations = 8, 6

    def move(n, i, j, pod, leader, t):
        where = (i,) if variant == "mirjalili" else (i, j, D)
        a = 2 * (1 - t / generations)
        big_a, c = 2 * a * n.uniform("A", *where) - a, 2 * n.uniform("C", *where)
        if n.uniform("p", i) >= 0.5:
            turn = (-1 - t / generations - 1) * n.uniform("l", *where) + 1
            return leader[j] + abs(leader[j] - pod[i][j]) * math.exp(turn) * math.cos(
                math.tau * turn
            )
        target = leader[j] if abs(big_a) < 1 else pod[n.below(size, "stranger", i, j, D)][j]
        gap = (
            c * target - pod[i][j]
            if variant == "mirjalili"
            else c * (abs(target - pod[i][j]) + 0.015 * a)
        )
        return target - big_a * abs(gap)

    def oracle(n):
        told, record = (yield n.start(size)), (math.inf,)
        for t in range(generations):
            pod = (2 * np.array(told[0]) - 1).tolist()
            record = min(record, *zip(told[1], pod, strict=True))
            told = yield [
                [(move(n, i, j, pod, record[1], t) + 1) / 2 for j in AXES] for i in range(size)
            ]

    rule = algorithms.whale(CONTINUOUS, population=size, budget=size * generations, variant=variant)
    agree(rule, oracle, generations)


def test_the_whale_papers_code_in_raw_coordinates():
    size, generations, sizes = 40, 4, [6, 50, 7, 3]
    space = Space({f"x{axis}": Int(1, sizes[axis]) for axis in AXES})

    def move(n, i, pod, leader, a):
        big_a, c, turn = (np.array([n.uniform(s, i, j, D) for j in AXES]) for s in "ACl")
        big_a, c, turn = 2 * a * big_a - a, 2 * c, 2 * turn - 1
        if n.uniform("p", i) >= 0.5:
            return leader + math.dist(leader, pod[i]) * np.exp(0.5 * turn) * np.cos(math.tau * turn)
        target = leader if math.hypot(*big_a) < 1 else pod[n.below(size, "stranger", i)]
        return target - big_a * math.dist(c * target, pod[i])

    def oracle(n):
        positions, losses = yield n.start(size)
        for a in (2, 1.5, 1):
            pod, leads = space.decode(positions) + 1, best_of(range(size), losses)
            moved = [pod[i] if i == leads else move(n, i, pod, pod[leads], a) for i in range(size)]
            positions, losses = yield [
                [centre(round(x[j]) - 1, sizes[j]) for j in AXES] for x in moved
            ]

    rule = algorithms.whale(space, population=size, budget=size * generations, variant="paper")
    agree(rule, oracle, generations)


@pytest.mark.parametrize(("variant", "invariant"), [("mirjalili", False), ("repaired", True)])
def test_only_the_repaired_whale_moves_the_same_wherever_the_pod_is(variant, invariant):
    rule = algorithms.whale(CONTINUOUS, population=8, budget=48, variant=variant)
    pod = np.random.default_rng(0).uniform(0, 0.02, (8, D))

    def moves(offset):
        state = rule.tell(rule.init(key(0, 0)), pod + offset, np.arange(8.0))
        return rule.ask(key(0, 1), state)[0] - offset

    assert np.allclose(moves(0.5), moves(0.8), atol=1e-5) == invariant


@pytest.mark.parametrize("elite", [0, 2])
def test_ga(elite):
    size = 8

    def child(n, i, members, losses):
        mother, father = (
            members[best_of([n.below(size, name, i, k, 2) for k in range(2)], losses)]
            for name in ("mother", "father")
        )
        for j in AXES:
            swapped = n.uniform("crossover", i) < 0.9 and n.uniform("swap", i, j, D) < 0.5
            gene = father[j] if swapped else mother[j]
            yield n.uniform("start", i, j, D) if n.uniform("mutation", i, j, D) < 1 / D else gene

    def oracle(n):
        members, losses = yield n.start(size)
        while True:
            children, told = yield [list(child(n, i, members, losses)) for i in range(size)]
            worst = sorted(range(size), key=told.__getitem__)[size - elite :]
            for row, kept in zip(worst, sorted(range(size), key=losses.__getitem__), strict=False):
                children[row], told[row] = members[kept], losses[kept]
            members, losses = children, told

    agree(algorithms.ga(CONTINUOUS, population=size, budget=99, elite=elite), oracle, 8)


def test_pso():
    size = 8

    def oracle(n):
        x, losses = yield n.start(size)
        bests, v = list(x), np.zeros((size, D))
        while True:
            leader = bests[best_of(range(size), losses)]
            for i, j in itertools.product(range(size), AXES):
                own = n.uniform("cognitive", i, j, D) * (bests[i][j] - x[i][j])
                swarm = n.uniform("social", i, j, D) * (leader[j] - x[i][j])
                v[i, j] = min(max(0.7298 * v[i, j] + 1.49618 * (own + swarm), -0.5), 0.5)
            x, told = yield x + v
            for i in range(size):
                if told[i] <= losses[i]:
                    bests[i], losses[i] = x[i], told[i]

    agree(algorithms.pso(CONTINUOUS, population=size, budget=99), oracle, 10)


def test_de():
    size = 6

    def trial(n, i, members):
        a, b, c = (members[k] for k in n.sample(set(range(size)) - {i}, 3, "others", i))
        for j in AXES:
            crossed = j == n.below(D, "forced", i) or n.uniform("crossover", i, j, D) < 0.9
            yield a[j] + 0.5 * (b[j] - c[j]) if crossed else members[i][j]

    def oracle(n):
        members, losses = yield n.start(size)
        while True:
            trials, told = yield [list(trial(n, i, members)) for i in range(size)]
            for i in range(size):
                if told[i] <= losses[i]:
                    members[i], losses[i] = trials[i], told[i]

    agree(algorithms.de(CONTINUOUS, population=size, budget=99), oracle, 12)


def test_draws_are_uniform_and_independent_even_for_consecutive_seeds():
    def streams(seed):
        draws = Draws(jax.random.key(seed))
        return (
            draws.uniform("a", (200,)),
            draws.uniform("b", (200,)),
            draws.fold(0).uniform("a", (200,)),
        )

    a, b, folded = np.asarray(jax.jit(jax.vmap(streams))(np.arange(500)))
    assert stats.kstest(a.ravel(), "uniform").pvalue > 1e-3
    for left, right in [(a, b), (a, folded), (a[1:], a[:-1]), (a[:, 1:], a[:, :-1])]:
        counts, _, _ = np.histogram2d(left.ravel(), right.ravel(), 16, [[0, 1]] * 2)
        assert stats.chisquare(counts.ravel()).pvalue > 1e-3
