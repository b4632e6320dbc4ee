"""From Shopify's orders and products to a report. The shop is made up."""

import json

import pandas as pd
import pytest

from recpilot_jax import infer, report, train

SIZES = "S", "M"


@pytest.mark.slow
@pytest.mark.longest
def test_a_report_names_products_on_sale_and_never_sizes_or_drafts(shop, tiny_flags, tmp_path):
    items = pd.read_csv(shop.catalogue, dtype=str)
    title = items.set_index("item").title + " " + items.item.to_numpy()
    log = pd.read_csv(shop.log, dtype={"item": str}).query("action == 'purchase'")
    draft = log.item.mode()[0]
    products = [
        (f"p-{item}", title[item], size, price, "draft" if item == draft else "active", 9)
        for item, price in zip(items.item, items.price, strict=True)
        for size in SIZES
    ]
    names = "Handle", "Title", "Option1 Value", "Variant Price", "Status", "Cost per item"
    pd.DataFrame(products, columns=names).to_csv(tmp_path / "products.csv", index=False)
    orders = {
        "Name": [f"#{number}" for number in log.index],
        "Email": log.user + "@example.com",
        "Created at": pd.to_datetime(log.time, unit="s").astype(str) + " -0500",
        "Lineitem name": [f"{title[x]} - {SIZES[n % 2]}" for n, x in enumerate(log.item)],
        "Lineitem sku": "",
    }
    pd.DataFrame(orders).to_csv(tmp_path / "orders.csv", index=False)
    data, listed = f"--data={tmp_path}/orders.csv", f"--items={tmp_path}/products.csv"
    records, shopify = tmp_path / "records.jsonl", "--format=shopify"

    train.main(
        [tiny_flags[0], data, listed, shopify, "--gin.GRPO_STEPS=0", f"--run_dir={tmp_path}/run"]
    )
    infer.main([f"--model={tmp_path}/run/export", data, f"--out={records}"])
    report.main([f"--trajectories={records}", listed, shopify, f"--out={tmp_path}/pages"])

    lists = [json.loads(line)["candidates"] for line in records.read_text().splitlines()]
    assert {x["item"] for own in lists for x in own} <= {f"p-{x}" for x in items.item if x != draft}
    pages = [page.read_text() for page in (tmp_path / "pages").glob("*.md")]
    assert len(pages) == log.user.nunique() and all("Top pick" in page for page in pages)
    assert not any(
        word in page.lower() for page in pages for word in ("@example", "cost", "variant")
    )
