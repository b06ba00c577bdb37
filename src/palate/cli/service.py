"""Commands for the service and its store."""

import contextlib
import dataclasses
import json
import logging
import os
import socket
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

import palate
from palate.cli import options, terminal
from palate.errors import InputError, import_extra
from palate.store import open_store

app = typer.Typer()
StoreName = Annotated[
    str, typer.Argument(metavar="STORE", help="A SQLite file or a postgresql:// URL.")
]


@app.command()
def serve(
    model: Annotated[Path | None, typer.Argument(help="A model file.")] = None,
    store: Annotated[
        str | None, typer.Option(help="Default: PALATE_STORE, or else palate.db.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="Any but loopback needs an API key.")] = "127.0.0.1",
    demo: Annotated[
        bool, typer.Option("--demo", help="Serve synthetic films, and keep nothing.")
    ] = False,
    workers: Annotated[int, typer.Option(min=1, help="More than one needs PostgreSQL.")] = 1,
    policy: options.PolicyName = None,
    api_key: Annotated[str | None, typer.Option(envvar="PALATE_API_KEY")] = None,
    admin_key: Annotated[str | None, typer.Option(envvar="PALATE_ADMIN_KEY")] = None,
    rest: Annotated[str, typer.Option(help="Before a shown item is shown again.")] = "10m",
    random_share: Annotated[
        float, typer.Option(help="Of decisions, drawn among good candidates.")
    ] = 0.05,
    refit_every: Annotated[str, typer.Option(help="0 for only on request.")] = "1h",
    retention: Annotated[str, typer.Option(help="Of logged decisions.")] = "30d",
    snapshot_every: Annotated[int, typer.Option(min=1, help="Events.")] = 100_000,
    ray: Annotated[
        str | None, typer.Option(help="Refit on this Ray cluster: HOST:PORT, auto or local.")
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Serve this file, though the store has moved on from it or has other items.",
        ),
    ] = False,
) -> None:
    """Serve a recommender or a bandit over HTTP."""
    application = import_extra("palate.service.app", "server", "palate serve")
    uvicorn = import_extra("uvicorn", "server", "palate serve")
    from palate.service.settings import Settings

    if demo == (model is not None):
        raise InputError("name a MODEL, or pass --demo")
    if demo and store:
        raise InputError("--demo keeps nothing, so it takes no --store")
    with tempfile.TemporaryDirectory() as scratch:
        if demo:
            model, store = Path(scratch, "demo.palate"), str(Path(scratch, "demo.db"))
            palate.Recommender().fit(palate.synthetic.world().log).save(model)
        durations: Any = {"rest": rest, "refit_every": refit_every, "retention": retention}
        settings = Settings(
            str(model),
            store or os.environ.get("PALATE_STORE") or "palate.db",
            host,
            policy,
            api_key or None,
            admin_key or None,
            random_share=random_share,
            snapshot_every=snapshot_every,
            ray=ray,
            force=force,
            **{name: options.seconds(text) or 0.0 for name, text in durations.items()},
        )
        if workers > 1 and not settings.store.startswith("postgres"):
            raise InputError("--workers needs a postgresql:// store")
        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("palate.service").setLevel(logging.INFO)
        # Bound first, so that a port in use fails before a long load.
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
        target: Any = application.tuned(application.create_app(settings))
        if workers > 1:
            # A worker that starts again next week must not force the store back.
            own = dataclasses.asdict(settings) | {"force": False}
            os.environ["PALATE_WORKER_SETTINGS"] = json.dumps(own)
            target = "palate.service.app:worker_app"
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {'synthetic films' if demo else model} at {address}", flush=True)
        config = uvicorn.Config(
            target,
            factory=workers > 1,
            workers=workers,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        if workers > 1:
            uvicorn.supervisors.Multiprocess(config, sockets=[listener]).run()
        else:
            uvicorn.Server(config).run([listener])


@app.command()
def export(
    store: StoreName = "palate.db",
    output: options.Output = Path("events.parquet"),
    decisions: Annotated[bool, typer.Option("--decisions", help="In place of the events.")] = False,
) -> None:
    """Write a store's events as Parquet or CSV, or its model as FILE.palate. The service may be running."""
    options.check_output(output)
    source = open_store(store)
    from palate.service.stored_model import whole
    from palate.store.export import export

    if output.suffix == ".palate" and not decisions:
        whole(source)[1].save(output)
        return terminal.say(f"Wrote the model to {output}.")
    return terminal.say(f"Wrote {export(source, output, decisions):,} rows to {output}.")


@app.command()
def move_store(
    source: StoreName, target: Annotated[str, typer.Argument(help="An empty store.")]
) -> None:
    """Copy a store whole, such as from SQLite to PostgreSQL. Stop its service first."""
    with contextlib.closing(open_store(source)) as old:
        old.check_unused()
        with contextlib.closing(open_store(target, create=True)) as new:
            terminal.say(f"Copied {old.copy_to(new):,} events.")
