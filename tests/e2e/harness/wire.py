"""The protocol, for a test that plays the part of an agent or a leader."""

import importlib
import struct
import subprocess
import sys
from types import SimpleNamespace

from harness.support import ROOT


def load_messages(directory):
    """Every message and enumerator of proto/, by its name: `messages.Request`, `messages.GOAL_RUN`."""
    schemas = sorted((ROOT / "proto").glob("*.proto"))
    subprocess.run(["protoc", f"-I{ROOT}", f"--python_out={directory}", *schemas], check=True)
    sys.path.insert(0, str(directory))
    names = {}
    for schema in schemas:
        names.update(vars(importlib.import_module(f"proto.{schema.stem}_pb2")))
    return SimpleNamespace(**names)


def send(connection, message):
    payload = message.SerializeToString()
    connection.sendall(struct.pack("<I", len(payload)) + payload)


def receive(connection, kind):
    """The next message, of the class `kind`. Raises EOFError if the peer has gone."""

    def exactly(length):
        data = b""
        while len(data) < length:
            piece = connection.recv(length - len(data))
            if not piece:
                raise EOFError("the connection was closed")
            data += piece
        return data

    (length,) = struct.unpack("<I", exactly(4))
    return kind.FromString(exactly(length))
