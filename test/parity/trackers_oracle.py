"""Prints, as JSON, what a tracker's own files hold: `trackers_oracle.py wandb FOLDER` or `trackio PROJECT`."""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

BLOCK, HEADER = 32768, 7
FULL, LAST = 1, 4


def records(path: Path) -> Iterator[bytes]:
    """A .wandb file is a LevelDB log, after a header of its own."""
    data, at, record = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if -at % BLOCK < HEADER:
            at += -at % BLOCK
        _, size, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + HEADER : at + HEADER + size]
        at += HEADER + size
        if kind in (FULL, LAST):
            yield record
            record = b""


def read_wandb(folder: str) -> dict:
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items: list) -> dict:
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    held = {"runs": [], "rows": [], "config": {}}
    for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        for record in map(Record.FromString, records(path)):
            if record.HasField("run"):
                held["runs"].append(f"{record.run.project}/{record.run.display_name}/{record.run.run_id}")
            if record.HasField("history"):
                held["rows"].append({"_step": record.history.step.num, **values(record.history.item)})
            held["config"] |= values(record.config.update)
    return held


def read_trackio(project: str) -> dict:
    from trackio.sqlite_storage import SQLiteStorage

    runs = SQLiteStorage.get_runs(project)
    return {"runs": runs, "rows": SQLiteStorage.get_logs(project, runs[0])}


print(json.dumps({"wandb": read_wandb, "trackio": read_trackio}[sys.argv[1]](sys.argv[2])))
