import logging

import pytest

from hpcreader.core.log import log


@pytest.fixture
def logged():
    """The messages of this process."""
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    log.addHandler(handler)
    yield messages
    log.removeHandler(handler)
