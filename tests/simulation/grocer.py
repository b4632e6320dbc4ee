"""A made-up grocer whose shoppers each have staples, a basket size and a pace of their own."""

import numpy as np

ITEMS, USERS, DAYS, STAPLES = 120, 60, 100, 6


def staples(user):
    return [f"{(7 * user + 11 * n) % ITEMS:03}" for n in range(STAPLES)]


def write(folder):
    rng, rows = np.random.default_rng(0), ["user,item,action,time,sales_value"]
    for user in range(USERS):
        for day in np.flatnonzero(rng.random(DAYS) < (0.1, 0.4)[user % 2]):
            basket = {item for item in staples(user) if rng.random() < 0.5}
            basket |= {f"{n:03}" for n in rng.choice(ITEMS, 1 + user % 3)}
            time = 1_700_000_000 + day * 86_400
            rows += [f"u{user:02},{x},purchase,{time},{1 + int(x) % 9}" for x in sorted(basket)]
    goods = [f"{n:03},Good {n},aisle {n % 5}" for n in range(ITEMS)]
    (folder / "log.csv").write_text("\n".join(rows) + "\n")
    (folder / "items.csv").write_text("\n".join(["item,title,aisle", *goods]) + "\n")
    return folder / "log.csv", folder / "items.csv"


def write_with_dear_items(folder, items, seed):
    """A shop whose money is in a few items that are bought less often than its cheap staples.

    A list that is trained for accuracy shows the staples, and one that earns shows the dear items.
    """
    chance, rows = np.random.default_rng(seed), ["user,item,action,time,sales_value"]
    for user in range(USERS):
        own = chance.choice(len(items) // 4, 3, replace=False)
        goods = [(items[4 * n], 0.25, 100) for n in own]
        goods += [(items[4 * n + m], 0.8, 1) for n in own for m in (1, 2, 3)]
        for day in np.flatnonzero(chance.random(DAYS) < 0.4):
            time = 1_700_000_000 + day * 86_400
            basket = [(item, price) for item, odds, price in goods if chance.random() < odds]
            rows += [f"u{user:02},{item},purchase,{time},{price}" for item, price in basket]
    (folder / "log.csv").write_text("\n".join(rows) + "\n")
    return folder / "log.csv"
