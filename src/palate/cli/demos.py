"""Commands that show a list sharpening."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import palate
from palate.cli import options, queries, terminal
from palate.errors import InputError

if TYPE_CHECKING:
    from palate.data.ids import Id
    from palate.recommender.recommender import Recommender

app = typer.Typer()
_ORDER_COLUMNS = ("order_id", "customer_id", "date", "sku")


def _show(rec: Recommender, user: str, k: int, before: list[Id] | None) -> list[Id]:
    """Print the top k, with how each item moved."""
    slate, rows = rec.recommend(user, k), []
    label = "chance" if rec.objective == "like" else "rating"
    for rank, (item, mean, std) in enumerate(zip(slate, slate.mean, slate.std, strict=True)):
        rise = before.index(item) - rank if before and item in before else None
        moved = "" if not before or rise == 0 else "new" if rise is None else f"{rise:+d}"
        genre = (
            {"genre": genre} if isinstance(genre := rec.attributes(item).get("genre"), str) else {}
        )
        rows.append(
            {
                "#": rank + 1,
                "title": rec.title(item),
                **genre,
                label: f"{mean:.2f} ± {std:.2f}",
                "moved": moved,
            }
        )
    terminal.table(rows)
    return slate.items


@app.command("try")
def try_model(
    model: options.ModelPath,
    user: Annotated[str, typer.Option(help="Whose list to start from.")] = "you",
    k: options.K = 10,
    policy: options.PolicyName = None,
) -> None:
    """Rate items and watch the list change. Nothing is saved."""
    rec = queries.open_recommender(model, policy)
    scale, answered = rec.scale, list["Id"]()
    rated = scale.values == "ratings"
    ask = f"{scale.low:g} to {scale.high:g}" if rated else "y or n"
    items = _show(rec, user, k, None)
    while items:
        terminal.say(f"\n{rec.title(items[0])}", "bold")
        try:
            reply = input(f"Rate it ({ask}), Enter to skip, u to undo, q to quit: ").strip().lower()
            if reply in ("q", "quit"):
                return
            if reply == "u":
                if answered:
                    rec.retract(user, answered.pop())
            else:
                if reply in ("", "s", "skip") or (reply == "n" and not rated):
                    rec.skip(user, items[0])
                elif reply == "y" and not rated:
                    rec.observe(user, items[0], event="purchase")
                else:
                    rec.observe(user, items[0], float(reply))
                answered.append(items[0])
        except EOFError:
            return
        except ValueError as error:
            terminal.say(error if isinstance(error, InputError) else f"Please type {ask}.", "red")
            continue
        items = _show(rec, user, k, items)
    terminal.say("You have answered every item.")


def _show_a_shop(seed: int) -> None:
    export = palate.synthetic.orders(seed=seed)
    titles = {sku: {"title": name} for sku, name in zip(export["sku"], export["name"], strict=True)}
    with terminal.progress():
        rec = palate.Recommender(seed=seed).fit(
            {name: export[name] for name in _ORDER_COLUMNS}, items=titles
        )
    cart, customer = (
        [rec.search(words).items[0] for words in ("acme spag", "acme basil")],
        rec.users[0],
    )
    pages: list[tuple[str, Id | None, dict[str, Any]]] = [
        (
            f"A guest's cart has {' and '.join(map(rec.title, cart))}. To go with them:",
            None,
            {"given": cart},
        ),
        (f"Customer {customer} opens 'Buy again':", customer, {"repeats": "only"}),
    ]
    terminal.say("\nNow a grocer's orders.", "bold")
    for heading, user, asked in pages:
        slate, rows = rec.recommend(user, 3, **asked), []
        for item, mean, std in zip(slate, slate.mean, slate.std, strict=True):
            reasons = rec.explain(user, item, 10, given=asked.get("given"))
            own = [one for one in reasons if one.effect > 0 and (user is None or one.item == item)]
            rows.append(
                {
                    "title": rec.title(item),
                    "chance": f"{mean:.2f} ± {std:.2f}",
                    "reason": own[0].text if own else "",
                }
            )
        terminal.say(heading)
        terminal.table(rows)


@app.command()
def demo(output: options.Output = Path("report.html"), seed: options.Seed = 0) -> None:
    """Fit synthetic data, show a new user's list sharpening and a shop's lists, and write a report."""
    from palate.evaluate import evaluate_log

    options.check_output(output)
    terminal.say("Synthetic data: these films, ratings and orders are generated.", "bold")
    terminal.say("The first run compiles Palate's kernels; later runs are quicker.", "dim")
    world = palate.synthetic.world(seed=seed)
    with terminal.progress():
        rec = palate.Recommender(seed=seed).fit(world.log)
    terminal.say(f"{rec.summary}\n\nA new user, who secretly loves only sci-fi, starts with:")
    items = _show(rec, "new user", 5, None)
    for turn in range(1, 13):
        item = rec.recommend("new user", 1).items[0]
        stars = 5 if rec.attributes(item)["genre"] == "Sci-fi" else 1
        rec.observe("new user", item, stars)
        terminal.say(
            ("\n" if turn % 4 == 1 else "") + f"Gives {stars}/5 to {rec.title(item)}", "dim"
        )
        if turn % 4 == 0:
            terminal.say(f"After {turn} answers:")
            items = _show(rec, "new user", 5, items)
    _show_a_shop(seed)
    with terminal.progress():
        report = evaluate_log(world.log, seed=seed, title="Palate on synthetic data")
    page, _ = report.save(output)
    terminal.say(f"\n{report.recommendation}\nWrote {page}.")
