"""Hands a run to an experiment tracker's own client. trackers.ts starts it as `tracker.py NAME [--check]`.

Standard input is JSON lines: the run, and then its metrics and tables. NAME.json in the run folder holds the tracker's
run id and the last step sent of each kind of entry, so that a step which is trained again is not sent again.
"""

import contextlib
import importlib.util
import json
import math
import os
import queue
import secrets
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

MISSING_CLIENT = 3
ORPHAN_SECONDS = 60
STEP = "train/global_step"


class Wandb:
    def __init__(self, start: dict, state: dict) -> None:
        import wandb

        self.table = wandb.Table
        self.state = state
        self.run = wandb.init(
            project=state["project"],
            id=state["id"],
            name=state["name"],
            resume="allow",
            dir=os.environ.get("WANDB_DIR") or start["folder"],
            # The console and the code would be this script's.
            settings=wandb.Settings(console="off", save_code=False, disable_git=True, quiet=True),
        )
        self.run.config.update(start["config"], allow_val_change=True)
        self.run.define_metric(STEP)
        self.run.define_metric("*", step_metric=STEP)
        if not self.run.offline and not self.run.resumed:
            state["sent"] = {}

    def log(self, step: int, values: dict) -> None:
        # W&B drops a row whose own step does not increase, as an evaluation's after its training step would not. So,
        # as in transformers, that step counts rows, and the charts use STEP. Offline, only we know the count so far.
        row = max(self.state["rows"], self.run.step)
        self.run.log({**values, STEP: step}, step=row, commit=True)
        self.state["rows"] = row + 1

    def finish(self, failed: bool) -> None:
        self.run.finish(exit_code=int(failed))


class Trackio:
    def __init__(self, start: dict, state: dict) -> None:
        import trackio

        self.client = trackio
        self.table = trackio.Table
        # Trackio finds a run by its name, which another folder's run may share.
        name = state.setdefault("unique_name", f"{state['name']}-{state['id']}")
        trackio.init(project=state["project"], name=name, config=start["config"], resume="allow")

    def log(self, step: int, values: dict) -> None:
        self.client.log(values, step=step)

    def finish(self, _failed: bool) -> None:
        self.client.finish()


def read_entries() -> Iterator[dict]:
    """Reads on a thread, which keeps the pipe empty and ends this process if a hung client outlives the runner."""
    lines = queue.SimpleQueue()

    def read() -> None:
        with open(0, "rb", closefd=False) as pipe:
            for line in pipe:
                if line.endswith(b"\n"):
                    lines.put(line)
        lines.put(None)
        time.sleep(ORPHAN_SECONDS)
        os._exit(1)

    threading.Thread(target=read, daemon=True).start()
    return map(json.loads, iter(lines.get, None))


def load_state(path: Path, start: dict, prefix: str) -> dict:
    """The tracker's run so far. It is a new one if the folder has a new run, or the variables name another."""
    chosen = {"project": os.environ.get(f"{prefix}_PROJECT"), "id": os.environ.get(f"{prefix}_RUN_ID")}
    wanted = {"created": start["created"], **{key: value for key, value in chosen.items() if value}}
    state = json.loads(path.read_bytes()) if path.exists() else {}
    if not state or any(state.get(key) != value for key, value in wanted.items()):
        state = {"project": "shadergrad", "id": secrets.token_hex(4), "rows": 0, "sent": {}, **wanted}
    name = start.get("name") or os.environ.get(f"{prefix}_NAME") or state.get("name") or Path(start["folder"]).name
    return {**state, "name": name}


def save_state(path: Path, state: dict) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(state))
    partial.replace(path)


def report(name: str) -> None:
    entries = read_entries()
    start = next(entries, None)
    if not start or (name == "wandb" and os.environ.get("WANDB_MODE") == "disabled"):
        for _ in entries:
            pass
        return
    path = Path(start["folder"], f"{name}.json")
    # After a crash, the last launch's process may still be sending. Not every system has such locks.
    with contextlib.suppress(ImportError, OSError):
        import fcntl

        fcntl.flock(os.open(path.with_name(f".{name}.lock"), os.O_CREAT | os.O_RDWR, 0o666), fcntl.LOCK_EX)
    state = load_state(path, start, name.upper())
    tracker = {"wandb": Wandb, "trackio": Trackio}[name](start, state)
    save_state(path, state)
    failed = True
    for entry in entries:
        kind = entry["kind"]
        if kind == "end":
            failed = entry["failed"]
        elif entry["step"] > state["sent"].get(kind, -1):
            if "metrics" in entry:
                values = {key: math.nan if value is None else value for key, value in entry["metrics"].items()}
            else:
                values = {kind: tracker.table(columns=entry["columns"], data=entry["rows"])}
            tracker.log(entry["step"], values)
            state["sent"][kind] = entry["step"]
            save_state(path, state)
    tracker.finish(failed)


def main() -> None:
    name, *flags = sys.argv[1:]
    if "--check" in flags:
        print(sys.executable)
        sys.exit(0 if importlib.util.find_spec(name) else MISSING_CLIENT)
    # Slurm signals every process of a job. The runner then saves, and this process ends with its input.
    for stop in ("SIGTERM", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, stop):
            signal.signal(getattr(signal, stop), signal.SIG_IGN)
    try:
        report(name)
    except Exception as error:
        sys.exit(f"{name}: {type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
