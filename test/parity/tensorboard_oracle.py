"""Reads event folders as TensorBoard does. Each line of standard input names one, and gets a line of JSON.

A folder that is named again is read on by the same reader, as in a TensorBoard that stays open.
"""

import json
import sys

from tensorboard import plugin_util
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray


def shown(plugin, event):
    value = make_ndarray(event.tensor_proto).item()
    return plugin_util.markdown_to_safe_html(value) if plugin == "text" else value


def contents(reader):
    reader.Reload()
    return {
        tag: [[event.step, shown(plugin, event)] for event in reader.Tensors(tag)]
        for plugin in reader.ActivePlugins()
        for tag in reader.PluginTagToContent(plugin)
    }


staying = {}
for line in sys.stdin:
    _, folder = json.loads(line)
    readers = {"fresh": EventAccumulator(folder), "staying": staying.setdefault(folder, EventAccumulator(folder))}
    print(json.dumps({"result": {name: contents(reader) for name, reader in readers.items()}}), flush=True)
