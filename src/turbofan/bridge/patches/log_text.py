"""A log record may hold text that is not Unicode, such as the name of a file saved in Latin-1.

The SDK mends that only in a record's own strings. In a traceback it makes the logger raise, in
the very handler that was about to report the failure.
"""

import functools
import json
from typing import Any

from structlog.processors import JSONRenderer


def accepting_any_text(render: Any) -> Any:
    @functools.wraps(render)
    def render_any_text(self: JSONRenderer, logger: Any, name: str, event_dict: Any) -> Any:
        try:
            # The SDK's serializer takes keys out of what it is given.
            return render(self, logger, name, dict(event_dict))
        except UnicodeEncodeError:
            text = json.dumps(event_dict, default=str, ensure_ascii=False, skipkeys=True)
            return render(self, logger, name, json.loads(text.encode(errors="replace")))

    return render_any_text
