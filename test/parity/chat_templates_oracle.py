"""Renders chats with every template that TRL ships, and short templates of ours, as transformers does.

Argument: a JSON file with "chats", each the variables of one rendering, and "snippets". A refusal gives null.
"""

import json
import sys
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

from transformers.utils import chat_template_utils

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"


def render(template: str, variables: dict) -> str | None:
    """This is the function in which apply_chat_template renders."""
    rest = {key: value for key, value in variables.items() if key != "messages"}
    try:
        return chat_template_utils.render_jinja_template([variables["messages"]], chat_template=template, **rest)[0][0]
    except Exception:
        return None


given = json.loads(Path(sys.argv[1]).read_text())
sources = {path.stem: path.read_text() for path in sorted(TEMPLATES.glob("*.jinja"))}
with patch.object(chat_template_utils, "datetime") as clock:
    clock.now.return_value = datetime.fromisoformat(given["date"])
    templates = [
        {"name": name, "source": source, "texts": [render(source, chat) for chat in given["chats"]]}
        for name, source in sources.items()
    ]
    snippets = [render(source, given["variables"]) for source in given["snippets"]]
print(json.dumps({"templates": templates, "snippets": snippets}))
