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
