"""The ClientApp: unpacks each message, and packs what the site's Release lets out."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from clientapp.handlers import respond
from clientapp.release import ClearRelease, Release
from clientapp.site import Site
from fedtab.networks import isolate_keras
from fedtab.protocol.messages import Origin, Request
from fedtab.protocol.policy import Policy
from fedtab.protocol.transport import TTL_MARGIN, pack, unpack

isolate_keras(os.environ)  # For a stock SuperNode's process.
app = ClientApp()


def _reply(kind: type[Request[Any]], message: Message, context: Context) -> Message:
    release: Release = ClearRelease(Policy())
    try:
        site = Site.of(context.node_config, context.run_id, message.metadata.ttl - TTL_MARGIN)
        release = replace(site, is_private=kind.is_private).release
        site = replace(site, origin=unpack(Origin, message.content, 1, Origin(site.run)))
        return Message(pack(*respond(site, unpack(kind, message.content))), reply_to=message)
    except Exception as error:
        code, reason = release.refusal(error)
        return Message(Error(code.value, reason), reply_to=message)


for _kind in Request.__subclasses__():
    _category, _, _action = _kind.message_type.partition(".")
    getattr(app, _category)(_action or "default")(partial(_reply, _kind))
