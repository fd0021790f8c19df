"""What the coordinator, the ClientApp and a site's SuperNode agree on below the messages."""

from enum import IntEnum

TTL_MARGIN = 400.0
"""A message lives this much longer than the site may work on it, which is how the site learns its
time limit. The margin is above the 305 s by which Flower lets a site's clock be behind."""


class ErrorCode(IntEnum):
    """Why a reply is an error. Values below 100 are Flower's own."""

    RAISED = 2
    MESSAGE_LOST = 3
    REPLY_LOST = 4
    OFFLINE = 5
    WORKER_DIED = 8
    REFUSED = 100
    """The site's file or policy stands in the way, so asking again is pointless."""
    TIMED_OUT = 101
